//! Torn tails, and files that are damaged, emptied or removed.

use std::path::Path;
use std::sync::Arc;

use super::harness::*;
use crate::storage::wal::dir::RegionDir;
use crate::storage::wal::format::frame::{FIRST_FRAME, FrameKind, FrameWriter};
use crate::storage::wal::format::record::{Append, Record};
use crate::storage::wal::write::LogFile;
use crate::storage::*;

fn flip_byte(disk: &SimulatedDisk, name: &str, position: u64) {
    disk.flip_bit(&path(name), position * 8).unwrap();
}

fn position_of(disk: &SimulatedDisk, name: &str, bytes: &[u8]) -> u64 {
    let file = contents(disk, name);
    file.windows(40).position(|window| window == &bytes[..40]).unwrap() as u64
}

#[track_caller]
fn assert_refused(disk: &SimulatedDisk, name: &str) {
    let before = names(disk, "");
    match open(disk) {
        Err(StoreError::Damaged(why)) => assert!(why.contains(name), "{why}"),
        other => panic!("damage to {name} gave {other:?}"),
    }
    assert_eq!(names(disk, ""), before);
}

/// Two confirmed commits, and a third whose sync the power loss cuts off. Gives the dead disk, the
/// log as it was written, and where the third frame starts.
fn interrupted() -> (SimulatedDisk, Model, Vec<u8>, usize) {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    region.append(1, 50);
    region.append(1, 50);
    region.wait_for_mark();
    let (_, position) = region.head();
    disk.hold_syncs();
    region.send(vec![region.model.append(1, 50)]);
    wait_until("the third commit is written", || disk.waiting_syncs() == 1);
    let written = contents(&disk, &log_name(1));
    _ = disk.power_loss();
    (disk, region.model, written, position as usize)
}

#[test]
fn a_last_frame_cut_at_any_byte_leaves_the_commits_before_it() {
    let (dead, model, written, start) = interrupted();
    let length = written[start..start + BLOCK].iter().rposition(|byte| *byte != 0).unwrap() + 1;
    let try_cuts = |padding: usize| {
        for cut in 0..=length + 8 {
            let disk = dead.power_loss();
            let log = [&written[..start + cut], &vec![0; padding]].concat();
            replace(&disk, &log_name(1), &log);
            let mut region = Region::recovered(open(&disk).unwrap(), &model, 2);
            if !(length..length + 4).contains(&cut) {
                assert_eq!(region.model.commits(), 2 + usize::from(cut > length), "cut at {cut}");
            }
            region.append(1, 70);
            let disk = disk.power_loss();
            let model = Region::open(&disk, &region.model).close();
            Region::open(&disk, &model);
        }
    };
    std::thread::scope(|scope| {
        for padding in [0, 100, 5 * BLOCK] {
            scope.spawn(move || try_cuts(padding));
        }
    });
}

#[test]
fn a_torn_frame_is_kept_aside() {
    let (dead, model, mut written, start) = interrupted();
    let disk = dead.power_loss();
    written[start + 100] ^= 1;
    replace(&disk, &log_name(1), &written);
    assert_eq!(Region::recovered(open(&disk).unwrap(), &model, 2).close().commits(), 2);
    assert!(written[start..].starts_with(&contents(&disk, &format!("{}.torn", log_name(1)))));
}

#[test]
fn a_bad_frame_that_a_later_one_vouches_for_is_refused() {
    let (dead, _, written, start) = interrupted();
    // The second commit has only the idle mark after it.
    for frame in [FIRST_FRAME, (start - 2 * BLOCK) as u64] {
        for within in [0, 5, 13, 21, 28, 29, 40, 100, 150] {
            let disk = dead.power_loss();
            replace(&disk, &log_name(1), &written[..start]);
            flip_byte(&disk, &log_name(1), frame + within);
            assert_refused(&disk, &log_name(1));
        }
    }
}

/// A log that has rolled over into a second file, which no checkpoint mentions yet. Gives where
/// the first file's last commit starts, and its end frame.
fn rolled_over() -> (SimulatedDisk, [u64; 2]) {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    let first_checkpoint = contents(&disk, "checkpoint.a");
    let mut starts = vec![];
    while let (1, position) = region.head() {
        starts.push(position);
        region.append(1, 100_000);
    }
    let disk = disk.power_loss();
    replace(&disk, "checkpoint.a", &first_checkpoint);
    replace(&disk, "checkpoint.b", &first_checkpoint);
    (disk, *starts.last_chunk().unwrap())
}

#[test]
fn a_later_file_vouches_for_the_end_of_the_one_before() {
    let (dead, cuts) = rolled_over();
    for cut in cuts {
        let disk = dead.power_loss();
        let mut log = contents(&disk, &log_name(1));
        log[cut as usize..].fill(0);
        replace(&disk, &log_name(1), &log);
        assert_refused(&disk, &log_name(1));
    }
}

#[test]
fn a_removed_newest_file_is_noticed() {
    let (disk, _) = rolled_over();
    disk.remove(&path(&log_name(2))).unwrap();
    assert_refused(&disk, &log_name(2));
}

#[test]
fn a_log_cut_short_after_a_close_is_refused() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    region.append(1, 100);
    region.close();
    replace(&disk, &log_name(1), &contents(&disk, &log_name(1))[..BLOCK]);
    assert_refused(&disk, &log_name(1));
}

/// A closed region with a pack, two closed log files and an open one, all holding live batches.
fn varied() -> (SimulatedDisk, Model) {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    for file in 1..=4 {
        region.append(1, 2_000);
        region.fill_file(2, file);
    }
    region.commit(vec![region.model.trim(2, usize::MAX)]);
    wait_until("batches are moved", || !names(&disk, ".pack").is_empty());
    for file in 5..=6 {
        region.append(3, 2_000);
        region.fill_file(2, file);
    }
    (disk, region.close())
}

#[test]
fn any_file_corrupted_emptied_or_removed_gives_recovery_or_a_clear_refusal() {
    let (sound, model) = varied();
    let all = names(&sound, "");
    let harms: [fn(&SimulatedDisk, &str); 4] = [
        |disk, name| flip_byte(disk, name, 10),
        |disk, name| flip_byte(disk, name, contents(disk, name).len() as u64 * 2 / 3),
        |disk, name| replace(disk, name, b""),
        |disk, name| disk.remove(&path(name)).unwrap(),
    ];
    for (name, harm) in all.iter().flat_map(|name| harms.map(|harm| (name, harm))) {
        println!("harming {name}");
        let disk = sound.power_loss();
        harm(&disk, name);
        let holds_batches = name.ends_with(".wal") || name.ends_with(".pack");
        let outcome = open(&disk).and_then(|(wal, state)| {
            let model = model.as_recovered(&state, model.commits());
            let checked = (1..=3).try_for_each(|topic| model.check_segment(&*wal, topic));
            wait(wal.close()).and(checked)
        });
        match outcome {
            Ok(()) if holds_batches => {}
            Ok(()) => assert!(name == "ballast" || names(&disk, "").contains(name), "not rebuilt"),
            Err(StoreError::Damaged(why)) => assert!(holds_batches && why.contains(name), "{why}"),
            Err(other) => panic!("{other}"),
        }
        let kept = [log_name(6), log_name(7), names(&disk, ".pack").concat()];
        let after = names(&disk, "");
        assert!(
            all.iter().all(|other| other == name || !kept.contains(other) || after.contains(other))
        );
        assert!(name.ends_with(".pack") || !names(&disk, ".pack").is_empty());
    }
}

#[test]
fn without_a_checkpoint_a_used_region_is_neither_opened_nor_made_anew() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    region.append(1, 100);
    region.close();
    flip_byte(&disk, "checkpoint.a", 20);
    disk.remove(&path("checkpoint.b")).unwrap();
    assert_refused(&disk, "checkpoint.a");
    for name in ["checkpoint.a", "ballast"] {
        crate::storage::disk::remove_if_present(&disk, &path(name)).unwrap();
    }
    let log = contents(&disk, &log_name(1));
    assert_refused(&disk, "checkpoint.a");
    let again = Wal::create(Arc::new(disk.clone()), Path::new(DIR), options());
    assert!(matches!(again, Err(StoreError::Damaged(_))));
    assert!(contents(&disk, &log_name(1)) == log);
}

#[test]
fn damage_in_an_old_file_spoils_only_its_own_batch() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    for _ in 0..3 {
        region.append(1, 1_000);
    }
    region.fill_file(2, 1);
    let stored = wait(region.store.read(key(1), 0, 1 << 20)).unwrap();
    let model = region.close();
    let at = position_of(&disk, &log_name(1), stored[1].batch.bytes());

    // In the batch, and in its stamps; with the index, and with one that must be rebuilt.
    for (position, keep_index) in
        [(at + 500, true), (at - 20, true), (at + 500, false), (at - 20, false)]
    {
        let disk = disk.power_loss();
        flip_byte(&disk, &log_name(1), position);
        if !keep_index {
            disk.remove(&path(&format!("{}.index", log_name(1)))).unwrap();
        }
        let (wal, _) = open(&disk).unwrap();
        let read = |index: usize| wait(wal.read(key(1), stored[index].start.offset, 1 << 20));
        assert!(read(0).unwrap() == stored[..1] && read(2).unwrap() == stored[2..]);
        assert!(matches!(read(1), Err(StoreError::Damaged(why)) if why.contains(&log_name(1))));
        model.check_segment(&*wal, 2).unwrap();
    }
}

#[test]
fn a_move_leaves_a_damaged_file_in_place() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    for file in 1..=5 {
        region.append(file + 10, 1_000);
        region.fill_file(2, file);
    }
    flip_byte(&disk, &log_name(1), FIRST_FRAME + 500);
    region.commit(vec![Change::Drop { segment: key(2) }]);
    wait_until("the sound files are gone", || !names(&disk, ".wal").contains(&log_name(5)));
    region.store.shared.recent.lock().clear();
    assert!(matches!(region.model.check_segment(&*region.store, 11), Err(StoreError::Damaged(_))));
    flip_byte(&disk, &log_name(1), FIRST_FRAME + 500);
    region.check();
}

#[test]
fn stale_frames_in_a_reused_file_are_not_believed() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    region.fill_file(1, 1);
    let old = contents(&disk, &log_name(1));
    let (_, end) = region.head();
    let disk = disk.power_loss();
    let mut log = contents(&disk, &log_name(2));
    log[end as usize..].copy_from_slice(&old[end as usize..]);
    replace(&disk, &log_name(2), &log);
    Region::open(&disk, &region.model);
}

#[test]
fn a_record_with_true_checksums_that_cannot_follow_the_last_is_refused() {
    let (dead, _, written, position) = interrupted();
    let (batch, far) = (batch(1, 50), Boundary { offset: 99, bytes: 9_999 });
    let (segment, start, batch) = (key(2), Boundary::default(), &batch.bytes()[..]);
    let sound = Append { segment, start, sequence: 9, time_ms: u64::MAX, count: 1, batch };
    for record in [
        Record::Append(Append { start: far, ..sound }),
        Record::Append(Append { sequence: u64::MAX, ..sound }),
        Record::Append(Append { time_ms: 0, ..sound }),
        Record::Append(Append { count: 0, ..sound }),
        Record::Trim { segment: key(1), start: far },
    ] {
        let disk = dead.power_loss();
        replace(&disk, &log_name(1), &written);
        let dir = RegionDir::new(Arc::new(disk.clone()), &path(""));
        let mut log = LogFile::open(&dir, 1).unwrap().unwrap();
        log.position = position as u64;
        log.append(&mut FrameWriter::default(), FrameKind::Records, &[record]).unwrap();
        assert_refused(&disk, &log_name(1));
    }
}
