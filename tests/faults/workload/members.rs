//! Consumers that join, work, dawdle, fail and leave in every way.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use braidmq::{
    Client, ErrorKind, Job, Position, ReceivedMessage, Result, StreamConsumer, SubscriptionKind,
    WorkConsumer,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::plan::{NAMESPACE, Subscription, TOPICS, pick};
use super::producers::number;
use super::{Weather, World, audit, chance, pause, some_time, until};
use crate::history::{Event, Group, Index, Verdict};

const LEASE: Duration = Duration::from_millis(400);
/// So long that a close returns only once it is confirmed.
const FOR_EVER: Duration = Duration::from_secs(1 << 20);

/// One process's place in one subscription. A successor takes the name of one that was killed.
pub struct Seat {
    subscription: Subscription,
    process: usize,
    was_filled: Cell<bool>,
    names_used: Cell<u32>,
}

enum Consumer {
    Stream(StreamConsumer),
    Work(WorkConsumer),
}

/// One consumer, from its join to its leave.
struct Member<'a> {
    world: &'a Rc<World>,
    subscription: &'a Subscription,
    id: Index,
}

pub async fn create(client: &Client, subscription: &Subscription) {
    join(client, subscription, None).await.unwrap().leave(false).await.unwrap();
}

/// A subscription that lost its progress would start again at the latest message, and be found out.
async fn join(
    client: &Client,
    subscription: &Subscription,
    member: Option<String>,
) -> Result<Consumer> {
    let Subscription { topic, name, kind, .. } = *subscription;
    let prefetch = pick([1, 2_000, 1 << 20]);
    let work = match (kind, topic) {
        (SubscriptionKind::Queue, Some(topic)) => client.queue_consumer(topic, name),
        (SubscriptionKind::Queue, None) => client.namespace_queue_consumer(NAMESPACE, name),
        (SubscriptionKind::Keyed, Some(topic)) => client.keyed_consumer(topic, name),
        (SubscriptionKind::Keyed, None) => client.namespace_keyed_consumer(NAMESPACE, name),
        _ => {
            let stream = match topic {
                Some(topic) => client.stream_consumer(topic, name),
                None => client.namespace_consumer(NAMESPACE, name),
            };
            let stream = stream.start(Position::Latest).prefetch(prefetch).close_timeout(FOR_EVER);
            return member
                .into_iter()
                .fold(stream, |stream, name| stream.name(name))
                .await
                .map(Consumer::Stream);
        }
    };
    let work = work.start(Position::Latest).prefetch(prefetch).close_timeout(FOR_EVER);
    let work = work.lease(LEASE).retry(subscription.retry()).confirm_every_attempt(chance(20));
    member.into_iter().fold(work, |work, name| work.name(name)).await.map(Consumer::Work)
}

impl Consumer {
    fn name(&self) -> &str {
        match self {
            Self::Stream(consumer) => consumer.name(),
            Self::Work(consumer) => consumer.name(),
        }
    }

    async fn leave(self, unsubscribes: bool) -> Result<()> {
        match (self, unsubscribes) {
            (Self::Stream(consumer), false) => consumer.close().await,
            (Self::Stream(consumer), true) => consumer.unsubscribe().await,
            (Self::Work(consumer), false) => consumer.close().await,
            (Self::Work(consumer), true) => consumer.unsubscribe().await,
        }
    }
}

impl Seat {
    pub fn new(subscription: Subscription, process: usize) -> Rc<Self> {
        Rc::new(Self {
            subscription,
            process,
            names_used: Cell::new(0),
            was_filled: Cell::new(false),
        })
    }

    pub async fn fill(self: Rc<Self>, world: Rc<World>, client: Client) {
        let _open = world.open_consumer();
        let mut may_be_replaced = self.was_filled.replace(true);
        while world.weather() != Weather::Ending {
            match self.live(&world, &client, may_be_replaced).await {
                // A killed predecessor's request can still arrive.
                Err(error) if error.kind() == ErrorKind::Replaced && may_be_replaced => {}
                Err(error) if !error.is_transient() => world.unexpected("consuming", &error),
                _ => {}
            }
            may_be_replaced = false;
            self.names_used.update(|used| used + 1);
            pause(world.plan.member_life / 2).await;
        }
    }

    async fn live(&self, world: &Rc<World>, client: &Client, is_heir: bool) -> Result<()> {
        let Subscription { topic, name, .. } = self.subscription;
        let source = topic.unwrap_or(NAMESPACE).replace('/', "-");
        let member = format!("{source}-{name}-{}-{}", self.process, self.names_used.get());
        let id = world.history.record(Event::Opening(member.clone()));
        let joining = join(client, &self.subscription, chance(90).then_some(member));
        let patience = if world.is_stormy() && chance(15) {
            some_time(Duration::from_millis(20))
        } else {
            FOR_EVER
        };
        let Ok(joined) = timeout(patience, joining).await else { return Ok(()) };

        let (mut consumer, member) =
            (joined?, Member { world, subscription: &self.subscription, id });
        let life_ends = async {
            pause(world.plan.member_life).await;
            until(|| world.weather() != Weather::Calm).await;
        };
        let working = async {
            match &mut consumer {
                Consumer::Stream(consumer) => member.stream(consumer).await,
                Consumer::Work(consumer) => member.work(consumer).await,
            }
        };
        tokio::select! {
            biased;
            () = life_ends => {}
            failed = working => failed?,
        }
        if chance(15) {
            return Ok(());
        }
        let member = consumer.name().to_owned();
        self.names_used.update(|used| used + 1);
        consumer.leave(self.subscription.detaches() && chance(50)).await?;
        // In a region that was down when its heir joined, a killed member waits out its grace.
        if !is_heir || topic.is_some() {
            world.history.record(Event::Left { member });
        }
        if chance(30) {
            let topic = fastrand::choice(self.subscription.topics()).unwrap();
            let _ = audit::describe(world, &client.admin(), (topic, name)).await;
        }
        Ok(())
    }
}

impl Member<'_> {
    async fn stream(&self, consumer: &mut StreamConsumer) -> Result<()> {
        let (mut held, most_held) = (Vec::new(), pick([1, 5, 40]));
        loop {
            let patience =
                if held.is_empty() { FOR_EVER } else { some_time(Duration::from_millis(60)) };
            let count = match timeout(patience, consumer.receive_event()).await {
                Ok(event) => {
                    held.extend(self.take(event?, |message| message));
                    if held.len() < most_held { 0 } else { fastrand::usize(1..=held.len()) }
                }
                Err(_) => held.len(),
            };
            // The first call covers them all. The others only learn whether it covered theirs.
            for (delivery, message) in held.drain(..count).rev() {
                self.settle(delivery, Verdict::Ack, consumer.ack_cumulative(&message));
            }
            if self.world.is_stormy() && chance(10) {
                pause(Duration::from_millis(50)).await;
            }
        }
    }

    async fn work(&self, consumer: &mut WorkConsumer) -> Result<()> {
        let (mut running, concurrency) = (pin!(FuturesUnordered::new()), pick([1, 4, 16]));
        loop {
            tokio::select! {
                biased;
                Some(()) = running.next() => {}
                event = consumer.receive_event(), if running.len() < concurrency => {
                    if let Some((delivery, job)) = self.take(event?, |job| job) {
                        running.push(self.run(delivery, job));
                    }
                }
            }
        }
    }

    async fn run(&self, delivery: Index, job: Job) {
        if job.attempt() > self.subscription.max_attempts {
            self.world
                .history
                .record(Event::Unexpected(format!("#{delivery} is attempt {}", job.attempt())));
        }
        if !self.world.is_stormy() {
            return self.settle(delivery, Verdict::Ack, job.ack());
        }
        match fastrand::u8(..100) {
            0 => return,
            1 => sleep(LEASE + some_time(LEASE)).await,
            2 => {
                sleep(LEASE * 3 / 4).await;
                drop(job.extend());
                sleep(LEASE / 2).await;
            }
            3..50 => pause(Duration::from_millis(30)).await,
            _ => {}
        }
        let (verdict, outcome) = match fastrand::u8(..100) {
            0..8 => (Verdict::Return, job.reject("it failed")),
            8..11 => (Verdict::Return, job.retry_after(some_time(LEASE), "it is too soon")),
            11..15 => (Verdict::Return, job.give_back()),
            15..17 => (Verdict::DeadLetter, job.dead_letter("it is hopeless")),
            _ => (Verdict::Ack, job.ack()),
        };
        self.settle(delivery, verdict, outcome);
    }

    fn group(&self, topic: &str) -> Group {
        (TOPICS.into_iter().find(|known| *known == topic).unwrap(), self.subscription.name)
    }

    fn take<M>(
        &self,
        event: braidmq::Event<M>,
        open: fn(&M) -> &ReceivedMessage,
    ) -> Option<(Index, M)> {
        let history = &self.world.history;
        match event {
            braidmq::Event::Message(taken) => {
                let received = open(&taken);
                let (group, message, place) =
                    (self.group(received.topic()), number(received.value()), Some(received.id()));
                Some((
                    history.record(Event::Received { consumer: self.id, group, message, place }),
                    taken,
                ))
            }
            braidmq::Event::Gap(gap) => {
                history
                    .record(Event::Missed { group: self.group(&gap.topic), count: gap.messages });
                None
            }
        }
    }

    fn settle(
        &self,
        delivery: Index,
        verdict: Verdict,
        outcome: impl Future<Output = Result<()>> + 'static,
    ) {
        self.world.history.record(Event::Settling { delivery, verdict });
        let world = Rc::clone(self.world);
        spawn_local(async move {
            use ErrorKind::{Closed, DiskFull, Replaced, StaleAck};
            match outcome.await {
                Ok(()) => _ = world.history.record(Event::Settled { delivery }),
                Err(error) if matches!(error.kind(), StaleAck | Closed | Replaced | DiskFull) => {}
                Err(error) => world.unexpected("settling", &error),
            }
        });
    }
}
