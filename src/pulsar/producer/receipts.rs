//! A producer's entries, from when they are taken until each is answered in its turn.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::deduplication::Marker;
use crate::actors::Lease;
use crate::client::{Confirmation, Receipt};
use crate::model::error::{ErrorKind, Result};
use crate::protocol::pulsar::{self as wire, SendEntry};
use crate::pulsar::ids::EntryId;
use crate::pulsar::link::Link;
use crate::pulsar::refusal::{NO_REQUEST, Refusal};

pub struct Unanswered {
    pub send: SendEntry,
    pub is_batch: bool,
    /// Its messages have sequence ids below this.
    pub until: u64,
    /// A duplicate's has no messages. An error refuses this entry alone.
    pub confirmation: Result<Confirmation>,
    pub _memory: [Lease; 2],
}

#[derive(Default)]
pub struct Receipts {
    storing: VecDeque<Unanswered>,
    /// Stored or refused. They are answered together, once `marking` is done.
    decided: Vec<(Unanswered, Result<Receipt>)>,
    marker: Option<Marker>,
    marking: Option<Shared<BoxFuture<'static, Result<()>>>>,
}

impl Receipts {
    pub fn new(marker: Option<Marker>) -> Self {
        Self { marker, ..Self::default() }
    }

    pub fn push(&mut self, entry: Unanswered) {
        self.storing.push_back(entry);
    }

    /// Answers the oldest entries once they are stored. Safe to cancel, and a failure lasts.
    pub async fn answer_next(&mut self, link: &Link) -> Result<()> {
        if self.decided.is_empty() {
            poll_fn(|cx| self.poll_oldest(cx)).await?;
            if self.marker.is_some() {
                let mut cx = Context::from_waker(Waker::noop());
                while let Poll::Ready(Ok(())) = self.poll_oldest(&mut cx) {}
            }
            let stored = self.decided.iter().filter(|(_, receipt)| receipt.is_ok());
            let until = stored.map(|(entry, _)| entry.until).max();
            self.marking =
                self.marker.as_ref().zip(until).map(|(m, until)| m.raise(until).shared());
        }
        if let Some(marking) = self.marking.clone() {
            marking.await?;
        }
        self.decided.drain(..).for_each(|(entry, receipt)| answer(link, entry, receipt));
        Ok(())
    }

    /// Waits until the fate of every entry is known.
    pub async fn finish(&mut self, link: &Link) -> Result<()> {
        while !self.storing.is_empty() || !self.decided.is_empty() {
            if let Err(error) = self.answer_next(link).await {
                // A receipt past the failure would make the client drop the connection.
                for confirmation in self.storing.drain(..).filter_map(|sent| sent.confirmation.ok())
                {
                    let _ = confirmation.await;
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// The entry stays in the queue if storing it fails.
    fn poll_oldest(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let receipt = match self.storing.front_mut().map(|sent| &mut sent.confirmation) {
            None => return Poll::Pending,
            Some(Ok(confirmation)) => match ready!(confirmation.poll_unpin(cx)) {
                Err(error) if error.kind() != ErrorKind::Sealed => return Poll::Ready(Err(error)),
                receipt => receipt,
            },
            Some(Err(error)) => Err(error.clone()),
        };
        self.decided.extend(self.storing.pop_front().map(|entry| (entry, receipt)));
        Poll::Ready(Ok(()))
    }
}

fn answer(link: &Link, Unanswered { send, is_batch, .. }: Unanswered, receipt: Result<Receipt>) {
    let SendEntry { producer_id, sequence_id, highest_sequence_id, .. } = send;
    match receipt {
        Ok(receipt) => {
            let id_of = if is_batch { EntryId::of_batch } else { EntryId::of_single };
            let message_id = receipt.lowest_stamp().map_or(EntryId::NONE, id_of).to_wire(None);
            link.outbox.send(wire::SendReceipt {
                producer_id,
                sequence_id,
                message_id,
                highest_sequence_id,
            });
        }
        Err(error) => {
            let wire::Failure { error, message, .. } = Refusal::from(error).answer(NO_REQUEST);
            link.outbox.send(wire::SendError { producer_id, sequence_id, error, message });
        }
    }
}
