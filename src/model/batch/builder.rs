//! Encoding a batch.

use bytes::{Buf, Bytes};

use super::{
    Batch, CHECKSUM, COMPRESSION_AT, COUNT, Compression, FLAGS_AT, FORMAT_AT, HAS_DELAYS,
    HEADER_SIZE, MAX_BATCH_MESSAGES, NATIVE_RECORDS, PAYLOAD_SIZE, PRODUCER, SEQUENCE, VERSION,
    VERSION_AT,
};
use crate::model::ids::ProducerId;
use crate::model::message::Message;
use crate::model::record;

const ZSTD_LEVEL: i32 = 1;

/// Collects messages into a [`Batch`].
#[derive(Debug, Default)]
pub struct BatchBuilder {
    hashes: Vec<u32>,
    /// The records, after `headroom` bytes in which the envelope may fit.
    bytes: Vec<u8>,
    headroom: usize,
    has_delays: bool,
}

impl BatchBuilder {
    /// An empty builder for a batch about as large as one with these [`Self::sizes`]. If the guess
    /// is good, the records are never copied.
    pub fn with_room((count, payload_size): (usize, usize)) -> Self {
        let count = count + count / 4;
        let headroom = HEADER_SIZE + 4 * count;
        let mut bytes = Vec::with_capacity(headroom + payload_size + payload_size / 4);
        bytes.resize(headroom, 0);
        Self { hashes: Vec::with_capacity(count), bytes, headroom, has_delays: false }
    }

    /// How many messages it holds, and the size of their records.
    #[inline]
    pub fn sizes(&self) -> (usize, usize) {
        (self.hashes.len(), self.bytes.len() - self.headroom)
    }

    /// Adds a message under its routing hash.
    #[inline]
    pub fn push(&mut self, hash: u32, message: &Message) {
        self.hashes.push(hash);
        self.has_delays |= message.extras.as_ref().is_some_and(|extras| extras.due.is_some());
        record::write(message, &mut self.bytes);
    }

    /// Adds a record taken from another batch.
    #[inline]
    pub fn push_encoded(&mut self, hash: u32, encoded: &[u8]) {
        self.hashes.push(hash);
        self.has_delays |= record::is_delayed(encoded);
        self.bytes.extend_from_slice(encoded);
    }

    /// How many messages it holds.
    #[inline]
    pub fn count(&self) -> usize {
        self.hashes.len()
    }

    /// The batch's size before compression.
    #[inline]
    pub fn size(&self) -> usize {
        let (count, payload_size) = self.sizes();
        HEADER_SIZE + 4 * count + payload_size
    }

    /// Encodes the batch, which must not be empty. Data that does not shrink stays uncompressed.
    pub fn finish(self, producer: ProducerId, sequence: u64, compression: Compression) -> Batch {
        let ((count, payload_size), payload) = (self.sizes(), &self.bytes[self.headroom..]);
        assert!((1..=MAX_BATCH_MESSAGES).contains(&count), "a batch's count is bounded");
        let compressed = match compression {
            Compression::None => None,
            Compression::Lz4 => Some(lz4_flex::block::compress(payload)),
            Compression::Zstd => zstd::bulk::compress(payload, ZSTD_LEVEL).ok(),
        };
        let compressed = compressed.filter(|compressed| compressed.len() < payload_size);
        let compression = if compressed.is_some() { compression } else { Compression::None };

        let envelope_size = HEADER_SIZE + 4 * count;
        // A batch is counted by its size, and must not keep much more memory alive.
        let fits = envelope_size <= self.headroom && 2 * self.size() >= self.bytes.capacity();
        let (mut whole, start) = match compressed.as_deref().or((!fits).then_some(payload)) {
            Some(stored) => {
                let mut whole = Vec::with_capacity(envelope_size + stored.len());
                whole.resize(envelope_size, 0);
                whole.extend_from_slice(stored);
                (whole, 0)
            }
            None => (self.bytes, self.headroom - envelope_size),
        };
        let bytes = &mut whole[start..];
        bytes[VERSION_AT] = VERSION;
        bytes[FORMAT_AT] = NATIVE_RECORDS;
        bytes[COMPRESSION_AT] = compression as u8;
        bytes[FLAGS_AT] = if self.has_delays { HAS_DELAYS } else { 0 };
        bytes[COUNT].copy_from_slice(&(count as u32).to_le_bytes());
        bytes[PAYLOAD_SIZE].copy_from_slice(&(payload_size as u32).to_le_bytes());
        bytes[PRODUCER].copy_from_slice(&producer.0.to_le_bytes());
        bytes[SEQUENCE].copy_from_slice(&sequence.to_le_bytes());
        for (place, hash) in bytes[HEADER_SIZE..].as_chunks_mut().0.iter_mut().zip(&self.hashes) {
            *place = hash.to_le_bytes();
        }
        let checksum = crc_fast::crc32_iscsi(&bytes[CHECKSUM.end..]);
        bytes[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        let mut bytes = Bytes::from(whole);
        bytes.advance(start);
        Batch(bytes, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_the_same_whatever_its_builder_expected() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let message = Message::new(vec![7; dice.usize(..40)]).key("key");
            let hashes: Vec<_> = (0..dice.usize(1..30)).map(|_| dice.u32(..)).collect();
            let compression = dice.choice([Compression::None, Compression::Lz4]).unwrap();
            let build = |mut builder: BatchBuilder| {
                hashes.iter().for_each(|hash| builder.push(*hash, &message));
                builder.finish(ProducerId(1), 2, compression)
            };
            let guessed = build(BatchBuilder::with_room((dice.usize(..40), dice.usize(..1000))));
            assert_eq!(guessed, build(BatchBuilder::default()));
            assert_eq!(guessed.check_records(100).unwrap() as usize, hashes.len());
            assert!(Batch::parse(guessed.0).unwrap().hashes().eq(hashes));
        }
    }
}
