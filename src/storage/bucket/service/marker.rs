//! The small JSON objects that say whose a bucket is, and which regions it has.

use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::{BucketError, Gate};

/// Of the markers, and of all that they lead to.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ClusterMarker {
    pub cluster: u64,
}

impl ClusterMarker {
    pub fn path() -> Path {
        Path::from("cluster")
    }
}

/// A region exists while its marker does.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RegionMarker {
    /// Names the region's directory, so that it never takes up what an earlier one left.
    pub id: u64,
    /// SlateDB's writer epoch at the last opening. 0 while the region has no database.
    pub epoch: u64,
}

impl RegionMarker {
    const ALL: &str = "regions";

    pub fn new() -> Self {
        Self { id: fastrand::u64(..), epoch: 0 }
    }

    pub fn path(region: &str) -> Path {
        Path::from(Self::ALL).join(region)
    }

    /// Holds the directory of each region that has had this path.
    pub fn data(region: &str) -> Path {
        Path::from("data").join(region)
    }

    pub fn directory(&self, region: &str) -> Path {
        Self::data(region).join(format!("{:016x}", self.id))
    }

    pub async fn list(gate: &Gate) -> Result<Vec<String>, BucketError> {
        let markers: Vec<_> = gate.list(Some(&Self::ALL.into())).try_collect().await?;
        let names = markers.iter().filter_map(|marker| marker.location.filename());
        let mut names: Vec<_> = names.map(String::from).collect();
        names.sort();
        Ok(names)
    }
}

pub async fn read<T: DeserializeOwned>(
    gate: &Gate,
    path: &Path,
) -> Result<Option<(T, UpdateVersion)>, BucketError> {
    let answer = match gate.get(path).await {
        Ok(answer) => answer,
        Err(error @ Error::NotFound { .. }) => {
            return match error.into() {
                missing @ BucketError::Missing(_) => Err(missing),
                _ => Ok(None),
            };
        }
        Err(error) => return Err(error.into()),
    };
    let meta = answer.meta.clone();
    let (json, foreign) = (answer.bytes().await?, |_| BucketError::Foreign(path.to_string()));
    let Versioned::<IgnoredAny> { format, .. } = serde_json::from_slice(&json).map_err(foreign)?;
    if format > FORMAT {
        return Err(BucketError::NewerFormat(format));
    }
    let contents = serde_json::from_slice(&json).map_err(foreign)?;
    Ok(Some((contents, UpdateVersion { e_tag: meta.e_tag, version: meta.version })))
}

/// False if the condition was not met, which a retry of the same put may also cause.
pub async fn write(
    gate: &Gate,
    path: &Path,
    contents: impl Serialize,
    mode: PutMode,
) -> Result<bool, BucketError> {
    let json = serde_json::to_vec(&Versioned { format: FORMAT, contents });
    match gate.put_opts(path, json.expect("a marker is plain numbers").into(), mode.into()).await {
        Ok(_) => Ok(true),
        Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Puts the marker unless there is one, and gives the one that stands.
pub async fn create<T: Copy + Serialize + DeserializeOwned>(
    gate: &Gate,
    path: &Path,
    marker: &T,
) -> Result<T, BucketError> {
    let failure = match write(gate, path, *marker, PutMode::Create).await {
        Ok(true) => return Ok(*marker),
        Ok(false) => BucketError::Refused(format!("{path} was removed while it was made")),
        // SeaweedFS can keep the loser of a race waiting for longer than a request may take.
        Err(error @ BucketError::Unreachable(_)) => error,
        Err(error) => return Err(error),
    };
    read(gate, path).await?.map(|(marker, _)| marker).ok_or(failure)
}
