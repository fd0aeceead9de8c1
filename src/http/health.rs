//! Probes. They need no token, and name regions only to a caller who may list them.

use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json};
use actix_web::{CustomizeResponder, HttpRequest, Responder, route};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Gateway, routes};
use crate::model::error::{Error, Result};
use crate::model::info::RegionInfo;

const PATIENCE: Duration = Duration::from_secs(5);
const STOPPING: &str = "stopping";

routes!(healthz, readyz);

#[derive(Serialize, ToSchema)]
pub struct Health {
    /// `ok`, `degraded` while a region has failed or its disk is full, or `stopping` while a
    /// cluster's node hands its regions over.
    status: &'static str,
    failed_regions: usize,
    full_regions: usize,
    /// Left out unless the caller may list regions.
    #[serde(skip_serializing_if = "Option::is_none")]
    regions: Option<Vec<RegionInfo>>,
}

impl Health {
    pub fn is_ready(&self) -> bool {
        self.failed_regions == 0 && self.status != STOPPING
    }
}

/// Whether the server answers
///
/// A failed region shows in the body and not in the status: it recovers without a restart.
#[utoipa::path(tag = "health", security(()),
    responses((status = OK, description = "It answers", body = Health)))]
#[route("/healthz", method = "GET", method = "HEAD")]
async fn healthz(gateway: Data<Gateway>, request: HttpRequest) -> Result<Json<Health>> {
    health(&gateway, &request).await.map(Json)
}

/// Whether every region serves
///
/// A full disk leaves the server ready, because consumers must reach it to free space.
#[utoipa::path(tag = "health", security(()), responses(
    (status = OK, description = "Every region serves", body = Health),
    (status = SERVICE_UNAVAILABLE, description = "A region has failed, or the node is leaving", body = Health)))]
#[route("/readyz", method = "GET", method = "HEAD")]
async fn readyz(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<CustomizeResponder<Json<Health>>> {
    let health = health(&gateway, &request).await?;
    let status = match health.is_ready() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    Ok(Json(health).customize().with_status(status))
}

pub async fn health(gateway: &Gateway, request: &HttpRequest) -> Result<Health> {
    let regions = tokio::time::timeout(PATIENCE, gateway.service.regions()).await;
    let silent = |_| Error::unavailable(format!("the server did not answer in {PATIENCE:?}"));
    let regions = regions.map_err(silent)??;
    let failed_regions = regions.iter().filter(|region| region.fault.is_some()).count();
    let full_regions = regions.iter().filter(|region| region.disk_full).count();
    let pass = gateway.admit(request);
    Ok(Health {
        status: match gateway.service.standing() {
            Some(standing) if standing.is_handing_over => STOPPING,
            _ if failed_regions + full_regions > 0 => "degraded",
            _ => "ok",
        },
        failed_regions,
        full_regions,
        regions: pass.and_then(|pass| pass.check_server_wide()).is_ok().then_some(regions),
    })
}
