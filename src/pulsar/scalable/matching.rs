//! The topics of a namespace that match a filter, as they change.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::model::attributes::matches;
use crate::model::error::{Error, Result};
use crate::model::info::Properties;
use crate::model::names::{Namespace, TopicName};
use crate::pulsar::catalog;
use crate::pulsar::link::Link;

/// How long a namespace's changes are gathered into one diff.
const GATHERING: Duration = Duration::from_millis(50);
/// A cluster's nodes hear of each other's topics, but not of their properties. So a filter reads
/// them again after a pause, which grows with their number to bound the rate of requests.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_TOPIC: Duration = Duration::from_millis(10);
const TOPICS_AT_ONCE: usize = 16;

pub struct Matching<'a> {
    link: &'a Link,
    namespace: Namespace,
    filter: Properties,
    /// Tells of changes since the last answer.
    signal: Option<watch::Receiver<()>>,
    /// Whether each topic matched, and until when that is believed. Only a node's filter has it.
    verdicts: Option<(BTreeMap<TopicName, bool>, Instant)>,
}

impl<'a> Matching<'a> {
    pub fn new(link: &'a Link, namespace: Namespace, filter: Properties) -> Self {
        Self { link, namespace, filter, signal: None, verdicts: None }
    }

    /// Answers at once the first time and after a failure, and otherwise when they may have changed.
    pub async fn next(&mut self) -> Result<Vec<TopicName>> {
        if let Some(mut signal) = self.signal.take() {
            let changed = match &self.verdicts {
                Some((_, until)) => timeout_at(*until, signal.changed()).await.unwrap_or(Ok(())),
                None => signal.changed().await,
            };
            changed.map_err(|_| Error::unavailable("the server stops"))?;
            sleep(GATHERING).await;
        }
        let (gateway, namespace) = (&self.link.gateway, self.namespace.clone());
        let (mut topics, signal) =
            gateway.service.wait().await.matching(namespace, self.filter.clone()).await?;
        if gateway.entrance.is_node() && !self.filter.is_empty() {
            topics = self.sift(topics).await?;
        }
        self.signal = Some(signal);
        Ok(topics)
    }

    async fn sift(&mut self, topics: Vec<TopicName>) -> Result<Vec<TopicName>> {
        let (known, until) =
            self.verdicts.take().filter(|(_, until)| Instant::now() < *until).unzip();
        let (known, client, filter) = (&known.unwrap_or_default(), &self.link.client, &self.filter);
        let judge = |topic: TopicName| async move {
            let is_match = match known.get(&topic) {
                Some(is_match) => *is_match,
                None => matches(&catalog::properties(client, topic.as_str()).await?, filter),
            };
            Ok::<_, Error>((topic, is_match))
        };
        let verdicts: BTreeMap<_, _> =
            stream::iter(topics).map(judge).buffer_unordered(TOPICS_AT_ONCE).try_collect().await?;
        let found = verdicts.iter().filter(|(_, is_match)| **is_match);
        let found = found.map(|(topic, _)| topic.clone()).collect();
        let pause = LEAST_PAUSE.max(PAUSE_PER_TOPIC * verdicts.len() as u32);
        self.verdicts = Some((verdicts, until.unwrap_or_else(|| Instant::now() + pause)));
        Ok(found)
    }
}
