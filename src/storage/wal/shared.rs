//! What a store's threads have in common, and how they wake and wait for each other.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use parking_lot::{Condvar, Mutex};
use tokio::time::Instant;

use super::WalOptions;
use super::catalog::Catalog;
use super::dir::RegionDir;
use super::read::{Chunks, OpenFiles, Readers};
use super::space::Space;
use super::state::StateMap;
use super::write::{Queue, Spare};
use crate::storage::meter::Meter;
use crate::storage::outcome::Outcome;
use crate::storage::recent::Recent;
use crate::storage::store::{Extent, SegmentKey, StoreError};

pub struct Shared {
    pub dir: RegionDir,
    pub options: WalOptions,
    pub catalog: Mutex<Catalog>,
    /// The state records, but for the changes that the catalog still holds. Lock it first.
    pub state: Mutex<StateMap>,
    pub queue: Queue,
    pub space: Space,
    pub spare: Spare,
    pub meter: Mutex<Meter>,
    pub recent: Mutex<Recent>,
    pub chunks: Chunks,
    pub files: OpenFiles,
    pub readers: Readers,
    /// Rung when there may be an index or checkpoint to write, or space to return.
    pub upkeep: Bell,
    /// Set while the log has had no commit for a while.
    pub idle: AtomicBool,
    /// Set once every file and thread has been let go.
    pub closed: Outcome<Result<(), StoreError>>,
}

impl Shared {
    pub fn new(
        dir: RegionDir,
        options: WalOptions,
        catalog: Catalog,
        state: StateMap,
        spare: Spare,
    ) -> Self {
        Self {
            catalog: Mutex::new(catalog),
            state: Mutex::new(state),
            queue: Queue::default(),
            space: Space::new(dir.clone(), options.file_size),
            spare,
            meter: Mutex::new(Meter::new(Instant::now())),
            recent: Mutex::new(Recent::new(options.cache_size)),
            chunks: Chunks::new(options.read_cache_size),
            files: OpenFiles::new(dir.clone()),
            readers: Readers::default(),
            upkeep: Bell::default(),
            idle: AtomicBool::new(true),
            closed: Outcome::default(),
            dir,
            options,
        }
    }

    pub fn extent(&self, segment: SegmentKey) -> Extent {
        self.catalog.lock().extent(segment).unwrap_or_default()
    }

    pub fn fail(&self, cause: impl fmt::Display) {
        if self.queue.fail(StoreError::OutcomeUnknown(cause.to_string())) {
            tracing::error!(region = %self.dir.path().display(), %cause, "storage failed");
        }
    }

    /// Runs `work`, and fails the store if it gives an error or panics.
    pub fn guard(&self, work: impl FnOnce() -> io::Result<()>) {
        match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => self.fail(cause),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                self.fail(format_args!("a storage thread panicked: {text}"));
            }
        }
    }

    /// Starts a thread whose failure is the store's.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let shared = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || shared.guard(|| work(&shared)))
    }
}

/// Wakes one background thread. A ring is kept until the thread next waits.
#[derive(Default)]
pub struct Bell {
    state: Mutex<BellState>,
    changed: Condvar,
}

#[derive(Default)]
struct BellState {
    rung: bool,
    dismissed: bool,
}

impl Bell {
    pub fn ring(&self) {
        let was_rung = std::mem::replace(&mut self.state.lock().rung, true);
        if !was_rung {
            self.changed.notify_one();
        }
    }

    /// Tells the thread to end.
    pub fn dismiss(&self) {
        self.state.lock().dismissed = true;
        self.changed.notify_one();
    }

    pub fn is_dismissed(&self) -> bool {
        self.state.lock().dismissed
    }

    /// Whether it was rung since this was last asked.
    pub fn take_ring(&self) -> bool {
        std::mem::take(&mut self.state.lock().rung)
    }

    /// Waits for a ring or the deadline, and gives false if the thread is to end.
    pub fn wait(&self, deadline: Option<Instant>) -> bool {
        let mut state = self.state.lock();
        let is_silent = |state: &mut BellState| !state.rung && !state.dismissed;
        match deadline {
            Some(deadline) => {
                _ = self.changed.wait_while_until(&mut state, is_silent, deadline.into_std())
            }
            None => self.changed.wait_while(&mut state, is_silent),
        }
        state.rung = false;
        !state.dismissed
    }
}
