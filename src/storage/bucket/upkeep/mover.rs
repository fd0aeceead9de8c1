//! Moves live batches: out of packs that are partly dead, and out of the database into packs.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use slatedb::KeyValue;

use super::tidying::Tidying;
use super::{ALLOWANCE, PAGE_SIZE};
use crate::storage::bucket::database::Database;
use crate::storage::bucket::format::{Pack, PackId, Place, Run, key};
use crate::storage::bucket::shared::Shared;
use crate::storage::bucket::write::{FULL_PACK, Loose};
use crate::storage::store::{StoreError, StoredBatch};

const FETCHES: usize = 8;

/// Empties every sparse pack and a few worn ones, but not the `spared`. Tells if any are left.
pub async fn repack(shared: &Shared, spared: &BTreeSet<PackId>) -> Result<bool, StoreError> {
    let (database, mut tidying) = (&shared.database, Tidying::new(shared));
    let (mut keys, mut worn_size) = (key::only(key::SPARSE)..key::all(key::WORN).end, 0);
    let mut are_left = false;
    'pages: while !keys.is_empty() {
        for mark in database.page(&mut keys, PAGE_SIZE).await? {
            let id = key::to_pack(&mark.key).ok_or_else(|| database.malformed(&mark.key))?;
            if worn_size >= ALLOWANCE {
                are_left = true;
                break 'pages;
            } else if spared.contains(&id) {
                are_left = true;
                continue;
            }
            let pack = database.get(&key::pack(key::PACK, id)).await?;
            let pack: Pack = pack.ok_or_else(|| database.malformed(&mark.key))?;
            if mark.key[0] == key::WORN {
                worn_size += pack.live();
            }
            let members = pack.members.into_iter().map(|member| key::run(member.log, member.end));
            let mut fetched = stream::iter(members.collect::<Vec<_>>())
                .map(|key| async move { fetch(database, database.row(&key).await?).await })
                .buffered(FETCHES);
            while let Some(found) = fetched.next().await {
                if let Some((row, run, batches)) = found? {
                    tidying.carry(&row, &run, batches).await?;
                }
            }
            drop(fetched);
            tidying.write_if_full().await?;
        }
    }
    tidying.write().await?;
    Ok(are_left)
}

/// Joins each log's small runs into long ones in packs, which keeps the database small.
pub async fn gather(shared: &Shared, logs: Vec<(u64, Loose)>) -> Result<(), StoreError> {
    let (database, mut tidying) = (&shared.database, Tidying::new(shared));
    let extents = |log| {
        let catalog = shared.catalog.lock();
        catalog.segments.values().find(|segment| segment.log == log).map(|segment| segment.extent)
    };
    for (log, loose) in logs {
        let Some(extent) = extents(log) else { continue };
        let mut keys = key::runs(log, loose.from.max(extent.start.offset), extent.end.offset);
        while !keys.is_empty() {
            for row in database.page(&mut keys, FULL_PACK).await? {
                let run: Run = database.decode(&row.key, &row.value)?;
                if matches!(run.place, Place::Inline(_))
                    && let Some((row, run, batches)) = fetch(database, row).await?
                {
                    tidying.carry(&row, &run, batches).await?;
                    tidying.write_if_full().await?;
                }
            }
        }
    }
    tidying.write().await
}

/// `None` for a damaged run, which stays where it is until it is trimmed.
async fn fetch(
    database: &Database,
    row: KeyValue,
) -> Result<Option<(KeyValue, Run, Vec<StoredBatch>)>, StoreError> {
    let run = database.decode(&row.key, &row.value)?;
    match database.fetch(&run).await {
        (batches, None) => Ok(Some((row, run, batches))),
        (_, Some(error @ StoreError::Damaged(_))) => {
            database.refresh().await?;
            tracing::error!(%error, "cannot move batches");
            Ok(None)
        }
        (_, Some(error)) => Err(error),
    }
}
