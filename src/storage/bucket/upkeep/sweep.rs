//! Deletes the runs that trims and drops have let go of, and the packs that are left empty.

use std::collections::BTreeSet;
use std::ops::Range;

use super::PAGE_SIZE;
use super::tidying::Tidying;
use crate::storage::bucket::format::{PackId, Run, key};
use crate::storage::bucket::shared::Shared;
use crate::storage::store::StoreError;

/// Gives the packs that have just begun to die.
pub async fn sweep(shared: &Shared) -> Result<BTreeSet<PackId>, StoreError> {
    let (database, mut tidying) = (&shared.database, Tidying::new(shared));
    let mut keys = key::all(key::DEAD);
    while !keys.is_empty() {
        let rows = database.page(&mut keys, PAGE_SIZE).await?;
        let log_of = |key: &[u8]| key::to_pair(key).map(|(log, _)| log);
        for trims in rows.chunk_by(|one, next| log_of(&one.key) == log_of(&next.key)) {
            let (first, last) = (&trims[0], &trims[trims.len() - 1]);
            let (log, until) =
                key::to_pair(&last.key).ok_or_else(|| database.malformed(&last.key))?;
            let from = database.decode(&first.key, &first.value)?;
            delete_runs(shared, &mut tidying, log, from..until).await?;
            tidying.edits.extend(trims.iter().map(|trim| (trim.key.clone(), None)));
            tidying.write_if_full().await?;
        }
        // The next page may be of the same log, and must see these deletions.
        tidying.write().await?;
    }
    let segments = &shared.catalog.lock().segments;
    let logs: BTreeSet<_> = segments.values().map(|segment| segment.log).collect();
    shared.chores.lock().loose.retain(|log, _| logs.contains(log));
    Ok(BTreeSet::from_iter(tidying.dying))
}

async fn delete_runs(
    shared: &Shared,
    tidying: &mut Tidying<'_>,
    log: u64,
    dead: Range<u64>,
) -> Result<(), StoreError> {
    let (database, mut reached) = (&shared.database, dead.start);
    let mut keys = key::runs(log, dead.start, dead.end);
    while !keys.is_empty() {
        for row in database.page(&mut keys, PAGE_SIZE).await? {
            let run: Run = database.decode(&row.key, &row.value)?;
            reached = run.end().offset;
            tidying.cut(&row, &run, None).await?;
            tidying.write_if_full().await?;
        }
    }
    if reached < dead.end {
        let row = database.scan(key::runs(log, dead.end, u64::MAX), 0).await?.next().await?;
        if let Some(row) = row {
            let run: Run = database.decode(&row.key, &row.value)?;
            if run.start_of(1).offset <= dead.end {
                tidying.cut(&row, &run, run.after(dead.end)).await?;
            }
        }
    }
    Ok(())
}
