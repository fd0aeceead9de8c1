//! The Coordinator actor: runs one subscription's [`Group`], and makes its changes durable.
//!
//! A connection sends all of a member's messages here by `do_send`, so they arrive in the order
//! in which the client sent them: an unsubscribe never overtakes the acks before it.

mod dead_letters;
mod delivery;
mod indexes;
mod lifecycle;
mod link;
mod offers;
mod turns;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message, SpawnHandle};
use futures_util::FutureExt;
use tokio::time::Instant;

use self::dead_letters::DeadLetters;
pub use self::dead_letters::{DeadLetterView, Disposal};
pub use self::delivery::pack;
use self::indexes::Indexes;
pub use self::lifecycle::{Exceptions, Register, SubscriptionCall, SubscriptionView};
pub use self::link::{MemberEvent, MemberLink, MemberMessage};
use super::environment::{Environment, Task};
use super::records::{Key, StoredSubscription, acked_ahead_change, work_change};
use super::request::{Call, Reply, Stop, notices};
use super::retention::Advance;
use super::topic::{CoordinatorIdle, Grew, LayoutChanged, Topic, TopicView};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::group::{Group, Notice, Unsaved, replaced};
use crate::model::ids::{Generation, Mark, Span};
use crate::model::info::SubscriptionState;
use crate::model::layout::Layout;
use crate::model::names::{MemberName, SubscriptionName, TopicName};
use crate::model::position::Position;
use crate::model::settlement::{Settlement, Tickets};
use crate::model::work::{LIMITS, Now};
use crate::protocol::native::{ConsumerEvent, Scope};
use crate::storage::Change;

/// Progress is stored whole, with a step or two for each member that is apart from its neighbours.
/// After storing this many, the next commit waits a microsecond for each, so that more share it.
const MANY_STEPS: usize = 1000;

/// What a connection says for one registration.
pub struct FromMember(pub Generation, pub MemberCommand);

pub enum MemberCommand {
    Ack(Mark, Reply<()>),
    AckEach(Mark, Vec<Span>, Reply<()>),
    Release {
        handover: u64,
        received: Mark,
        held: Option<Vec<u32>>,
    },
    Settle(Box<Settlement>, Reply<Tickets>),
    Seek(Position, Reply<()>),
    /// Answered by the end of the link.
    Leave(Scope),
    Disconnected,
}

/// A commit finished. These registrations were in it.
struct Saved(Vec<Generation>, Result<()>);

/// Time to deliver and save. All that is in the mailbox before it shares the one round.
struct Round;

notices!(FromMember, Saved, Round);

/// A connected member.
struct Seat {
    name: MemberName,
    link: MemberLink,
    /// Whether its registration is durable, and so announced.
    is_attached: bool,
    /// The read in progress for it.
    reading: Option<Task>,
    is_in_line: bool,
}

pub struct Coordinator {
    env: Arc<Environment>,
    topic: Addr<Topic>,
    view: TopicView,
    name: SubscriptionName,
    /// `None` before the subscription is created and after it ends.
    state: Option<SubscriptionState>,
    is_paused: bool,
    group: Group,
    seats: BTreeMap<Generation, Seat>,
    /// Calls from the topic so far.
    handled: u64,
    commits_in_flight: usize,
    /// Set for a moment after a commit of [`MANY_STEPS`].
    is_saving_put_off: bool,
    round_is_queued: bool,
    /// Who waits for the next commit.
    waiting: Vec<Reply<()>>,
    joining: Vec<Generation>,
    timer: Option<SpawnHandle>,
    timer_is_stale: bool,
    work_timer: Option<(Instant, SpawnHandle)>,
    /// The members that may have something to read, and some that have left.
    line: VecDeque<Generation>,
    indexes: Indexes,
    dead_letters: DeadLetters,
    /// The damage that a member last came to, unless a seek has come since.
    damage: Option<Error>,
}

impl Coordinator {
    pub fn new(
        env: Arc<Environment>,
        topic: Addr<Topic>,
        view: TopicView,
        name: SubscriptionName,
        state: Option<SubscriptionState>,
        stored: StoredSubscription,
    ) -> Self {
        let StoredSubscription { record, paused, progress, members, work, acked_ahead } = stored;
        let (kind, now) = (record.unwrap_or_default().kind, now(&env));
        let group = Group::new(env.config.timing(), view.layout(), progress, members, now.instant);
        Self {
            group: group.with_acked_ahead(acked_ahead).of_kind(kind, work, LIMITS, now),
            dead_letters: DeadLetters::recover(&view.store, &name),
            env,
            topic,
            view,
            name,
            state,
            is_paused: paused,
            seats: BTreeMap::new(),
            handled: 0,
            commits_in_flight: 0,
            is_saving_put_off: false,
            round_is_queued: false,
            waiting: Vec::new(),
            joining: Vec::new(),
            timer: None,
            timer_is_stale: false,
            work_timer: None,
            line: VecDeque::new(),
            indexes: Indexes::default(),
            damage: None,
        }
    }

    fn now(&self) -> Now {
        now(&self.env)
    }

    /// Carries out what the group decided about its members.
    fn members_changed(&mut self, ctx: &mut Context<Self>) {
        self.tell_members();
        if self.seats.is_empty() {
            let (name, is_absent) = (self.name.clone(), self.state.is_none());
            self.topic.do_send(CoordinatorIdle { name, handled: self.handled, is_absent });
        }
        self.carry_on(ctx);
    }

    fn tell_members(&mut self) {
        for (generation, notice) in self.group.take_notices() {
            let event = match notice {
                Notice::Assigned(share) => {
                    self.env.meters.rebalances.add(1);
                    ConsumerEvent::Assigned { share }
                }
                Notice::Revoke { handover, hashes } => ConsumerEvent::Revoke { handover, hashes },
                Notice::Rewound => ConsumerEvent::Rewound {},
                Notice::Replaced => {
                    if let Some(Seat { name, link, .. }) = self.seats.remove(&generation) {
                        link.end(Err(replaced(&name)));
                    }
                    continue;
                }
            };
            self.seats
                .get(&generation)
                .filter(|seat| seat.is_attached)
                .inspect(|seat| seat.link.tell(event));
        }
        self.timer_is_stale = true;
    }

    fn set_timer(&mut self, ctx: &mut Context<Self>) {
        self.timer.take().map(|timer| ctx.cancel_future(timer));
        self.timer = self.group.next_deadline().map(|deadline| {
            ctx.run_later(deadline.saturating_duration_since(Instant::now()), |this, ctx| {
                this.group.expire(Instant::now());
                this.members_changed(ctx);
            })
        });
    }

    fn balance(&mut self) {
        if self.group.balance(Instant::now()) {
            self.tell_members();
        }
    }

    /// Has what is due delivered and saved.
    fn carry_on(&mut self, ctx: &mut Context<Self>) {
        if self.group.work().is_some() {
            self.bury_doomed(ctx);
            self.tell_withdrawn();
        }
        self.queue_round(ctx);
    }

    fn queue_round(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.round_is_queued, true) {
            ctx.address().do_send(Round);
        }
    }

    fn save(&mut self, ctx: &mut Context<Self>) {
        self.save_with(Vec::new(), ctx);
    }

    /// Commits `changes` together with all that is unsaved.
    fn save_with(&mut self, mut changes: Vec<Change>, ctx: &mut Context<Self>) {
        self.balance();
        let Unsaved { members, progress, work, acked_ahead, held_from } = self.group.take_unsaved();
        let (topic, name) = (self.view.store.id, &self.name);
        changes.extend(members.iter().map(|(member, record)| match record {
            Some(record) => Key::member(topic, name, member).put(record),
            None => Key::member(topic, name, member).delete(),
        }));
        changes.extend(
            progress.iter().map(|(id, floors)| Key::progress(topic, name, *id).put(floors)),
        );
        changes.extend(work.into_iter().map(|change| work_change(topic, name, change)));
        changes.extend(acked_ahead.into_iter().map(|page| acked_ahead_change(topic, name, page)));
        changes.extend(self.trim_dead_letters());
        if changes.is_empty() && self.waiting.is_empty() && self.joining.is_empty() {
            return;
        }

        let (waiting, joining) =
            (std::mem::take(&mut self.waiting), std::mem::take(&mut self.joining));
        let own = ctx.address();
        self.commits_in_flight += 1;
        self.view.store.commit_then(changes, move |outcome| {
            waiting.into_iter().for_each(|reply| reply.send(outcome.clone()));
            own.do_send(Saved(joining, outcome));
        });
        if !held_from.is_empty() {
            self.view.retention.do_send(Advance(self.name.clone(), held_from));
        }
        let steps = progress.iter().map(|(_, floors)| floors.steps()).sum::<usize>();
        if steps >= MANY_STEPS && !std::mem::replace(&mut self.is_saving_put_off, true) {
            ctx.run_later(Duration::from_micros(steps as u64), |this, ctx| {
                this.is_saving_put_off = false;
                this.queue_round(ctx);
            });
        }
    }

    fn follow_layout(&mut self, layout: Arc<Layout>) {
        if layout.epoch <= self.group.layout().epoch {
            return;
        }
        let pruned = self.group.progress().keys().filter(|id| layout.get(**id).is_none());
        let deletes: Vec<_> =
            pruned.map(|id| Key::progress(self.view.store.id, &self.name, *id).delete()).collect();
        if !deletes.is_empty() {
            self.view.store.commit(deletes, Reply::ignore());
        }
        self.group.set_layout(layout, Instant::now());
    }

    /// Ends a registration that cannot go on. After a passing fault it keeps its share.
    fn expel(&mut self, generation: Generation, error: Error, ctx: &mut Context<Self>) {
        if error.is_transient() {
            self.group.disconnect(generation, self.now());
        } else {
            self.group.leave(generation, self.now());
        }
        if let Some(seat) = self.seats.remove(&generation) {
            seat.link.end(Err(error));
            self.members_changed(ctx);
        }
    }
}

/// The outcome of `work` if it needs no wait. Otherwise a task is left in `slot`, and sends it here.
fn now_or_later<M>(
    env: &Environment,
    slot: &mut Option<Task>,
    ctx: &Context<Coordinator>,
    work: impl Future<Output = M> + 'static,
) -> Option<M>
where
    M: Message<Result = ()> + Send + 'static,
    Coordinator: Handler<M>,
{
    let mut work = Box::pin(work);
    let outcome = work.as_mut().now_or_never();
    if outcome.is_none() {
        let own = ctx.address();
        *slot = Some(env.task(work.map(move |outcome| own.do_send(outcome))));
    }
    outcome
}

fn now(env: &Environment) -> Now {
    Now { instant: Instant::now(), unix_ms: env.config.clock.now_ms() }
}

pub fn subscription_not_found(topic: &TopicName, name: &SubscriptionName) -> Error {
    Error::new(ErrorKind::SubscriptionNotFound, format!("{topic} has no subscription {name}"))
}

impl Actor for Coordinator {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        if self.group.has_members() || self.group.work().is_some_and(|w| !w.doomed().is_empty()) {
            self.members_changed(ctx);
        }
    }
}

impl Handler<FromMember> for Coordinator {
    type Result = ();

    fn handle(&mut self, FromMember(generation, command): FromMember, ctx: &mut Context<Self>) {
        match command {
            MemberCommand::Ack(mark, reply) => match self.group.ack(generation, mark) {
                Ok(()) => self.waiting.push(reply),
                Err(error) => reply.send(Err(error)),
            },
            MemberCommand::AckEach(sent, spans, reply) => {
                match self.group.ack_each(generation, sent, &spans) {
                    Ok(()) => self.waiting.push(reply),
                    Err(error) => reply.send(Err(error)),
                }
            }
            MemberCommand::Release { handover, received, held } => {
                self.group.release(generation, handover, received, held.as_deref());
            }
            MemberCommand::Settle(settlement, reply) => self.settle(generation, *settlement, reply),
            MemberCommand::Seek(to, reply) => return self.seek(to, reply, ctx),
            MemberCommand::Leave(scope) => return self.leave(generation, scope, ctx),
            MemberCommand::Disconnected => {
                return self.expel(generation, Error::unavailable("the connection was lost"), ctx);
            }
        }
        self.line_up(generation);
        self.carry_on(ctx);
    }
}

impl Handler<Saved> for Coordinator {
    type Result = ();

    fn handle(&mut self, Saved(joined, outcome): Saved, ctx: &mut Context<Self>) {
        self.commits_in_flight -= 1;
        for generation in joined {
            if let Err(error) = &outcome {
                self.expel(generation, error.clone(), ctx);
            } else if let Some((seat, share)) =
                self.seats.get_mut(&generation).zip(self.group.share(generation))
            {
                seat.is_attached = true;
                seat.link.send(MemberEvent::Attached {
                    coordinator: ctx.address(),
                    share: share.clone(),
                });
                self.line_up(generation);
            }
        }
        self.carry_on(ctx);
    }
}

impl Handler<Round> for Coordinator {
    type Result = ();

    /// Changes made while a commit is in flight share the next one.
    fn handle(&mut self, _: Round, ctx: &mut Context<Self>) {
        self.round_is_queued = false;
        self.balance();
        self.take_turns(ctx);
        self.set_work_timer(ctx);
        if std::mem::take(&mut self.timer_is_stale) {
            self.set_timer(ctx);
        }
        if !self.indexes.is_empty() && self.seats.values().all(|seat| seat.reading.is_none()) {
            self.indexes = Indexes::default();
        }
        if self.commits_in_flight == 0 && !self.is_saving_put_off {
            self.save(ctx);
        }
    }
}

impl Handler<Grew> for Coordinator {
    type Result = ();

    fn handle(&mut self, grew: Grew, ctx: &mut Context<Self>) {
        self.group.grew(grew.segment, grew.end);
        self.carry_on(ctx);
    }
}

impl Handler<LayoutChanged> for Coordinator {
    type Result = ();

    fn handle(&mut self, LayoutChanged(layout): LayoutChanged, ctx: &mut Context<Self>) {
        self.follow_layout(layout);
        self.members_changed(ctx);
    }
}

impl Handler<Call<Stop>> for Coordinator {
    type Result = ();

    fn handle(&mut self, Call(Stop, reply): Call<Stop>, ctx: &mut Context<Self>) {
        self.save(ctx);
        let reason = self.view.store.stop_reason();
        std::mem::take(&mut self.seats)
            .into_values()
            .for_each(|seat| seat.link.end(Err(reason.clone())));
        reply.send(Ok(()));
        ctx.stop();
    }
}
