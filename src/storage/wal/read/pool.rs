//! Large read buffers that come back when their batches are dropped, and need no zeroing again.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::storage::wal::format::aligned::AlignedBuffer;

const KEPT: usize = 2;
const LARGEST_KEPT: usize = 2 << 20;

#[derive(Default)]
pub struct BufferPool(Arc<Mutex<Vec<AlignedBuffer>>>);

struct Lent(AlignedBuffer, Weak<Mutex<Vec<AlignedBuffer>>>);

impl BufferPool {
    /// At least `length` bytes of anything, and at most a sixteenth more.
    pub fn take(&self, length: usize) -> AlignedBuffer {
        let fitting = length..=length + length / 16;
        let mut kept = self.0.lock();
        let found = kept.iter().position(|buffer| fitting.contains(&buffer.len()));
        let found = found.map(|at| kept.remove(at));
        drop(kept);
        found.unwrap_or_else(|| AlignedBuffer::zeroed(length + length / 32))
    }

    pub fn lend(&self, buffer: AlignedBuffer) -> Bytes {
        Bytes::from_owner(Lent(buffer, Arc::downgrade(&self.0)))
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(pool) = self.1.upgrade().filter(|_| self.0.len() <= LARGEST_KEPT) {
            let mut kept = pool.lock();
            kept.insert(0, std::mem::take(&mut self.0));
            kept.truncate(KEPT);
        }
    }
}
