//! A watch on a topic's layout.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crate::actors::Lease;
use crate::model::error::{ErrorKind, Result};
use crate::model::ids::SegmentId;
use crate::model::info::{SegmentInfo, SegmentState};
use crate::model::layout::Segment;
use crate::model::names::TopicName;
use crate::protocol::pulsar as wire;
use crate::pulsar::catalog;
use crate::pulsar::link::Link;
use crate::pulsar::refusal::{Outcome, Refusal};

/// How often another node is asked. Clients watch on the topic's own, until the topic moves.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

struct Watch {
    link: Arc<Link>,
    topic: TopicName,
    session_id: u64,
    /// The request's, until it is answered.
    lease: Option<Lease>,
    /// The epoch that the client has.
    told: Option<u64>,
}

pub async fn follow(
    link: Arc<Link>,
    request: wire::WatchLayout,
    lease: Lease,
) -> Outcome<Infallible> {
    let (topic, session_id) = (catalog::topic_name(&request.topic)?, request.session_id);
    link.pass.borrow().grants.check_shows(&topic)?;
    if catalog::partitions(&link.client, topic.as_str()).await? > 0 {
        return Err(Refusal::not_allowed(format!("{topic} is partitioned, so name a partition")));
    }
    if request.create_if_missing() {
        link.client.admin().ensure_topic(topic.as_str()).await?;
    }
    drop(request);
    let mut watch = Watch { link, topic, session_id, lease: Some(lease), told: None };
    loop {
        let outcome = match watch.follow_here().await {
            Err(error) if error.kind() == ErrorKind::Moved => watch.ask_elsewhere().await,
            Err(error) => Err(error),
        };
        match outcome {
            Err(error) if !watch.link.gateway.is_departure(&error) => return Err(error.into()),
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

impl Watch {
    async fn follow_here(&mut self) -> Result<Infallible> {
        let mut layouts =
            self.link.gateway.service.wait().await.layouts(self.topic.clone()).await?;
        loop {
            self.link.outbox.room().await;
            let layout = layouts.current();
            let describe = |s: &Segment| segment(s.id, s.range, &s.parents, s.is_active());
            self.tell(layout.epoch, layout.segments.iter().map(describe).collect()).await?;
            layouts.changed().await?;
        }
    }

    async fn ask_elsewhere(&mut self) -> Result<()> {
        self.link.outbox.room().await;
        let info = self.link.client.admin().topic(self.topic.as_str()).await?;
        let describe =
            |s: &SegmentInfo| segment(s.id, s.range, &s.parents, s.state == SegmentState::Active);
        self.tell(info.epoch, info.segments.iter().map(describe).collect()).await
    }

    async fn tell(&mut self, epoch: u64, segments: Vec<wire::DagSegment>) -> Result<()> {
        // It was deleted and created anew between two looks.
        if self.told > Some(epoch) {
            return Err(self.topic.not_found());
        }
        if self.told < Some(epoch) {
            let owner = self.link.gateway.url_for(&self.topic).await?;
            let url = owner.as_ref().unwrap_or(&self.link.url);
            let mut dag = dag(epoch, segments, url);
            (dag.controller_tls_url, dag.controller_url) =
                (owner.as_deref().and_then(if_tls), owner);
            self.link.outbox.send(wire::LayoutUpdate {
                session_id: self.session_id,
                dag: Some(dag),
                resolved_topic_name: Some(format!("topic://{}", self.topic)),
                ..Default::default()
            });
            (self.told, self.lease) = (Some(epoch), None);
        }
        Ok(())
    }
}

fn segment(
    id: SegmentId,
    (start, end): (u16, u16),
    parents: &[SegmentId],
    is_active: bool,
) -> wire::DagSegment {
    wire::DagSegment {
        id: id.into(),
        hash_start: start.into(),
        hash_end: end.into(),
        is_sealed: !is_active,
        parents: parents.iter().map(|id| (*id).into()).collect(),
        ..Default::default()
    }
}

fn dag(epoch: u64, mut segments: Vec<wire::DagSegment>, url: &str) -> wire::Dag {
    let listed: HashSet<_> = segments.iter().map(|segment| segment.id).collect();
    let mut children: HashMap<_, Vec<u64>> = HashMap::new();
    // Newest first, so that a segment's children are known by its turn.
    for segment in segments.iter_mut().rev() {
        segment.parents.retain(|parent| listed.contains(parent));
        segment
            .parents
            .iter()
            .for_each(|id| children.entry(*id).or_default().insert(0, segment.id));
        segment.children = children.remove(&segment.id).unwrap_or_default();
    }
    let broker = |segment: &wire::DagSegment| wire::SegmentBroker {
        segment_id: segment.id,
        url: url.into(),
        tls_url: if_tls(url),
    };
    wire::Dag {
        epoch,
        brokers: segments.iter().map(broker).collect(),
        segments,
        ..Default::default()
    }
}

fn if_tls(url: &str) -> Option<String> {
    url.starts_with("pulsar+ssl").then(|| url.into())
}
