//! The checkpoint: all that the log has established up to one position.

use std::sync::Arc;

use bytes::Bytes;

use super::VERSION;
use super::frame::FIRST_FRAME;
use super::runs::Reach;
use crate::storage::codec::{self, Cursor};
use crate::storage::store::{Boundary, Extent, StateRecords};
use crate::storage::wal::catalog::{
    DataFile, HOLE, Head, LARGEST_NUMBER, Piece, Segment, Snapshot,
};
use crate::storage::wal::dir::FileId;
use crate::storage::wal::state::StateMap;

const MAGIC: &[u8; 8] = b"BRAIDCKP";

pub struct Checkpoint {
    pub snapshot: Snapshot,
    pub state: StateRecords,
}

pub enum Unusable {
    Damaged,
    Version(u32),
}

pub fn encode(generation: u64, snapshot: &Snapshot, state: &StateMap) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &generation.to_le_bytes()].concat();
    let out = &mut bytes;
    let Head { file, position, next_sequence, time_ms } = snapshot.head;
    codec::put_varints(out, [file, position, next_sequence, time_ms]);

    codec::put_varint(out, snapshot.files.len() as u64);
    for (id, file) in &snapshot.files {
        codec::put_varints(out, [id.code(), file.salt, file.size, file.stored]);
    }
    codec::put_varint(out, snapshot.segments.len() as u64);
    for (key, Segment { extent, pieces }) in &snapshot.segments {
        codec::put_segment(out, *key);
        codec::put_boundary(out, extent.start);
        codec::put_varints(out, [extent.last_time_ms, extent.largest_batch as u64]);
        codec::put_varint(out, pieces.len() as u64);
        let mut last = Reach { end: extent.start, time_ms: 0 };
        for &Piece { file, reach } in pieces.iter() {
            let (count, size) =
                (reach.end.offset - last.end.offset, reach.end.bytes - last.end.bytes);
            codec::put_varints(out, [file.code(), count, size, reach.time_ms - last.time_ms]);
            last = reach;
        }
    }
    codec::put_varint(out, state.len() as u64);
    for (key, value) in state {
        codec::put_bytes(out, key);
        codec::put_bytes(out, value);
    }
    codec::seal(out, 0, 0);
    bytes
}

/// One copy of a checkpoint that matches its checksum.
pub struct Verified<'a> {
    /// Rises with each checkpoint.
    pub generation: u64,
    body: Cursor<'a>,
}

impl<'a> Verified<'a> {
    pub fn check(bytes: &'a [u8]) -> Result<Self, Unusable> {
        let mut body = codec::unseal(bytes, 0).ok_or(Unusable::Damaged)?;
        let is_checkpoint = body.take(MAGIC.len()) == Some(MAGIC);
        match (is_checkpoint, body.u32(), body.u64()) {
            (true, Some(VERSION), Some(generation)) => Ok(Self { generation, body }),
            (true, Some(version), Some(_)) => Err(Unusable::Version(version)),
            _ => Err(Unusable::Damaged),
        }
    }

    pub fn decode(mut self) -> Option<Checkpoint> {
        let body = &mut self.body;
        let head = Head {
            file: bounded(body.varint()?)?,
            position: body
                .varint()
                .filter(|at| *at >= FIRST_FRAME && at.is_multiple_of(FIRST_FRAME))?,
            next_sequence: bounded(body.varint()?)?,
            time_ms: body.varint()?,
        };
        let files = body.list(|body| {
            let id = FileId::from_code(body.varint()?);
            let (salt, size, stored) = (body.varint()?, body.varint()?, body.varint()?);
            Some((
                id,
                DataFile {
                    salt,
                    size: bounded(size)?,
                    stored: bounded(stored)?,
                    live: 0,
                    runs: None,
                },
            ))
        })?;
        let segments =
            body.list(|body| Some((body.segment()?, decode_segment(body, head.time_ms)?)))?;
        // Each is copied, so that no record that lives on keeps the whole checkpoint in memory.
        let owned = |body: &mut Cursor| body.bytes().map(Bytes::copy_from_slice);
        let state = body.list(|body| Some((owned(body)?, owned(body)?)))?;
        Some(Checkpoint { snapshot: Snapshot { head, files, segments }, state })
    }
}

fn bounded(number: u64) -> Option<u64> {
    (number < LARGEST_NUMBER).then_some(number)
}

fn decode_segment(body: &mut Cursor, latest_ms: u64) -> Option<Segment> {
    let (start, last_time_ms, largest_batch) = (body.boundary()?, body.varint()?, body.varint()?);
    bounded(start.offset.max(start.bytes))?;
    let mut reach = Reach { end: start, time_ms: 0 };
    let pieces = body.list(|body| {
        let file = FileId::from_code(body.varint()?);
        let Boundary { offset, bytes } = body.boundary()?;
        // Only a hole can be without bytes.
        if bytes == 0 && file != HOLE {
            return None;
        }
        let after = |before: u64, more| bounded(before.checked_add(more)?);
        reach.end = Boundary {
            offset: after(reach.end.offset, offset)?,
            bytes: after(reach.end.bytes, bytes)?,
        };
        reach.time_ms = reach.time_ms.checked_add(body.varint()?).filter(|at| *at <= latest_ms)?;
        Some(Piece { file, reach })
    })?;
    let largest_batch = largest_batch as usize;
    let extent = Extent { start, end: reach.end, last_time_ms, largest_batch };
    Some(Segment { extent, pieces: Arc::new(pieces) })
}
