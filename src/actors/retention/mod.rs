//! The Retention actor: owns every hold on a topic, and is the only source of a trim.
//!
//! It grants each start, resume and seek, and does nothing else while it looks one up or trims.
//! So no position is ever granted in data that a trim is about to take.

mod grants;
mod plan;
mod sightings;
#[cfg(test)]
mod tests;
mod window;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, SpawnHandle,
    WrapFuture,
};
use tokio::time::Instant;

pub use self::grants::{Acquire, Grant, Move, Release, Remove};
use self::plan::{Plan, Snapshot};
use self::sightings::Sightings;
pub use self::window::{held_bytes, resolve};
use super::coordinator::SubscriptionCall;
use super::records::{Key, StoredSubscription, TopicRecord};
use super::request::{Call, Gather, Reply, Stop, notices, requests};
use super::topic::{Grew, LayoutChanged, Prune, ToSubscription, Topic, TopicStore};
use crate::model::attributes::{Attributes, BacklogPolicy};
use crate::model::error::Result;
use crate::model::explanation::HoldInfo;
use crate::model::holds::{HeldFrom, Holds};
use crate::model::info::{Keeper, SubscriptionState};
use crate::model::layout::Layout;
use crate::model::names::SubscriptionName;
use crate::storage::Clock;

/// Changes within this time share one sweep.
const SWEEP_DELAY: Duration = Duration::from_millis(500);
/// A fast topic would overshoot a size limit by gigabytes in that time, so this much brings a sweep.
const SWEEP_BYTES: usize = 32 << 20;
/// The wall clock can jump, so a far expiry is looked at again.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const RETRY_DELAY: Duration = Duration::from_secs(60);

/// Progress whose commit is queued. A trim that follows is queued behind it, so it can never be
/// durable without the acknowledgements that allowed it.
pub struct Advance(pub SubscriptionName, pub HeldFrom);

/// Stores a topic's settings, and what follows from them, in one commit.
pub struct SetAttributes(pub TopicRecord);

/// Deletes what no hold needs, whatever the replay window.
pub struct Trim;
pub struct Subscriptions;
pub struct OldestKeptBy;
pub struct HoldSizes;

/// A sweep is due. As a message it waits its turn behind a grant or another sweep.
struct Sweep;

requests!(
    SetAttributes => (),
    Trim => (),
    Subscriptions => Vec<SubscriptionName>,
    OldestKeptBy => Vec<Keeper>,
    HoldSizes => Vec<HoldInfo>,
);
notices!(Advance, Sweep);

pub struct Retention {
    store: Arc<TopicStore>,
    topic: Addr<Topic>,
    clock: Clock,
    layout: Arc<Layout>,
    attributes: Attributes,
    holds: Holds,
    /// Whether the last sweep left something only because a hold needed it.
    is_held_back: bool,
    sightings: Sightings,
    timer: Option<(Instant, SpawnHandle)>,
    /// Whether there is a timer. The topic then need not report growth, unless bytes are limited,
    /// which spares a message for each commit where publishes are small and topics many.
    pub has_timer: Rc<Cell<bool>>,
    sweep_is_queued: bool,
    /// Published since the last sweep.
    unswept_bytes: usize,
}

impl Retention {
    /// Starts with a guard that keeps everything for each subscription that has stored state.
    pub fn guarding(
        subscriptions: impl Iterator<Item = SubscriptionName>,
        (layout, attributes): (Arc<Layout>, Attributes),
        (store, topic, clock): (Arc<TopicStore>, Addr<Topic>, Clock),
    ) -> Self {
        let mut holds = Holds::default();
        subscriptions.for_each(|name| holds.guard(name));
        Self {
            store,
            topic,
            clock,
            layout,
            attributes,
            holds,
            is_held_back: false,
            sightings: Sightings::default(),
            timer: None,
            has_timer: Rc::default(),
            unswept_bytes: 0,
            sweep_is_queued: false,
        }
    }

    /// Turns a guard into the hold that the stored state calls for, and returns its state. The
    /// guard stays if the state cannot be read, and goes if the subscription has ended.
    pub fn recover(
        &mut self,
        name: &SubscriptionName,
        stored: &Result<StoredSubscription>,
    ) -> Option<SubscriptionState> {
        match stored {
            Err(error) => {
                let topic = &self.store.name;
                tracing::error!(%topic, subscription = %name, %error, "keeping all data for it");
            }
            Ok(stored @ StoredSubscription { record: Some(record), .. })
                if !record.detached || self.attributes.retain_progress =>
            {
                let state = match record.detached {
                    true => SubscriptionState::Detached,
                    false => SubscriptionState::Active,
                };
                self.holds.set(name.clone(), state, stored.held_from());
            }
            Ok(_) => {
                self.store.commit(self.store.subscription_deletion(name), Reply::ignore());
                self.holds.remove(name);
            }
        }
        self.holds.state(name)
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            store: Arc::clone(&self.store),
            layout: Arc::clone(&self.layout),
            attributes: self.attributes.clone(),
            holds: self.holds.clone(),
            now_ms: self.clock.now_ms(),
            outlived: self.sightings.outlived().clone(),
        }
    }

    /// A hold came, went or moved.
    fn holds_changed(&mut self, ctx: &mut Context<Self>) {
        if self.rejects_at_cap() {
            // Producers may be waiting for exactly this.
            self.queue_sweep(ctx);
        } else if self.is_held_back || self.attributes.backlog_max_bytes.is_some() {
            self.sweep_within(SWEEP_DELAY, ctx);
        }
    }

    fn rejects_at_cap(&self) -> bool {
        let Attributes { backlog_max_bytes, backlog_policy, .. } = self.attributes;
        backlog_max_bytes.is_some() && backlog_policy == BacklogPolicy::Reject
    }

    /// All that is in the mailbox shares the sweep, or acknowledgements could outrun the sweeps.
    fn queue_sweep(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.sweep_is_queued, true) {
            ctx.address().do_send(Sweep);
        }
    }

    /// Stamps never fall, so after the clock has been ahead they say nothing of a batch's age.
    fn watch_stamps_from_the_future(&mut self, ctx: &mut Context<Self>) {
        let Some(window) = self.attributes.retention_ms.map(Duration::from_millis) else { return };
        let extents = self.layout.segments.iter().map(|s| (s.id, self.store.extent(s.id)));
        let ahead = extents.filter(|(_, extent)| {
            extent.start != extent.end && extent.last_time_ms > self.clock.now_ms()
        });
        let ends = ahead.map(|(segment, extent)| (segment, extent.end)).collect();
        if let Some(delay) = self.sightings.look(ends, window, Instant::now()) {
            self.sweep_within(delay.clamp(SWEEP_DELAY, LONGEST_SLEEP), ctx);
        }
    }

    fn sweep_within(&mut self, delay: Duration, ctx: &mut Context<Self>) {
        let at = Instant::now() + delay;
        if self.timer.is_some_and(|(due, _)| due <= at) {
            return;
        }
        let timer = ctx.run_later(delay, |this, ctx| {
            this.timer = None;
            this.has_timer.set(false);
            this.queue_sweep(ctx);
        });
        self.has_timer.set(true);
        if let Some((_, later)) = self.timer.replace((at, timer)) {
            ctx.cancel_future(later);
        }
    }

    fn sweep(&mut self, ignore_window: bool, reply: Reply<()>, ctx: &mut Context<Self>) {
        self.unswept_bytes = 0;
        self.watch_stamps_from_the_future(ctx);
        let snapshot = self.snapshot();
        let swept = async move { snapshot.sweep(ignore_window).await };
        ctx.wait(swept.into_actor(self).map(|plan, this, ctx| match plan {
            Ok(plan) => this.follow(plan, reply, ctx),
            Err(error) => {
                tracing::warn!(topic = %this.store.name, %error, "cannot apply retention");
                this.sweep_within(RETRY_DELAY, ctx);
                reply.send(Err(error));
            }
        }));
    }

    fn follow(&mut self, plan: Plan, reply: Reply<()>, ctx: &mut Context<Self>) {
        self.is_held_back = plan.is_held_back;
        if let Some(expiry_ms) = plan.next_expiry_ms {
            let delay = Duration::from_millis(expiry_ms.saturating_sub(self.clock.now_ms()));
            self.sweep_within(delay.clamp(SWEEP_DELAY, LONGEST_SLEEP), ctx);
        }
        if plan.spent.is_empty() {
            reply.send(Ok(()));
        } else {
            self.topic.do_send(Call(Prune(plan.spent), reply));
        }
    }
}

impl Actor for Retention {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let has_data = |id| self.store.extent(id).end.offset > 0;
        if self.rejects_at_cap() {
            self.sweep(false, Reply::ignore(), ctx);
        } else if self.layout.pruned_messages > 0
            || self.layout.segments.iter().any(|s| has_data(s.id))
        {
            // Spread out, so that thousands of topics do not read their indexes at once.
            self.sweep_within(SWEEP_DELAY.mul_f64(1.0 + 4.0 * fastrand::f64()), ctx);
        }
    }
}

impl Handler<Sweep> for Retention {
    type Result = ();

    fn handle(&mut self, _: Sweep, ctx: &mut Context<Self>) {
        self.sweep_is_queued = false;
        self.sweep(false, Reply::ignore(), ctx);
    }
}

impl Handler<Grew> for Retention {
    type Result = ();

    fn handle(&mut self, grew: Grew, ctx: &mut Context<Self>) {
        self.unswept_bytes += grew.bytes;
        if self.attributes.limits_bytes() {
            match self.unswept_bytes < SWEEP_BYTES {
                true => self.sweep_within(SWEEP_DELAY, ctx),
                false => self.queue_sweep(ctx),
            }
        } else if let Some(age) = self.attributes.retention_ms.filter(|_| self.timer.is_none()) {
            self.sweep_within(Duration::from_millis(age).clamp(SWEEP_DELAY, LONGEST_SLEEP), ctx);
        }
    }
}

impl Handler<Advance> for Retention {
    type Result = ();

    fn handle(&mut self, Advance(name, to): Advance, ctx: &mut Context<Self>) {
        self.holds.advance(&name, to);
        self.holds_changed(ctx);
    }
}

impl Handler<LayoutChanged> for Retention {
    type Result = ();

    fn handle(&mut self, LayoutChanged(layout): LayoutChanged, ctx: &mut Context<Self>) {
        self.holds.retain_segments(|segment| layout.get(segment).is_some());
        self.sightings.retain_segments(|segment| layout.get(segment).is_some());
        self.layout = layout;
        self.sweep_within(SWEEP_DELAY, ctx);
    }
}

impl Handler<Call<SetAttributes>> for Retention {
    type Result = ();

    fn handle(
        &mut self,
        Call(SetAttributes(record), reply): Call<SetAttributes>,
        ctx: &mut Context<Self>,
    ) {
        let mut changes = vec![Key::settings(self.store.id).put(&record)];
        self.attributes = record.attributes;
        if !self.attributes.retain_progress {
            for name in self.holds.remove_detached() {
                changes.extend(self.store.subscription_deletion(&name));
                self.topic.do_send(ToSubscription(name, SubscriptionCall::DetachedDropped));
            }
        }
        let done = Gather::new(reply);
        self.store.commit(changes, done.part());
        // A new cap applies by the time of the answer; a failed sweep does not undo the change.
        self.sweep(false, Reply::new(move |_| drop(done)), ctx);
    }
}

impl Handler<Call<Trim>> for Retention {
    type Result = ();

    fn handle(&mut self, Call(Trim, reply): Call<Trim>, ctx: &mut Context<Self>) {
        match self.attributes.check_trim(&self.store.name) {
            Ok(()) => self.sweep(true, reply, ctx),
            Err(error) => reply.send(Err(error)),
        }
    }
}

impl Handler<Call<Subscriptions>> for Retention {
    type Result = ();

    fn handle(&mut self, Call(Subscriptions, reply): Call<Subscriptions>, _: &mut Context<Self>) {
        reply.send(Ok(self.holds.iter().map(|(name, _)| name.clone()).collect()));
    }
}

impl Handler<Call<OldestKeptBy>> for Retention {
    type Result = ();

    fn handle(&mut self, Call(OldestKeptBy, reply): Call<OldestKeptBy>, ctx: &mut Context<Self>) {
        let snapshot = self.snapshot();
        ctx.spawn(async move { reply.send(snapshot.oldest_kept_by().await) }.into_actor(self));
    }
}

impl Handler<Call<HoldSizes>> for Retention {
    type Result = ();

    fn handle(&mut self, Call(HoldSizes, reply): Call<HoldSizes>, ctx: &mut Context<Self>) {
        let snapshot = self.snapshot();
        ctx.spawn(async move { reply.send(snapshot.hold_sizes().await) }.into_actor(self));
    }
}

impl Handler<Call<Stop>> for Retention {
    type Result = ();

    fn handle(&mut self, Call(Stop, reply): Call<Stop>, ctx: &mut Context<Self>) {
        reply.send(Ok(()));
        ctx.stop();
    }
}
