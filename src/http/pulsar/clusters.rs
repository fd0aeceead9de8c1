//! The one cluster: its health, and where clients connect.

use actix_web::http::uri::Authority;
use actix_web::web::{Data, Json, Path};
use actix_web::{HttpRequest, HttpResponse, get, put};
use serde_json::{Value, json};

use super::CLUSTER;
use super::asker::{Asker, TopicPath};
use super::refusal::{Answer, Refusal};
use crate::http::{Gateway, health, routes};
use crate::model::error::Error;
use crate::model::names::quoted;
use crate::pulsar::placement::listener_of;

routes!(broker_health, broker_ready, list_clusters, show_cluster, create_cluster, look_up);

/// Whether every region serves
#[utoipa::path(tag = "pulsar", security(()), responses((status = OK, description = "`ok`")))]
#[get("/admin/v2/brokers/health")]
async fn broker_health(gateway: Data<Gateway>, request: HttpRequest) -> Answer<&'static str> {
    check(&gateway, &request).await
}

/// Whether every region serves
#[utoipa::path(tag = "pulsar", security(()), responses((status = OK, description = "`ok`")))]
#[get("/admin/v2/brokers/ready")]
async fn broker_ready(gateway: Data<Gateway>, request: HttpRequest) -> Answer<&'static str> {
    check(&gateway, &request).await
}

async fn check(gateway: &Gateway, request: &HttpRequest) -> Answer<&'static str> {
    match health::health(gateway, request).await?.is_ready() {
        true => Ok("ok"),
        false => {
            Err(Error::unavailable("a region has failed, or the node is leaving; see /readyz")
                .into())
        }
    }
}

/// List the one cluster
#[utoipa::path(tag = "pulsar", responses((status = OK, description = "Its name")))]
#[get("/admin/v2/clusters")]
async fn list_clusters(_: Asker) -> Json<[&'static str; 1]> {
    Json([CLUSTER])
}

/// Show the cluster's URLs
#[utoipa::path(tag = "pulsar", responses((status = OK, description = "The URLs")))]
#[get("/admin/v2/clusters/{cluster}")]
async fn show_cluster(
    _: Asker,
    gateway: Data<Gateway>,
    request: HttpRequest,
    cluster: Path<String>,
) -> Answer<Json<Value>> {
    if *cluster != CLUSTER {
        return Err(Refusal::missing("cluster", quoted(&cluster)));
    }
    let (http, pulsar) = urls(&gateway, &request)?;
    Ok(Json(match gateway.entrance.tls() {
        Some(_) => json!({ "serviceUrlTls": http, "brokerServiceUrlTls": pulsar }),
        None => json!({ "serviceUrl": http, "brokerServiceUrl": pulsar }),
    }))
}

/// Learn that the cluster exists already
#[utoipa::path(tag = "pulsar", responses((status = CONFLICT, description = "It exists")))]
#[put("/admin/v2/clusters/{cluster}")]
async fn create_cluster(asker: Asker, cluster: Path<String>) -> Answer<HttpResponse> {
    asker.pass.check_server_wide()?;
    Err(match cluster.as_str() {
        CLUSTER => Refusal::exists("cluster", CLUSTER),
        _ => Refusal::unsupported(&format!("other clusters than {CLUSTER}")),
    })
}

/// Find the Pulsar listener, for a client that was given an HTTP URL
#[utoipa::path(tag = "pulsar", params(TopicPath),
    responses((status = OK, description = "The URLs")))]
#[get("/lookup/v2/topic/persistent/{tenant}/{namespace}/{topic}")]
async fn look_up(
    asker: Asker,
    gateway: Data<Gateway>,
    request: HttpRequest,
    path: Path<TopicPath>,
) -> Answer<Json<Value>> {
    let topic = asker.may_see(path.name()?)?;
    let (http, pulsar) = match gateway.service.host_of(&topic).await? {
        Some(node) => {
            (node.http_url.clone().unwrap_or_default(), Some(listener_of(&node, &topic)?))
        }
        None => urls(&gateway, &request)?,
    };
    let pulsar = pulsar.ok_or_else(|| Refusal::precondition("the Pulsar listener is off"))?;
    // The C++ client wants both, whichever it uses.
    Ok(Json(json!({ "brokerUrl": pulsar, "brokerUrlTls": pulsar, "httpUrl": http })))
}

/// The HTTP and Pulsar listeners, on the host that the request was sent to.
fn urls(gateway: &Gateway, request: &HttpRequest) -> Answer<(String, Option<String>)> {
    let host = request.headers().get("host").and_then(|host| host.to_str().ok());
    let host: Option<Authority> = host.and_then(|host| host.parse().ok());
    let host = host.ok_or_else(|| Refusal::precondition("the request has no valid Host header"))?;
    let (http, pulsar) =
        if gateway.entrance.tls().is_some() { ("https", "pulsar+ssl") } else { ("http", "pulsar") };
    let pulsar = gateway.pulsar_port.map(|port| format!("{pulsar}://{}:{port}", host.host()));
    Ok((format!("{http}://{host}"), pulsar))
}
