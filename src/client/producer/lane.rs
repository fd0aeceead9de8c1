//! A producer's batches for one segment, in order.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::confirmation::{Outcome, Part};
use crate::client::slot::{Slot, Waiter};
use crate::model::batch::{Batch, BatchBuilder, Compression, MAX_BATCH_MESSAGES, too_large};
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::{MessageId, ProducerId, SegmentId, random_id};
use crate::model::layout::Segment;
use crate::protocol::native::{Placed, RequestId};

/// A batch takes no message that would bring it past this size.
const FULL_BATCH_SIZE: usize = 512 << 10;
/// With two, one batch travels while the other is synced; more would only make them smaller.
const PARTIAL_BATCHES_IN_FLIGHT: usize = 2;

/// The connection, as a lane sees it.
pub trait Transmit {
    fn has_credit(&mut self, size: usize) -> bool;
    /// With this batch, the lane has sent every message with a serial below `until`.
    fn transmit(&mut self, segment: SegmentId, batch: &Batch, until: u64) -> RequestId;
}

pub struct Lane {
    pub segment: SegmentId,
    pub hashes: RangeInclusive<u32>,
    /// Set once its unstored batches must be routed again. Nothing new is sent meanwhile.
    pub draining: Option<Drain>,
    /// The uncompressed size of its unconfirmed batches.
    pub buffered: usize,
    numbering: Numbering,
    sent: VecDeque<Sent>,
    drafts: VecDeque<Draft>,
    /// Of the last batch sent, as a guess at the next.
    last_sizes: (usize, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    /// The segment is sealed, and the layout that says so is still on its way.
    AwaitingLayout,
    Ready,
}

struct Numbering {
    id: ProducerId,
    next_sequence: u64,
    /// A dead socket may still deliver a copy of a batch, so the server must not forget it.
    was_retried: bool,
}

pub struct Draft {
    pub builder: BatchBuilder,
    pub slot: Arc<Slot<Outcome>>,
    /// The lowest serial in it. Only a named producer's messages have any but 0.
    serial: u64,
}

struct Sent {
    batch: Batch,
    uncompressed_size: usize,
    serial: u64,
    until: u64,
    slot: Arc<Slot<Outcome>>,
    state: SentState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SentState {
    InFlight(RequestId),
    /// Its answer was lost. It goes unchanged to the same segment, which alone can tell.
    Unknown,
    NotStored,
}

impl Lane {
    pub fn new(segment: &Segment) -> Self {
        Self {
            segment: segment.id,
            hashes: segment.hashes(),
            draining: None,
            buffered: 0,
            numbering: Numbering::fresh(),
            sent: VecDeque::new(),
            drafts: VecDeque::new(),
            last_sizes: (0, 0),
        }
    }

    /// Whether a message of about `size` bytes would start another batch after a full one.
    #[inline]
    pub fn is_full_for(&self, size: usize) -> bool {
        self.drafts.back().is_some_and(|Draft { builder, .. }| {
            builder.size() + size > FULL_BATCH_SIZE || builder.count() == MAX_BATCH_MESSAGES
        })
    }

    /// Has `write` add one message of about `size` bytes. Returns its batch and its index there.
    #[inline]
    pub fn push(
        &mut self,
        (size, serial): (usize, u64),
        write: impl FnOnce(&mut BatchBuilder),
    ) -> (&Arc<Slot<Outcome>>, u32) {
        if self.drafts.is_empty() || self.is_full_for(size) {
            let like = self.drafts.back().map_or(self.last_sizes, |full| full.builder.sizes());
            let builder = BatchBuilder::with_room(like);
            self.buffered += builder.size();
            self.drafts.push_back(Draft { builder, slot: Slot::new(), serial });
        }
        let Draft { builder, slot, serial: lowest } =
            self.drafts.back_mut().expect("a draft was just ensured");
        *lowest = serial.min(*lowest);
        let before = builder.size();
        write(builder);
        self.buffered += builder.size() - before;
        (slot, builder.count() as u32 - 1)
    }

    /// Sends at most one batch, and says whether it did. No message to come has a serial below
    /// `next_serial`.
    pub fn send_next(
        &mut self,
        compression: Compression,
        next_serial: u64,
        wire: &mut impl Transmit,
    ) -> bool {
        if let Some(sent) = self.sent.iter_mut().find(|sent| sent.state == SentState::Unknown) {
            let has_credit = wire.has_credit(sent.batch.size());
            if has_credit {
                sent.state =
                    SentState::InFlight(wire.transmit(self.segment, &sent.batch, sent.until));
            }
            return has_credit;
        }
        let is_due = self.drafts.len() > 1 || self.sent.len() < PARTIAL_BATCHES_IN_FLIGHT;
        let may_send = |draft: &mut Draft| {
            is_due && self.draining.is_none() && wire.has_credit(draft.builder.size())
        };
        let Some(Draft { builder, slot, serial }) = self.drafts.pop_front_if(may_send) else {
            return false;
        };
        let (uncompressed_size, (count, payload_size)) = (builder.size(), builder.sizes());
        self.last_sizes = (count, payload_size.min(FULL_BATCH_SIZE));
        let batch = builder.finish(self.numbering.id, self.numbering.next_sequence, compression);
        self.numbering.next_sequence += 1;
        let until = self.drafts.iter().map(|later| later.serial).fold(next_serial, u64::min);
        let state = SentState::InFlight(wire.transmit(self.segment, &batch, until));
        self.sent.push_back(Sent { batch, uncompressed_size, serial, until, slot, state });
        true
    }

    /// Takes the server's answer to a publish. Returns the error if messages failed.
    pub fn answer(&mut self, request: RequestId, answer: Result<Placed, Error>) -> Option<Error> {
        let index = self.index_of(request)?;
        let error = match answer {
            Ok(Placed { offset, order }) => {
                let sent = self.sent.remove(index)?;
                self.buffered -= sent.uncompressed_size;
                let first = offset.map(|offset| MessageId { segment: self.segment, offset });
                sent.slot.set(Outcome::Stored(first, order));
                return None;
            }
            Err(error) => error,
        };
        let drain = match error.kind() {
            ErrorKind::Sealed => Drain::AwaitingLayout,
            // No earlier batch failed, so the server has forgotten this numbering.
            ErrorKind::OutOfSequence => Drain::Ready,
            _ => {
                self.fail_from(index, &error);
                return Some(error);
            }
        };
        self.sent[index].state = SentState::NotStored;
        self.draining.get_or_insert(drain);
        None
    }

    /// Which sent batch awaits the answer to `request`.
    pub fn index_of(&self, request: RequestId) -> Option<usize> {
        self.sent.iter().position(|sent| sent.state == SentState::InFlight(request))
    }

    /// The connection is gone, and with it the answers.
    pub fn lose_answers(&mut self) {
        for sent in self.sent.iter_mut().filter(|sent| sent.state != SentState::NotStored) {
            sent.state = SentState::Unknown;
            self.numbering.was_retried = true;
        }
    }

    /// Fails the sent batches from `index` on, and every draft.
    pub fn fail_from(&mut self, index: usize, error: &Error) {
        let sent = self.sent.drain(index..).map(|sent| (sent.uncompressed_size, sent.slot));
        let drafts = self.drafts.drain(..).map(|draft| (draft.builder.size(), draft.slot));
        for (size, slot) in sent.chain(drafts) {
            self.buffered -= size;
            slot.set(Outcome::Failed(error.clone()));
        }
        // A failed batch may yet be stored from a dead socket. Were its number used again, the
        // new batch would be taken for a duplicate and lost.
        self.numbering = Numbering::fresh();
    }

    /// Fails from the first batch that is over `limit`, and returns the error if there is one.
    pub fn fail_oversized(&mut self, limit: usize) -> Option<Error> {
        let sent = self.sent.iter().map(|sent| sent.uncompressed_size);
        let sizes = sent.chain(self.drafts.iter().map(|draft| draft.builder.size()));
        let (index, size) = sizes.enumerate().find(|(_, size)| *size > limit)?;
        let error = too_large("batch", size, limit);
        self.fail_from(index.min(self.sent.len()), &error);
        Some(error)
    }

    /// Whether every batch that is left is known not to be stored.
    pub fn is_drained(&self) -> bool {
        self.draining == Some(Drain::Ready)
            && self.sent.iter().all(|sent| sent.state == SentState::NotStored)
    }

    pub fn into_unstored(self) -> impl Iterator<Item = (Batch, u64, Arc<Slot<Outcome>>)> {
        let finish = move |draft: Draft| {
            (
                draft.builder.finish(self.numbering.id, 0, Compression::None),
                draft.serial,
                draft.slot,
            )
        };
        let sent = self.sent.into_iter().map(|sent| (sent.batch, sent.serial, sent.slot));
        sent.chain(self.drafts.into_iter().map(finish))
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = Part> + '_ {
        let sent = self.sent.iter().map(|sent| (&sent.slot, sent.batch.count()));
        let drafts = self.drafts.iter().map(|draft| (&draft.slot, draft.builder.count() as u32));
        sent.chain(drafts)
            .map(|(slot, count)| Part { batch: Waiter::new(slot), messages: 0..count })
    }

    /// Its numbering, if the server can safely forget it once the lane is empty.
    pub fn forgettable(&self) -> Option<(SegmentId, ProducerId)> {
        let Numbering { id, next_sequence, was_retried } = self.numbering;
        (next_sequence > 0 && !was_retried).then_some((self.segment, id))
    }
}

impl Numbering {
    fn fresh() -> Self {
        Self { id: ProducerId(random_id()), next_sequence: 0, was_retried: false }
    }
}
