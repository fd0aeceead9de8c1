//! A store's life: its opening, its tasks, and its end.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{BucketStore, Tenure};
use crate::storage::bucket::database::{Database, SCAN_AHEAD};
use crate::storage::bucket::format::{Catalog, Edits, Head, Value, key};
use crate::storage::bucket::service::marker::{self, RegionMarker};
use crate::storage::bucket::shared::Shared;
use crate::storage::bucket::write::{Stamper, Writer};
use crate::storage::bucket::{Bucket, BucketOptions, damaged, upkeep};
use crate::storage::meter::Meter;
use crate::storage::recent::Recent;
use crate::storage::store::{StateRecords, StoreError};

pub async fn open(
    bucket: &Bucket,
    region: &str,
    options: BucketOptions,
) -> Result<(Arc<BucketStore>, StateRecords), StoreError> {
    let path = RegionMarker::path(region);
    let found = marker::read::<RegionMarker>(&bucket.brisk_gate(), &path).await?;
    let found = found.ok_or_else(|| damaged(&path, "is missing"))?;
    let open_database = || Database::open(bucket, found.0.directory(region));
    let database = match open_database().await {
        // That is also how SlateDB tells of a lost race to make the database.
        Err(StoreError::Damaged(_)) if found.0.epoch == 0 => open_database().await?,
        opened => opened?,
    };
    // The flush keeps what was replayed from being replayed at the next opening too.
    let recovered = tokio::try_join!(recover(&database), database.flush_memtable());
    if matches!(recovered, Err(StoreError::Damaged(_))) {
        // A table that is missing may only have been collected by a still later owner.
        database.refresh().await?;
    }
    let (catalog, records) = match recovered?.0 {
        Some(recovered) => recovered,
        None if found.0.epoch == 0 => {
            database
                .write(Edits::from([(key::only(key::HEAD), Head::default().encoded())]))
                .await?;
            Default::default()
        }
        None => return Err(damaged(&database.directory, "has lost its database")),
    };
    let tenure = Tenure::take(&database, path, found).await?;

    let stamper = Stamper::new(catalog.clone(), &records, options.clock);
    let shared = Arc::new(Shared {
        database,
        tenure,
        catalog: Mutex::new(catalog),
        queue: Default::default(),
        recent: Mutex::new(Recent::new(options.cache_size)),
        chunks: Default::default(),
        meter: Mutex::new(Meter::new(Instant::now())),
        chores: Default::default(),
        log_is_long: Default::default(),
        closed: Default::default(),
    });
    tokio::spawn(live(Ending(Arc::clone(&shared)), stamper));
    Ok((Arc::new(BucketStore { shared }), records))
}

/// `None` from a database that was never written.
async fn recover(database: &Database) -> Result<Option<(Catalog, StateRecords)>, StoreError> {
    let keys = key::only(key::HEAD)..key::all(key::STATE).end;
    let mut rows = database.scan(keys, SCAN_AHEAD).await?;
    let Some(first) = rows.next().await?.filter(|row| row.key == key::only(key::HEAD)) else {
        return Ok(None);
    };
    let head = database.decode(&first.key, &first.value)?;
    let (mut catalog, mut records) = (Catalog { head, ..Catalog::default() }, Vec::new());
    while let Some(row) = rows.next().await? {
        if let Some(name) = row.key.strip_prefix(&[key::STATE]) {
            // Copies, since slices would keep all that was fetched with them in memory.
            records.push((name.to_vec().into(), row.value.to_vec().into()));
        } else {
            let segment = key::to_segment(&row.key).ok_or_else(|| database.malformed(&row.key))?;
            catalog.segments.insert(segment, database.decode(&row.key, &row.value)?);
        }
    }
    Ok(Some((catalog, records)))
}

async fn live(ending: Ending, stamper: Stamper) {
    let Shared { database, tenure, queue, .. } = &*ending.0;
    let mut chores = JoinSet::new();
    upkeep::start(&ending.0, &mut chores);
    let writing = AssertUnwindSafe(Writer::new(&ending.0, stamper).run()).catch_unwind();
    let failed = |what: &str| Err(StoreError::OutcomeUnknown(what.into()));
    let outcome = tokio::select! {
        biased;
        outcome = writing => outcome.unwrap_or_else(|_| failed("the writer panicked")),
        cause = tenure.lost(database) => Err(cause),
        cause = database.stopped() => Err(cause),
        Some(Err(panic)) = chores.join_next() => failed(&panic.to_string()),
        () = queue.stopped().then(|_| sleep(database.pace.close)) => {
            failed("the object store did not answer while the region was closing")
        }
    };
    chores.shutdown().await;
    if let Err(cause) = outcome {
        queue.fail(cause);
        database.gate.shut();
    }
    queue.refuse_the_rest();
    let mut closing = Box::pin(database.close());
    if timeout(database.pace.request, &mut closing).await.is_err() {
        database.gate.shut();
        closing.await;
    }
}

/// Answers all who wait for the store, even if its task is dropped with the runtime.
struct Ending(Arc<Shared>);

impl Drop for Ending {
    fn drop(&mut self) {
        let Shared { database, queue, recent, chunks, closed, .. } = &*self.0;
        database.gate.shut();
        if !queue.is_finished() {
            queue.fail(StoreError::OutcomeUnknown("the region's task was stopped".into()));
            queue.refuse_the_rest();
        }
        recent.lock().clear();
        chunks.clear();
        closed.set(queue.failure().map_or(Ok(()), Err));
    }
}
