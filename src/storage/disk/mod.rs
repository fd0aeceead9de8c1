//! The one door to the filesystem, so that tests can run the real code on a disk that misbehaves.

mod os;
mod simulated;

use std::fmt::Debug;
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;

pub use os::OsDisk;
pub use simulated::SimulatedDisk;

/// Direct reads and writes have positions, lengths and addresses that are multiples of this.
pub const BLOCK: usize = 4096;

/// How a file is opened. A direct mode bypasses the page cache where the filesystem can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OpenMode {
    /// Reads an existing file.
    Read,
    /// Reads an existing file in whole blocks.
    ReadDirect,
    /// Reads and writes an existing file in whole blocks.
    WriteDirect,
    /// Makes an empty file for ordinary writes, in place of any that has the name.
    Create,
}

/// Holds a directory's lock until it is dropped.
pub type DiskLock = Box<dyn Debug + Send + Sync>;

/// A filesystem. A change to a directory survives power loss only after [`Disk::sync_dir`].
pub trait Disk: Send + Sync + Debug + 'static {
    /// Opens a file.
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>>;

    /// Renames a file within its directory, atomically replacing any other at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file. Its space returns once no handle has it open.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes a directory inside an existing one.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// The names in a directory, in no given order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Makes the directory's entries durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// The bytes that can still be stored on the directory's filesystem.
    fn free_space(&self, dir: &Path) -> io::Result<u64>;

    /// Locks a directory, or fails with [`ErrorKind::WouldBlock`] if anyone else has.
    fn lock(&self, dir: &Path) -> io::Result<DiskLock>;
}

/// An open file. A change to it survives power loss only after [`DiskFile::sync`].
pub trait DiskFile: Send + Sync + Debug {
    /// Its length.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer` from `position`, and gives the count read: less only at the file's end.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;

    /// Writes all of `bytes` at `position`.
    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.write_parts_at(&mut [IoSlice::new(bytes)], position)
    }

    /// Writes all of `parts`, end to end, at `position`. In a direct mode each is whole blocks.
    fn write_parts_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()>;

    /// Grows it to at least `size` with zeros, claiming the space where the filesystem can.
    fn allocate(&self, size: u64) -> io::Result<()>;

    /// Makes its bytes and length durable.
    fn sync(&self) -> io::Result<()>;

    /// Drops its clean pages from the page cache, so that reads show what the disk holds.
    fn forget_cached(&self) -> io::Result<()>;
}

/// Makes `dir` and its ancestors exist durably.
pub(super) fn create_dirs(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent() else { return Ok(()) };
    create_dirs(disk, parent)?;
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    match disk.create_dir(dir) {
        Ok(()) => disk.sync_dir(parent),
        // An interrupted attempt may have made it and not synced it. A parent that cannot be
        // synced at all is not one that such an attempt wrote to.
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            disk.sync_dir(parent).or_else(|cause| match cause.kind() {
                ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem
                | ErrorKind::InvalidInput
                | ErrorKind::Unsupported => Ok(()),
                _ => Err(cause),
            })
        }
        Err(cause) => Err(cause),
    }
}

/// A small file's whole contents.
pub(super) fn read_file(disk: &dyn Disk, path: &Path) -> io::Result<Vec<u8>> {
    let file = disk.open(path, OpenMode::Read)?;
    let mut bytes = vec![0; file.size()? as usize];
    let count = file.read_at(&mut bytes, 0)?;
    bytes.truncate(count);
    Ok(bytes)
}

/// Writes and syncs a new file. Its name is not yet durable.
pub(super) fn write_file(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = disk.open(path, OpenMode::Create)?;
    file.write_at(bytes, 0)?;
    file.sync()
}

/// Removes a file if it exists.
pub(super) fn remove_if_present(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    match disk.remove(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
