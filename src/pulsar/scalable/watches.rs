//! A connection's watches on layouts and on namespaces.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};

use super::layouts;
use super::matching::Matching;
use crate::actors::Lease;
use crate::model::attributes::{MAX_PROPERTIES, MAX_PROPERTIES_SIZE};
use crate::model::error::Error;
use crate::model::info::Properties;
use crate::model::names::{Namespace, TopicName};
use crate::protocol::pulsar as wire;
use crate::pulsar::catalog::POLICIES;
use crate::pulsar::link::Link;
use crate::pulsar::refusal::{Outcome, Refusal};

/// Of each kind, on one connection.
const MAX_LAYOUT_WATCHES: usize = 10_000;
const MAX_NAMESPACE_WATCHES: usize = 64;
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// Dropping it ends them all.
#[derive(Default)]
pub struct Watches {
    pub layouts: Running,
    pub namespaces: Running,
}

#[derive(Default)]
pub struct Running {
    by_id: HashMap<u64, AbortHandle>,
    tasks: JoinSet<u64>,
}

impl Running {
    pub fn end(&mut self, id: u64) {
        self.by_id.remove(&id).inspect(AbortHandle::abort);
    }

    /// Replaces any watch with this id. `refuse` tells the client why it has ended.
    fn start(
        &mut self,
        (id, limit): (u64, usize),
        watch: impl Future<Output = Outcome<Infallible>> + Send + 'static,
        refuse: impl FnOnce(Refusal) + Send + 'static,
    ) {
        self.end(id);
        while let Some(ended) = self.tasks.try_join_next() {
            if let Ok(id) = ended
                && self.by_id.get(&id).is_some_and(AbortHandle::is_finished)
            {
                self.by_id.remove(&id);
            }
        }
        if self.by_id.len() >= limit {
            return refuse(Error::limit(limit, "such watches on a connection").into());
        }
        let task = self.tasks.spawn(async move {
            let Err(refusal) = watch.await;
            refuse(refusal);
            id
        });
        self.by_id.insert(id, task);
    }
}

impl Watches {
    pub fn watch_layout(&mut self, link: &Arc<Link>, request: wire::WatchLayout, lease: Lease) {
        let (session_id, outbox) = (request.session_id, Arc::clone(&link.outbox));
        let refuse = move |refusal: Refusal| {
            let (error, message) = refusal.fields();
            outbox.send(wire::LayoutUpdate { session_id, error, message, ..Default::default() });
        };
        let watch = layouts::follow(Arc::clone(link), request, lease);
        self.layouts.start((session_id, MAX_LAYOUT_WATCHES), watch, refuse);
    }

    pub fn watch_namespace(&mut self, link: &Arc<Link>, request: wire::WatchNamespace) {
        let (watch_id, outbox) = (request.watch_id, Arc::clone(&link.outbox));
        let refuse = move |refusal: Refusal| {
            let (error, message) = refusal.fields();
            outbox.send(wire::NamespaceUpdate { watch_id, error, message, ..Default::default() });
        };
        match admit(link, request) {
            Ok((namespace, filter)) => {
                let watch = follow_namespace(Arc::clone(link), watch_id, namespace, filter);
                self.namespaces.start((watch_id, MAX_NAMESPACE_WATCHES), watch, refuse);
            }
            Err(refusal) => refuse(refusal),
        }
    }
}

fn admit(link: &Link, request: wire::WatchNamespace) -> Outcome<(Namespace, Properties)> {
    let namespace = Namespace::parse(&request.namespace)?;
    link.pass.borrow().grants.check_shows(&policies(&namespace)?)?;
    let size: usize = request.filters.iter().map(|pair| pair.key.len() + pair.value.len()).sum();
    if request.filters.len() > MAX_PROPERTIES || size > MAX_PROPERTIES_SIZE {
        return Err(Refusal::not_allowed("the filter is larger than a topic's properties can be"));
    }
    Ok((namespace, request.filters.into_iter().map(|pair| (pair.key, pair.value)).collect()))
}

fn policies(namespace: &Namespace) -> Outcome<TopicName> {
    Ok(TopicName::parse(&format!("{namespace}/{POLICIES}"))?)
}

async fn follow_namespace(
    link: Arc<Link>,
    watch_id: u64,
    namespace: Namespace,
    filter: Properties,
) -> Outcome<Infallible> {
    let policies = policies(&namespace)?;
    let mut matching = Matching::new(&link, namespace, filter);
    let mut told: Option<BTreeSet<TopicName>> = None;
    loop {
        link.outbox.room().await;
        let topics = match matching.next().await {
            Err(error) if error.is_transient() => {
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
            found => found?,
        };
        let now: BTreeSet<_> = topics.into_iter().filter(|topic| *topic != policies).collect();
        let beyond = |these: &BTreeSet<TopicName>, those| {
            these.difference(those).map(|topic| format!("topic://{topic}")).collect()
        };
        let (mut update, none) =
            (wire::NamespaceUpdate { watch_id, ..Default::default() }, BTreeSet::new());
        match &told {
            None => update.snapshot = Some(wire::TopicsSnapshot { topics: beyond(&now, &none) }),
            Some(old) => {
                update.diff =
                    Some(wire::TopicsDiff { added: beyond(&now, old), removed: beyond(old, &now) });
            }
        }
        if told.as_ref() != Some(&now) {
            link.outbox.send(update);
        }
        told = Some(now);
    }
}
