//! The object store itself: how it is reached and checked, and the markers that say what it holds.

mod config;
mod error;
mod gate;
pub mod marker;
pub mod probe;

use std::time::Duration;

use crate::storage::store::StoreError;
pub use config::BucketConfig;
pub use error::{BucketError, has_status};
pub use gate::Gate;

/// Gives up on `work`, which would wait for as long as the object store is away.
pub async fn within<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| StoreError::Io(format!("the object store gave no answer in {patience:?}"));
    tokio::time::timeout(patience, work).await.map_err(late)?
}
