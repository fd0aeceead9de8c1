//! What can be wrong with a bucket, each with what to do about it.

use std::error::Error;

use object_store::client::HttpError;

use super::gate::TimedOut;
use crate::storage::store::StoreError;

/// Why a bucket cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BucketError {
    /// A setting is malformed or missing.
    #[error("{0}")]
    Config(String),
    /// No answer came. Trying again may work.
    #[error("cannot reach the object store; check its endpoint, and that it is running: {0}")]
    Unreachable(String),
    /// The object store has no such bucket.
    #[error("the bucket does not exist; create it, or check its name: {0}")]
    Missing(String),
    /// The credentials are wrong, or allow too little.
    #[error(
        "the object store refused the credentials; check the access key and the secret key, and \
         that they may list, read, write and delete in the bucket: {0}"
    )]
    Denied(String),
    /// Two owners of a region could both confirm writes.
    #[error(
        "the object store does not honour conditional writes, without which a cluster would lose \
         data: {0}; use a service or a version that supports If-None-Match and If-Match"
    )]
    Unconditional(&'static str),
    /// A later release wrote the bucket.
    #[error("the bucket is in format {0}, which is newer than this server; upgrade the server")]
    NewerFormat(u32),
    /// A marker cannot be read.
    #[error("{0} in the bucket is not a BraidMQ marker; give the cluster a prefix of its own")]
    Foreign(String),
    /// Any other refusal. Trying again may work.
    #[error("the object store refused a request; check its endpoint, region and log: {0}")]
    Refused(String),
}

impl From<object_store::Error> for BucketError {
    fn from(error: object_store::Error) -> Self {
        let chain = || std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        let text = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        if chain().any(|cause| cause.is::<HttpError>() || cause.is::<TimedOut>()) {
            let root = chain().last().map(ToString::to_string).filter(|root| !text.contains(root));
            Self::Unreachable(root.map_or(text.clone(), |root| format!("{text}: {root}")))
        } else if has_status(&error, 401) || has_status(&error, 403) {
            Self::Denied(text)
        } else if text.contains("NoSuchBucket") {
            Self::Missing(text)
        } else {
            Self::Refused(text)
        }
    }
}

/// The client keeps the status in a private type, and for a listing gives it no variant either.
pub fn has_status(error: &object_store::Error, status: u16) -> bool {
    error.to_string().contains(&format!("status code: {status}"))
}

impl From<BucketError> for StoreError {
    fn from(error: BucketError) -> Self {
        match error {
            BucketError::Foreign(_) => Self::Damaged(error.to_string()),
            _ => Self::Io(error.to_string()),
        }
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        BucketError::from(error).into()
    }
}
