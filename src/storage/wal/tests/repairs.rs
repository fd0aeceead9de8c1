//! A check names exactly what is lost, and a repair keeps all the rest.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::harness::*;
use crate::storage::*;

const TOPICS: [u64; 3] = [1, 2, 3];

type Stored = Vec<(SegmentKey, StoredBatch)>;

fn inspect(disk: &SimulatedDisk) -> Result<Inspection, StoreError> {
    Inspection::of(Arc::new(disk.clone()), Path::new(DIR))
}

fn read_all(wal: &Wal) -> Stored {
    let mut all = Stored::new();
    for segment in TOPICS.map(key) {
        let mut offset = 0;
        while offset < wal.extent(segment).end.offset {
            let batches = wait(wal.read(segment, offset, 1 << 20)).unwrap();
            let (start, hole) = (wal.extent(segment).start.offset, wal.hole_at(segment, offset));
            let passed = hole.map_or(start, |hole| hole.end);
            offset = batches.last().map_or(passed, StoredBatch::end_offset);
            all.extend(batches.into_iter().map(|stored| (segment, stored)));
        }
    }
    all
}

/// A closed region with a pack, closed log files and an open one, and all that it holds.
fn varied() -> (SimulatedDisk, Stored) {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    for file in 1..=4 {
        (0..3).for_each(|_| region.append(1, 2_000));
        region.fill_file(2, file);
    }
    region.commit(vec![region.model.trim(2, usize::MAX)]);
    wait_until("batches are moved", || !names(&disk, ".pack").is_empty());
    for file in 5..=6 {
        region.commit(TOPICS.map(|topic| region.model.append(topic, 2_000)).into());
        region.fill_file(2, file);
    }
    region.commit(TOPICS.map(|topic| region.model.append(topic, 2_000)).into());
    let stored = read_all(&region.store);
    region.close();
    (disk, stored)
}

/// A region that lost power with no checkpoint after its first: ten commits, each a batch for every
/// topic and a state record.
fn crashed() -> (SimulatedDisk, Stored) {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    for round in 0..10 {
        let appends = TOPICS.map(|topic| region.model.append(topic, 1_000 + 100 * topic as usize));
        region.commit(
            [&appends[..], &[put("round", &format!("{round}{}", "-".repeat(40)))]].concat(),
        );
    }
    region.wait_for_mark();
    let stored = read_all(&region.store);
    (disk.power_loss(), stored)
}

/// Flips a bit this far into the first place where the first log file holds `bytes`.
fn spoil(disk: &SimulatedDisk, bytes: &[u8], within: i64) {
    let log = contents(disk, &log_name(1));
    let at = log.windows(bytes.len()).position(|window| window == bytes).unwrap() as i64;
    disk.flip_bit(&path(&log_name(1)), (at + within) as u64 * 8).unwrap();
}

/// Repairs the region, which must then hold `before` but for the losses that were named. Gives
/// the lost batches.
#[track_caller]
fn assert_repairs(disk: &SimulatedDisk, before: &Stored) -> Stored {
    let inspection = inspect(disk).unwrap();
    let losses = inspection.losses();
    inspection.repair().unwrap();
    let disk = disk.power_loss();
    assert_eq!(inspect(&disk).unwrap().damage(), [""; 0]);

    let is_lost = |(segment, stored): &(SegmentKey, StoredBatch)| {
        losses.iter().any(|(own, lost)| own == segment && lost.contains(&stored.start.offset))
    };
    let (lost, kept): (Stored, Stored) = before.iter().cloned().partition(is_lost);
    let named: u64 = losses.iter().map(|(_, lost)| lost.end - lost.start).sum();
    assert_eq!(named, lost.iter().map(|(_, stored)| u64::from(stored.batch.count())).sum::<u64>());
    let (wal, _) = open(&disk).unwrap();
    assert!(read_all(&wal) == kept, "{losses:?}");
    for (segment, offsets) in &losses {
        assert_eq!(wal.hole_at(*segment, offsets.start).as_ref(), Some(offsets));
    }

    // The region goes on, and trims pass over holes.
    for segment in TOPICS.map(key) {
        let end = wal.extent(segment).end;
        let append = Change::Append { segment, offset: end.offset, batch: batch(99, 100) };
        Pending::send(&*wal, vec![append, Change::Trim { segment, start: end }]).outcome().unwrap();
    }
    assert_eq!(read_all(&open(&disk.power_loss()).unwrap().0).len(), TOPICS.len());
    lost
}

#[test]
fn a_sound_region_is_left_as_it_is() {
    for (disk, _) in [varied(), crashed()] {
        let files = || Vec::from_iter(names(&disk, "").iter().map(|name| contents(&disk, name)));
        let (before, inspection) = (files(), inspect(&disk).unwrap());
        assert!(inspection.damage().is_empty() && inspection.losses().is_empty());
        assert!(inspection.repair().unwrap().is_empty() && files() == before);
    }
}

#[test]
fn whatever_befalls_a_file_the_rest_is_kept() {
    let (sound, before) = varied();
    let mut random = fastrand::Rng::with_seed(3);
    let mut lost_any = BTreeSet::new();
    for name in names(&sound, "") {
        for harm in 0..7 {
            let disk = sound.power_loss();
            let mut bytes = contents(&disk, &name);
            let at = random.usize(..=bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0));
            println!("harm {harm} to {name} at {at}");
            match harm {
                0 => bytes[10] ^= 1,
                1 | 2 => bytes[at] ^= 1,
                3 => bytes[at..].iter_mut().take(2 * BLOCK).for_each(|byte| *byte = 0),
                4 => bytes.truncate(at),
                _ => bytes.clear(),
            }
            replace(&disk, &name, &bytes);
            if harm == 6 {
                disk.remove(&path(&name)).and_then(|()| disk.sync_dir(Path::new(DIR))).unwrap();
            }
            let lost = assert_repairs(&disk, &before);
            assert!(harm != 0 || lost.is_empty());
            lost_any.extend(lost.first().map(|_| name.rsplit('.').next().unwrap().to_owned()));
        }
    }
    assert_eq!(Vec::from_iter(lost_any), ["pack", "wal"]);
}

#[test]
fn damage_within_a_batch_costs_only_that_batch() {
    let (disk, before) = crashed();
    spoil(&disk, before[4].1.batch.bytes(), 500);
    assert!(open(&disk).is_err());
    let inspection = inspect(&disk).unwrap();
    assert!(!inspection.is_state_behind());
    assert!(inspection.state_records()[0].1.starts_with(b"9"));
    drop(inspection);
    let damaged = contents(&disk, &log_name(1));
    assert!(assert_repairs(&disk, &before) == before[4..5]);
    assert!(contents(&disk.power_loss(), &format!("{}.damaged", log_name(1))) == damaged);
}

#[test]
fn a_damaged_state_record_is_never_believed() {
    for also_a_batch in [false, true] {
        let (disk, before) = crashed();
        spoil(&disk, b"4-----", 20);
        if also_a_batch {
            spoil(&disk, before[4].1.batch.bytes(), 500);
        }
        let inspection = inspect(&disk).unwrap();
        assert!(inspection.is_state_behind());
        assert!(inspection.state_records()[0].1.starts_with(b"3"));
        drop(inspection);
        assert_eq!(assert_repairs(&disk, &before).len(), usize::from(also_a_batch));
    }
}

#[test]
fn batches_after_an_unreadable_frame_are_kept() {
    let (disk, before) = crashed();
    // In the header of the fifth commit's frame.
    spoil(&disk, before[4].1.batch.bytes(), -70);
    assert!(assert_repairs(&disk, &before) == [4, 14, 24].map(|at| before[at].clone()));
}

#[test]
fn an_interrupted_repair_loses_no_more() {
    let (damaged, before) = crashed();
    spoil(&damaged, before[4].1.batch.bytes(), 500);
    let kept = [&before[..4], &before[5..]].concat();
    for operations in 0.. {
        let disk = damaged.power_loss();
        disk.fail_after(operations);
        let is_finished = inspect(&disk).and_then(Inspection::repair).is_ok();
        let disk = disk.power_loss();
        let inspection = inspect(&disk).unwrap();
        assert!(!inspection.is_state_behind());
        inspection.repair().unwrap();
        assert!(read_all(&open(&disk).unwrap().0) == kept, "after {operations} operations");
        if is_finished {
            break;
        }
    }
}
