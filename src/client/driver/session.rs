//! Everything that a client has open, which outlives any one connection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Order;
use super::calls::Calls;
use super::consumer::{ConsumerEntry, not_connected};
use super::links::{LinkId, Links};
use super::producer::ProducerEntry;
use super::route::Route;
use super::wire::{Pending, Wire};
use crate::client::{Trouble, unexpected_answer};
use crate::model::error::{Error, ErrorKind, Result};
use crate::protocol::native::{Answer, HandleId, Placed, RequestId, ServerCommand};

/// How long a client with no handles left tries to tell the server that its consumers have gone.
const LINGER: Duration = Duration::from_secs(10);

/// What the server said to a request.
enum Response {
    Success(Option<Answer>, Bytes),
    Stored(Placed),
}

pub struct Session {
    pub links: Links,
    producers: BTreeMap<HandleId, ProducerEntry>,
    consumers: BTreeMap<HandleId, ConsumerEntry>,
    calls: Calls,
    /// Handles that may have something to send, some more than once.
    due: Vec<HandleId>,
    /// Producers that wait for credit, longest first.
    starved: Vec<HandleId>,
    abandoned: Option<Instant>,
    trouble: Trouble,
}

impl Session {
    pub fn new(links: Links, trouble: Trouble) -> Self {
        Self {
            links,
            producers: BTreeMap::new(),
            consumers: BTreeMap::new(),
            calls: Calls::default(),
            due: Vec::new(),
            starved: Vec::new(),
            abandoned: None,
            trouble,
        }
    }

    /// The last handle was dropped.
    pub fn abandon(&mut self) {
        self.abandoned.get_or_insert_with(Instant::now);
    }

    pub fn is_finished(&mut self) -> bool {
        let Some(abandoned) = self.abandoned.filter(|_| self.producers.is_empty()) else {
            return false;
        };
        let mut pending = self.links.sockets().flat_map(|socket| socket.wire.pending.values());
        let is_answered = pending.all(|pending| matches!(pending, Pending::Call(_)));
        self.consumers.is_empty() && is_answered || abandoned.elapsed() > LINGER
    }

    pub fn has_handles(&self) -> bool {
        !(self.producers.is_empty() && self.consumers.is_empty())
    }

    pub fn connected(&mut self) {
        *self.trouble.lock() = None;
        self.consumers.values_mut().for_each(ConsumerEntry::nodes_changed);
        self.wake_all();
    }

    /// With no `link`, a dial that nothing waited for by name has failed.
    pub fn disconnected(&mut self, link: Option<LinkId>, error: Error) {
        let lost = format!("{error}; the request may or may not have been carried out");
        *self.trouble.lock() = Some(error);
        let (Some(link), lost) = (link, Error::unavailable(lost)) else { return };
        if let Some(mut wire) = self.links.remove(link) {
            let is_ack = |p: &Pending| matches!(p, Pending::Ack { .. } | Pending::Settle { .. });
            for (_, pending) in wire.pending.extract_if(.., |_, pending| !is_ack(pending)) {
                match pending {
                    Pending::Call(call) => self.calls.unanswered(*call, &lost),
                    Pending::Plain(Some(reply)) => drop(reply.send(Err(lost.clone()))),
                    _ => {}
                }
            }
        }
        let is_cluster = self.links.is_cluster();
        self.calls.lost(link, is_cluster);
        for producer in self.producers.values_mut().filter(|p| p.route.is_on(link)) {
            producer.route.lost(is_cluster);
            producer.detach();
        }
        self.consumers.values_mut().for_each(|consumer| consumer.lost(link, &mut self.links));
        self.wake_all();
    }

    /// There will be no other connection.
    pub fn fail(&mut self, error: &Error) {
        *self.trouble.lock() = Some(error.clone());
        self.producers.values_mut().for_each(|producer| producer.fail(error));
        self.consumers.values_mut().for_each(|consumer| consumer.fail(error));
        self.calls.fail(error);
    }

    pub fn take(&mut self, order: Order) {
        let id = match order {
            Order::Call(call) => return self.calls.start(call, &mut self.links),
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
                let consumer = self.consumers.get_mut(&id).ok_or_else(not_connected);
                let _ = reply.send(consumer.and_then(|found| found.seek(&to, &mut self.links)));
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

    /// An error ends the link.
    pub fn receive(&mut self, link: LinkId, command: ServerCommand, body: Bytes) -> Result<()> {
        match command {
            ServerCommand::Welcome(_) => return Err(Error::protocol("a second handshake arrived")),
            ServerCommand::Goodbye { error } => return Err(error),
            ServerCommand::Pong {} => {}
            ServerCommand::Nodes(nodes) => {
                self.links.learn(nodes);
                self.calls.routes().for_each(Route::hurry);
                self.producers.values_mut().for_each(|producer| producer.route.hurry());
                self.consumers.values_mut().for_each(ConsumerEntry::nodes_changed);
                self.wake_all();
            }
            ServerCommand::Lend { bytes } => {
                self.links.wire(link).into_iter().for_each(|wire| wire.lent(bytes));
            }
            ServerCommand::Recall {} => {
                // A loan is used once before it goes back, or a busy server would starve everyone.
                self.advance_due();
                self.links.wire(link).into_iter().for_each(Wire::repay);
            }
            ServerCommand::Success { request_id, answer } => {
                let response = Response::Success(answer.map(|boxed| *boxed), body);
                self.answer(link, request_id, Ok(response));
            }
            ServerCommand::Stored { request_id, offset, order } => {
                self.answer(link, request_id, Ok(Response::Stored(Placed { offset, order })));
            }
            ServerCommand::Error { request_id, error } => self.answer(link, request_id, Err(error)),
            ServerCommand::Layout { producer_id, layout } => {
                self.producer_on(link, producer_id).inspect(|found| found.set_layout(layout));
                self.due.push(producer_id);
            }
            ServerCommand::Consumer { consumer_id, generation, event } => {
                if let Some(consumer) = self.consumers.get_mut(&consumer_id) {
                    consumer.receive((link, generation), event, body, &mut self.links)?;
                    self.due.push(consumer_id);
                }
            }
            ServerCommand::Closed { handle_id: id, error } => {
                let is_heard = self.consumers.get(&id).is_some_and(|found| found.hears(link));
                if is_heard || self.producer_on(link, id).is_some() {
                    self.refused(link, id, error);
                }
            }
        }
        Ok(())
    }

    pub fn tick(&mut self, now: Instant) {
        for (id, producer) in &self.producers {
            if producer.check_timeout(now, &self.trouble) || producer.route.is_retrying() {
                self.due.push(*id);
            }
        }
        let due = self.consumers.iter().filter(|(_, consumer)| consumer.tick());
        self.due.extend(due.map(|(id, _)| id));
        self.calls.send_waiting(&mut self.links);
        if let Some(link) = self.links.tick(now) {
            self.disconnected(Some(link), Error::unavailable("the node has left the cluster"));
        }
    }

    pub fn send_due(&mut self) {
        self.advance_due();
        self.links.sockets().for_each(|socket| socket.wire.borrow());
    }

    fn wake_all(&mut self) {
        self.calls.send_waiting(&mut self.links);
        self.due.extend(self.producers.keys().chain(self.consumers.keys()));
    }

    fn producer_on(&self, link: LinkId, id: HandleId) -> Option<&ProducerEntry> {
        self.producers.get(&id).filter(|producer| producer.route.is_on(link))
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
                if !producer.advance(&mut self.links) {
                    self.producers.remove(&id);
                } else if producer.route.wire(&mut self.links).is_some_and(|w| w.is_out_of_credit())
                {
                    self.starved.push(id);
                }
            } else if self.consumers.get_mut(&id).is_some_and(|c| !c.advance(&mut self.links)) {
                self.consumers.remove(&id).into_iter().for_each(ConsumerEntry::left);
            }
        }
    }

    fn answer(&mut self, link: LinkId, request: RequestId, response: Result<Response>) {
        let Some(wire) = self.links.wire(link) else { return };
        let Some(pending) = wire.pending.remove(&request) else { return };
        match pending {
            Pending::Call(call) => match response {
                Err(error) if error.kind() == ErrorKind::Moved => {
                    self.note_trouble(&error);
                    self.calls.moved(*call, &error, &mut self.links);
                }
                response => call.answer(response.and_then(Response::into_answer)),
            },
            Pending::Plain(reply) => drop(reply.map(|reply| reply.send(response.map(drop)))),
            Pending::Open(id) => {
                let max_message_size = wire.welcome.max_message_size;
                self.opened(
                    id,
                    (link, request),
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
                        self.refused(link, id, error);
                    }
                    answer => producer.answer(segment, request, answer),
                }
            }
            Pending::Ack { consumer: id, ack } => {
                if let Err(error) = response {
                    ack.0.set(Err(if error.is_transient() { Error::stale_ack() } else { error }));
                }
                self.consumers.entry(id).and_modify(|consumer| consumer.ack_answered(link));
                self.due.push(id);
            }
            Pending::Settle { consumer: id, slot } => {
                slot.set(match response.and_then(Response::into_answer) {
                    Ok((Some(Answer::Settled { stale }), _)) => Ok(stale),
                    Ok(_) => Err(unexpected_answer()),
                    Err(error) if error.is_transient() => Err(Error::stale_job()),
                    Err(error) => Err(error),
                });
                self.consumers.entry(id).and_modify(|consumer| consumer.ack_answered(link));
                self.due.push(id);
            }
            Pending::Unsubscribe(id) => {
                let goes_on =
                    |r| matches!(r, Response::Success(Some(Answer::Left { ended: false }), _));
                let (consumer, ended) =
                    (self.consumers.get_mut(&id), response.map(|r| !goes_on(r)));
                if let Some(Err(error)) = consumer.map(|found| found.unsubscribed(request, ended)) {
                    self.refused(link, id, error);
                }
                self.due.push(id);
            }
        }
    }

    fn opened(
        &mut self,
        id: HandleId,
        (link, request): (LinkId, RequestId),
        answer: Result<(Option<Answer>, Bytes)>,
        max_message_size: usize,
    ) {
        let producer = self.producers.get_mut(&id).filter(|p| p.route.is_opened_by(request));
        let consumer = self.consumers.get_mut(&id).filter(|c| c.is_opened_by(request));
        self.due.push(id);
        match (producer, consumer, answer) {
            (None, None, _) => {}
            (_, _, Err(error)) => self.refused(link, id, error),
            (_, Some(consumer), Ok(_)) => consumer.opened(link),
            (Some(producer), _, Ok((Some(Answer::Producer { topic_id, layout }), _))) => {
                producer.opened(topic_id, layout, max_message_size);
            }
            _ => self.refused(link, id, unexpected_answer()),
        }
    }

    /// The server does not know the handle: for now, or for good.
    fn refused(&mut self, link: LinkId, id: HandleId, error: Error) {
        let reopens = self.links.reopens();
        if let Some(producer) = self.producers.get_mut(&id).filter(|_| !reopens) {
            producer.ending.get_or_insert(error);
            return self.due.push(id);
        }
        if !error.is_transient() || !reopens {
            self.producers.remove(&id).iter_mut().for_each(|producer| producer.fail(&error));
            self.consumers.remove(&id).iter_mut().for_each(|c| c.abort(&error, &mut self.links));
            return;
        }
        self.note_trouble(&error);
        if let Some(producer) = self.producers.get_mut(&id) {
            producer.route.refused(&error);
            producer.detach();
        } else if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.refused(link, &error, &mut self.links);
        }
        self.due.push(id);
    }

    /// Being sent to another node is none.
    fn note_trouble(&self, error: &Error) {
        let is_news = || self.trouble.lock().replace(error.clone()).as_ref() != Some(error);
        if error.node().is_none() && is_news() {
            tracing::warn!(%error, "the broker cannot serve a topic now; retrying");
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
