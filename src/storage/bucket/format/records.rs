//! What the database says of the region, its segments and its packs.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use super::Value;
use crate::storage::codec::{self, Cursor};
use crate::storage::store::{Extent, SegmentKey};

/// All that is kept in memory. It grows with the segments, and not with what they hold.
#[derive(Clone, Default)]
pub struct Catalog {
    pub head: Head,
    pub segments: BTreeMap<SegmentKey, Segment>,
}

/// Part of every commit's write, so that even an empty one meets the fence.
#[derive(Clone, Copy, Default)]
pub struct Head {
    pub next_sequence: u64,
    pub time_ms: u64,
    pub next_log: u64,
}

impl Head {
    pub fn new_segment(&mut self) -> Segment {
        self.next_log += 1;
        Segment { log: self.next_log - 1, extent: Extent::default(), holes: Vec::new() }
    }
}

impl Value for Head {
    fn write(&self, out: &mut Vec<u8>) {
        codec::put_varints(out, [self.next_sequence, self.time_ms, self.next_log]);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        let (next_sequence, time_ms) = (cursor.varint()?, cursor.varint()?);
        Some(Self { next_sequence, time_ms, next_log: cursor.varint()? })
    }
}

#[derive(Clone)]
pub struct Segment {
    /// Names its runs. No other segment ever has it, so a dropped one's can go at leisure.
    pub log: u64,
    pub extent: Extent,
    /// The offsets that a repair had given up before the region was loaded.
    pub holes: Vec<Range<u64>>,
}

impl Segment {
    pub fn hole_at(&self, offset: u64) -> Option<Range<u64>> {
        let kept = |hole: &Range<u64>| hole.start.max(self.extent.start.offset)..hole.end;
        self.holes.iter().map(kept).find(|hole| hole.contains(&offset))
    }
}

impl Value for Segment {
    fn write(&self, out: &mut Vec<u8>) {
        let Extent { start, end, last_time_ms, largest_batch } = self.extent;
        codec::put_varint(out, self.log);
        codec::put_boundary(out, start);
        codec::put_boundary(out, end);
        codec::put_varints(out, [last_time_ms, largest_batch as u64, self.holes.len() as u64]);
        for hole in &self.holes {
            codec::put_varints(out, [hole.start, hole.end]);
        }
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        let (log, start, end) = (cursor.varint()?, cursor.boundary()?, cursor.boundary()?);
        let (last_time_ms, largest_batch) = (cursor.varint()?, cursor.varint()? as usize);
        let holes = cursor.list(|cursor| Some(cursor.varint()?..cursor.varint()?))?;
        Some(Self { log, extent: Extent { start, end, last_time_ms, largest_batch }, holes })
    }
}

/// Each owner numbers its own packs, so no two ever put the same object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PackId {
    pub epoch: u64,
    pub number: u64,
}

impl PackId {
    pub fn parse(name: &str) -> Option<Self> {
        let (epoch, number) = name.split_once('-')?;
        Some(Self { epoch: epoch.parse().ok()?, number: number.parse().ok()? })
    }
}

impl fmt::Display for PackId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:010}-{:012}", self.epoch, self.number)
    }
}

/// An object of batches laid end to end.
#[derive(Default)]
pub struct Pack {
    pub size: u64,
    /// The runs that are still read from it, in order of log and end.
    pub members: Vec<Member>,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub log: u64,
    pub end: u64,
    pub size: u64,
}

impl Pack {
    pub fn live(&self) -> u64 {
        self.members.iter().map(|member| member.size).sum()
    }
}

impl Value for Pack {
    fn write(&self, out: &mut Vec<u8>) {
        codec::put_varints(out, [self.size, self.members.len() as u64]);
        for member in &self.members {
            codec::put_varints(out, [member.log, member.end, member.size]);
        }
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        let member = |cursor: &mut Cursor| {
            Some(Member { log: cursor.varint()?, end: cursor.varint()?, size: cursor.varint()? })
        };
        Some(Self { size: cursor.varint()?, members: cursor.list(member)? })
    }
}
