//! Bounded caches of open files and of their indexes' pages.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::storage::disk::{DiskFile, OpenMode};
use crate::storage::lru::Lru;
use crate::storage::wal::dir::{FileId, Name, RegionDir};
use crate::storage::wal::format::index::{self, Page, PageRef};

const MOST_OPEN_FILES: usize = 64;
const DIRECTORY_CACHE_SIZE: usize = 2 << 20;
const PAGE_CACHE_SIZE: usize = 2 << 20;
const ENTRY_OVERHEAD: usize = 128;

type Handle = Arc<dyn DiskFile>;

/// How far a lookup may go for a part of an index.
#[derive(Clone, Copy)]
pub enum Source {
    /// It fails with [`io::ErrorKind::WouldBlock`] for what is not cached.
    Memory,
    Disk,
}

pub struct OpenFiles {
    dir: RegionDir,
    handles: Mutex<Lru<(Name, OpenMode), Handle>>,
    directories: Mutex<Lru<FileId, Arc<[PageRef]>>>,
    pages: Mutex<Lru<(FileId, u64), Arc<Page>>>,
}

impl OpenFiles {
    pub fn new(dir: RegionDir) -> Self {
        Self {
            dir,
            handles: Mutex::new(Lru::new(MOST_OPEN_FILES)),
            directories: Mutex::new(Lru::new(DIRECTORY_CACHE_SIZE)),
            pages: Mutex::new(Lru::new(PAGE_CACHE_SIZE)),
        }
    }

    pub fn open(&self, name: Name, mode: OpenMode) -> io::Result<Handle> {
        // Opening under the lock means that no handle can slip in after its file was forgotten,
        // and keep a deleted file's space from the filesystem.
        let mut handles = self.handles.lock();
        if let Some(handle) = handles.get((name, mode)) {
            return Ok(handle);
        }
        let handle = Handle::from(self.dir.open(name, mode)?);
        handles.insert((name, mode), handle.clone(), 1);
        Ok(handle)
    }

    pub fn directory(&self, id: FileId, salt: u64, source: Source) -> io::Result<Arc<[PageRef]>> {
        if let Some(directory) = self.directories.lock().get(id) {
            return Ok(directory);
        }
        let file = self.open_index(id, source)?;
        let directory = Arc::<[_]>::from(index::read_directory(&*file, salt)?);
        let cost = size_of_val(&*directory) + ENTRY_OVERHEAD;
        self.directories.lock().insert(id, directory.clone(), cost);
        Ok(directory)
    }

    pub fn page(
        &self,
        id: FileId,
        salt: u64,
        at: &PageRef,
        source: Source,
    ) -> io::Result<Arc<Page>> {
        if let Some(page) = self.pages.lock().get((id, at.position)) {
            return Ok(page);
        }
        let file = self.open_index(id, source)?;
        let page = Arc::new(Page::read(&*file, salt, at)?);
        self.pages.lock().insert((id, at.position), page.clone(), page.memory() + ENTRY_OVERHEAD);
        Ok(page)
    }

    fn open_index(&self, id: FileId, source: Source) -> io::Result<Handle> {
        match source {
            Source::Memory => Err(io::ErrorKind::WouldBlock.into()),
            Source::Disk => self.open(Name::Index(id), OpenMode::Read),
        }
    }

    /// Call it after the file or its index has been removed, renamed or replaced.
    pub fn forget(&self, id: FileId) {
        let mut handles = self.handles.lock();
        let keys = [Name::Data(id), Name::Index(id)]
            .into_iter()
            .flat_map(|name| [(name, OpenMode::Read), (name, OpenMode::ReadDirect)]);
        // A deleted file's last close frees its blocks, which is too slow to do under the lock.
        let closing: Vec<_> = keys.filter_map(|key| handles.take(key)).collect();
        drop(handles);
        drop(closing);
        self.directories.lock().remove(id..=id);
        self.pages.lock().remove((id, 0)..=(id, u64::MAX));
    }

    pub fn clear(&self) {
        self.handles.lock().remove(..);
        self.directories.lock().remove(..);
        self.pages.lock().remove(..);
    }
}
