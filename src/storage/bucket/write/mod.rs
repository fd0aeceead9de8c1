//! The commit path.

mod cargo;
mod queue;
mod stamp;
mod writer;

pub use cargo::{Cargo, FULL_PACK, Loose, Upload};
pub use queue::{Queue, Work};
pub use stamp::Stamper;
pub use writer::Writer;
