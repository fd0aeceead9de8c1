//! The bytes on the disk. `docs/storage.md` gives each layout.

pub mod aligned;
pub mod checkpoint;
pub mod frame;
pub mod index;
pub mod record;
pub mod runs;
pub mod scan;

/// The version that file headers and checkpoints carry.
pub const VERSION: u32 = 1;
