//! The topics and subscriptions of one run, and how its clients behave.

use std::time::Duration;

use braidmq::{RetryPolicy, SubscriptionKind, TopicSettings};

use crate::history::{Group, Keeps, Topic};

pub const NAMESPACE: &str = "test/plant";
pub const REGION: &str = "second";
pub const LEDGER: Topic = "test/alone/ledger";
/// It is created under faults, and only the namespace's subscriptions hold it.
pub const LATE: Topic = "test/plant/late";
const CAPPED: Topic = "test/alone/capped";
pub const BY_AGE: Topic = "test/plant/by-age";
const BY_SIZE: Topic = "test/plant/by-size";
pub const TOPICS: [Topic; 5] = [LEDGER, CAPPED, BY_AGE, BY_SIZE, LATE];

#[derive(Clone, Copy, Debug)]
pub struct Subscription {
    /// `None` for the whole namespace.
    pub topic: Option<Topic>,
    pub name: &'static str,
    pub kind: SubscriptionKind,
    pub max_attempts: u32,
    pub parks: bool,
    /// Whether the operator seeks it. That excuses so much that most are left alone.
    pub is_sought: bool,
    /// Otherwise another protocol's clients consume it.
    pub is_native: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub topics: Vec<Topic>,
    pub subscriptions: Vec<Subscription>,
    pub processes: usize,
    pub keys: u32,
    /// The size of the occasional large message.
    pub largest_message: usize,
    /// The longest pause between a producer's bursts.
    pub publish_pause: Duration,
    /// The longest life of a consumer while there are faults.
    pub member_life: Duration,
    pub operator_pause: Duration,
    /// Whether one topic has `mode=full`, so that the disk cannot stay flat.
    pub has_ledger: bool,
}

impl Plan {
    /// Every kind of subscription on every kind of topic.
    pub fn everything(has_ledger: bool) -> Self {
        let kinds = [
            (SubscriptionKind::Stream, "stream", "all-stream"),
            (SubscriptionKind::Queue, "queue", "all-queue"),
            (SubscriptionKind::Keyed, "keyed", "all-keyed"),
        ];
        let topics: Vec<_> =
            TOPICS.into_iter().filter(|topic| has_ledger || *topic != LEDGER).collect();
        let sources = topics.iter().map(|topic| Some(*topic).filter(|topic| *topic != LATE));
        let subscribe = |topic: Option<Topic>| {
            kinds.map(|(kind, name, on_namespace)| Subscription {
                topic,
                name: if topic.is_some() { name } else { on_namespace },
                kind,
                max_attempts: pick([2, 4, 50]),
                parks: kind == SubscriptionKind::Keyed && fastrand::u8(..3) == 0,
                is_sought: fastrand::u8(..4) == 0,
                is_native: true,
            })
        };
        Self {
            subscriptions: sources.flat_map(subscribe).collect(),
            topics,
            processes: 3,
            keys: 16,
            largest_message: 20_000,
            publish_pause: Duration::from_millis(200),
            member_life: Duration::from_secs(3),
            operator_pause: Duration::from_millis(300),
            has_ledger,
        }
    }

    /// Mostly a few of the subscriptions, which then get more of the run's time.
    pub fn random() -> Self {
        let mut plan = Self::everything(true);
        fastrand::shuffle(&mut plan.subscriptions);
        plan.subscriptions.truncate(if fastrand::u8(..32) == 0 {
            usize::MAX
        } else {
            pick([1, 1, 1, 2, 2, 3])
        });
        let is_read = |topic: &Topic| plan.subscriptions.iter().any(|s| s.topics().contains(topic));
        Self {
            topics: TOPICS.into_iter().filter(|topic| *topic == LEDGER || is_read(topic)).collect(),
            processes: pick([1, 2, 2, 3]),
            keys: pick([1, 3, 8, 40]),
            largest_message: pick([100, 100, 5_000, 150_000]),
            publish_pause: Duration::from_millis(pick([60, 300, 300, 1_000])),
            member_life: Duration::from_millis(pick([100, 600, 4_000])),
            operator_pause: Duration::from_millis(pick([30, 150, 1_000])),
            ..plan
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = (Group, &Subscription)> {
        self.subscriptions.iter().flat_map(|subscription| {
            subscription
                .topics()
                .into_iter()
                .map(move |topic| ((topic, subscription.name), subscription))
        })
    }
}

impl Subscription {
    pub fn topics(&self) -> Vec<Topic> {
        self.topic.map_or_else(|| vec![BY_AGE, BY_SIZE, LATE], |topic| vec![topic])
    }

    /// Whether it keeps its progress when its last member unsubscribes.
    pub fn detaches(&self) -> bool {
        self.topic.is_some_and(|topic| topic != LEDGER)
    }

    pub fn retry(&self) -> RetryPolicy {
        let policy = RetryPolicy::new().max_attempts(self.max_attempts).park(self.parks);
        policy.backoff(Duration::from_millis(10)).max_backoff(Duration::from_millis(100))
    }
}

pub fn settings(topic: Topic) -> (Keeps, TopicSettings) {
    let plain = TopicSettings::new().attribute("autoscale", false);
    let retaining = plain.clone().attribute("retain.progress.after.unsubscribe", true);
    match topic {
        LEDGER => (Keeps::Everything, plain.attribute("mode", "full")),
        CAPPED => {
            let capped = retaining
                .attribute("backlog.max.bytes", pick([300, 4_000]))
                .attribute("retention.ms", 500);
            (Keeps::TheNewest, capped.attribute("backlog.policy", "drop-oldest"))
        }
        BY_SIZE => (
            Keeps::WhatIsHeld,
            retaining.attribute("retention.bytes", 500).attribute("region", REGION),
        ),
        _ => (Keeps::WhatIsHeld, retaining.attribute("retention.ms", 20)),
    }
}

pub fn pick<T, const N: usize>(choices: [T; N]) -> T {
    fastrand::choice(choices).expect("there is a choice")
}
