//! Figures for metrics and the console. They are gathered on request, on the caller's thread, and
//! no message is read for them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::{Service, describe};
use crate::actors::coordinator::SubscriptionCall;
use crate::actors::directory::{LiveTopics, WithTopic};
use crate::actors::request::{Reply, ask};
use crate::actors::retention::Subscriptions;
use crate::actors::topic::{ToSubscription, Topic, View};
use crate::model::error::{ErrorKind, Result};
use crate::model::figures::{
    Flow, Overview, Selection, SubscriptionFigures, TopicFigures, TopicStats, first, heaviest,
};
use crate::model::grants::{Action, Grants};
use crate::model::names::TopicName;

/// Few enough that a publish never queues behind many of a survey's questions.
const TOPICS_AT_ONCE: usize = 32;
/// A topic on a stalled disk must not hold up the others' figures.
const PATIENCE: Duration = Duration::from_secs(5);
/// A survey is reused for this many times as long as it took.
const REUSE: u32 = 20;
const LONGEST_REUSE: Duration = Duration::from_secs(5);
/// One of fewer topics and subscriptions costs too little to be worth a stale answer.
const SMALL: usize = 200;
const MAX_HOLDS: usize = 200;

/// The last survey, and until when it is reused.
pub type Kept = tokio::sync::Mutex<Option<(Arc<Survey>, Instant)>>;

pub struct Survey {
    pub time_ms: u64,
    pub topics: Vec<TopicFigures>,
    /// Topics that failed or were too slow, and are left out.
    pub unanswered: usize,
}

impl Service {
    /// This server's share of the topics that the grants may consume.
    pub async fn overview(&self, selection: &Selection, grants: &Grants) -> Result<Overview> {
        let (count, survey) = (selection.count()?, self.survey().await?);
        let may_consume =
            |topic: &&TopicFigures| grants.check(Action::Consume, topic.name.namespace()).is_ok();
        let shown: Vec<_> = survey.topics.iter().filter(may_consume).collect();
        let search = selection.search.trim().to_ascii_lowercase();
        let found = shown.iter().filter(|t| t.name.as_str().to_ascii_lowercase().contains(&search));
        let found: Vec<_> = found.map(|topic| (selection.order.weigh(topic), *topic)).collect();
        let without_holds = |(weight, topic): (_, &TopicFigures)| {
            (weight, TopicFigures { name: topic.name.clone(), holds: Vec::new(), ..*topic })
        };
        Ok(Overview {
            time_ms: survey.time_ms,
            topics: shown.len(),
            subscriptions: shown.iter().map(|topic| topic.subscriptions).sum(),
            flow: shown.iter().map(|topic| &topic.flow).sum(),
            complete: survey.unanswered == 0,
            matching: found.len(),
            top: heaviest(found, count).into_iter().map(without_holds).collect(),
        })
    }

    /// Scrapes and consoles share surveys, so that their cost is bounded however many ask.
    pub async fn survey(&self) -> Result<Arc<Survey>> {
        let mut kept = self.survey.lock().await;
        let started = Instant::now();
        if let Some((survey, _)) = kept.as_ref().filter(|(_, until)| started < *until) {
            return Ok(Arc::clone(survey));
        }
        *kept = None;
        let survey = Arc::new(self.survey_afresh().await?);
        let size: usize = survey.topics.iter().map(|topic| 1 + topic.subscriptions).sum();
        let until = Instant::now() + LONGEST_REUSE.min(REUSE * started.elapsed());
        *kept = (size >= SMALL || survey.unanswered > 0).then(|| (Arc::clone(&survey), until));
        Ok(survey)
    }

    async fn survey_afresh(&self) -> Result<Survey> {
        let (time_ms, deadline) = (self.env.config.clock.now_ms(), Instant::now() + PATIENCE);
        let live = ask(&self.directory, LiveTopics).await?;
        let mut survey = Survey { time_ms, topics: Vec::with_capacity(live.len()), unanswered: 0 };
        // Each topic gets a moment even after the deadline.
        let look = |topic| {
            let deadline = deadline.max(Instant::now() + Duration::from_millis(10));
            timeout_at(deadline, self.figures(topic))
        };
        let mut answers = stream::iter(live).map(look).buffer_unordered(TOPICS_AT_ONCE);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(Ok(figures)) => survey.topics.push(figures),
                _ => survey.unanswered += 1,
            }
        }
        Ok(survey)
    }

    pub async fn topic_stats(&self, name: TopicName) -> Result<TopicStats> {
        let (time_ms, (then, topic)) = (self.env.config.clock.now_ms(), Reply::channel());
        self.directory.do_send(WithTopic { name, create: false, then });
        let mut topic = self.figures(topic.await?).await?;
        let mut holds = first(topic.holds.split_off(0), MAX_HOLDS, |hold| Reverse(hold.held_bytes));
        holds.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(TopicStats { time_ms, topic, holds })
    }

    async fn figures(&self, topic: Addr<Topic>) -> Result<TopicFigures> {
        let (view, mut holds) = (ask(&topic, View).await?, Vec::new());
        for name in ask(&view.retention, Subscriptions).await? {
            let (reply, described) = Reply::channel();
            topic.do_send(ToSubscription(name.clone(), SubscriptionCall::Describe(reply)));
            match described.await {
                Ok(view) => {
                    holds.push(describe::estimate(name.to_string(), view, &self.env).await?.into())
                }
                Err(error) if error.kind() == ErrorKind::SubscriptionNotFound => {}
                Err(error) => return Err(error),
            }
        }
        let (store, layout) = (&view.store, view.layout());
        let extents: Vec<_> =
            layout.segments.iter().map(|segment| store.extent(segment.id)).collect();
        let sum = |figure: fn(&SubscriptionFigures) -> u64| holds.iter().map(figure).sum();
        Ok(TopicFigures {
            name: store.name.clone(),
            segments: layout.active().len(),
            subscriptions: holds.len(),
            flow: Flow {
                published: store.traffic.published.get(),
                published_bytes: store.traffic.published_bytes.get(),
                delivered: store.traffic.delivered.get(),
                stored_bytes: extents
                    .iter()
                    .map(|extent| extent.end.bytes - extent.start.bytes)
                    .sum(),
                backlog: sum(|hold| hold.backlog),
                dead_letters: sum(|hold| hold.dead_letters),
                members: sum(|hold| hold.members),
            },
            oldest_unacked_age_ms: holds.iter().filter_map(|hold| hold.oldest_unacked_age_ms).max(),
            last_publish_ms: extents.iter().map(|extent| extent.last_time_ms).max().unwrap_or(0),
            holds,
        })
    }
}
