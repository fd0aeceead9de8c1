//! Lays batches out as runs, in a pack or in the database.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::storage::bucket::database::Database;
use crate::storage::bucket::format::{Edits, Entry, Member, Pack, PackId, Place, Run, Value, key};
use crate::storage::store::{StoreError, StoredBatch};

/// A pack is filled up to this size.
pub const FULL_PACK: usize = 4 << 20;
/// Fewer bytes than this are not worth a put of their own, and its round trip.
pub const LEAST_PACK: usize = 128 << 10;
/// A segment with fewer stays out of the pack. It would keep the pack alive for little, and cost
/// its readers a request for every few messages.
const LEAST_SHARE: usize = 8 << 10;
/// These two keep the database's blocks small.
const MOST_BATCHES: usize = 2048;
const MOST_INLINE: usize = 32 << 10;

/// Batches by their log.
#[derive(Default)]
pub struct Cargo {
    logs: BTreeMap<u64, Vec<StoredBatch>>,
    pub size: usize,
}

/// A pack that must be in the bucket before the edits that name it are written.
pub struct Upload {
    id: PackId,
    batches: Vec<Bytes>,
}

impl Upload {
    pub async fn put(self, database: &Database) -> Result<(), StoreError> {
        database.put_pack(self.id, self.batches).await
    }
}

/// What a log has had written into the database itself.
#[derive(Clone, Copy)]
pub struct Loose {
    pub from: u64,
    pub size: usize,
}

impl Cargo {
    pub fn push(&mut self, log: u64, stored: StoredBatch) {
        self.size += stored.batch.size();
        self.logs.entry(log).or_default().push(stored);
    }

    /// Adds its runs to `edits`. Gives the pack for them, and the logs that stayed out of it.
    pub fn stow(
        self,
        database: &Database,
        edits: &mut Edits,
    ) -> (Option<Upload>, Vec<(u64, Loose)>) {
        let shares = self.logs.values().map(|batches| size(batches));
        let packed: usize = shares.filter(|share| *share >= LEAST_SHARE).sum();
        let id = (packed >= LEAST_PACK).then(|| database.new_pack());
        let (mut pack, mut contents, mut loose) = (Pack::default(), Vec::new(), Vec::new());
        for (log, mut batches) in self.logs {
            // Moves take packs in the order of their making, which need not be that of the log.
            batches.sort_by_key(|stored| stored.start.offset);
            let id = id.filter(|_| size(&batches) >= LEAST_SHARE);
            if id.is_none() {
                loose.push((log, Loose { from: batches[0].start.offset, size: size(&batches) }));
            }
            for batches in runs(&batches, id.map_or(MOST_INLINE, |_| usize::MAX)) {
                let bytes = batches.iter().map(|stored| stored.batch.bytes().clone());
                let place = match id {
                    Some(id) => Place::Packed { pack: id, at: pack.size },
                    None => Place::Inline(bytes.clone().collect::<Vec<_>>().concat().into()),
                };
                let entries = batches.iter().map(Entry::of).collect();
                let run = Run { start: batches[0].start, entries, place };
                if id.is_some() {
                    contents.extend(bytes);
                    pack.size += run.size();
                    pack.members.push(Member { log, end: run.end().offset, size: run.size() });
                }
                edits.insert(key::run(log, run.end().offset), run.encoded());
            }
        }
        edits.extend(id.map(|id| (key::pack(key::PACK, id), pack.encoded())));
        (id.map(|id| Upload { id, batches: contents }), loose)
    }
}

fn size(batches: &[StoredBatch]) -> usize {
    batches.iter().map(|stored| stored.batch.size()).sum()
}

/// Splits at each gap, and where a run of more than one batch would pass its limits.
fn runs(mut batches: &[StoredBatch], most_bytes: usize) -> impl Iterator<Item = &[StoredBatch]> {
    std::iter::from_fn(move || {
        let mut size = batches.first()?.batch.size();
        let joins = |pair: &&[StoredBatch]| {
            size += pair[1].batch.size();
            size <= most_bytes && pair[0].end_offset() == pair[1].start.offset
        };
        let count = 1 + batches.windows(2).take(MOST_BATCHES - 1).take_while(joins).count();
        batches.split_off(..count)
    })
}
