//! A connection's consumers, and their registrations: one for each topic that a consumer reads.
//!
//! A registration is recorded before it is sent, and forgotten only when its coordinator reports
//! its end. A leave or a disconnect that comes while the outcome is open waits for it, so it can
//! never overtake the registration and leave a ghost.

mod progress;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Addr, AsyncContext, Context, Handler};

use super::{Connection, Responder};
use crate::actors::budget::Budget;
use crate::actors::coordinator::{
    Coordinator, FromMember, MemberCommand, MemberEvent, MemberLink, MemberMessage, Register,
    SubscriptionCall,
};
use crate::actors::directory::Unwatch;
use crate::actors::request::{Call, Reply};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::group::Applicant;
use crate::model::ids::Generation;
use crate::model::info::{Properties, SubscriptionKind};
use crate::model::names::{MemberName, Namespace, SubscriptionName, TopicName};
use crate::model::position::Position;
use crate::protocol::native::{
    Answer, ConsumerEvent, HandleId, Scope, ServerCommand, Source, Subscribe, delivery_cost,
};

pub struct Consumer {
    pub(super) id: HandleId,
    pub(super) subscription: SubscriptionName,
    pub(super) applicant: Applicant,
    pub(super) start: Position,
    follows_namespace: bool,
    /// Some of its namespace is down. It may be a member there, so a leave waits for it.
    pub(super) is_cut_off: bool,
    credit: Budget,
    permits: Budget,
    /// The registrations that are not on their way out.
    pub(super) current: BTreeMap<TopicName, Generation>,
    /// Registrations that have not ended.
    registered: usize,
    /// The subscribe's answer, and how many outcomes it still waits for.
    subscribing: Option<(Responder, usize)>,
    leaving: Option<Leaving>,
}

impl Consumer {
    pub(super) fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }
}

struct Leaving {
    scope: Scope,
    responders: Vec<Responder>,
    /// Whether the subscription has ended on every topic so far.
    ends_subscription: bool,
    /// Whether other nodes have a say in ending a namespace's subscription.
    keeps_group: bool,
    error: Option<Error>,
}

pub struct Registration {
    consumer: u64,
    topic: TopicName,
    /// `None` until the registration is durable.
    coordinator: Option<Addr<Coordinator>>,
    departure: Option<Departure>,
}

#[derive(Clone, Copy)]
pub enum Departure {
    Leave(Scope),
    /// The member keeps its share for the grace period.
    Disconnect,
}

impl Connection {
    pub(super) fn subscribe(
        &mut self,
        request: Subscribe,
        responder: Responder,
        ctx: &mut Context<Self>,
    ) {
        // Held until the request is passed on, so that the group sees requests in this order too.
        let reconnects = Arc::clone(&self.reconnects);
        let mut reconnects = reconnects.lock();
        let keep_alive = self.service.env.config.keep_alive;
        let admit =
            |parts: (Consumer, _)| reconnects.admit(&parts.0.applicant, keep_alive).map(|()| parts);
        let (mut consumer, source) = match self.new_consumer(request).and_then(admit) {
            Ok(parts) => parts,
            Err(error) => return responder.done(Err(error)),
        };
        let (key, is_first) = (self.service.env.next_id(), !consumer.applicant.reconnect);
        let start = is_first.then(|| consumer.start.clone());
        consumer.subscribing = Some((responder, 1));
        self.consumer_keys.insert(consumer.id, key);
        self.consumers.insert(key, consumer);
        match source {
            Parsed::Topic(topic) => {
                self.register(key, (topic, is_first), start, ctx);
                self.count_outcome(key);
            }
            Parsed::Namespace(namespace, filter) => self.watch(key, namespace, filter, ctx),
        }
    }

    /// The id is looked up among this connection's own, and an unknown one succeeds.
    pub(super) fn unsubscribe(
        &mut self,
        id: HandleId,
        (scope, keeps_group): (Scope, bool),
        responder: Responder,
    ) {
        let Some(&key) = self.consumer_keys.get(&id) else { return responder.done(Ok(())) };
        let Some(consumer) = self.consumers.get_mut(&key) else { return responder.done(Ok(())) };
        let ends_subscription = scope == Scope::Subscription;
        let leaving =
            Leaving { scope, responders: Vec::new(), ends_subscription, keeps_group, error: None };
        let leaving = consumer.leaving.get_or_insert(leaving);
        if scope == Scope::Handle {
            self.close_consumer(key, Error::unavailable("the consumer's own client was lost"));
            return responder.done(Ok(()));
        }
        leaving.responders.push(responder);
        for generation in std::mem::take(&mut consumer.current).into_values() {
            self.depart(generation, Departure::Leave(scope));
        }
        self.finish_leaving(key);
    }

    pub(super) fn disconnect_consumers(&mut self) {
        for key in self.consumers.keys().copied().collect::<Vec<_>>() {
            self.close_consumer(key, Error::unavailable("the connection was lost"));
        }
    }

    pub(super) fn register(
        &mut self,
        key: u64,
        (topic, create_topic): (TopicName, bool),
        start: Option<Position>,
        ctx: &mut Context<Self>,
    ) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        let generation = Generation(self.service.env.next_id());
        // A consumer that is already leaving registers only to remove the member that it was.
        let departure = consumer.leaving.as_ref().map(|leaving| Departure::Leave(leaving.scope));
        if departure.is_none() {
            consumer.current.insert(topic.clone(), generation);
        }
        consumer.registered += 1;
        consumer.subscribing.iter_mut().for_each(|(_, outcomes)| *outcomes += 1);
        let registration =
            Registration { consumer: key, topic: topic.clone(), coordinator: None, departure };
        self.registrations.insert(generation, registration);

        let (credit, outflow) =
            ((consumer.credit.clone(), consumer.permits.clone()), self.outflow.clone());
        let (is_gone, connection) = (self.is_disconnected.subscribe(), ctx.address().recipient());
        let link = MemberLink::new(generation, credit, outflow, is_gone, connection);
        let register = Register { applicant: consumer.applicant.clone(), start, link };
        let call = SubscriptionCall::Register(register.into());
        self.service.to_subscription((topic, create_topic), consumer.subscription.clone(), call);
    }

    /// Sends the departure now, or once the registration's outcome is known.
    pub(super) fn depart(&mut self, generation: Generation, departure: Departure) {
        let Some(registration) = self.registrations.get_mut(&generation) else { return };
        registration.departure = Some(departure);
        if let Some(coordinator) = &registration.coordinator {
            let command = match departure {
                Departure::Leave(scope) => MemberCommand::Leave(scope),
                Departure::Disconnect => MemberCommand::Disconnected,
            };
            coordinator.do_send(FromMember(generation, command));
        }
    }

    /// Answers the subscribe when the last of its outcomes is in.
    pub(super) fn count_outcome(&mut self, key: u64) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        consumer.subscribing.iter_mut().for_each(|(_, outcomes)| *outcomes -= 1);
        if let Some((responder, _)) = consumer.subscribing.take_if(|(_, outcomes)| *outcomes == 0) {
            responder.done(Ok(()));
            self.finish_leaving(key);
        }
    }

    /// Ends a consumer from the server's side. After a passing fault its member keeps its share.
    pub(super) fn close_consumer(&mut self, key: u64, error: Error) {
        let Some(consumer) = self.remove_consumer(key, false, Reply::ignore()) else { return };
        let departure = if error.is_transient() {
            Departure::Disconnect
        } else {
            Departure::Leave(Scope::Member)
        };
        consumer.current.into_values().for_each(|generation| self.depart(generation, departure));
        match consumer.subscribing {
            Some((responder, _)) => responder.done(Err(error.clone())),
            None if consumer.leaving.is_none() => self.tell_closed(consumer.id, error.clone()),
            None => {}
        }
        // After a final error there is no member left to remove.
        let left = if error.is_transient() { Err(error) } else { Ok(()) };
        let responders = consumer.leaving.into_iter().flat_map(|leaving| leaving.responders);
        responders.for_each(|responder| responder.done(left.clone()));
    }

    pub(super) fn push(&self, id: HandleId, generation: Generation, event: ConsumerEvent) {
        self.outbox.send(&ServerCommand::Consumer { consumer_id: id, generation, event });
    }

    fn new_consumer(&self, request: Subscribe) -> Result<(Consumer, Parsed)> {
        let Subscribe {
            consumer_id: id,
            generated_name,
            instance,
            reconnect,
            start,
            kind,
            terms,
            ..
        } = request;
        terms.check(kind == SubscriptionKind::Keyed)?;
        self.check_room()?;
        if self.consumer_keys.contains_key(&id) {
            return Err(Error::invalid(format!("consumer id {id} is in use on this connection")));
        }
        let source = match request.source {
            Source::Topic(topic) => Parsed::Topic(TopicName::parse(&topic)?),
            Source::Namespace { .. } if matches!(start, Position::Checkpoint(_)) => {
                return Err(checkpoint_on_namespace());
            }
            Source::Namespace { name, filter } => {
                Parsed::Namespace(Namespace::parse(&name)?, filter)
            }
        };
        let name = MemberName::parse(&request.member)?;
        let consumer = Consumer {
            id,
            subscription: SubscriptionName::parse(&request.subscription)?,
            applicant: Applicant {
                name,
                generated_name,
                instance,
                reconnect,
                connection: self.id,
                kind,
                terms,
            },
            start,
            follows_namespace: matches!(source, Parsed::Namespace(..)),
            is_cut_off: false,
            credit: Budget::new(request.credit as usize),
            permits: Budget::new(0),
            current: BTreeMap::new(),
            registered: 0,
            subscribing: None,
            leaving: None,
        };
        Ok((consumer, source))
    }

    fn consumer(&self, id: HandleId) -> Option<&Consumer> {
        self.consumers.get(self.consumer_keys.get(&id)?)
    }

    fn coordinator(&self, generation: Generation) -> Option<&Addr<Coordinator>> {
        self.registrations.get(&generation).filter(|r| r.departure.is_none())?.coordinator.as_ref()
    }

    fn remove_consumer(
        &mut self,
        key: u64,
        ends_group: bool,
        reply: Reply<()>,
    ) -> Option<Consumer> {
        let consumer = self.consumers.remove(&key)?;
        self.consumer_keys.remove(&consumer.id);
        match consumer.follows_namespace {
            true => self.service.directory.do_send(Call(Unwatch { id: key, ends_group }, reply)),
            false => reply.send(Ok(())),
        }
        Some(consumer)
    }

    /// Answers an unsubscribe once every removal is committed.
    pub(super) fn finish_leaving(&mut self, key: u64) {
        let is_done = |consumer: &&mut Consumer| {
            consumer.registered == 0 && consumer.subscribing.is_none() && !consumer.is_cut_off
        };
        let leaving = self.consumers.get_mut(&key).filter(is_done).and_then(|c| c.leaving.take());
        let Some(Leaving { responders, ends_subscription, keeps_group, error, .. }) = leaving
        else {
            return;
        };
        let ends_group = ends_subscription && error.is_none() && !keeps_group;
        let answer = Reply::new(move |outcome: Result<()>| {
            let outcome = error.map_or(outcome, Err);
            responders.into_iter().for_each(|responder| match outcome.clone() {
                Ok(()) if keeps_group => {
                    responder.answer(Ok(Answer::Left { ended: ends_subscription }))
                }
                outcome => responder.done(outcome),
            });
        });
        self.remove_consumer(key, ends_group, answer);
    }

    fn ended(&mut self, generation: Generation, outcome: Result<bool>) {
        let Some(Registration { consumer: key, topic, coordinator, departure }) =
            self.registrations.remove(&generation)
        else {
            return;
        };
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        consumer.registered -= 1;
        if departure.is_none() {
            consumer.current.remove(&topic);
        }
        let id = consumer.id;
        // A deleted subscription is an error, or the consumer would skip its topic in silence.
        let is_gone = |error: &Error| match error.kind() {
            ErrorKind::SubscriptionNotFound => departure.is_some(),
            kind => kind == ErrorKind::TopicNotFound,
        };
        match (outcome, &mut consumer.leaving) {
            // A namespace consumer outlives its topics.
            (Err(error), leaving)
                if consumer.follows_namespace
                    && (is_gone(&error) || departure.is_some() && leaving.is_none()) =>
            {
                if departure.is_none() {
                    self.push(id, generation, ConsumerEvent::Detached {});
                }
            }
            (Err(error), Some(leaving)) if coordinator.is_some() => {
                leaving.error = Some(error);
            }
            (Err(error), _) => return self.close_consumer(key, error),
            (Ok(ended), leaving) => leaving.iter_mut().for_each(|l| l.ends_subscription &= ended),
        }
        if coordinator.is_none() {
            self.count_outcome(key);
        }
        self.finish_leaving(key);
    }
}

enum Parsed {
    Topic(TopicName),
    Namespace(Namespace, Properties),
}

fn checkpoint_on_namespace() -> Error {
    Error::invalid("a checkpoint belongs to one topic, so a namespace consumer cannot use it")
}

impl Handler<MemberMessage> for Connection {
    type Result = ();

    fn handle(&mut self, MemberMessage(generation, event): MemberMessage, ctx: &mut Context<Self>) {
        let Some(registration) = self.registrations.get_mut(&generation) else { return };
        let (key, departure) = (registration.consumer, registration.departure);
        let listener = self.consumers.get(&key).filter(|_| departure.is_none());
        match (event, listener.map(|consumer| consumer.id)) {
            (MemberEvent::Attached { coordinator, share }, id) => {
                registration.coordinator = Some(coordinator);
                let attached =
                    ConsumerEvent::Attached { topic: registration.topic.to_string(), share };
                id.inspect(|id| self.push(*id, generation, attached));
                departure.into_iter().for_each(|departure| self.depart(generation, departure));
                self.count_outcome(key);
            }
            (MemberEvent::Forward { event, batches: Some((body, memory)) }, Some(consumer_id)) => {
                let command = ServerCommand::Consumer { consumer_id, generation, event };
                self.outbox.send_with(&command, &body, Some(Box::new(memory)));
            }
            (MemberEvent::Forward { event, .. }, Some(id)) => self.push(id, generation, event),
            // The client will never see this delivery, so it cannot give its credit back.
            (MemberEvent::Forward { event: ConsumerEvent::Deliver { batches, .. }, .. }, None) => {
                let cost = delivery_cost(&batches);
                self.consumers.get(&key).inspect(|consumer| consumer.credit.add(cost));
            }
            (MemberEvent::Forward { event: ConsumerEvent::Offer(offer), .. }, None) => {
                if let Some(consumer) = self.consumers.get(&key) {
                    consumer.credit.add(offer.cost);
                    consumer.permits.add((offer.tickets.1 - offer.tickets.0) as usize);
                }
            }
            (MemberEvent::Forward { .. }, None) => {}
            (MemberEvent::Ended(outcome), _) => {
                self.ended(generation, outcome);
                self.stop_if_done(ctx);
            }
        }
    }
}
