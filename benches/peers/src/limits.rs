//! What the disk and the loopback can do with no broker in the way.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, OFlags};
use serde::{Deserialize, Serialize};

use crate::load::values;
use crate::results::Samples;

const DURATION: Duration = Duration::from_millis(500);
const BLOCK: usize = 4096;
const MIB: usize = 1 << 20;
const FILE_SIZE: usize = 2 << 30;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    DiskRate,
    DiskLatency,
    LoopbackRate,
    LoopbackLatency,
}

impl Limit {
    /// With the unit.
    pub fn title(self) -> (&'static str, &'static str) {
        match self {
            Self::DiskRate => ("Disk: direct 1 MiB writes, each synced, preallocated", "MB/s"),
            Self::DiskLatency => ("Disk: a direct 4 KiB overwrite and its sync, p50", "µs"),
            Self::LoopbackRate => ("Loopback: one connection", "MB/s"),
            Self::LoopbackLatency => ("Loopback: a 100 B round trip, p50", "µs"),
        }
    }

    pub fn measure(self, scratch: &Path) -> Result<f64> {
        let rate = |times: Samples| times.len() as f64 * MIB as f64 / times.sum();
        Ok(match self {
            Self::DiskRate => rate(write_and_sync(scratch, MIB, MIB)?),
            Self::DiskLatency => write_and_sync(scratch, BLOCK, 0)?.median(),
            Self::LoopbackRate => rate(exchange(MIB, false)?),
            Self::LoopbackLatency => exchange(100, true)?.median(),
        })
    }
}

/// The microseconds that each step took, of at most `limit`.
fn repeat(limit: usize, mut step: impl FnMut(usize) -> std::io::Result<()>) -> Result<Samples> {
    let (started, mut times) = (Instant::now(), Samples::default());
    while started.elapsed() < DURATION && times.len() < limit {
        let began = Instant::now();
        step(times.len())?;
        times.push_micros(began.elapsed());
    }
    Ok(times)
}

fn write_and_sync(scratch: &Path, size: usize, stride: usize) -> Result<Samples> {
    let file: File = tempfile::tempfile_in(scratch)?;
    rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).context("the disk has no direct writes")?;
    rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, FILE_SIZE as u64)?;
    file.sync_all()?;
    let memory = values(1, size + BLOCK).remove(0);
    let aligned = &memory[memory.as_ptr().align_offset(BLOCK)..][..size];
    repeat(FILE_SIZE / size, |nth| {
        file.write_all_at(aligned, (nth * stride) as u64).and_then(|()| file.sync_data())
    })
}

fn exchange(size: usize, echoes: bool) -> Result<Samples> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut near = TcpStream::connect(listener.local_addr()?)?;
    let (mut far, _) = listener.accept()?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    std::thread::scope(|scope| {
        // It ends when `near` is dropped.
        scope.spawn(move || {
            let mut buffer = vec![0; size];
            while far.read_exact(&mut buffer).is_ok() && (!echoes || far.write_all(&buffer).is_ok())
            {
            }
        });
        let mut buffer = vec![1; size];
        repeat(usize::MAX, move |_| {
            near.write_all(&buffer)?;
            if echoes { near.read_exact(&mut buffer) } else { Ok(()) }
        })
    })
}
