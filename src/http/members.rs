//! The consumers that pulls go through, and the messages that they have handed out.
//!
//! A pull has no connection to stand for its member, so the member lives here, between requests,
//! for as long as it is used or has a job on lease.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::client::{
    Acknowledger, Client, ConsumerBuilder, Event, Job, ReceivedMessage, Settled, StreamConsumer,
    WorkConsumer, WorkConsumerBuilder,
};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::random_id;
use crate::model::info::{Gap, SubscriptionKind};
use crate::model::position::Position;
use crate::model::retry::RetryPolicy;

const MAX_MEMBERS: usize = 1024;
const MAX_UNSETTLED_SIZE: usize = 128 << 20;
/// What keeping a message costs beyond its own bytes.
const UNSETTLED_OVERHEAD: usize = 512;
const PREFETCH: u32 = 256 << 10;
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const IDLE_LIFE: Duration = Duration::from_secs(30);
/// The broker's clock ends a lease. A receipt outlasts it by this much, so as never to be first.
const LEASE_MARGIN: Duration = Duration::from_secs(2);

/// Which member of which subscription.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub source: Source,
    pub subscription: String,
    pub name: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Source {
    Topic(String),
    Namespace(String),
}

/// What a pull asks of its member. The first pull's terms hold until the member leaves.
#[derive(Clone)]
pub struct Terms {
    pub kind: Option<SubscriptionKind>,
    pub filter: Option<Vec<(String, String)>>,
    pub lease: Option<Duration>,
    pub retry: Option<RetryPolicy>,
}

impl Terms {
    /// A second member would take half of the keys, and a replacement would void receipts.
    pub fn check_within(&self, own: &Self) -> Result<()> {
        fn differs<T: PartialEq>(asked: &Option<T>, own: &Option<T>) -> bool {
            asked.is_some() && asked != own
        }
        let differences = [
            ("kind", differs(&self.kind, &own.kind)),
            ("where", differs(&self.filter, &own.filter)),
            ("lease", differs(&self.lease, &own.lease)),
            ("retry policy", differs(&self.retry, &own.retry)),
        ];
        let Some((term, _)) = differences.iter().find(|(_, differs)| *differs) else {
            return Ok(());
        };
        let advice =
            format!("this member joined with another {term}; give another name, or leave first");
        Err(Error::new(ErrorKind::AlreadyExists, advice))
    }
}

/// What all tokens' members share.
#[derive(Clone)]
pub struct Limits {
    places: Arc<Semaphore>,
    unsettled_size: Arc<AtomicUsize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { places: Arc::new(Semaphore::new(MAX_MEMBERS)), unsettled_size: Arc::default() }
    }
}

pub struct Member {
    pub id: u64,
    pub identity: Identity,
    pub terms: Terms,
    /// Pulls take turns with it. `None` once it has left.
    pub consumer: tokio::sync::Mutex<Option<Consumer>>,
    pub has_left: tokio::sync::watch::Sender<bool>,
    state: Mutex<State>,
    limits: Limits,
    _place: OwnedSemaphorePermit,
}

struct State {
    unsettled: BTreeMap<u64, Unsettled>,
    next_number: u64,
    /// Gap notices, each with the number of the message that follows it.
    gaps: Vec<(u64, Gap)>,
    /// The charge for the latest message's batch, and that batch's address.
    last_batch: (Weak<Charge>, usize),
    used: Instant,
}

pub enum Consumer {
    Stream(StreamConsumer),
    Work(WorkConsumer),
}

pub enum Pulled {
    Message(ReceivedMessage, Acknowledger),
    Job(Job),
}

struct Unsettled {
    pulled: Pulled,
    leased: Instant,
    /// For itself, and for the batch that it keeps alive with its neighbours.
    _charges: (Charge, Arc<Charge>),
}

struct Charge {
    size: usize,
    total: Arc<AtomicUsize>,
}

/// What a caller says of a message.
pub enum Verdict<'a> {
    Ack,
    Extend,
    /// Settles a job in another way.
    Other(&'a dyn Fn(&Job) -> Settled),
}

impl Consumer {
    pub async fn receive(&mut self) -> Result<Event<Pulled>> {
        Ok(match self {
            Self::Stream(consumer) => {
                let event = consumer.receive_event().await?;
                event.map(|message| Pulled::Message(message, consumer.acknowledger()))
            }
            Self::Work(consumer) => consumer.receive_event().await?.map(Pulled::Job),
        })
    }
}

impl Pulled {
    /// With its attempt.
    pub fn message(&self) -> (&ReceivedMessage, u32) {
        match self {
            Self::Message(message, _) => (message, 1),
            Self::Job(job) => (job, job.attempt()),
        }
    }
}

impl Limits {
    fn charge(&self, size: usize) -> Charge {
        self.unsettled_size.fetch_add(size, Ordering::Relaxed);
        Charge { size, total: Arc::clone(&self.unsettled_size) }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.size, Ordering::Relaxed);
    }
}

impl Member {
    pub async fn join(
        client: &Client,
        (identity, mut terms, start): (Identity, Terms, Position),
        limits: Limits,
    ) -> Result<Self> {
        let place = Arc::clone(&limits.places).try_acquire_owned();
        let place = place.map_err(|_| Error::limit(MAX_MEMBERS, "members that pull over HTTP"))?;
        let Identity { source, subscription, name } = &identity;
        if let (Source::Topic(topic), None) = (source, terms.kind) {
            terms.kind = match client.admin().subscription(topic, subscription).await {
                Ok(known) => Some(known.kind),
                Err(error) if error.is_transient() => return Err(error),
                // The join creates it, or reports the same.
                Err(_) => None,
            };
        }
        let builder = match source {
            Source::Topic(topic) => client.stream_consumer(topic, subscription),
            Source::Namespace(namespace) => client.namespace_consumer(namespace, subscription),
        };
        let builder =
            name.iter().fold(builder.start(start).prefetch(PREFETCH), ConsumerBuilder::name);
        let builder =
            terms.filter.iter().flatten().fold(builder, |builder, (k, v)| builder.filter(k, v));
        let consumer = match *terms.kind.get_or_insert(SubscriptionKind::Queue) {
            SubscriptionKind::Stream if terms.retry.is_some() || terms.lease.is_some() => {
                return Err(no_jobs());
            }
            SubscriptionKind::Stream => Consumer::Stream(builder.await?),
            kind => {
                let (lease, retry) =
                    (*terms.lease.get_or_insert(DEFAULT_LEASE), terms.retry.unwrap_or_default());
                Consumer::Work(
                    WorkConsumerBuilder::new(builder, kind).lease(lease).retry(retry).await?,
                )
            }
        };
        let state = State {
            unsettled: BTreeMap::new(),
            next_number: 0,
            gaps: Vec::new(),
            last_batch: (Weak::new(), 0),
            used: Instant::now(),
        };
        Ok(Self {
            id: random_id(),
            identity,
            terms,
            consumer: Some(consumer).into(),
            has_left: tokio::sync::watch::Sender::new(false),
            state: state.into(),
            limits,
            _place: place,
        })
    }

    pub fn check_room(&self) -> Result<()> {
        match self.limits.unsettled_size.load(Ordering::Relaxed) < MAX_UNSETTLED_SIZE {
            true => Ok(()),
            false => Err(Error::limit(MAX_UNSETTLED_SIZE, "bytes of pulled, unsettled messages")),
        }
    }

    /// Keeps a message until it is settled, and shows it with its receipt.
    pub fn keep(&self, pulled: Pulled, show: impl FnOnce(&Pulled, &str)) {
        let mut state = self.state.lock();
        let (number, now) = (state.next_number, Instant::now());
        (state.next_number, state.used) = (number + 1, now);
        show(&pulled, &self.receipt(number));
        let batch = pulled.message().0.batch_memory();
        let known =
            state.last_batch.0.upgrade().filter(|_| state.last_batch.1 == batch.as_ptr().addr());
        let shared = known.unwrap_or_else(|| self.limits.charge(batch.len()).into());
        state.last_batch = (Arc::downgrade(&shared), batch.as_ptr().addr());
        let _charges = (self.limits.charge(UNSETTLED_OVERHEAD), shared);
        state.unsettled.insert(number, Unsettled { pulled, leased: now, _charges });
    }

    /// A stream's unacknowledged messages must be shown again before any others, or a later
    /// acknowledgement would cover messages whose response was lost.
    pub fn has_repeats(&self) -> bool {
        let state = self.state.lock();
        state
            .unsettled
            .values()
            .next()
            .is_some_and(|first| matches!(first.pulled, Pulled::Message(..)))
    }

    /// Whether a seek, a handover or the consumer's end came after some of those. Only joining
    /// afresh tells which are still its own.
    pub fn has_void_repeats(&self) -> bool {
        let is_void = |entry: &Unsettled| matches!(&entry.pulled, Pulled::Message(message, acknowledger) if acknowledger.is_in_doubt(message));
        self.state.lock().unsettled.values().next().is_some_and(is_void)
    }

    /// A gap is told again until a later message is settled, since an answer can be lost.
    pub fn keep_gap(&self, gap: &Gap) {
        let state = &mut *self.state.lock();
        match state
            .gaps
            .iter_mut()
            .find(|(at, kept)| *at == state.next_number && kept.topic == gap.topic)
        {
            Some((_, kept)) => kept.messages += gap.messages,
            None => state.gaps.push((state.next_number, gap.clone())),
        }
    }

    pub fn gaps(&self) -> Vec<Gap> {
        self.state.lock().gaps.iter().map(|(_, gap)| gap.clone()).collect()
    }

    /// Shows the unsettled messages for as long as `show` wants more.
    pub fn repeat(&self, mut show: impl FnMut(&Pulled, &str) -> bool) {
        for (number, Unsettled { pulled, .. }) in &self.state.lock().unsettled {
            if !show(pulled, &self.receipt(*number)) {
                break;
            }
        }
    }

    /// Sends the verdict at once. The answer tells when it is on disk.
    pub fn settle(
        &self,
        number: u64,
        verdict: &Verdict<'_>,
    ) -> Result<BoxFuture<'static, Result<()>>> {
        let state = &mut *self.state.lock();
        state.used = Instant::now();
        let entry = state.unsettled.get_mut(&number).ok_or_else(stale)?;
        let answer = match (&entry.pulled, verdict) {
            (Pulled::Job(job), Verdict::Extend) => {
                entry.leased = Instant::now();
                return Ok(job.extend().boxed());
            }
            (Pulled::Job(job), Verdict::Ack) => job.ack().boxed(),
            (Pulled::Job(job), Verdict::Other(settle)) => settle(job).boxed(),
            (Pulled::Message(message, acknowledger), Verdict::Ack) => {
                let answer = acknowledger.ack_cumulative(message).boxed();
                state.unsettled = state.unsettled.split_off(&number);
                answer
            }
            (Pulled::Message(..), _) => return Err(no_jobs()),
        };
        state.unsettled.remove(&number);
        state.gaps.retain(|(next, _)| *next > number);
        Ok(answer)
    }

    /// Forgets jobs whose leases have ended, and tells whether the member is still needed.
    pub fn sweep(self: &Arc<Self>) -> bool {
        let life = self.terms.lease.unwrap_or_default().saturating_add(LEASE_MARGIN);
        let mut state = self.state.lock();
        let is_job = |entry: &Unsettled| matches!(entry.pulled, Pulled::Job(_));
        state.unsettled.retain(|_, entry| !is_job(entry) || entry.leased.elapsed() < life);
        let idle_life = if state.unsettled.is_empty() { IDLE_LIFE } else { life.max(IDLE_LIFE) };
        Arc::strong_count(self) > 1 || state.used.elapsed() < idle_life
    }

    pub fn touch(&self) {
        self.state.lock().used = Instant::now();
    }

    /// Unsettled messages go to other members at once, at no attempt.
    pub async fn leave(&self, unsubscribes: bool) -> Result<()> {
        self.has_left.send_replace(true);
        match self.consumer.lock().await.take() {
            Some(Consumer::Stream(consumer)) if unsubscribes => consumer.unsubscribe().await,
            Some(Consumer::Work(consumer)) if unsubscribes => consumer.unsubscribe().await,
            Some(Consumer::Stream(consumer)) => consumer.close().await,
            Some(Consumer::Work(consumer)) => consumer.close().await,
            None => Ok(()),
        }
    }

    fn receipt(&self, number: u64) -> String {
        // Growing to this size would take several allocations.
        let mut receipt = String::with_capacity(40);
        let _ = write!(receipt, "{:x}-{number}", self.id);
        receipt
    }
}

/// A member's id and a message's number.
pub fn parse_receipt(receipt: &str) -> Option<(u64, u64)> {
    let (member, number) = receipt.split_once('-')?;
    Some((u64::from_str_radix(member, 16).ok()?, number.parse().ok()?))
}

pub fn stale() -> Error {
    let cause = "the receipt is settled, past its lease, another token's, or from before a restart, a seek or a handover";
    Error::new(ErrorKind::StaleAck, cause)
}

fn no_jobs() -> Error {
    Error::new(
        ErrorKind::WrongKind,
        "a stream subscription has no retries or leases; it is only acknowledged",
    )
}
