//! Managing regions, and listing the nodes that have them.

use actix_web::web::{Json, Path};
use actix_web::{HttpResponse, delete, get, put};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::done;
use crate::http::body::JsonBody;
use crate::http::routes;
use crate::http::session::Caller;
use crate::model::error::Result;
use crate::model::info::{NodeInfo, RegionInfo};

routes!(list_regions, create_region, drop_region, list_nodes);

#[derive(Deserialize, IntoParams)]
struct RegionPath {
    region: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRegion {
    /// An absolute path on the server, empty or missing. By default, in the data directory.
    dir: Option<String>,
}

/// List the regions and their health
#[utoipa::path(tag = "regions",
    responses((status = OK, description = "In order of name", body = Vec<RegionInfo>)))]
#[get("/v1/regions")]
async fn list_regions(caller: Caller) -> Result<Json<Vec<RegionInfo>>> {
    caller.client.admin().regions().await.map(Json)
}

/// Create a region
#[utoipa::path(tag = "regions", params(RegionPath), request_body = Option<NewRegion>,
    responses((status = CREATED, description = "Created")))]
#[put("/v1/regions/{region}")]
async fn create_region(
    caller: Caller,
    path: Path<RegionPath>,
    body: JsonBody<NewRegion>,
) -> Result<HttpResponse> {
    caller.client.admin().create_region(&path.region, body.0.dir.as_deref()).await?;
    Ok(HttpResponse::Created().finish())
}

/// Delete a region with all its topics
#[utoipa::path(tag = "regions", params(RegionPath),
    responses((status = NO_CONTENT, description = "Dropped")))]
#[delete("/v1/regions/{region}")]
async fn drop_region(caller: Caller, path: Path<RegionPath>) -> Result<HttpResponse> {
    done(caller.client.admin().drop_region(&path.region).await)
}

/// List a cluster's nodes
#[utoipa::path(tag = "regions", responses(
    (status = OK, description = "In order of name. A single server has none.", body = Vec<NodeInfo>)))]
#[get("/v1/nodes")]
async fn list_nodes(caller: Caller) -> Result<Json<Vec<NodeInfo>>> {
    caller.client.admin().nodes().await.map(Json)
}
