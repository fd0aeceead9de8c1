//! A key is one byte for its kind, and then big-endian numbers or a state record's key.
//!
//! The kinds that an opening reads sort first, so that one scan passes no batch.

use std::ops::Range;

use bytes::Bytes;

use super::PackId;
use crate::model::ids::TopicId;
use crate::storage::store::SegmentKey;

pub const HEAD: u8 = b'a';
pub const SEGMENT: u8 = b'b';
pub const STATE: u8 = b'c';
/// Offsets of a log whose runs are yet to be deleted.
pub const DEAD: u8 = b'd';
/// A pack of which at most half is live.
pub const SPARSE: u8 = b'e';
/// A pack of which less than half is dead.
pub const WORN: u8 = b'f';
/// The bytes of deleted runs that the tables may still hold.
pub const GARBAGE: u8 = b'g';
pub const PACK: u8 = b'p';
pub const RUN: u8 = b'r';

pub fn only(kind: u8) -> Bytes {
    Bytes::from(vec![kind])
}

pub fn all(kind: u8) -> Range<Bytes> {
    only(kind)..only(kind + 1)
}

pub fn pair(kind: u8, first: u64, second: u64) -> Bytes {
    [&[kind][..], &first.to_be_bytes(), &second.to_be_bytes()].concat().into()
}

pub fn to_pair(key: &[u8]) -> Option<(u64, u64)> {
    let (first, second) = key.get(1..)?.split_first_chunk()?;
    Some((u64::from_be_bytes(*first), u64::from_be_bytes(second.try_into().ok()?)))
}

pub fn segment(key: SegmentKey) -> Bytes {
    pair(SEGMENT, key.topic.0, key.segment.into())
}

pub fn to_segment(key: &[u8]) -> Option<SegmentKey> {
    let (topic, segment) = to_pair(key)?;
    Some(SegmentKey { topic: TopicId(topic), segment: segment.try_into().ok()? })
}

pub fn state(key: &[u8]) -> Bytes {
    [&[STATE], key].concat().into()
}

pub fn pack(kind: u8, id: PackId) -> Bytes {
    pair(kind, id.epoch, id.number)
}

pub fn to_pack(key: &[u8]) -> Option<PackId> {
    to_pair(key).map(|(epoch, number)| PackId { epoch, number })
}

/// A run goes by its end, so the first key past an offset is that of the run that holds it.
pub fn run(log: u64, end: u64) -> Bytes {
    pair(RUN, log, end)
}

/// The runs that end after `offset`, and no later than `last`.
pub fn runs(log: u64, offset: u64, last: u64) -> Range<Bytes> {
    run(log, offset + 1)..after(&run(log, last))
}

/// The next key that there could be.
pub fn after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}
