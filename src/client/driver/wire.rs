//! The state of one connection: its unanswered requests and its publish credit.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::Reply;
use super::calls::Call;
use super::links::LinkId;
use crate::client::consumer::AckSlot;
use crate::client::worker::SettledSlot;
use crate::model::ids::SegmentId;
use crate::model::names::Label;
use crate::protocol::native::{BATCH_COST, ClientCommand, HandleId, Outbox, RequestId, Welcome};

/// Who waits for the answer to a request.
pub enum Pending {
    Call(Box<Call>),
    Open(HandleId),
    Publish { producer: HandleId, segment: SegmentId, cost: usize },
    Ack { consumer: HandleId, ack: Arc<SentAck> },
    Settle { consumer: HandleId, slot: SettledSlot },
    Unsubscribe(HandleId),
    Plain(Option<Reply<()>>),
}

/// An acknowledgement in one or more requests. It succeeds when the last is answered, unless one
/// has failed it.
pub struct SentAck(pub AckSlot);

impl Drop for SentAck {
    fn drop(&mut self) {
        self.0.set(Ok(()));
    }
}

pub struct Wire {
    pub link: LinkId,
    pub welcome: Welcome,
    pub pending: BTreeMap<RequestId, Pending>,
    outbox: Arc<Outbox>,
    next_request: RequestId,
    /// The cost of the unanswered publishes.
    used: usize,
    loan: usize,
    borrowing: bool,
    /// The cost of the largest batch that has found no credit since the last [`Self::borrow`].
    wanted: usize,
}

impl Wire {
    pub fn new(link: LinkId, outbox: Arc<Outbox>, welcome: Welcome) -> Self {
        let pending = BTreeMap::new();
        Self {
            link,
            welcome,
            pending,
            outbox,
            // A late answer on one link must not pass for that to a request on another.
            next_request: link << 40,
            used: 0,
            loan: 0,
            borrowing: false,
            wanted: 0,
        }
    }

    pub fn send(&self, command: &ClientCommand) {
        self.outbox.send(command);
    }

    pub fn request(
        &mut self,
        pending: Pending,
        command: impl FnOnce(RequestId) -> ClientCommand,
    ) -> RequestId {
        self.request_with(pending, command, &[])
    }

    pub fn call(&mut self, call: Call) {
        let command = call.command(self.next_request + 1);
        self.request(Pending::Call(call.into()), |_| command);
    }

    pub fn has_credit(&mut self, size: usize) -> bool {
        let cost = size + BATCH_COST;
        // Once one batch waits, smaller ones do too, or they could keep it waiting for ever.
        let fits = self.wanted == 0 && self.used + cost <= self.welcome.window + self.loan;
        if !fits {
            self.wanted = self.wanted.max(cost);
        }
        fits
    }

    pub fn is_out_of_credit(&self) -> bool {
        self.wanted > 0
    }

    pub fn publish(
        &mut self,
        producer: HandleId,
        segment: SegmentId,
        batch: &Bytes,
        serials: Option<(Label, u64)>,
    ) -> RequestId {
        let cost = batch.len() + BATCH_COST;
        self.used += cost;
        let command = |request_id| ClientCommand::Publish {
            request_id,
            producer_id: producer,
            segment,
            serials,
        };
        let pending = Pending::Publish { producer, segment, cost };
        self.request_with(pending, command, std::slice::from_ref(batch))
    }

    pub fn refund(&mut self, cost: usize) {
        self.used -= cost;
    }

    /// Asks for a larger loan if a batch is waiting, with room for as much again.
    pub fn borrow(&mut self) {
        let wanted = std::mem::take(&mut self.wanted);
        if wanted > 0 && !self.borrowing && self.loan < self.welcome.max_loan {
            let bytes = (2 * (self.used + wanted)).min(self.welcome.max_loan);
            (self.loan, self.borrowing) = (0, true);
            self.send(&ClientCommand::Borrow { bytes });
        }
    }

    pub fn lent(&mut self, bytes: usize) {
        (self.loan, self.borrowing) = (bytes, false);
    }

    pub fn repay(&mut self) {
        if std::mem::take(&mut self.loan) > 0 {
            self.send(&ClientCommand::Repay {});
        }
    }

    fn request_with(
        &mut self,
        pending: Pending,
        command: impl FnOnce(RequestId) -> ClientCommand,
        body: &[Bytes],
    ) -> RequestId {
        self.next_request += 1;
        self.outbox.send_with(&command(self.next_request), body, None);
        self.pending.insert(self.next_request, pending);
        self.next_request
    }
}

/// However the connection ends, even with its runtime, an unanswered ack must not pass for stored.
impl Drop for Wire {
    fn drop(&mut self) {
        for pending in self.pending.values() {
            match pending {
                Pending::Ack { ack, .. } => ack.0.set(Err(crate::Error::stale_ack())),
                Pending::Settle { slot, .. } => slot.set(Err(crate::Error::stale_job())),
                _ => {}
            }
        }
    }
}
