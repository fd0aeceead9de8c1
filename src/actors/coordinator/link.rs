//! A coordinator's way back to one registration's connection.

use actix::{Addr, Recipient};
use tokio::sync::watch;

use super::Coordinator;
use crate::actors::budget::{Budget, Outflow, Reservation};
use crate::actors::request::{notices, stopped};
use crate::model::error::Result;
use crate::model::ids::Generation;
use crate::model::ranges::HashRanges;
use crate::protocol::native::ConsumerEvent;

pub struct MemberMessage(pub Generation, pub MemberEvent);

notices!(MemberMessage);

pub enum MemberEvent {
    /// The registration is durable. Nothing but `Ended` comes before this.
    Attached { coordinator: Addr<Coordinator>, share: HashRanges },
    /// For the client, with the batches that it describes and the memory that they take.
    Forward { event: ConsumerEvent, batches: Option<(Vec<bytes::Bytes>, Reservation)> },
    /// Always the last event. After a durable leave, it tells whether the subscription ended.
    Ended(Result<bool>),
}

/// However it is dropped, the connection hears that the registration has ended.
pub struct MemberLink {
    pub generation: Generation,
    /// What the client is ready to take. A namespace consumer's registrations share it.
    pub credit: Budget,
    /// How many messages a member of a queue or keyed subscription has asked for. Shared likewise.
    pub permits: Budget,
    pub outflow: Outflow,
    pub is_disconnected: watch::Receiver<bool>,
    connection: Recipient<MemberMessage>,
    ending: Option<Result<bool>>,
}

impl MemberLink {
    pub fn new(
        generation: Generation,
        (credit, permits): (Budget, Budget),
        outflow: Outflow,
        is_disconnected: watch::Receiver<bool>,
        connection: Recipient<MemberMessage>,
    ) -> Self {
        Self { generation, credit, permits, outflow, is_disconnected, connection, ending: None }
    }

    pub fn send(&self, event: MemberEvent) {
        self.connection.do_send(MemberMessage(self.generation, event));
    }

    pub fn tell(&self, event: ConsumerEvent) {
        self.send(MemberEvent::Forward { event, batches: None });
    }

    pub fn end(mut self, outcome: Result<bool>) {
        self.ending = Some(outcome);
    }
}

impl Drop for MemberLink {
    fn drop(&mut self) {
        let outcome = self.ending.take().unwrap_or_else(|| Err(stopped()));
        self.send(MemberEvent::Ended(outcome));
    }
}
