//! The fields that the formats are made of.

use crate::model::ids::TopicId;
use crate::storage::store::{Boundary, SegmentKey};

pub const CHECKSUM_SIZE: usize = 4;

pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The checksum of some bytes and then `size` more, from the checksums of the two.
///
/// `crc_fast` has this too, but builds its tables at each call, which takes longer than to
/// checksum a large batch.
pub fn join_checksums(first: u32, second: u32, size: usize) -> u32 {
    /// What a checksum is multiplied by when 1, 2, 4 and so on bytes follow.
    const SHIFTS: [u32; usize::BITS as usize] = {
        let (mut shifts, mut bit) = ([1 << (31 - 8); _], 1);
        while bit < shifts.len() {
            shifts[bit] = multiply(shifts[bit - 1], shifts[bit - 1]);
            bit += 1;
        }
        shifts
    };
    let shifts = SHIFTS.iter().enumerate().filter(|(bit, _)| size >> bit & 1 == 1);
    shifts.fold(first, |product, (_, shift)| multiply(product, *shift)) ^ second
}

/// The product of two polynomials, modulo CRC32C's. The highest bit is the constant term.
const fn multiply(mut a: u32, mut b: u32) -> u32 {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    let mut product = 0;
    while a != 0 {
        product ^= b * (a >> 31);
        (a, b) = (a << 1, (b >> 1) ^ (POLYNOMIAL * (b & 1)));
    }
    product
}

/// Ends the section that starts at `from` with its checksum, mixed with `salt`.
pub fn seal(out: &mut Vec<u8>, from: usize, salt: u64) {
    let checksum = checksum(&out[from..]) ^ salt as u32;
    out.extend(checksum.to_le_bytes());
}

/// The contents of a sealed section, if they match its checksum.
pub fn unseal(section: &[u8], salt: u64) -> Option<Cursor<'_>> {
    let (contents, stored) = section.split_last_chunk()?;
    let matches = checksum(contents) ^ salt as u32 == u32::from_le_bytes(*stored);
    (matches && !contents.is_empty()).then_some(Cursor(contents))
}

pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_varints<const N: usize>(out: &mut Vec<u8>, values: [u64; N]) {
    for value in values {
        put_varint(out, value);
    }
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn put_segment(out: &mut Vec<u8>, key: SegmentKey) {
    put_varints(out, [key.topic.0, key.segment.into()]);
}

pub fn put_boundary(out: &mut Vec<u8>, boundary: Boundary) {
    put_varints(out, [boundary.offset, boundary.bytes]);
}

/// Reads fields from the front of a slice. Each gives `None` if the bytes run out.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.take(8)?.try_into().ok()?))
    }

    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?;
        self.take(length.try_into().ok()?)
    }

    pub fn segment(&mut self) -> Option<SegmentKey> {
        Some(SegmentKey {
            topic: TopicId(self.varint()?),
            segment: self.varint()?.try_into().ok()?,
        })
    }

    pub fn boundary(&mut self) -> Option<Boundary> {
        Some(Boundary { offset: self.varint()?, bytes: self.varint()? })
    }

    /// A count, and then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.varint()? as usize;
        let mut items = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }
}

/// Lays fixed-width fields end to end, with no allocation.
pub fn join<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut joined = [0; N];
    let mut at = 0;
    for field in fields {
        joined[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    assert_eq!(at, N, "the fields fill the layout");
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_checksums_are_the_checksum_of_the_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = vec![0; 3 << 20];
        random.fill(&mut bytes);
        for _ in 0..200 {
            let longest = bytes.len() >> random.u8(..22);
            let whole = &bytes[..random.usize(..=longest)];
            let (first, second) = whole.split_at(random.usize(..=whole.len()));
            let joined = join_checksums(checksum(first), checksum(second), second.len());
            assert_eq!(joined, checksum(whole));
        }
    }
}
