//! Snapshots of a running region.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::harness::*;
use crate::storage::*;

/// A new disk with the snapshot's files.
fn copy(mut snapshot: Box<dyn Snapshot>) -> SimulatedDisk {
    let mut files = BTreeMap::<String, Vec<u8>>::new();
    while let Some((name, bytes)) = snapshot.next_part(64 << 10).unwrap() {
        files.entry(name).or_default().extend(bytes);
    }
    assert_eq!(snapshot.bytes_left(), 0);
    let disk = SimulatedDisk::new(2);
    disk::create_dirs(&disk, Path::new(DIR)).unwrap();
    files.iter().for_each(|(name, bytes)| replace(&disk, name, bytes));
    disk
}

#[test]
fn a_snapshot_outlasts_trims_and_moves_and_then_gives_its_space_back() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    for file in 1..=4 {
        region.commit(vec![region.model.append(1, 2_000), put("file", &file.to_string())]);
        region.fill_file(2, file);
    }
    let (snapshot, then) = (region.store.freeze().unwrap()(), region.model.clone());

    region.commit(vec![region.model.trim(2, usize::MAX), put("file", "later")]);
    wait_until("batches are moved", || !names(&disk, ".pack").is_empty());
    // Enough to reuse any file that was let go.
    region.fill_file(3, 9);
    region.commit(vec![Change::Drop { segment: key(3) }]);
    wait_until("later files are gone", || !names(&disk, ".wal").contains(&log_name(7)));

    let copied = copy(snapshot);
    assert!(Inspection::of(Arc::new(copied.clone()), Path::new(DIR)).unwrap().damage().is_empty());
    let mut restored = Region::open(&copied, &then);
    restored.append(1, 100);
    Region::open(&copied.power_loss(), &restored.model);

    wait_until("the pinned files are gone", || !names(&disk, ".wal").contains(&log_name(1)));
    Region::open(&copy(region.store.freeze().unwrap()()), &region.model);
    Region::open(&disk.power_loss(), &region.model);
}

#[test]
fn a_snapshot_among_commits_holds_all_confirmed_ones_and_only_whole_ones() {
    let mut region = Region::create(&SimulatedDisk::new(1));
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..12 {
        let confirmed = region.model.commits();
        let mut send = |_| {
            let (topic, size) = (random.u64(1..4), random.usize(100..60_000));
            region.send(vec![
                region.model.trim(topic, random.usize(..2)),
                region.model.append(topic, size),
            ])
        };
        let pending: Vec<_> = (0..20).map(&mut send).collect();
        let copied = copy(region.store.freeze().unwrap()());
        Region::recovered(open(&copied).unwrap(), &region.model, confirmed).close();
        pending.into_iter().for_each(|commit| commit.outcome().unwrap());
    }
}

#[test]
fn a_snapshot_fails_once_its_store_has_closed() {
    let mut region = Region::create(&SimulatedDisk::new(1));
    region.append(1, 100);
    let mut snapshot = region.store.freeze().unwrap()();
    region.close();
    let parts = std::iter::from_fn(|| snapshot.next_part(BLOCK).transpose());
    assert_eq!(parts.take(10).find_map(Result::err), Some(StoreError::Fenced));
}
