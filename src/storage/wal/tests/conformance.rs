//! The suite that every store must pass.

use std::path::Path;
use std::sync::Arc;

use super::harness::{DIR, options};
use crate::storage::conformance::{CACHE_SIZE, Site, suite};
use crate::storage::*;

struct OnDisk(SimulatedDisk);

impl Site for OnDisk {
    type Store = Wal;

    fn open_with(&mut self, clock: Clock) -> (Arc<Wal>, StateRecords) {
        // Enough of a read cache for reading ahead.
        let (cache_size, read_cache_size) = (CACHE_SIZE, 2 << 20);
        let options = WalOptions { cache_size, read_cache_size, clock, ..options() };
        Wal::create(Arc::new(self.0.clone()), Path::new(DIR), options.clone()).unwrap();
        Wal::open(Arc::new(self.0.clone()), Path::new(DIR), options).unwrap()
    }

    fn kill(&mut self) {
        self.0 = self.0.power_loss();
    }

    fn hold(&self) {
        self.0.hold_syncs();
    }

    fn release(&self) {
        self.0.release_syncs();
    }
}

suite!(OnDisk(SimulatedDisk::new(1)), []);
