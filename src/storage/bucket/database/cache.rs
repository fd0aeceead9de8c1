//! The blocks and indexes of SlateDB's tables, within a fixed size.

use std::hash::{BuildHasher, RandomState};

use async_trait::async_trait;
use parking_lot::Mutex;
use slatedb::Error;
use slatedb::db_cache::{CachedEntry, CachedKey, DbCache};

use crate::storage::lru::Lru;

const ENTRY_OVERHEAD: usize = 256;

pub struct BlockCache {
    hasher: RandomState,
    /// By hash, since the keys have no order. Two with the same hash replace each other.
    entries: Mutex<Lru<u64, (CachedKey, CachedEntry)>>,
}

impl BlockCache {
    pub fn new(capacity: usize) -> Self {
        Self { hasher: RandomState::new(), entries: Mutex::new(Lru::new(capacity)) }
    }
}

#[async_trait]
impl DbCache for BlockCache {
    async fn get_block(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        let found = self.entries.lock().get(self.hasher.hash_one(key));
        Ok(found.filter(|(held, _)| held == key).map(|(_, entry)| entry))
    }

    async fn get_index(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        self.get_block(key).await
    }

    async fn get_filter(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        self.get_block(key).await
    }

    async fn get_stats(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        self.get_block(key).await
    }

    async fn insert(&self, key: CachedKey, entry: CachedEntry) {
        let (hash, cost) = (self.hasher.hash_one(&key), entry.size() + ENTRY_OVERHEAD);
        self.entries.lock().insert(hash, (key, entry), cost);
    }

    async fn remove(&self, key: &CachedKey) {
        let hash = self.hasher.hash_one(key);
        self.entries.lock().remove(hash..=hash);
    }

    fn entry_count(&self) -> u64 {
        self.entries.lock().count() as u64
    }
}
