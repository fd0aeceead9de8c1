//! The operating system's filesystem.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

use rustix::io::{pwritev, retry_on_intr};

use super::{BLOCK, Disk, DiskFile, DiskLock, OpenMode};

/// The real disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let create = mode == OpenMode::Create;
        let file = OpenOptions::new()
            .read(true)
            .write(create || mode == OpenMode::WriteDirect)
            .create(create)
            .truncate(create)
            .open(path)?;
        let direct =
            matches!(mode, OpenMode::ReadDirect | OpenMode::WriteDirect) && platform::bypass(&file);
        Ok(Box::new(OsFile { file, direct }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        // Other users could otherwise read the messages, with no token.
        fs::DirBuilder::new().mode(0o700).create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(dir)?;
        // A filesystem with no fixed size, such as ramfs, reports no blocks at all.
        let unlimited = stats.f_blocks == 0;
        Ok(if unlimited { u64::MAX } else { stats.f_bavail.saturating_mul(stats.f_frsize) })
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        // The directory itself is locked, as a lock file could be deleted under its holder.
        let file = File::open(dir)?;
        file.try_lock()?;
        Ok(Box::new(OsLock(file)))
    }
}

#[derive(Debug)]
struct OsLock(File);

impl Drop for OsLock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still shares the descriptor.
        let _ = self.0.unlock();
    }
}

#[derive(Debug)]
struct OsFile {
    file: File,
    direct: bool,
}

impl DiskFile for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let mut filled = 0;
        // A direct read stops inside a block only at the file's end, and cannot go on from there.
        while filled < buffer.len() && (!self.direct || filled % BLOCK == 0) {
            match self.file.read_at(&mut buffer[filled..], position + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(filled)
    }

    fn write_parts_at(&self, mut parts: &mut [IoSlice<'_>], mut position: u64) -> io::Result<()> {
        while parts.iter().any(|part| !part.is_empty()) {
            let count = retry_on_intr(|| pwritev(&self.file, parts, position))?;
            if count == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut parts, count);
            position += count as u64;
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let current = self.size()?;
        if size <= current {
            return Ok(());
        }
        loop {
            match platform::claim(&self.file, current, size - current) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                    return self.file.set_len(size);
                }
                outcome => return outcome,
            }
        }
    }

    fn sync(&self) -> io::Result<()> {
        // On Apple's systems the standard library makes this F_FULLFSYNC, which empties the
        // drive's cache too.
        self.file.sync_data()
    }

    fn forget_cached(&self) -> io::Result<()> {
        platform::forget_cached(&self.file)
    }
}

#[cfg(target_os = "linux")]
mod platform {
    use std::fs::File;
    use std::io;

    use rustix::fs::{Advice, FallocateFlags, OFlags, fadvise, fallocate, fcntl_setfl};

    /// Whether the filesystem agreed to direct reads and writes.
    pub fn bypass(file: &File) -> bool {
        fcntl_setfl(file, OFlags::DIRECT).is_ok()
    }

    pub fn claim(file: &File, position: u64, length: u64) -> io::Result<()> {
        Ok(fallocate(file, FallocateFlags::empty(), position, length)?)
    }

    pub fn forget_cached(file: &File) -> io::Result<()> {
        Ok(fadvise(file, 0, None, Advice::DontNeed)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::fs::File;
    use std::io;

    pub fn bypass(_: &File) -> bool {
        false
    }

    pub fn claim(_: &File, _position: u64, _length: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// macOS discards a page whose write failed, and FreeBSD keeps it dirty.
    pub fn forget_cached(_: &File) -> io::Result<()> {
        Ok(())
    }
}
