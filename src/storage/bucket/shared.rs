//! What a store's tasks have in common.

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::database::Database;
use super::format::{Catalog, Segment};
use super::read::Chunks;
use super::region::Tenure;
use super::upkeep::Chores;
use super::write::Queue;
use crate::storage::meter::Meter;
use crate::storage::outcome::Outcome;
use crate::storage::recent::Recent;
use crate::storage::store::{SegmentKey, StoreError};

pub struct Shared {
    pub database: Database,
    pub tenure: Tenure,
    /// Only what is durable. The database may be one write ahead.
    pub catalog: Mutex<Catalog>,
    pub queue: Queue,
    pub recent: Mutex<Recent>,
    pub chunks: Chunks,
    pub meter: Mutex<Meter>,
    pub chores: Mutex<Chores>,
    /// Rung when the log has grown as long as an opening should replay.
    pub log_is_long: Notify,
    pub closed: Outcome<Result<(), StoreError>>,
}

impl Shared {
    pub fn segment(&self, key: SegmentKey) -> Option<Segment> {
        self.catalog.lock().segments.get(&key).cloned()
    }
}
