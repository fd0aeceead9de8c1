//! Everything that a client has open, which outlives any one connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::consumer::ConsumerEntry;
use super::phase::Phase;
use super::producer::ProducerEntry;
use super::wire::{Pending, Wire};
use super::{Call, Order};
use crate::client::credentials::Credentials;
use crate::client::{Trouble, unexpected_answer};
use crate::model::error::{Error, Result};
use crate::protocol::native::{
    Answer, ClientCommand, HandleId, Outbox, Placed, RequestId, ServerCommand, Welcome,
};

/// How long a client with no handles left tries to tell the server that its consumers have gone.
const LINGER: Duration = Duration::from_secs(10);

/// What the server said to a request.
enum Response {
    Success(Option<Answer>, Bytes),
    Stored(Placed),
}

pub struct Session {
    wire: Option<Wire>,
    producers: BTreeMap<HandleId, ProducerEntry>,
    consumers: BTreeMap<HandleId, ConsumerEntry>,
    /// Calls that wait for a connection.
    calls: Vec<Call>,
    /// Handles that may have something to send, some more than once.
    due: Vec<HandleId>,
    /// Producers that wait for credit, longest first.
    starved: Vec<HandleId>,
    pinged: Instant,
    abandoned: Option<Instant>,
    trouble: Trouble,
    credentials: Credentials,
}

impl Session {
    pub fn new(trouble: Trouble, credentials: Credentials) -> Self {
        Self {
            wire: None,
            producers: BTreeMap::new(),
            consumers: BTreeMap::new(),
            calls: Vec::new(),
            due: Vec::new(),
            starved: Vec::new(),
            pinged: Instant::now(),
            abandoned: None,
            trouble,
            credentials,
        }
    }

    /// The last handle was dropped.
    pub fn abandon(&mut self) {
        self.abandoned.get_or_insert_with(Instant::now);
    }

    pub fn is_finished(&self) -> bool {
        let is_answered =
            |wire: &Wire| wire.pending.values().all(|p| matches!(p, Pending::Call(_)));
        let is_settled = || self.consumers.is_empty() && self.wire.as_ref().is_none_or(is_answered);
        self.abandoned
            .is_some_and(|at| self.producers.is_empty() && (is_settled() || at.elapsed() > LINGER))
    }

    pub fn connected(&mut self, outbox: Arc<Outbox>, welcome: Welcome) {
        *self.trouble.lock() = None;
        let wire = self.wire.insert(Wire::new(outbox, welcome));
        let awaited = self.calls.drain(..).filter(|call| !call.reply.is_closed());
        awaited.for_each(|call| wire.call(call));
        self.due.extend(self.producers.keys().chain(self.consumers.keys()));
    }

    pub fn disconnected(&mut self, error: Error) {
        let lost = format!("{error}; the request may or may not have been carried out");
        *self.trouble.lock() = Some(error);
        let Some(mut wire) = self.wire.take() else { return };
        for (_, pending) in wire
            .pending
            .extract_if(.., |_, p| !matches!(p, Pending::Ack { .. } | Pending::Settle { .. }))
        {
            match pending {
                Pending::Call(call) if call.repeatable => self.calls.push(call),
                Pending::Call(call) => drop(call.reply.send(Err(Error::unavailable(&lost)))),
                Pending::Plain(Some(reply)) => drop(reply.send(Err(Error::unavailable(&lost)))),
                _ => {}
            }
        }
        for producer in self.producers.values_mut() {
            producer.phase = Phase::Unopened;
            producer.detach();
        }
        for consumer in self.consumers.values_mut() {
            (consumer.phase, consumer.acks_in_flight) = (Phase::Unopened, 0);
            consumer.detach();
        }
    }

    /// There will be no other connection.
    pub fn fail(&mut self, error: &Error) {
        *self.trouble.lock() = Some(error.clone());
        self.producers.values_mut().for_each(|producer| producer.fail(error));
        self.consumers.values_mut().for_each(|consumer| consumer.fail(error));
        self.calls.drain(..).for_each(|call| drop(call.reply.send(Err(error.clone()))));
    }

    pub fn take(&mut self, order: Order) {
        let id = match order {
            Order::Call(call) => {
                return match &mut self.wire {
                    Some(wire) => wire.call(call),
                    None => self.calls.push(call),
                };
            }
            Order::OpenProducer { id, shared, reply } => {
                self.producers.insert(id, ProducerEntry::new(id, shared, reply));
                id
            }
            Order::CloseProducer { id, reply } => {
                self.producers.entry(id).and_modify(|producer| producer.close(reply));
                id
            }
            Order::Subscribe { request, holdings, reply } => {
                let id = request.consumer_id;
                self.consumers.insert(id, ConsumerEntry::new(request, holdings, reply));
                id
            }
            Order::Seek { id, to, reply } => {
                let open = self.consumers.get_mut(&id).filter(|c| matches!(c.phase, Phase::Open));
                match open.zip(self.wire.as_mut()) {
                    Some((consumer, wire)) => consumer.seek(to, reply, wire),
                    None => {
                        drop(reply.send(Err(Error::unavailable("the consumer is not connected"))))
                    }
                }
                id
            }
            Order::Leave { id, scope, reply } => {
                self.consumers.entry(id).and_modify(|consumer| consumer.leave(scope, reply));
                id
            }
            Order::Wake(id) => id,
        };
        self.due.push(id);
    }

    /// An error ends the connection.
    pub fn receive(&mut self, command: ServerCommand, body: Bytes) -> Result<()> {
        let Some(wire) = &mut self.wire else { return Ok(()) };
        match command {
            ServerCommand::Welcome(_) => return Err(Error::protocol("a second handshake arrived")),
            ServerCommand::Goodbye { error } => return Err(error),
            ServerCommand::Pong {} => {}
            ServerCommand::Lend { bytes } => wire.lent(bytes),
            ServerCommand::Recall {} => {
                // A loan is used once before it goes back, or a busy server would starve everyone.
                self.advance_due();
                self.wire.iter_mut().for_each(Wire::repay);
            }
            ServerCommand::Success { request_id, answer } => {
                self.answer(request_id, Ok(Response::Success(answer.map(|boxed| *boxed), body)));
            }
            ServerCommand::Stored { request_id, offset, order } => {
                self.answer(request_id, Ok(Response::Stored(Placed { offset, order })));
            }
            ServerCommand::Error { request_id, error } => self.answer(request_id, Err(error)),
            ServerCommand::Layout { producer_id, layout } => {
                self.producers.entry(producer_id).and_modify(|p| p.set_layout(layout));
                self.due.push(producer_id);
            }
            ServerCommand::Consumer { consumer_id, generation, event } => {
                if let Some(consumer) = self.consumers.get_mut(&consumer_id) {
                    consumer.receive(generation, event, body, wire)?;
                    self.due.push(consumer_id);
                }
            }
            ServerCommand::Closed { handle_id, error } => self.refused(handle_id, error),
        }
        Ok(())
    }

    pub fn tick(&mut self, now: Instant) {
        let is_retrying = |phase: &Phase| matches!(phase, Phase::Retrying { .. });
        for (id, producer) in &self.producers {
            if producer.check_timeout(now, &self.trouble) || is_retrying(&producer.phase) {
                self.due.push(*id);
            }
        }
        let due = self
            .consumers
            .iter()
            .filter(|(_, consumer)| consumer.tick() || is_retrying(&consumer.phase));
        self.due.extend(due.map(|(id, _)| id));
        self.calls.retain(|call| !call.reply.is_closed());
        if let Some(wire) = &mut self.wire
            && now - self.pinged >= Duration::from_millis(wire.welcome.keep_alive_ms)
        {
            self.pinged = now;
            wire.send(&ClientCommand::Ping {});
            // If it is refused, the next connection tries it again once the last token expires.
            if let Some(token) = self.credentials.renewed() {
                let command = |request_id| ClientCommand::Authenticate { request_id, token };
                wire.request(Pending::Plain(None), command);
            }
        }
    }

    pub fn send_due(&mut self) {
        self.advance_due();
        self.wire.iter_mut().for_each(Wire::borrow);
    }

    fn advance_due(&mut self) {
        let mut starved = std::mem::take(&mut self.starved);
        // The first had its turn last time, so that one busy producer cannot keep all the credit.
        let first = starved.len().min(1);
        starved.rotate_left(first);
        self.due.sort_unstable();
        self.due.dedup();
        if !starved.is_empty() {
            let waiting = BTreeSet::from_iter(&starved);
            self.due.retain(|id| !waiting.contains(id));
        }
        for id in starved.into_iter().chain(self.due.drain(..)) {
            if let Some(producer) = self.producers.get_mut(&id) {
                if !producer.advance(self.wire.as_mut()) {
                    self.producers.remove(&id);
                } else if self.wire.as_ref().is_some_and(Wire::is_out_of_credit) {
                    self.starved.push(id);
                }
            } else if self.consumers.get_mut(&id).is_some_and(|c| !c.advance(self.wire.as_mut())) {
                self.consumers.remove(&id).into_iter().for_each(ConsumerEntry::left);
            }
        }
    }

    fn answer(&mut self, request: RequestId, response: Result<Response>) {
        let Some(wire) = &mut self.wire else { return };
        let Some(pending) = wire.pending.remove(&request) else { return };
        match pending {
            Pending::Call(call) => drop(call.reply.send(response.and_then(Response::into_answer))),
            Pending::Plain(reply) => drop(reply.map(|reply| reply.send(response.map(drop)))),
            Pending::Open(id) => {
                let max_message_size = wire.welcome.max_message_size;
                self.opened(
                    id,
                    request,
                    response.and_then(Response::into_answer),
                    max_message_size,
                );
            }
            Pending::Publish { producer: id, segment, cost } => {
                wire.refund(cost);
                self.due.push(id);
                let Some(producer) = self.producers.get(&id) else { return };
                match response.and_then(Response::into_place) {
                    Err(error) if error.is_transient() && producer.awaits(request) => {
                        self.refused(id, error);
                    }
                    answer => producer.answer(segment, request, answer),
                }
            }
            Pending::Ack { consumer: id, ack } => {
                if let Err(error) = response {
                    ack.0.set(Err(if error.is_transient() { Error::stale_ack() } else { error }));
                }
                self.consumers.entry(id).and_modify(|consumer| consumer.acks_in_flight -= 1);
                self.due.push(id);
            }
            Pending::Settle { consumer: id, slot } => {
                slot.set(match response.and_then(Response::into_answer) {
                    Ok((Some(Answer::Settled { stale }), _)) => Ok(stale),
                    Ok(_) => Err(unexpected_answer()),
                    Err(error) if error.is_transient() => Err(Error::stale_job()),
                    Err(error) => Err(error),
                });
                self.consumers.entry(id).and_modify(|consumer| consumer.acks_in_flight -= 1);
                self.due.push(id);
            }
            Pending::Unsubscribe(id) => match response {
                _ if !self.consumers.get(&id).is_some_and(|c| c.is_left_by(request)) => {}
                Ok(_) => self.consumers.remove(&id).into_iter().for_each(ConsumerEntry::left),
                Err(error) => self.refused(id, error),
            },
        }
    }

    fn opened(
        &mut self,
        id: HandleId,
        request: RequestId,
        answer: Result<(Option<Answer>, Bytes)>,
        max_message_size: usize,
    ) {
        let producer = self.producers.get_mut(&id).filter(|p| p.phase.is_opened_by(request));
        let consumer = self.consumers.get_mut(&id).filter(|c| c.phase.is_opened_by(request));
        self.due.push(id);
        match (producer, consumer, answer) {
            (None, None, _) => {}
            (_, _, Err(error)) => self.refused(id, error),
            (_, Some(consumer), Ok(_)) => consumer.opened(),
            (Some(producer), _, Ok((Some(Answer::Producer { topic_id, layout }), _))) => {
                producer.opened(topic_id, layout, max_message_size);
            }
            _ => self.refused(id, unexpected_answer()),
        }
    }

    /// The server does not know the handle: for now, or for good.
    fn refused(&mut self, id: HandleId, error: Error) {
        if !error.is_transient() {
            self.producers.remove(&id).iter_mut().for_each(|producer| producer.fail(&error));
            self.consumers.remove(&id).iter_mut().for_each(|consumer| consumer.fail(&error));
            return;
        }
        if self.trouble.lock().replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!(%error, "the broker cannot serve a topic now; retrying");
        }
        if let Some(producer) = self.producers.get_mut(&id) {
            producer.phase.retry_later();
            producer.detach();
        } else if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.phase.retry_later();
            consumer.detach();
        }
    }
}

impl Response {
    fn into_answer(self) -> Result<(Option<Answer>, Bytes)> {
        match self {
            Self::Success(answer, body) => Ok((answer, body)),
            Self::Stored(_) => Err(unexpected_answer()),
        }
    }

    fn into_place(self) -> Result<Placed> {
        match self {
            Self::Stored(placed) => Ok(placed),
            Self::Success(..) => Err(unexpected_answer()),
        }
    }
}
