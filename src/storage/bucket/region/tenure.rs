//! Whether the region is still this store's, by its marker.
//!
//! SlateDB's fence is what keeps an old owner from confirming a write. The marker tells an idle
//! owner of its successor in one request, and tells any owner that the region was destroyed,
//! fences and all.

use object_store::path::Path;
use object_store::{PutMode, UpdateVersion};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::storage::bucket::database::Database;
use crate::storage::bucket::service::marker::{self, RegionMarker};
use crate::storage::store::StoreError;

pub struct Tenure {
    path: Path,
    marker: RegionMarker,
    /// When the last request set out that showed the marker to be this store's.
    seen: Mutex<Instant>,
}

impl Tenure {
    /// Puts the database's epoch in the marker, which was read as `found`.
    pub async fn take(
        database: &Database,
        path: Path,
        mut found: (RegionMarker, UpdateVersion),
    ) -> Result<Self, StoreError> {
        let marker = RegionMarker { epoch: database.epoch, ..found.0 };
        let (tenure, gate) = (Self { path, marker, seen: Instant::now().into() }, &database.gate);
        while !marker::write(gate, &tenure.path, marker, PutMode::Update(found.1)).await? {
            let standing = marker::read(gate, &tenure.path).await?;
            found = standing.filter(|(now, _)| tenure.outranks(now)).ok_or(StoreError::Fenced)?;
        }
        Ok(tenure)
    }

    /// Returns at once unless the process was paused, or the object store was away.
    pub async fn confirm(&self, database: &Database) -> Result<(), StoreError> {
        if self.seen.lock().elapsed() < database.pace.lease {
            return Ok(());
        }
        self.verify(database).await
    }

    pub async fn verify(&self, database: &Database) -> Result<(), StoreError> {
        while self.look(database).await?.is_some() {
            sleep(database.pace.retry).await;
        }
        Ok(())
    }

    /// Resolves when the region is no longer this store's.
    pub async fn lost(&self, database: &Database) -> StoreError {
        let (region, mut was_away) = (self.path.filename(), false);
        loop {
            sleep(database.pace.watch).await;
            let trouble = match self.look(database).await {
                Ok(trouble) => trouble,
                Err(cause) => return cause,
            };
            match &trouble {
                Some(cause) if !was_away => tracing::warn!(region, %cause, "commits are waiting"),
                None if was_away => tracing::info!(region, "the object store is back"),
                _ => {}
            }
            was_away = trouble.is_some();
        }
    }

    /// Gives what kept it from seeing the marker, if anything did.
    async fn look(&self, database: &Database) -> Result<Option<StoreError>, StoreError> {
        let started = Instant::now();
        match marker::read(&database.gate, &self.path).await {
            Ok(Some((standing, _))) if self.outranks(&standing) => *self.seen.lock() = started,
            Ok(_) => return Err(StoreError::Fenced),
            Err(cause) => return Ok(Some(cause.into())),
        }
        Ok(None)
    }

    fn outranks(&self, standing: &RegionMarker) -> bool {
        standing.id == self.marker.id && standing.epoch <= self.marker.epoch
    }
}
