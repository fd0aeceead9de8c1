//! Figures for the console and for autoscalers, about the topics that the caller may consume.

use std::time::Duration;

use actix_web::web::{Data, Json, Path, Query};
use actix_web::{HttpRequest, HttpResponse, get};
use futures_util::future::join_all;
use serde::Serialize;
use utoipa::ToSchema;

use super::TopicPath;
use crate::actors::Standing;
use crate::http::session::bearer_token;
use crate::http::{Gateway, routes};
use crate::model::error::{ErrorKind, Result};
use crate::model::figures::{Flow, Overview, Selection, TopicFigures, TopicStats, heaviest};
use crate::model::grants::Action;
use crate::model::info::NodeInfo;
use crate::model::names::TopicName;

/// How long another node may take. It keeps a slower survey, which the next request then gets.
const PATIENCE: Duration = Duration::from_secs(3);

routes!(stats, topic_stats);

#[derive(Serialize, ToSchema)]
struct Stats<'a> {
    /// When the figures were gathered, in Unix milliseconds.
    time_ms: u64,
    topics: usize,
    subscriptions: usize,
    #[serde(flatten)]
    flow: Flow,
    /// False if some region or node did not answer in time, and the figures leave its topics out.
    complete: bool,
    /// Only in a cluster: its nodes that did not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    silent_nodes: Option<Vec<String>>,
    /// How many topics the search found.
    matching: usize,
    top: Vec<&'a TopicFigures>,
}

/// Totals, and the first topics in some order
///
/// They cover a whole cluster. On a large server the figures can be 5 seconds old.
#[utoipa::path(tag = "server", params(Selection),
    responses((status = OK, description = "For the topics that the caller may consume", body = Stats)))]
#[get("/v1/stats")]
async fn stats(
    gateway: Data<Gateway>,
    request: HttpRequest,
    selection: Query<Selection>,
) -> Result<HttpResponse> {
    let (pass, count) = (gateway.admit(&request)?, selection.count()?);
    let standing = gateway.service.standing();
    let (own, (mut parts, silent)) = tokio::try_join!(
        gateway.service.overview(&selection, &pass.grants),
        ask_others(&gateway, &request, standing.as_ref(), &selection),
    )?;
    let time_ms = own.time_ms;
    parts.push(own);
    let is_served = standing.as_ref().is_none_or(|standing| standing.unserved_regions == 0);
    let listed = parts.iter().flat_map(|part| &part.top).map(|(weight, topic)| (*weight, topic));
    Ok(HttpResponse::Ok().json(Stats {
        time_ms,
        topics: parts.iter().map(|part| part.topics).sum(),
        subscriptions: parts.iter().map(|part| part.subscriptions).sum(),
        flow: parts.iter().map(|part| &part.flow).sum(),
        complete: is_served && silent.is_empty() && parts.iter().all(|part| part.complete),
        silent_nodes: standing.map(|_| silent),
        matching: parts.iter().map(|part| part.matching).sum(),
        top: heaviest(listed.collect(), count).into_iter().map(|(_, topic)| topic).collect(),
    }))
}

/// The other nodes' answers to the caller, and the names of those that gave none.
async fn ask_others(
    gateway: &Gateway,
    request: &HttpRequest,
    standing: Option<&Standing>,
    selection: &Selection,
) -> Result<(Vec<Overview>, Vec<String>)> {
    let (mut answers, mut silent) = (Vec::new(), Vec::new());
    let Some(Standing { own, nodes, .. }) = standing else { return Ok((answers, silent)) };
    let session = gateway.sessions.enter(bearer_token(request)).await?;
    let ask = async |node: &NodeInfo| {
        let admin = session.client.admin().at(node);
        let answer = tokio::time::timeout(PATIENCE, admin.overview(selection.clone())).await;
        answer.ok().and_then(Result::ok).ok_or_else(|| node.name.clone())
    };
    for answer in join_all(nodes.iter().filter(|node| node.name != own.name).map(ask)).await {
        match answer {
            Ok(overview) => answers.push(overview),
            Err(name) => silent.push(name),
        }
    }
    Ok((answers, silent))
}

/// One topic's figures, with its subscriptions'
#[utoipa::path(tag = "topics", params(TopicPath),
    responses((status = OK, description = "As they are now", body = TopicStats)))]
#[get("/v1/topics/{topic}/stats")]
async fn topic_stats(
    gateway: Data<Gateway>,
    request: HttpRequest,
    path: Path<TopicPath>,
) -> Result<Json<TopicStats>> {
    let (pass, name) = (gateway.admit(&request)?, TopicName::parse(&path.topic)?);
    pass.grants.check(Action::Consume, name.namespace())?;
    match gateway.service.topic_stats(name).await {
        Err(error) if error.kind() == ErrorKind::Moved => {
            let session = gateway.sessions.enter(bearer_token(&request)).await?;
            session.client.admin().topic_stats(&path.topic).await.map(Json)
        }
        own => own.map(Json),
    }
}
