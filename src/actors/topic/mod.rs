//! The Topic actor: owns the layout, and starts and stops the topic's other actors.

mod notes;
mod order;
mod reshape;
mod store;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, WrapFuture};
use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

pub use self::notes::Notes;
pub use self::reshape::{LayoutChanged, Prune};
pub use self::store::{READ_SIZE, TopicStore, commit};
use super::coordinator::{Coordinator, SubscriptionCall, subscription_not_found};
use super::environment::{Environment, Mailbox, Task, mailbox};
use super::records::{Key, StoredSubscription, StoredTopic, TopicRecord};
use super::request::{Call, Gather, Reply, Stop, ask, notices, requests};
use super::retention::{Retention, SetAttributes, Subscriptions};
use super::segment::Segment;
use crate::model::attributes::Attributes;
use crate::model::autoscale::Autoscaler;
use crate::model::error::Error;
use crate::model::ids::SegmentId;
use crate::model::info::SubscriptionState;
use crate::model::layout::Layout;
use crate::model::names::SubscriptionName;
use crate::model::sequences::{MAX_RETIRED_SEGMENTS, Sequences};

/// The most subscriptions on one topic.
const MAX_SUBSCRIPTIONS: usize = 10_000;

/// A topic's durable layout, and the way to each segment that can answer a publish.
#[derive(Clone)]
pub struct Routes {
    pub layout: Arc<Layout>,
    pub segments: BTreeMap<SegmentId, Arc<Segment>>,
}

/// What producers and readers need of a topic. `routes` closes when the topic stops.
#[derive(Clone)]
pub struct TopicView {
    pub store: Arc<TopicStore>,
    pub routes: watch::Receiver<Routes>,
    /// Told of each new layout, and once `routes` has closed. Unlike `routes`, it wakes in order.
    pub rerouted: Arc<Notify>,
    pub retention: Addr<Retention>,
}

impl TopicView {
    pub fn layout(&self) -> Arc<Layout> {
        Arc::clone(&self.routes.borrow().layout)
    }
}

/// Answered with what is known now, which a commit may not have confirmed.
pub struct View;

/// Stores settings that the Directory has checked.
pub struct Configure(pub TopicRecord);

/// A request for one subscription's coordinator.
pub struct ToSubscription(pub SubscriptionName, pub SubscriptionCall);

/// Batches became durable.
#[derive(Clone, Copy)]
pub struct Grew {
    pub segment: SegmentId,
    pub end: u64,
    pub messages: u64,
    pub bytes: usize,
    pub keyed_messages: u64,
    pub keyed_bytes: usize,
}

impl Grew {
    pub fn then(self, later: Self) -> Self {
        Self {
            messages: self.messages + later.messages,
            bytes: self.bytes + later.bytes,
            keyed_messages: self.keyed_messages + later.keyed_messages,
            keyed_bytes: self.keyed_bytes + later.keyed_bytes,
            ..later
        }
    }
}

/// The segment has growth to take.
pub struct SegmentGrew(pub Arc<Segment>);

/// After `handled` calls, a coordinator has no connected member; and perhaps no subscription.
pub struct CoordinatorIdle {
    pub name: SubscriptionName,
    pub handled: u64,
    pub is_absent: bool,
}

/// With the time until which it is needed, so that the longest idle sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SegmentRetired(u64, SegmentId);

requests!(View => TopicView, Configure => ());
notices!(ToSubscription, Grew, SegmentGrew, CoordinatorIdle, SegmentRetired);

struct CoordinatorEntry {
    address: Addr<Coordinator>,
    /// If this is ahead of an idle notice, a call is on its way and the notice is out of date.
    forwarded: u64,
}

pub struct Topic {
    env: Arc<Environment>,
    address: Addr<Self>,
    store: Arc<TopicStore>,
    attributes: Attributes,
    routes: watch::Sender<Routes>,
    /// After `routes`, so that it is dropped after it.
    rerouted: Rerouted,
    retention: Addr<Retention>,
    retention_has_timer: Rc<Cell<bool>>,
    coordinators: BTreeMap<SubscriptionName, CoordinatorEntry>,
    /// The coordinators that may have a member to tell of new batches.
    listening: BTreeMap<SubscriptionName, Addr<Coordinator>>,
    /// A timer for each segment that has left the layout.
    retiring: BTreeMap<SegmentRetired, Task>,
    autoscaler: Autoscaler,
    autoscale_is_scheduled: bool,
}

impl Topic {
    /// Starts the topic and its actors together on one thread.
    pub fn launch(
        env: &Arc<Environment>,
        store: Arc<TopicStore>,
        stored: StoredTopic,
    ) -> Addr<Self> {
        let (address, inbox) = mailbox();
        let (arbiter, env, own) = (env.next_arbiter(), Arc::clone(env), address.clone());
        arbiter.spawn_fn(move || Self::start_here(env, own, inbox, store, stored));
        address
    }

    fn start_here(
        env: Arc<Environment>,
        address: Addr<Self>,
        inbox: Mailbox<Self>,
        store: Arc<TopicStore>,
        stored: StoredTopic,
    ) {
        let StoredTopic { record, layout, mut sequences, subscriptions, .. } = stored;
        let (layout, attributes) = (Arc::new(layout), record.attributes);
        let (retention_address, retention_inbox) = mailbox();
        let mut retention = Retention::guarding(
            subscriptions.keys().cloned(),
            (Arc::clone(&layout), attributes.clone()),
            (Arc::clone(&store), address.clone(), env.config.clock.clone()),
        );
        let mut topic = Self {
            env: Arc::clone(&env),
            address,
            store,
            attributes,
            routes: watch::Sender::new(Routes {
                layout: Arc::clone(&layout),
                segments: BTreeMap::new(),
            }),
            rerouted: Rerouted(Arc::default()),
            retention: retention_address,
            retention_has_timer: Rc::clone(&retention.has_timer),
            coordinators: BTreeMap::new(),
            listening: BTreeMap::new(),
            retiring: BTreeMap::new(),
            autoscaler: Autoscaler::new(Instant::now()),
            autoscale_is_scheduled: false,
        };

        let ids: BTreeSet<_> =
            layout.segments.iter().map(|s| s.id).chain(sequences.keys().copied()).collect();
        for id in ids {
            let segment = topic.new_segment(&layout, id, sequences.remove(&id).unwrap_or_default());
            if layout.get(id).is_none() {
                topic.retire(id, &segment);
            }
            topic.routes.send_modify(|routes| drop(routes.segments.insert(id, segment)));
        }
        for (name, stored) in subscriptions {
            if let Some(state) = retention.recover(&name, &stored) {
                topic.start_coordinator(name, Some(state), stored.unwrap_or_default());
            }
        }
        env.start(retention_inbox, retention);
        env.start(inbox, topic);
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::clone(&self.routes.borrow().layout)
    }

    fn view(&self) -> TopicView {
        let (store, retention) = (Arc::clone(&self.store), self.retention.clone());
        TopicView {
            store,
            routes: self.routes.subscribe(),
            rerouted: Arc::clone(&self.rerouted.0),
            retention,
        }
    }

    fn new_segment(&self, layout: &Layout, id: SegmentId, sequences: Sequences) -> Arc<Segment> {
        let active = layout.get(id).filter(|segment| segment.is_active());
        let context =
            (Arc::clone(&self.store), self.address.clone(), self.env.config.clock.clone());
        Segment::new(id, active.map(|segment| segment.hashes()), sequences, context)
    }

    /// Keeps a segment that has left the layout for as long as it may have to answer retries.
    fn retire(&mut self, id: SegmentId, segment: &Segment) {
        let (until_ms, topic) = (segment.needed_until_ms(), self.address.clone());
        let needed = Duration::from_millis(until_ms.saturating_sub(self.env.config.clock.now_ms()));
        let retired = SegmentRetired(until_ms, id);
        let timer = self.env.task(sleep(needed).map(move |()| topic.do_send(retired)));
        self.retiring.insert(retired, timer);
        // A topic that keeps changing must not keep a day's worth.
        if self.retiring.len() > MAX_RETIRED_SEGMENTS
            && let Some((longest_idle, _)) = self.retiring.pop_first()
        {
            self.address.do_send(longest_idle);
        }
    }

    fn start_coordinator(
        &mut self,
        name: SubscriptionName,
        state: Option<SubscriptionState>,
        stored: StoredSubscription,
    ) {
        let (address, inbox) = mailbox();
        let (env, topic) = (Arc::clone(&self.env), self.address.clone());
        self.env
            .start(inbox, Coordinator::new(env, topic, self.view(), name.clone(), state, stored));
        self.coordinators.insert(name, CoordinatorEntry { address, forwarded: 0 });
    }
}

struct Rerouted(Arc<Notify>);

impl Drop for Rerouted {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

impl Drop for Topic {
    /// Waiting readers look again, and find the routes closed.
    fn drop(&mut self) {
        self.store.changed.notify_waiters();
    }
}

impl Actor for Topic {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        if self.attributes.backlog_max_bytes.is_some() {
            // Retention answers only once it has applied the cap, which no producer may outrun.
            let answered = ask(&self.retention, Subscriptions);
            ctx.wait(async { drop(answered.await) }.into_actor(self));
        }
        self.schedule_autoscale_if_off_size(ctx);
    }
}

impl Handler<Call<View>> for Topic {
    type Result = ();

    fn handle(&mut self, Call(View, reply): Call<View>, _: &mut Context<Self>) {
        reply.send(Ok(self.view()));
    }
}

impl Handler<Call<Configure>> for Topic {
    type Result = ();

    fn handle(&mut self, Call(Configure(record), reply): Call<Configure>, ctx: &mut Context<Self>) {
        self.attributes = record.attributes.clone();
        self.retention.do_send(Call(SetAttributes(record), reply));
        self.schedule_autoscale_if_off_size(ctx);
    }
}

impl Handler<ToSubscription> for Topic {
    type Result = ();

    fn handle(&mut self, ToSubscription(name, call): ToSubscription, _: &mut Context<Self>) {
        if !self.coordinators.contains_key(&name) {
            if !call.may_create() {
                return call.refuse(subscription_not_found(&self.store.name, &name));
            }
            if self.coordinators.len() >= MAX_SUBSCRIPTIONS {
                return call.refuse(Error::limit(MAX_SUBSCRIPTIONS, "subscriptions on a topic"));
            }
            self.start_coordinator(name.clone(), None, StoredSubscription::default());
        }
        if let Some(entry) = self.coordinators.get_mut(&name) {
            entry.forwarded += 1;
            entry.address.do_send(call);
            self.listening.insert(name, entry.address.clone());
        }
    }
}

impl Handler<CoordinatorIdle> for Topic {
    type Result = ();

    fn handle(&mut self, idle: CoordinatorIdle, _: &mut Context<Self>) {
        let CoordinatorIdle { name, handled, is_absent } = idle;
        if self.coordinators.get(&name).is_some_and(|entry| entry.forwarded == handled) {
            self.listening.remove(&name);
            if is_absent && let Some(entry) = self.coordinators.remove(&name) {
                entry.address.do_send(Call(Stop, Reply::ignore()));
            }
        }
    }
}

impl Handler<SegmentGrew> for Topic {
    type Result = ();

    fn handle(&mut self, SegmentGrew(segment): SegmentGrew, ctx: &mut Context<Self>) {
        let Some(grew) = segment.take_growth() else { return };
        self.listening.values().for_each(|coordinator| coordinator.do_send(grew));
        self.store.changed.notify_waiters();
        self.store.count_stored(grew.bytes);
        self.env.meters.published(&self.store.traffic, grew.messages, grew.bytes);
        if self.attributes.limits_bytes() || !self.retention_has_timer.get() {
            self.retention.do_send(grew);
        }
        // Messages with no key gain nothing from a split, and would lose their order.
        if self.attributes.autoscale && grew.keyed_messages > 0 {
            let Grew { segment, keyed_messages, keyed_bytes, .. } = grew;
            self.autoscaler.published(segment, keyed_messages, keyed_bytes, Instant::now());
            self.schedule_autoscale(ctx);
        }
    }
}

impl Handler<SegmentRetired> for Topic {
    type Result = ();

    fn handle(&mut self, retired @ SegmentRetired(_, id): SegmentRetired, _: &mut Context<Self>) {
        self.retiring.remove(&retired);
        self.routes.send_modify(|routes| drop(routes.segments.remove(&id)));
        self.store.commit(vec![Key::sequences(self.store.id, id).delete_all()], Reply::ignore());
    }
}

impl Handler<Call<Stop>> for Topic {
    type Result = ();

    fn handle(&mut self, Call(Stop, reply): Call<Stop>, ctx: &mut Context<Self>) {
        let stopped = Gather::new(Reply::new(|_| reply.send(Ok(()))));
        self.routes.borrow().segments.values().for_each(|segment| segment.stop());
        for coordinator in self.coordinators.values() {
            coordinator.address.do_send(Call(Stop, stopped.part()));
        }
        self.retention.do_send(Call(Stop, stopped.part()));
        ctx.stop();
    }
}
