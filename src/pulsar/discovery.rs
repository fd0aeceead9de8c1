//! What clients ask before they produce or consume.

use std::sync::Arc;

use super::catalog::{self, POLICIES};
use super::link::Link;
use super::refusal::{Outcome, Refusal};
use crate::model::names::{Namespace, TopicName, quoted};
use crate::protocol::pulsar::{
    self as wire, LookupOutcome, LookupResponse, ServerError, TopicsMode,
};

/// A node sends the client to the topic's node. A single server tells it to stay on the address
/// that it dialled, which is right behind any proxy or port mapping.
pub async fn lookup(link: Arc<Link>, request: wire::Lookup) {
    let find = async {
        let topic = catalog::topic_name(&request.topic)?;
        link.pass.borrow().grants.check_shows(&topic)?;
        if !request.listener_name().is_empty() {
            return Err(Refusal::not_allowed(format!(
                "there is no listener named {}; none is needed, since a server has only one",
                quoted(request.listener_name())
            )));
        }
        Ok(link.gateway.url_for(&topic).await?)
    };
    let mut answer = LookupResponse { request_id: request.request_id, ..Default::default() };
    match find.await {
        Ok(owner) => {
            answer.set_response(LookupOutcome::Connect);
            (answer.authoritative, answer.proxy_through_service_url) = (true, owner.is_none());
            answer.url = Some(owner.unwrap_or_else(|| link.url.clone()));
            answer.tls_url = answer.url.clone();
        }
        Err(refusal) => {
            answer.set_response(LookupOutcome::Failed);
            (answer.error, answer.message) = mildly(&link, refusal).fields();
        }
    }
    link.outbox.send(answer);
}

pub async fn partitions(link: Arc<Link>, request: wire::PartitionedMetadata) {
    let count = async {
        let topic = catalog::topic_name(&request.topic)?;
        let count = catalog::partitions(&link.client, topic.as_str()).await?;
        if count == 0 && !request.may_create() {
            link.client.admin().topic(topic.as_str()).await?;
        }
        Outcome::Ok(count)
    };
    let (partitions, (error, message)) = match count.await {
        Ok(count) => (Some(count), (None, None)),
        Err(refusal) => (None, mildly(&link, refusal).fields()),
    };
    let (request_id, failed) = (request.request_id, error.is_some());
    link.outbox.send(wire::PartitionedMetadataResponse {
        partitions,
        request_id,
        failed,
        error,
        message,
    });
}

/// After `ServiceNotReady` to either of those, a client drops the connection with all that is on
/// it. In a cluster the trouble may be another node's, or etcd's.
fn mildly(link: &Link, refusal: Refusal) -> Refusal {
    match refusal.code == ServerError::ServiceNotReady && link.gateway.entrance.is_node() {
        true => Refusal { code: ServerError::Metadata, ..refusal },
        false => refusal,
    }
}

/// The client matches its pattern itself.
pub async fn topics(link: Arc<Link>, request: wire::GetTopics) {
    let request_id = request.request_id;
    let list = async {
        let namespace = Namespace::parse(&request.namespace)?;
        let policies = TopicName::parse(&format!("{namespace}/{POLICIES}"))?;
        link.pass.borrow().grants.check_shows(&policies)?;
        let all = match request.mode() {
            TopicsMode::NonPersistent => Vec::new(),
            TopicsMode::Persistent | TopicsMode::All => link.client.admin().topics().await?,
        };
        let prefix = format!("{namespace}/");
        let own = all.iter().filter(|name| name.starts_with(&prefix) && *name != policies.as_str());
        let topics = own.map(|name| format!("persistent://{name}")).collect();
        Ok(wire::GetTopicsResponse { request_id, topics })
    };
    link.answer(request_id, list.await);
}

/// `number` is that of the request's own type of response.
pub fn refuse_transaction(link: &Link, number: u32, request: &wire::BareRequest) {
    let wire::Failure { request_id, error, message } =
        Refusal::unsupported("transactions").answer(request.request_id);
    let answer = wire::TxnResponse { request_id, error, message };
    link.outbox.write(|out| wire::write_frame(number, &answer, out, |_| {}));
}

pub fn refuse_coordinator(link: &Link, request: &wire::BareRequest) {
    let wire::Failure { request_id, error, message } =
        Refusal::unsupported("transactions").answer(request.request_id);
    link.outbox.send(wire::TcClientConnectResponse { request_id, error, message });
}
