//! Messages as consumers and readers get them, and how they come out of a batch.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::Deserialize;

use crate::model::batch::{Batch, malformed_record};
use crate::model::error::{Error, Result};
use crate::model::ids::{Generation, MessageId, SegmentId, Stamp};
use crate::model::info::Gap;
use crate::model::message::{Extras, Message};
use crate::model::ranges::HashRanges;
use crate::model::record::{self, Record};
use crate::protocol::native::BatchHeader;

/// The next thing in a consumer's or reader's stream.
#[derive(Clone, Debug)]
pub enum Event<M = ReceivedMessage> {
    /// A message.
    Message(M),
    /// Messages were deleted before they could be read.
    Gap(Gap),
}

impl<M> Event<M> {
    #[inline]
    pub(crate) fn map<N>(self, change: impl FnOnce(M) -> N) -> Event<N> {
        match self {
            Self::Message(message) => Event::Message(change(message)),
            Self::Gap(gap) => Event::Gap(gap),
        }
    }

    /// The message; or, for a gap, a warning in the log and a higher count in `missed`.
    #[inline]
    pub(super) fn or_count_gap(self, missed: &mut u64) -> Option<M> {
        match self {
            Self::Message(message) => Some(message),
            Self::Gap(gap) => {
                *missed += warn_of(gap);
                None
            }
        }
    }
}

#[cold]
fn warn_of(Gap { topic, messages, cause }: Gap) -> u64 {
    tracing::warn!(topic, messages, ?cause, "messages were deleted unread");
    messages
}

/// A stored message. It shares its batch's memory, so cloning is cheap, and keeping one keeps
/// the batch.
#[derive(Clone)]
pub struct ReceivedMessage {
    opened: Arc<Opened>,
    /// Where its record starts. Finding its other parts again costs less than moving them around.
    start: usize,
    value: (u32, u32),
    offset: u64,
    /// How many events its consumer had handed out, this one included.
    pub(super) ordinal: u64,
}

/// Where a batch came from.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub topic: Arc<str>,
    pub segment: SegmentId,
    /// `None` for a reader.
    pub delivery: Option<DeliveryId>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct DeliveryId {
    /// The consumer's instance.
    pub consumer: u64,
    pub generation: Generation,
    pub number: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stub {
    pub(super) delivery: Option<DeliveryId>,
    pub(super) offset: u64,
    pub(super) ordinal: u64,
}

struct Opened {
    origin: Origin,
    /// The stored batch's order and first offset.
    first: (u64, u64),
    time_ms: u64,
    payload: Bytes,
}

impl ReceivedMessage {
    /// A message from its well-formed record.
    pub(super) fn alone(
        topic: &str,
        (id, stamp): (MessageId, Stamp),
        time_ms: u64,
        record: Bytes,
    ) -> Self {
        let origin = Origin { topic: topic.into(), segment: id.segment, delivery: None };
        let value = record::read(&record, 0).map(|found| span(&found.value)).unwrap_or_default();
        let opened = Arc::new(Opened {
            origin,
            first: (stamp.order, id.offset.saturating_sub(stamp.index.into())),
            time_ms,
            payload: record,
        });
        Self { opened, start: 0, value, offset: id.offset, ordinal: 0 }
    }

    /// What keeping it keeps alive.
    #[cfg(feature = "http")]
    pub(crate) fn batch_memory(&self) -> &[u8] {
        &self.opened.payload
    }

    /// The topic's full name.
    pub fn topic(&self) -> &str {
        &self.opened.origin.topic
    }

    /// Its permanent place in the topic, the same at every delivery.
    #[inline]
    pub fn id(&self) -> MessageId {
        MessageId { segment: self.opened.origin.segment, offset: self.offset }
    }

    /// Its permanent place in the topic's one order across segments.
    pub fn stamp(&self) -> Stamp {
        let (order, first_offset) = self.opened.first;
        Stamp { order, index: (self.offset - first_offset) as u32 }
    }

    /// The key, if it has one.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.record().key.map(|key| &self.opened.payload[key])
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.opened.payload[self.value.0 as usize..self.value.1 as usize]
    }

    /// The headers, in the order in which they were added.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        record::headers(&self.opened.payload[self.record().headers])
    }

    /// The value of the first header called `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().find(|header| header.0 == name).map(|header| header.1)
    }

    /// When the server stored it, by the server's clock.
    pub fn publish_time(&self) -> SystemTime {
        system_time(self.opened.time_ms)
    }

    /// When the event happened, if its producer said.
    pub fn event_time(&self) -> Option<SystemTime> {
        self.extras().event_time_ms.map(system_time)
    }

    /// When it was due, if it was published with a delay or a delivery time.
    pub fn deliver_at(&self) -> Option<SystemTime> {
        self.extras().due.map(|due| system_time(due.unix_millis(self.opened.time_ms)))
    }

    /// Reads the value as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.value()).map_err(|cause| self.unreadable("JSON", &cause))
    }

    /// Reads the value as MessagePack.
    pub fn msgpack<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        rmp_serde::from_slice(self.value()).map_err(|cause| self.unreadable("MessagePack", &cause))
    }

    /// The same key, value, headers and event time, to publish again with no delay.
    pub fn to_message(&self) -> Message {
        let (payload, extras) = (&self.opened.payload, Extras { due: None, ..self.extras() });
        Message {
            key: self.record().key.map(|key| payload.slice(key)),
            value: payload.slice(self.record().value),
            headers: self.headers().map(|(name, value)| (name.into(), value.into())).collect(),
            extras: (extras != Extras::default()).then(|| extras.into()),
        }
    }

    #[cfg(feature = "pulsar")]
    #[inline]
    pub(crate) fn annex(&self) -> &[u8] {
        record::annex(&self.opened.payload, self.start)
    }

    /// What acknowledges it, without keeping its batch.
    pub(crate) fn stub(&self) -> Stub {
        Stub { delivery: self.opened.origin.delivery, offset: self.offset, ordinal: self.ordinal }
    }

    pub(crate) fn extras(&self) -> Extras {
        record::extras(&self.opened.payload, self.start)
    }

    #[inline]
    fn record(&self) -> Record {
        record::read(&self.opened.payload, self.start).expect("it was read when it was unpacked")
    }

    fn unreadable(&self, format: &str, cause: &dyn fmt::Display) -> Error {
        let (id, topic) = (self.id(), self.topic());
        Error::invalid(format!("cannot read message {id} of {topic} as {format}: {cause}"))
    }
}

impl fmt::Debug for ReceivedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceivedMessage")
            .field("topic", &self.topic())
            .field("id", &self.id())
            .field("key", &self.key().map(String::from_utf8_lossy))
            .field("value_size", &self.value().len())
            .finish_non_exhaustive()
    }
}

/// Producers choose some times, so one past the year 9999 counts as its end.
pub(super) fn system_time(unix_millis: u64) -> SystemTime {
    const LATEST_MS: u64 = 253_402_207_200_000;
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_millis.min(LATEST_MS))
}

/// Cuts a frame's body into its batches.
pub(super) fn split_batches(
    headers: Vec<BatchHeader>,
    mut body: Bytes,
) -> Result<Vec<(BatchHeader, Batch)>> {
    let split = |header: BatchHeader| {
        let bytes = (header.size <= body.len()).then(|| body.split_to(header.size));
        Ok((header, Batch::parse(bytes.ok_or_else(mismatch)?)?))
    };
    headers.into_iter().map(split).collect()
}

/// No batch comes near 4 GiB.
#[inline]
fn span(range: &Range<usize>) -> (u32, u32) {
    (range.start as u32, range.end as u32)
}

fn mismatch() -> Error {
    Error::protocol("a frame's body does not match its batch headers")
}

/// Takes the delivered messages out of one batch. It decompresses only when the first is wanted,
/// so that a full prefetch buffer is no larger than its credit.
pub(super) struct Unpacker {
    origin: Origin,
    header: BatchHeader,
    batch: Batch,
    opened: Option<Arc<Opened>>,
    /// How many of the delivered messages are behind.
    taken: usize,
    total: usize,
    /// The next record's index and first byte.
    cursor: (usize, usize),
    revoked: HashRanges,
}

impl Unpacker {
    /// One for each batch in a frame's body.
    pub fn split(origin: &Origin, headers: Vec<BatchHeader>, body: Bytes) -> Result<Vec<Self>> {
        Self::split_among(std::iter::repeat(origin).cloned(), headers, body)
    }

    /// [`Self::split`] for batches that each have their own origin.
    pub fn split_among(
        origins: impl Iterator<Item = Origin>,
        headers: Vec<BatchHeader>,
        body: Bytes,
    ) -> Result<Vec<Self>> {
        let unpacker = |((header, batch), origin): ((BatchHeader, Batch), Origin)| {
            let count = batch.count() as usize;
            let total = header.picks.as_ref().map_or(count, Vec::len);
            let fits = |picks: &Vec<u32>| {
                let in_batch = |last: &u32| total == count || (*last as usize) < count;
                picks.is_sorted_by(|a, b| a < b) && picks.last().is_some_and(in_batch)
            };
            if !header.picks.as_ref().is_none_or(fits) {
                return Err(mismatch());
            }
            Ok(Self {
                origin,
                header,
                batch,
                opened: None,
                taken: 0,
                total,
                cursor: (0, 0),
                revoked: HashRanges::default(),
            })
        };
        split_batches(headers, body)?.into_iter().zip(origins).map(unpacker).collect()
    }

    /// The offset of the last delivered message, revoked or not.
    pub fn last_offset(&self) -> u64 {
        self.offset_of(self.total - 1)
    }

    /// Leaves out the remaining messages with these hashes.
    pub fn revoke(&mut self, hashes: &HashRanges) {
        self.revoked = self.revoked.union(hashes);
        self.skip_revoked();
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.taken == self.total
    }

    /// The next message and its key hash. It must not be exhausted.
    #[inline]
    pub fn next(&mut self) -> Result<(ReceivedMessage, u32)> {
        let opened = match &self.opened {
            Some(opened) => Arc::clone(opened),
            None => self.open()?,
        };
        let index = self.index_of(self.taken);
        let (start, value) = loop {
            let (at, start) = self.cursor;
            let record =
                record::read(&opened.payload, start).ok_or_else(|| malformed_record(at as u32))?;
            self.cursor = (at + 1, record.whole.end);
            if at == index {
                break (start, span(&record.value));
            }
        };
        let offset = self.offset_of(self.taken);
        self.taken += 1;
        if !self.revoked.is_empty() {
            self.skip_revoked();
        }
        Ok((ReceivedMessage { opened, start, value, offset, ordinal: 0 }, self.batch.hash(index)))
    }

    fn open(&mut self) -> Result<Arc<Opened>> {
        let (origin, time_ms) = (self.origin.clone(), self.header.time_ms);
        let opened = Arc::new(Opened {
            origin,
            first: (self.header.order, self.header.offset),
            time_ms,
            payload: self.batch.payload()?,
        });
        Ok(Arc::clone(self.opened.insert(opened)))
    }

    fn skip_revoked(&mut self) {
        while !self.is_exhausted()
            && self.revoked.contains(self.batch.hash(self.index_of(self.taken)))
        {
            self.taken += 1;
        }
    }

    /// Where the `nth` delivered message is in the batch that arrived.
    #[inline]
    fn index_of(&self, nth: usize) -> usize {
        match &self.header.picks {
            Some(picks) if self.total != self.batch.count() as usize => picks[nth] as usize,
            _ => nth,
        }
    }

    #[inline]
    fn offset_of(&self, nth: usize) -> u64 {
        self.header.offset
            + self.header.picks.as_ref().map_or(nth as u64, |picks| picks[nth].into())
    }
}
