//! The keys and values in a region's database. `docs/bucket.md` gives each layout.

pub mod key;
mod records;
mod run;

use std::collections::BTreeMap;

use bytes::Bytes;

pub use records::{Catalog, Head, Member, Pack, PackId, Segment};
pub use run::{Entry, Place, Run};

use crate::storage::codec::{self, Cursor};

/// One atomic write: each key's new value, or `None` to delete it.
pub type Edits = BTreeMap<Bytes, Option<Bytes>>;

pub trait Value: Sized {
    fn write(&self, out: &mut Vec<u8>);

    fn read(cursor: &mut Cursor) -> Option<Self>;

    /// As an edit.
    fn encoded(&self) -> Option<Bytes> {
        let mut out = Vec::new();
        self.write(&mut out);
        Some(out.into_boxed_slice().into())
    }
}

impl Value for u64 {
    fn write(&self, out: &mut Vec<u8>) {
        codec::put_varint(out, *self);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        cursor.varint()
    }
}
