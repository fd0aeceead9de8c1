//! Tries a bucket out before any data depends on it.

use std::future::ready;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use object_store::path::Path;
use object_store::{
    Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutResult, UpdateVersion,
};
use tokio::time::sleep;

use super::{BucketError, Gate};

const RACES: usize = 4;
const RACERS: usize = 8;
/// How long a second winner is waited for. SeaweedFS keeps the losers for many seconds.
const AFTER_WINNER: Duration = Duration::from_secs(3);

/// A race's losers can put their object after it was removed, so it also removes those of earlier
/// probes that are as old as `litter_age`.
pub async fn run(gate: &Gate, litter_age: Duration) -> Result<(), BucketError> {
    // A listing comes first, since some services make a missing bucket at its first put.
    let earlier = gate.list_with_delimiter(Some(&"probe".into())).await?.objects;
    let place = format!("probe/{:016x}", fastrand::u64(..));
    let mut paths: Vec<_> =
        (0..=RACES).map(|number| Path::from(format!("{place}-{number}"))).collect();
    let verdict = try_conditions(gate, &paths).await;
    match &verdict {
        Err(BucketError::Unreachable(_)) => return verdict.map(drop),
        Err(_) => {}
        // By the service's clock, since this node's may be wrong.
        Ok(own) => {
            let is_old = |other: &ObjectMeta| other.last_modified + litter_age <= own.last_modified;
            paths.extend(earlier.into_iter().filter(is_old).map(|other| other.location));
        }
    }
    let removed = gate.remove(paths).await;
    verdict.and(removed.map_err(BucketError::from))
}

/// Gives the first object that it made.
async fn try_conditions(gate: &Gate, paths: &[Path]) -> Result<ObjectMeta, BucketError> {
    let fail = |how| Err(BucketError::Unconditional(how));
    let (single, raced) = (&paths[0], &paths[1..]);
    // Its answer may be lost and its retry refused, so the version comes from a read.
    put(gate, single, 0, PutMode::Create).await?;
    let made = gate.get(single).await?.meta;
    if put(gate, single, 1, PutMode::Create).await?.is_some() {
        return fail("a put replaced an object that it was only to create");
    }
    let (e_tag, version) = (made.e_tag.clone(), made.version.clone());
    let first = PutMode::Update(UpdateVersion { e_tag, version });
    put(gate, single, 2, first.clone()).await?;
    if put(gate, single, 3, first).await?.is_some() {
        return fail("a put replaced another version than the one that it named");
    }
    if gate.get(single).await?.bytes().await? != "2" {
        return fail("a read did not show the one put whose condition held");
    }
    for winners in join_all(raced.iter().map(|path| race(gate, path))).await {
        if winners? > 1 {
            return fail("several puts at once all created the same object");
        }
    }
    Ok(made)
}

/// How many of several puts at once created the object.
async fn race(gate: &Gate, path: &Path) -> Result<usize, BucketError> {
    let mut racers: FuturesUnordered<_> =
        (0..RACERS).map(|racer| put(gate, path, racer, PutMode::Create)).collect();
    let mut no_winner = Ok(0);
    while let Some(outcome) = racers.next().await {
        match outcome {
            Ok(Some(_)) => {
                let others = racers.take_until(sleep(AFTER_WINNER));
                return Ok(1 + others
                    .filter(|put| ready(matches!(put, Ok(Some(_)))))
                    .count()
                    .await);
            }
            Ok(None) => {}
            Err(error) => no_winner = Err(error),
        }
    }
    no_winner
}

/// `None` if the condition was not met.
async fn put(
    gate: &Gate,
    path: &Path,
    contents: usize,
    mode: PutMode,
) -> Result<Option<PutResult>, BucketError> {
    match gate.put_opts(path, contents.to_string().into(), mode.into()).await {
        Ok(stored) => Ok(Some(stored)),
        Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
        Err(error)
            if matches!(error, Error::NotImplemented { .. })
                || super::error::has_status(&error, 501) =>
        {
            Err(BucketError::Unconditional("it does not implement them"))
        }
        Err(error) => Err(error.into()),
    }
}
