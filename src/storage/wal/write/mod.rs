//! The commit path.

mod linger;
mod log_file;
mod queue;
mod spare;
mod stamp;
mod writer;

pub use log_file::LogFile;
pub use queue::{Commit, Queue};
pub use spare::{Spare, prepare_spares};
pub use writer::Writer;
