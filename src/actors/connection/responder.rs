//! Answers one request, from any thread.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::intake::Charge;
use crate::actors::budget::Reservation;
use crate::actors::meters::Meters;
use crate::actors::request::{Reply, stopped};
use crate::model::error::Result;
use crate::protocol::native::{Answer, Outbox, Placed, RequestId, ServerCommand};

/// Where a connection's answers go.
pub struct Answers {
    pub outbox: Arc<Outbox>,
    pub meters: Arc<Meters>,
    /// Whether the store's thread writes a lone confirmation itself. That relieves a single actor
    /// thread, and would hold several back.
    pub spares_actor_thread: bool,
}

/// Holds the request's slot until its answer is written, so that a client that does not read
/// cannot make answers pile up. Dropped unanswered, it reports a passing failure.
pub struct Responder {
    to: Arc<Answers>,
    /// `None` for a command that gets no answer, and once answered.
    request_id: Option<RequestId>,
    slot: Option<OwnedSemaphorePermit>,
    charge: Option<Charge>,
}

impl Responder {
    pub fn new(
        to: Arc<Answers>,
        request_id: Option<RequestId>,
        slot: OwnedSemaphorePermit,
        charge: Option<Charge>,
    ) -> Self {
        Self { to, request_id, slot: Some(slot), charge }
    }

    pub fn done(mut self, outcome: Result<()>) {
        self.respond(outcome, |request_id, ()| ServerCommand::Success { request_id, answer: None });
    }

    pub fn answer(mut self, answer: Result<Answer>) {
        self.respond(answer, |request_id, answer| ServerCommand::Success {
            request_id,
            answer: Some(answer.into()),
        });
    }

    pub fn stored(mut self, placed: Result<Placed>) {
        let Placed { offset, order } = match placed {
            Ok(placed) => placed,
            Err(error) => return self.done(Err(error)),
        };
        let is_alone = self.charge.as_ref().is_some_and(Charge::is_alone);
        let command = |request_id| ServerCommand::Stored { request_id, offset, order };
        if !(is_alone && self.to.spares_actor_thread) {
            self.send(command, &[], None);
        } else if let Some(request_id) = self.finish() {
            self.to.outbox.send_now(&command(request_id), self.slot.take());
        }
    }

    pub fn answer_with(mut self, answer: Answer, batches: &[Bytes], memory: Option<Reservation>) {
        let answer = Some(answer.into());
        self.send(|request_id| ServerCommand::Success { request_id, answer }, batches, memory);
    }

    pub fn into_reply(self) -> Reply<()> {
        Reply::new(|outcome| self.done(outcome))
    }

    fn respond<T>(
        &mut self,
        outcome: Result<T>,
        success: impl FnOnce(RequestId, T) -> ServerCommand,
    ) {
        if let Err(error) = &outcome {
            self.to.meters.refused(error);
        }
        let command = |request_id| match outcome {
            Ok(value) => success(request_id, value),
            Err(error) => ServerCommand::Error { request_id, error },
        };
        self.send(command, &[], None);
    }

    fn send(
        &mut self,
        command: impl FnOnce(RequestId) -> ServerCommand,
        body: &[Bytes],
        memory: Option<Reservation>,
    ) {
        let Some(request_id) = self.finish() else { return };
        let guard = Box::new((self.slot.take(), memory));
        self.to.outbox.send_with(&command(request_id), body, Some(guard));
    }

    /// The request, if it is still to be answered.
    fn finish(&mut self) -> Option<RequestId> {
        // The client spends this credit again as soon as it reads the answer.
        self.charge = None;
        self.request_id.take()
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if self.request_id.is_some() {
            self.send(
                |request_id| ServerCommand::Error { request_id, error: stopped() },
                &[],
                None,
            );
        }
    }
}
