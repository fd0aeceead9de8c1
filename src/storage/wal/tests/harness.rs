//! A region under test, kept in step with its model.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use crate::storage::conformance::harness::*;
pub use crate::storage::conformance::model::Model;
use crate::storage::disk::{read_file, write_file};
use crate::storage::*;

pub type Region = Modelled<Wal>;

pub const FILE: u64 = WalOptions::MIN_FILE_SIZE;
pub const DIR: &str = "/data/region";
/// Small files, and caches so small that most reads reach the disk.
pub fn options() -> WalOptions {
    WalOptions {
        file_size: FILE,
        cache_size: 32 << 10,
        read_cache_size: 64 << 10,
        ..WalOptions::default()
    }
}

pub fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

pub fn log_name(number: u64) -> String {
    format!("{number:012}.wal")
}

/// The region's files whose names end so. None on a disk that has crashed.
pub fn names(disk: &dyn Disk, ending: &str) -> Vec<String> {
    let mut names = disk.list(Path::new(DIR)).unwrap_or_default();
    names.retain(|name| name.ends_with(ending));
    names
}

pub fn contents(disk: &dyn Disk, name: &str) -> Vec<u8> {
    read_file(disk, &path(name)).unwrap()
}

pub fn replace(disk: &dyn Disk, name: &str, bytes: &[u8]) {
    write_file(disk, &path(name), bytes).unwrap();
    disk.sync_dir(Path::new(DIR)).unwrap();
}

pub fn open(disk: &SimulatedDisk) -> Result<(Arc<Wal>, StateRecords), StoreError> {
    Wal::open(Arc::new(disk.clone()), Path::new(DIR), options())
}

impl Region {
    pub fn create(disk: &(impl Disk + Clone)) -> Self {
        Self::create_with(disk, Path::new(DIR), options())
    }

    pub fn create_with(disk: &(impl Disk + Clone), dir: &Path, options: WalOptions) -> Self {
        Wal::create(Arc::new(disk.clone()), dir, options.clone()).unwrap();
        let (store, _) = Wal::open(Arc::new(disk.clone()), dir, options).unwrap();
        Self { store, model: Model::default() }
    }

    /// Opens the region, which must hold exactly what the model does.
    #[track_caller]
    pub fn open(disk: &SimulatedDisk, model: &Model) -> Self {
        Self::recovered(open(disk).unwrap(), model, model.commits())
    }

    /// Appends large batches until the log is in a later file than `number`.
    pub fn fill_file(&mut self, topic: u64, number: u64) {
        while self.head().0 <= number {
            self.append(topic, 100_000);
        }
    }

    /// The file and position of the next frame.
    pub fn head(&self) -> (u64, u64) {
        let head = self.store.shared.catalog.lock().head;
        (head.file, head.position)
    }

    /// Waits for the mark that follows the last commit.
    pub fn wait_for_mark(&self) {
        let idle = &self.store.shared.idle;
        wait_until("the log is marked", || idle.load(std::sync::atomic::Ordering::Relaxed));
    }
}

type Hook = (&'static str, Box<dyn FnOnce() + Send>);

/// A simulated disk that runs a test's code when a chosen file is about to be opened or renamed.
#[derive(Clone)]
pub struct HookedDisk {
    pub inner: SimulatedDisk,
    hook: Arc<Mutex<Option<Hook>>>,
}

impl HookedDisk {
    pub fn new(inner: SimulatedDisk) -> Self {
        Self { inner, hook: Arc::default() }
    }

    /// `ending` is that of the file opened, or of the name that one is given.
    pub fn before(&self, ending: &'static str, hook: impl FnOnce() + Send + 'static) {
        *self.hook.lock() = Some((ending, Box::new(hook)));
    }

    fn reach(&self, path: &Path) -> &SimulatedDisk {
        let hook =
            self.hook.lock().take_if(|(ending, _)| path.to_string_lossy().ends_with(*ending));
        if let Some((_, hook)) = hook {
            hook();
        }
        &self.inner
    }
}

impl std::fmt::Debug for HookedDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}

impl Disk for HookedDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        self.reach(path).open(path, mode)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.reach(to).rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.inner.remove(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.inner.create_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.inner.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.inner.sync_dir(dir)
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        self.inner.free_space(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        self.inner.lock(dir)
    }
}
