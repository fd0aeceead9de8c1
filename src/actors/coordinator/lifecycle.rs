//! A subscription's beginning, moves and end. Each goes through Retention, and the coordinator
//! takes no other message until Retention has answered.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use tokio::time::Instant;

use super::{
    Coordinator, DeadLetterView, DeadLetters, Disposal, MemberLink, Seat, subscription_not_found,
};
use crate::actors::records::{EmptyRecord, Key, SubscriptionRecord};
use crate::actors::request::{Call, Reply, Request, ask, notices};
use crate::actors::retention::{Acquire, Grant, Move, Release, Remove, Retention};
use crate::actors::topic::TopicStore;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::group::{Applicant, Group, wrong_kind};
use crate::model::ids::SegmentId;
use crate::model::ids::{Generation, MessageId};
use crate::model::info::{MemberInfo, SubscriptionKind, SubscriptionState, WorkInfo};
use crate::model::layout::Layout;
use crate::model::position::Position;
use crate::model::progress::Progress;
use crate::model::work::{LIMITS, Log, StoredWork};
use crate::protocol::native::Scope;

/// What reaches a coordinator through its topic.
pub enum SubscriptionCall {
    Register(Box<Register>),
    /// Creates the subscription at the earliest message, unless it exists.
    Ensure(SubscriptionKind, Reply<()>),
    /// Fails only if the subscription exists as another kind.
    CheckKind(SubscriptionKind, Reply<()>),
    Describe(Reply<SubscriptionView>),
    Seek(Position, Reply<()>),
    Pause(bool, Reply<()>),
    Delete(Reply<()>),
    DeadLetters(Reply<DeadLetterView>),
    Dispose(Disposal, Reply<u64>),
    /// Retention dropped the retained progress.
    DetachedDropped,
}

/// Answered through the link.
pub struct Register {
    pub applicant: Applicant,
    /// Where to create the subscription, if it may be created.
    pub start: Option<Position>,
    pub link: MemberLink,
}

pub struct SubscriptionView {
    pub store: Arc<TopicStore>,
    pub layout: Arc<Layout>,
    pub state: SubscriptionState,
    pub is_paused: bool,
    pub damage: Option<Error>,
    pub progress: Progress,
    pub members: Vec<MemberInfo>,
    pub kind: SubscriptionKind,
    pub work: Option<WorkInfo>,
    pub exceptions: BTreeMap<SegmentId, Exceptions>,
    /// Dead letters that are due again.
    pub redriven: u64,
    /// Stored messages that are acknowledged above their floors.
    pub acked_ahead: u64,
    /// The members that have had all that they asked for, while there is more.
    pub out_of_credit: HashSet<String>,
    pub next_retry: Option<MessageId>,
}

/// The unacknowledged messages behind a segment's floors.
#[derive(Clone, Copy)]
pub struct Exceptions {
    pub first: u64,
    /// How many are still stored.
    pub count: u64,
}

notices!(SubscriptionCall);

impl SubscriptionCall {
    pub fn may_create(&self) -> bool {
        match self {
            Self::Register(register) => register.start.is_some(),
            other => matches!(other, Self::Ensure(..)),
        }
    }

    pub fn has_lost_its_client(&self) -> bool {
        matches!(self, Self::Register(register) if *register.link.is_disconnected.borrow())
    }

    pub fn refuse(self, error: Error) {
        match self {
            Self::Register(register) => register.link.end(Err(error)),
            Self::CheckKind(_, reply) => reply.send(Ok(())),
            Self::Describe(reply) => reply.send(Err(error)),
            Self::DeadLetters(reply) => reply.send(Err(error)),
            Self::Dispose(_, reply) => reply.send(Err(error)),
            Self::Ensure(_, reply)
            | Self::Seek(_, reply)
            | Self::Pause(_, reply)
            | Self::Delete(reply) => {
                reply.send(Err(error));
            }
            Self::DetachedDropped => {}
        }
    }
}

impl Coordinator {
    pub(super) fn leave(&mut self, generation: Generation, scope: Scope, ctx: &mut Context<Self>) {
        let Some(Seat { link, .. }) = self.seats.remove(&generation) else { return };
        self.group.leave(generation, self.now());
        let ends = scope == Scope::Subscription && !self.group.has_members();
        let reply = Reply::new(move |outcome| link.end(outcome.map(|()| ends)));
        if !ends {
            self.waiting.push(reply);
            return self.members_changed(ctx);
        }
        self.ask_retention(
            Release(self.name.clone(), self.group.kind()),
            ctx,
            |this, retained, _| {
                match retained {
                    Ok(true) => this.state = Some(SubscriptionState::Detached),
                    Ok(false) => this.forget(),
                    Err(error) => return reply.send(Err(error)),
                }
                this.waiting.push(reply);
            },
        );
    }

    pub(super) fn seek(&mut self, to: Position, reply: Reply<()>, ctx: &mut Context<Self>) {
        if let Err(error) = self.check_active() {
            return reply.send(Err(error));
        }
        self.ask_retention(
            Move(self.name.clone(), self.group.kind(), to),
            ctx,
            |this, grant, _| match grant {
                Ok(grant) => {
                    this.adopt(grant);
                    this.waiting.push(reply);
                }
                Err(error) => reply.send(Err(error)),
            },
        );
    }

    fn register(&mut self, register: Register, ctx: &mut Context<Self>) {
        let Register { applicant, start, link } = register;
        let (kind, may_change) = (applicant.kind, applicant.terms.change_kind);
        let join = move |this: &mut Self, active: Result<()>, _: &mut Context<Self>| {
            let (name, generation) = (applicant.name.clone(), link.generation);
            if let Err(error) =
                active.and_then(|()| this.group.join(applicant, generation, this.now()))
            {
                return link.end(Err(error));
            }
            // The topic tells only coordinators with members of new batches.
            for segment in &Arc::clone(this.group.layout()).segments {
                this.group.grew(segment.id, this.view.store.extent(segment.id).end.offset);
            }
            this.seats.insert(
                generation,
                Seat { name, link, is_attached: false, reading: None, is_in_line: false },
            );
            this.joining.push(generation);
        };
        if !may_change || !self.can_become(kind) {
            return self.activate(kind, start, ctx, join);
        }
        self.activate(self.group.kind(), start, ctx, move |this, active, ctx| {
            if active.is_ok() {
                this.change_kind(kind, ctx);
            }
            join(this, active, ctx);
        });
    }

    fn can_become(&self, kind: SubscriptionKind) -> bool {
        let is_idle = self.seats.is_empty()
            && self.view.store.dead_letter_log(&self.name).is_none()
            && self.group.work().is_none_or(|work| work.doomed().is_empty());
        is_idle && self.check_kind(kind).is_err() && self.group.can_become(kind, LIMITS)
    }

    /// The hold stays where it is, so Retention has no part in this.
    fn change_kind(&mut self, kind: SubscriptionKind, ctx: &mut Context<Self>) {
        self.save(ctx);
        let (topic, record) = (self.view.store.id, SubscriptionRecord { kind, detached: false });
        let mut changes = vec![Key::definition(topic, &self.name).put(&record)];
        if self.group.change_kind(kind, LIMITS, self.now()) {
            changes.extend(Key::exceptions(topic, &self.name).map(Key::delete_all));
        }
        self.save_with(changes, ctx);
    }

    fn activate(
        &mut self,
        kind: SubscriptionKind,
        start: Option<Position>,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&mut Self, Result<()>, &mut Context<Self>) + 'static,
    ) {
        let fits = self.check_kind(kind);
        if fits.is_err() || self.state == Some(SubscriptionState::Active) {
            then(self, fits, ctx);
            return self.members_changed(ctx);
        }
        self.ask_retention(
            Acquire { name: self.name.clone(), kind, start },
            ctx,
            move |this, grant, ctx| {
                let active = grant.map(|grant| {
                    if let Some(grant) = grant {
                        this.start_afresh(kind);
                        this.adopt(grant);
                    }
                    this.state = Some(SubscriptionState::Active);
                });
                then(this, active, ctx);
            },
        );
    }

    fn delete(&mut self, reply: Reply<()>, ctx: &mut Context<Self>) {
        self.ask_retention(Remove(self.name.clone()), ctx, |this, removed, _| {
            if let Err(error) = removed {
                return reply.send(Err(error));
            }
            let (topic, name) = (&this.view.store.name, &this.name);
            let deleted = format!("subscription {name} on {topic} was deleted");
            let deleted = Error::new(ErrorKind::SubscriptionNotFound, deleted);
            std::mem::take(&mut this.seats)
                .into_values()
                .for_each(|seat| seat.link.end(Err(deleted.clone())));
            this.forget();
            this.waiting.push(reply);
        });
    }

    fn pause(&mut self, paused: bool, reply: Reply<()>) {
        let key = Key::paused(self.view.store.id, &self.name);
        let change = if paused { key.put(&EmptyRecord {}) } else { key.delete() };
        self.is_paused = paused;
        self.view.store.commit(vec![change], reply);
    }

    /// Queues the unsaved changes first, so that Retention's commit comes after them.
    fn ask_retention<R: Request>(
        &mut self,
        request: R,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&mut Self, Result<R::Answer>, &mut Context<Self>) + 'static,
    ) where
        Retention: Handler<Call<R>>,
    {
        self.save(ctx);
        // With no timer, nothing can change the group and commit while this waits.
        self.timer.take().map(|timer| ctx.cancel_future(timer));
        self.work_timer.take().map(|(_, timer)| ctx.cancel_future(timer));
        ctx.wait(ask(&self.view.retention, request).into_actor(self).map(|answer, this, ctx| {
            then(this, answer, ctx);
            this.members_changed(ctx);
        }));
    }

    fn adopt(&mut self, Grant { layout, progress }: Grant) {
        self.follow_layout(layout);
        self.damage = None;
        self.group.seek(progress, self.now());
    }

    fn forget(&mut self) {
        self.start_afresh(SubscriptionKind::default());
    }

    fn start_afresh(&mut self, kind: SubscriptionKind) {
        let (timing, layout) = (self.env.config.timing(), Arc::clone(self.group.layout()));
        let group = Group::new(timing, layout, Progress::new(), Vec::new(), Instant::now());
        self.group = group.of_kind(kind, StoredWork::default(), LIMITS, self.now());
        self.waiting.append(&mut std::mem::take::<DeadLetters>(&mut self.dead_letters).waiting);
        (self.state, self.is_paused) = (None, false);
    }

    fn existing(&self) -> Result<SubscriptionState> {
        self.state.ok_or_else(|| subscription_not_found(&self.view.store.name, &self.name))
    }

    fn check_active(&self) -> Result<()> {
        let (topic, name) = (&self.view.store.name, &self.name);
        let why = match self.existing()? {
            SubscriptionState::Active => return Ok(()),
            SubscriptionState::Detached => "is detached; subscribe to it first",
            SubscriptionState::Guarded => "could not be recovered; it can only be deleted",
        };
        Err(Error::invalid(format!("subscription {name} on {topic} {why}")))
    }

    fn check_kind(&self, asked: SubscriptionKind) -> Result<()> {
        let (topic, name, kind) = (&self.view.store.name, &self.name, self.group.kind());
        match self.state {
            Some(SubscriptionState::Active | SubscriptionState::Detached) if kind != asked => {
                Err(wrong_kind(format_args!("{name} on {topic}"), kind, asked))
            }
            _ => Ok(()),
        }
    }

    fn check_has_dead_letters(&self) -> Result<()> {
        let (topic, name) = (&self.view.store.name, &self.name);
        if self.existing()? == SubscriptionState::Guarded {
            return self.check_active();
        }
        let cause =
            format!("{name} on {topic} is a stream subscription, which has no dead letters");
        self.group.work().map(drop).ok_or_else(|| Error::new(ErrorKind::WrongKind, cause))
    }

    fn describe(&self) -> Result<SubscriptionView> {
        let (work, listed) = (self.group.work(), self.dead_letters.listed());
        let exceptions = |&segment: &SegmentId| {
            let start = self.view.store.extent(segment).start.offset;
            let first = work?.stored().first_unacked(segment)?;
            Some((
                segment,
                Exceptions { first, count: work?.count_unacked(Log::Segment(segment), start) },
            ))
        };
        let acked_ahead = |&id: &SegmentId| {
            self.group.count_acked_ahead(id, self.view.store.extent(id).start.offset)
        };
        let is_out =
            |seat: &&Seat| seat.link.credit.is_contended() || seat.link.permits.is_contended();
        Ok(SubscriptionView {
            store: Arc::clone(&self.view.store),
            layout: Arc::clone(self.group.layout()),
            state: self.existing()?,
            is_paused: self.is_paused,
            damage: self.damage.clone(),
            progress: self.group.progress().iter().map(|(id, at)| (*id, at.joined_up())).collect(),
            members: self.group.describe_members(),
            kind: self.group.kind(),
            work: work.map(|work| work.describe(listed.end - listed.start, self.now())),
            exceptions: self.group.progress().keys().filter_map(exceptions).collect(),
            acked_ahead: self.group.progress().keys().map(acked_ahead).sum(),
            redriven: work.map_or(0, |work| work.count_unacked(Log::DeadLetters, 0)),
            out_of_credit: self
                .seats
                .values()
                .filter(is_out)
                .map(|seat| seat.name.to_string())
                .collect(),
            next_retry: work.and_then(|work| work.next_retry()),
        })
    }
}

impl Handler<SubscriptionCall> for Coordinator {
    type Result = ();

    fn handle(&mut self, call: SubscriptionCall, ctx: &mut Context<Self>) {
        self.handled += 1;
        let allowed = match call {
            SubscriptionCall::Seek(..) | SubscriptionCall::Pause(..) => self.check_active(),
            SubscriptionCall::Delete(_) => self.existing().map(drop),
            SubscriptionCall::DeadLetters(_) | SubscriptionCall::Dispose(..) => {
                self.check_has_dead_letters()
            }
            _ => Ok(()),
        };
        match (call, allowed) {
            (call, Err(error)) => call.refuse(error),
            (SubscriptionCall::Register(register), _) => return self.register(*register, ctx),
            (SubscriptionCall::Seek(to, reply), _) => return self.seek(to, reply, ctx),
            (SubscriptionCall::Delete(reply), _) => return self.delete(reply, ctx),
            (SubscriptionCall::Ensure(kind, reply), _) if self.state.is_none() => {
                return self.activate(kind, Some(Position::Earliest), ctx, |this, active, _| {
                    match active {
                        Ok(()) => this.waiting.push(reply),
                        Err(error) => reply.send(Err(error)),
                    }
                });
            }
            (SubscriptionCall::Ensure(_, reply), _) => self.waiting.push(reply),
            (SubscriptionCall::DeadLetters(reply), _) => self.show_dead_letters(reply),
            (SubscriptionCall::Dispose(disposal, reply), _) => self.dispose(disposal, reply, ctx),
            (SubscriptionCall::CheckKind(kind, reply), _) => reply.send(self.check_kind(kind)),
            (SubscriptionCall::Describe(reply), _) => reply.send(self.describe()),
            (SubscriptionCall::Pause(paused, reply), _) => self.pause(paused, reply),
            (SubscriptionCall::DetachedDropped, _) => {
                // It may have been subscribed anew since Retention sent this.
                if self.state == Some(SubscriptionState::Detached) {
                    self.forget();
                }
            }
        }
        self.members_changed(ctx);
    }
}
