//! The simulated disk as a filesystem: its operations, open files and locks.

use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::path::{Path, PathBuf};

use super::tree::{FileNumber, Node, normal};
use super::{SimulatedDisk, State};
use crate::storage::disk::{BLOCK, Disk, DiskFile, DiskLock, OpenMode};

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let create = mode == OpenMode::Create;
        let tree = &mut if create { self.begin_change() } else { self.powered() }?.tree;
        let number = if create { tree.create_file(path) } else { tree.find_file(path) }?;
        tree.inode(number).handles += 1;
        Ok(Box::new(SimulatedFile { disk: self.clone(), number, mode }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let tree = &mut self.begin_change()?.tree;
        tree.link(to, Some(Node::File(tree.find_file(from)?)))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let tree = &mut self.begin_change()?.tree;
        tree.find_file(path)?;
        tree.link(path, None)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let tree = &mut self.begin_change()?.tree;
        match tree.find(path) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => tree.link(path, Some(Node::Dir)),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.powered()?.tree.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.begin_sync()?.tree.sync_dir(dir)
    }

    fn free_space(&self, _: &Path) -> io::Result<u64> {
        Ok(self.powered()?.free())
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        let mut state = self.powered()?;
        state.tree.find(dir)?;
        if !state.locks.insert(normal(dir)) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(SimulatedLock { disk: self.clone(), dir: normal(dir) }))
    }
}

impl State {
    fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.tree.used())
    }

    fn grow(&mut self, file: FileNumber, size: u64) -> io::Result<()> {
        let [held, wanted] = [self.tree.inode(file).contents.size(), size]
            .map(|size| size.next_multiple_of(BLOCK as u64));
        if wanted > held && wanted - held > self.free() {
            return Err(ErrorKind::StorageFull.into());
        }
        self.tree.inode(file).contents.grow(size);
        Ok(())
    }
}

#[derive(Debug)]
struct SimulatedLock {
    disk: SimulatedDisk,
    dir: PathBuf,
}

impl Drop for SimulatedLock {
    fn drop(&mut self) {
        self.disk.state().locks.remove(&self.dir);
    }
}

#[derive(Debug)]
struct SimulatedFile {
    disk: SimulatedDisk,
    number: FileNumber,
    mode: OpenMode,
}

impl SimulatedFile {
    fn check_alignment(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let direct = matches!(self.mode, OpenMode::ReadDirect | OpenMode::WriteDirect);
        let aligned =
            (bytes.as_ptr().addr() | bytes.len() | position as usize).is_multiple_of(BLOCK);
        if direct && !aligned { Err(ErrorKind::InvalidInput.into()) } else { Ok(()) }
    }

    fn check_writable(&self) -> io::Result<()> {
        match self.mode {
            OpenMode::Read | OpenMode::ReadDirect => Err(ErrorKind::PermissionDenied.into()),
            OpenMode::WriteDirect | OpenMode::Create => Ok(()),
        }
    }
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.powered()?.tree.inode(self.number).contents.size())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.check_alignment(buffer, position)?;
        Ok(self.disk.powered()?.tree.inode(self.number).contents.read(buffer, position))
    }

    fn write_parts_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        self.check_writable()?;
        parts.iter().try_for_each(|part| self.check_alignment(part, position))?;
        let bytes = &parts.iter().map(|part| &**part).collect::<Vec<_>>().concat()[..];
        let mut state = self.disk.begin_change()?;
        state.grow(self.number, position + bytes.len() as u64)?;
        let fail = mem::take(&mut state.fail_write);
        let written = if fail { &bytes[..bytes.len() / 2] } else { bytes };
        state.tree.inode(self.number).contents.write(written, position);
        if fail { Err(io::Error::other("the simulated disk failed a write")) } else { Ok(()) }
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.check_writable()?;
        self.disk.begin_change()?.grow(self.number, size)
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.begin_sync()?;
        if mem::take(&mut state.fail_sync) {
            state.tree.inode(self.number).contents.mark_clean();
            return Err(io::Error::other("the simulated disk failed a sync"));
        }
        state.tree.inode(self.number).contents.sync();
        Ok(())
    }

    fn forget_cached(&self) -> io::Result<()> {
        self.disk.powered()?.tree.inode(self.number).contents.forget_cached();
        Ok(())
    }
}

impl Drop for SimulatedFile {
    fn drop(&mut self) {
        self.disk.state().tree.inode(self.number).handles -= 1;
    }
}
