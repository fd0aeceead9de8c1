//! Deletions and moves of runs, collected into writes of bounded size.
//!
//! Only upkeep's one task changes a run or a pack's record once it is written, so what it has read
//! stays true until it writes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem::take;

use slatedb::KeyValue;

use crate::storage::bucket::format::{Edits, Pack, PackId, Place, Run, Value, key};
use crate::storage::bucket::shared::Shared;
use crate::storage::bucket::write::{Cargo, FULL_PACK};
use crate::storage::store::{StoreError, StoredBatch};

const MOST_EDITS: usize = 4096;

pub struct Tidying<'a> {
    shared: &'a Shared,
    pub edits: Edits,
    cargo: Cargo,
    /// The packs that lose something in the next write, and whether each was sparse before.
    packs: BTreeMap<PackId, (Pack, bool)>,
    garbage: u64,
    /// The bytes of cut runs that the edits hold.
    rewritten: usize,
    /// The packs that have just begun to die, and may yet do so with no move.
    pub dying: Vec<PackId>,
}

impl<'a> Tidying<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let (edits, cargo, packs, dying) = Default::default();
        Self { shared, edits, cargo, packs, garbage: 0, rewritten: 0, dying }
    }

    /// Deletes the run in `row`, or leaves only its `rest`.
    pub async fn cut(
        &mut self,
        row: &KeyValue,
        run: &Run,
        rest: Option<Run>,
    ) -> Result<(), StoreError> {
        let database = &self.shared.database;
        if let Place::Packed { pack: id, .. } = run.place {
            let record = key::pack(key::PACK, id);
            let (pack, _) = match self.packs.entry(id) {
                Entry::Occupied(held) => held.into_mut(),
                Entry::Vacant(slot) => {
                    let pack = database.get(&record).await?;
                    let pack: Pack = pack.ok_or_else(|| database.malformed(&record))?;
                    let was_sparse = is_sparse(&pack);
                    slot.insert((pack, was_sparse))
                }
            };
            let name = key::to_pair(&row.key);
            let at = pack.members.binary_search_by_key(&name, |one| Some((one.log, one.end)));
            let at = at.map_err(|_| database.malformed(&record))?;
            pack.members[at].size = rest.as_ref().map_or(0, Run::size);
        }
        let value = rest.as_ref().and_then(Value::encoded);
        self.rewritten += value.as_ref().map_or(0, |value| value.len());
        self.garbage += (row.key.len() + row.value.len()) as u64;
        self.edits.insert(row.key.clone(), value);
        Ok(())
    }

    /// Gives the run in `row`, whose batches these are, a new place.
    pub async fn carry(
        &mut self,
        row: &KeyValue,
        run: &Run,
        batches: Vec<StoredBatch>,
    ) -> Result<(), StoreError> {
        let malformed = || self.shared.database.malformed(&row.key);
        let (log, _) = key::to_pair(&row.key).ok_or_else(malformed)?;
        self.cut(row, run, None).await?;
        batches.into_iter().for_each(|stored| self.cargo.push(log, stored));
        Ok(())
    }

    pub async fn write_if_full(&mut self) -> Result<(), StoreError> {
        if self.edits.len() >= MOST_EDITS || self.cargo.size + self.rewritten >= FULL_PACK {
            self.write().await?;
        }
        Ok(())
    }

    pub async fn write(&mut self) -> Result<(), StoreError> {
        let (Shared { database, queue, .. }, mut edits) = (self.shared, take(&mut self.edits));
        if edits.is_empty() {
            return Ok(());
        }
        self.rewritten = 0;
        if self.garbage > 0 {
            let tally = key::only(key::GARBAGE);
            let garbage = take(&mut self.garbage) + database.get(&tally).await?.unwrap_or(0);
            edits.insert(tally, garbage.encoded());
        }
        let mut dead = Vec::new();
        for (id, (mut pack, was_sparse)) in take(&mut self.packs) {
            pack.members.retain(|member| member.size > 0);
            let (is_live, is_sparse) = (!pack.members.is_empty(), is_sparse(&pack));
            let mark = |is_set: bool| (is_live && is_set).then(Default::default);
            edits.insert(key::pack(key::SPARSE, id), mark(is_sparse));
            edits.insert(key::pack(key::WORN, id), mark(!is_sparse));
            edits.insert(key::pack(key::PACK, id), pack.encoded().filter(|_| is_live));
            if !is_live {
                dead.push(id);
            } else if !was_sparse {
                self.dying.push(id);
            }
        }
        if let (Some(upload), _) = take(&mut self.cargo).stow(database, &mut edits) {
            upload.put(database).await?;
        }
        queue.edit(edits).await?;
        // After a kill here, the next owner finds them to be orphans.
        database.remove_packs(&dead).await
    }
}

fn is_sparse(pack: &Pack) -> bool {
    2 * pack.live() <= pack.size
}
