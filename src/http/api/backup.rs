//! Backups into a directory of the server's. A download could be cut short and still look whole.

use std::path::{Component, PathBuf};

use actix_web::web::{Data, Json};
use actix_web::{HttpRequest, post};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::actors::Config;
use crate::http::body::JsonBody;
use crate::http::session::bearer_token;
use crate::http::{Gateway, routes};
use crate::model::error::{Error, ErrorKind, Result};

routes!(backup);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewBackup {
    /// An absolute path on the server, empty or missing.
    #[schema(value_type = String)]
    dir: PathBuf,
}

#[derive(Serialize, ToSchema)]
struct Backup {
    bytes: u64,
    regions: Vec<String>,
}

/// Write a backup on the server's machine, and verify it
///
/// Hanging up ends it, and leaves a directory that no server opens.
#[utoipa::path(tag = "server", request_body = NewBackup,
    responses((status = OK, description = "It is on disk and sound", body = Backup)))]
#[post("/v1/backups")]
async fn backup(
    gateway: Data<Gateway>,
    request: HttpRequest,
    body: JsonBody<NewBackup>,
) -> Result<Json<Backup>> {
    // The client looks at the directory before it asks, and its error would tell what is there.
    gateway.admit(&request)?.check_server_wide()?;
    let dir = body.0.dir;
    let mut taken = vec![gateway.service.config().data_dir.clone()];
    taken.extend(
        gateway.service.regions().await?.into_iter().map(|region| PathBuf::from(region.dir)),
    );
    let real = dir.ancestors().find_map(|existing| existing.canonicalize().ok());
    let is_inside = |taken: &PathBuf| {
        taken
            .canonicalize()
            .is_ok_and(|taken| real.as_ref().is_some_and(|real| real.starts_with(taken)))
    };
    if dir.is_relative()
        || dir.components().any(|part| part == Component::ParentDir)
        || taken.iter().any(is_inside)
    {
        return Err(Error::invalid(
            "dir must be an absolute path outside the data directory and the regions', with no `..`",
        ));
    }
    // A connection of its own, so that the server lets go of the files when the request ends.
    let client =
        gateway.entrance.client(bearer_token(&request), crate::client::Reach::Embedded).await?;
    let bytes = client.admin().backup(&dir, |_| {}).await?.bytes;

    let checks = tokio::task::spawn_blocking(|| Config::new(dir).check_data()).await;
    let checks = checks.map_err(|cause| Error::new(ErrorKind::Internal, cause.to_string()))??;
    if let Some(region) = checks.iter().find(|check| !check.is_sound()).map(|check| &check.region) {
        let advice = format!("region {region} is damaged in the backup; `braidmq check` tells how");
        return Err(Error::new(ErrorKind::Damaged, advice));
    }
    Ok(Json(Backup { bytes, regions: checks.into_iter().map(|check| check.region).collect() }))
}
