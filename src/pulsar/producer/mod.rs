//! A Pulsar producer: a native one, with a turn on its topic and receipts in order.

mod deduplication;
mod opening;
mod receipts;

use std::sync::Arc;
use std::time::Duration;

use self::deduplication::Deduplication;
use self::receipts::{Receipts, Unanswered};
use super::handles::Mailbox;
use super::ingest::Incoming;
use super::link::Link;
use super::placement::Departure;
use super::refusal::{NO_REQUEST, Refusal};
use super::roster::Seat;
use crate::actors::Lease;
use crate::client::{self, Confirmation, Records};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::SegmentId;
use crate::model::names::TopicName;
use crate::protocol::pulsar::{self as wire, SendEntry};

/// Clients come back at once, so this paces one whose topic is refusing.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(500);
/// A larger buffer is not kept between entries.
const KEPT_BUFFER_SIZE: usize = 256 << 10;

/// What producers take turns on: a topic, or one of its segments.
type Target = (TopicName, Option<SegmentId>);

pub enum Order {
    Send(Box<(SendEntry, Result<Incoming>)>, Lease),
    Close(u64),
}

struct Producer {
    link: Arc<Link>,
    id: u64,
    native: client::Producer,
    seat: Seat<Target>,
    departure: Departure,
    keyless_hash: u32,
    deduplication: Option<Deduplication>,
    records: Records,
    receipts: Receipts,
}

enum Ending {
    /// With the request, unless the connection has ended.
    Closed(Option<u64>),
    Evicted,
    Failed(Error),
}

pub async fn run(
    link: Arc<Link>,
    request: wire::OpenProducer,
    lease: Lease,
    mut orders: Mailbox<Order>,
) {
    let (producer_id, request_id) = (request.producer_id, request.request_id);
    let opened = tokio::select! {
        opened = Producer::open(&link, request, lease) => opened,
        order = orders.recv() => {
            if let Some((Order::Close(request_id), _)) = order {
                link.confirm(request_id, Ok(()));
            }
            Err(Refusal::not_allowed("the producer was closed or used before it was open"))
        }
    };
    let ending = match opened {
        Ok((producer, success)) => {
            link.outbox.send(success);
            Ok(producer.serve(&mut orders).await)
        }
        Err(refusal) => Err(refusal),
    };
    orders.close();
    match ending {
        Err(refusal) => link.outbox.send(refusal.answer(request_id)),
        Ok(Ending::Closed(request)) => request.into_iter().for_each(|id| link.confirm(id, Ok(()))),
        // The client opens it again, and sends what has no receipt.
        Ok(_) => link.outbox.send(wire::CloseProducer { producer_id, request_id: NO_REQUEST }),
    }
    while let Some((order, _)) = orders.recv().await {
        if let Order::Close(request_id) = order {
            link.confirm(request_id, Ok(()));
        }
    }
}

impl Producer {
    /// Keeps its seat until the fate of all that it took is known.
    async fn serve(mut self, orders: &mut Mailbox<Order>) -> Ending {
        let mut ending = loop {
            tokio::select! {
                biased;
                () = self.seat.evicted() => break Ending::Evicted,
                _ = &mut self.departure => break Ending::Evicted,
                answered = self.receipts.answer_next(&self.link) => match answered {
                    Ok(()) => {}
                    Err(error) => break Ending::Failed(error),
                },
                order = orders.recv() => match order {
                    None => break Ending::Closed(None),
                    Some((Order::Close(request_id), _)) => break Ending::Closed(Some(request_id)),
                    Some((Order::Send(send, shared), own)) => match self.take(*send, [own, shared]) {
                        Ok(()) => {}
                        Err(error) => break Ending::Failed(error),
                    },
                },
            }
        };
        self.seat.start_leaving();
        if let (Err(error), Ending::Evicted) = (self.receipts.finish(&self.link).await, &ending) {
            ending = Ending::Failed(error);
        }
        if let Ending::Failed(error) = &ending {
            self.failed(error.clone()).await;
        }
        ending
    }

    async fn failed(&self, error: Error) {
        match error.kind() {
            ErrorKind::Protocol => return self.link.fail(error),
            ErrorKind::CorruptBatch => return,
            ErrorKind::DiskFull | ErrorKind::BacklogFull => {
                self.link.refused_producers.leave(self.id, error.clone().into());
            }
            _ if self.link.gateway.is_departure(&error) => return,
            _ => {}
        }
        tracing::warn!(topic = self.native.topic(), %error, "closing a Pulsar producer");
        tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
    }

    fn take(
        &mut self,
        (send, entry): (SendEntry, Result<Incoming>),
        memory: [Lease; 2],
    ) -> Result<()> {
        let is_batch = entry.as_ref().is_ok_and(Incoming::is_batch);
        let mut until = 0;
        let confirmation = match send.txn_least_bits {
            Some(1..) => Err(Error::invalid(Refusal::unsupported("transactions").message)),
            _ => entry.and_then(|entry| self.enqueue(&send, entry, &mut until)),
        };
        let failure = confirmation.as_ref().err().cloned();
        let is_about_entry = |error: &Error| {
            use ErrorKind::{InvalidInput, LimitReached, Sealed, TooLarge};
            matches!(error.kind(), InvalidInput | LimitReached | Sealed | TooLarge)
        };
        if failure.as_ref().is_none_or(|e| is_about_entry(e) || e.kind() == ErrorKind::CorruptBatch)
        {
            self.receipts.push(Unanswered { send, is_batch, until, confirmation, _memory: memory });
        }
        // A damaged entry is sent again, and nothing may overtake it.
        failure.filter(|error| !is_about_entry(error)).map_or(Ok(()), Err)
    }

    /// Raises `until` past the entry's sequence ids.
    fn enqueue(
        &mut self,
        send: &SendEntry,
        entry: Incoming,
        until: &mut u64,
    ) -> Result<Confirmation> {
        let (last, ends) =
            (send.sequence_id.max(send.highest_sequence_id()), entry.ends_a_message());
        let (mut lowest, mut next, deduplicates) =
            (send.sequence_id, 0, self.deduplication.is_some());
        let is_new = |hash, own: Option<u64>| {
            let sequence_id = own.unwrap_or(last);
            let is_new =
                self.deduplication.as_mut().is_none_or(|seen| seen.is_new(hash, sequence_id));
            let after = sequence_id.saturating_add(ends.into());
            *until = after.max(*until);
            if is_new {
                lowest = lowest.min(sequence_id);
                next = next.max(after);
            }
            is_new
        };
        self.records.clear();
        entry.unpack(self.keyless_hash, deduplicates, is_new, &mut self.records)?;
        let confirmation = self.native.enqueue_records(&self.records, (lowest, next))?;
        self.deduplication.iter_mut().for_each(|seen| seen.passed(next));
        if self.records.size() > KEPT_BUFFER_SIZE {
            self.records = Records::default();
        }
        Ok(confirmation)
    }
}
