//! Durable storage for a region.

#[cfg(feature = "cluster")]
mod bucket;
mod clock;
mod codec;
#[cfg(test)]
mod conformance;
mod courtesy;
mod data_dir;
mod disk;
mod lru;
mod meter;
mod outcome;
mod recent;
mod store;
mod wal;

#[cfg(feature = "cluster")]
pub use bucket::{Bucket, BucketConfig, BucketOptions};
#[cfg(all(test, feature = "cluster"))]
use bucket::{BucketError, BucketStore};
pub use clock::Clock;
pub use courtesy::Courtesy;
pub use data_dir::DataDir;
#[cfg(test)]
use disk::BLOCK;
#[cfg(test)]
pub use disk::DiskLock;
pub use disk::{Disk, DiskFile, OpenMode, OsDisk, SimulatedDisk};
pub use store::*;
pub use wal::{Inspection, Wal, WalOptions};
