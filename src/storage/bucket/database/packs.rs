//! Putting, reading and deleting packs.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutPayload};

use super::Database;
use crate::storage::bucket::damaged;
use crate::storage::bucket::format::{PackId, Place, Run};
use crate::storage::store::{StoreError, StoredBatch};

impl Database {
    pub fn packs(&self) -> Path {
        self.directory.clone().join("packs")
    }

    pub fn new_pack(&self) -> PackId {
        PackId { epoch: self.epoch, number: self.next_pack.fetch_add(1, Ordering::Relaxed) }
    }

    pub async fn put_pack(&self, id: PackId, batches: Vec<Bytes>) -> Result<(), StoreError> {
        // In one piece, since the client writes each piece to the socket by itself.
        let (path, body) = (self.pack_path(id), PutPayload::from(batches.concat()));
        drop(batches);
        self.persist(|| self.gate.put(&path, body.clone())).await?;
        Ok(())
    }

    pub async fn remove_packs(&self, ids: &[PackId]) -> Result<(), StoreError> {
        let paths = || ids.iter().map(|id| self.pack_path(*id)).collect();
        Ok(self.persist(|| self.gate.remove(paths())).await?)
    }

    /// A run's batches, up to any that is damaged, and then the error for that one.
    pub async fn fetch(&self, run: &Run) -> (Vec<StoredBatch>, Option<StoreError>) {
        let (place, bytes) = match run.place {
            Place::Lost => return (Vec::new(), None),
            Place::Inline(ref bytes) => (self.directory.clone(), bytes.clone()),
            Place::Packed { pack, at } => {
                let path = self.pack_path(pack);
                match self.persist(|| self.gate.get_range(&path, at..at + run.size())).await {
                    Ok(bytes) => (path, bytes),
                    Err(error) => return (Vec::new(), Some(read_error(&path, error))),
                }
            }
        };
        let mut batches = Vec::with_capacity(run.entries.len());
        for stored in run.batches(&bytes) {
            match stored {
                Ok(stored) => batches.push(stored),
                Err(offset) => {
                    let what = format!("holds a bad batch, for offset {offset} of its segment");
                    return (batches, Some(damaged(&place, what)));
                }
            }
        }
        (batches, None)
    }

    fn pack_path(&self, id: PackId) -> Path {
        self.packs().join(id.to_string())
    }

    /// Tries for as long as the object store is away and the gate is open, as SlateDB does.
    async fn persist<T, F>(&self, request: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        loop {
            match request().await {
                Err(error) if !is_final(&error) => tracing::debug!(%error, "trying a pack again"),
                outcome => return outcome,
            }
            tokio::time::sleep(self.pace.retry).await;
        }
    }
}

fn is_final(error: &Error) -> bool {
    matches!(error, Error::NotFound { .. } | Error::NotSupported { .. }) || is_past_end(error)
}

fn is_past_end(error: &Error) -> bool {
    crate::storage::bucket::service::has_status(error, 416)
}

fn read_error(path: &Path, error: Error) -> StoreError {
    match error {
        Error::NotFound { .. } => damaged(path, "is missing"),
        _ if is_past_end(&error) => damaged(path, "is cut short"),
        _ => error.into(),
    }
}
