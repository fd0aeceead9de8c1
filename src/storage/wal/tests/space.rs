//! Returning space, moving batches, and a disk that fills up.

use std::sync::mpsc;

use super::harness::*;
use crate::storage::*;

const ABOUT_ONE_FILE: u64 = FILE + FILE / 8;

/// Files 1 to `files`, each with a little of topic 1 among much of topic 2.
fn mix(region: &mut Region, files: u64) {
    for file in 1..=files {
        region.append(1, 1_000);
        region.append(1, 1_000);
        region.fill_file(2, file);
    }
}

fn fill_disk(region: &mut Region, topic: u64) {
    for _ in 0..1_000 {
        if !region.store.has_room() {
            return;
        }
        region.append(topic, 100_000);
    }
    panic!("the store never ran out of room");
}

#[test]
fn an_idle_store_shrinks_to_one_file_once_all_is_dropped() {
    for last_batch in [10, 700_000, 5 << 20] {
        let disk = SimulatedDisk::new(1);
        let mut region = Region::create(&disk);
        mix(&mut region, 3);
        region.append(2, last_batch);
        region.check();
        region.commit(vec![Change::Drop { segment: key(1) }, region.model.trim(2, usize::MAX)]);
        wait_until("the space is back", || disk.used() <= ABOUT_ONE_FILE);
        Region::open(&disk.power_loss(), &region.model);
    }
}

#[test]
fn a_slow_topic_does_not_pin_its_neighbours_files() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    mix(&mut region, 2);
    region.check();
    region.commit(vec![region.model.trim(2, usize::MAX)]);
    wait_until("the space is back", || disk.used() <= ABOUT_ONE_FILE);
    region.check();
    Region::open(&disk.power_loss(), &region.model);
}

#[test]
fn padding_is_reclaimed() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    while region.head().0 < 3 {
        region.append(1, 20);
    }
    wait_until("the space is back", || disk.used() <= ABOUT_ONE_FILE + FILE / 8);
    region.check();
}

#[test]
fn moved_batches_are_left_alone_while_their_neighbours_churn() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    mix(&mut region, 4);
    region.commit(vec![region.model.trim(2, usize::MAX)]);
    wait_until("batches are moved", || !names(&disk, ".wal").contains(&log_name(4)));
    let packs = names(&disk, ".pack");
    for file in 5..15 {
        region.fill_file(2, file);
        region.commit(vec![region.model.trim(2, usize::MAX)]);
    }
    wait_until("the old files are gone", || !names(&disk, ".wal").contains(&log_name(14)));
    assert_eq!(names(&disk, ".pack"), packs);
}

#[test]
fn small_packs_are_merged() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    let mut file = 0;
    for _ in 0..9 {
        for _ in 0..4 {
            file += 1;
            region.append(1, 100);
            region.fill_file(2, file);
        }
        region.commit(vec![region.model.trim(2, usize::MAX)]);
        wait_until("batches are moved", || !names(&disk, ".wal").contains(&log_name(file)));
    }
    wait_until("the packs are merged", || names(&disk, ".pack").len() < 8);
    region.check();
    Region::open(&disk.power_loss(), &region.model);
}

#[test]
fn trims_drops_and_appends_go_on_during_a_move() {
    // Before the batches are copied, and after.
    for (step, trimmed) in
        [(".pack.tmp", 3), (".pack", 3), (".pack.tmp", usize::MAX), (".pack", usize::MAX)]
    {
        let disk = HookedDisk::new(SimulatedDisk::new(1));
        let mut region = Region::create(&disk);
        region.append(3, 1_000);
        mix(&mut region, 4);
        let ((arrive, arrived), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
        disk.before(step, move || _ = (arrive.send(()), resumed.recv()));
        region.commit(vec![region.model.trim(2, usize::MAX)]);
        arrived.recv_timeout(PATIENCE).unwrap();
        region.commit(vec![region.model.trim(1, trimmed), Change::Drop { segment: key(3) }]);
        region.append(1, 1_000);
        region.check();
        drop(resume);
        wait_until("the sources are gone", || !names(&disk, ".wal").contains(&log_name(4)));
        region.check();
        Region::open(&disk.inner.power_loss(), &region.model);
    }
}

#[test]
fn a_read_whose_file_is_moved_away_starts_again() {
    let disk = HookedDisk::new(SimulatedDisk::new(1));
    let mut region = Region::create(&disk);
    mix(&mut region, 4);
    let model = region.close();

    let (wal, _) = Wal::open(std::sync::Arc::new(disk.clone()), DIR.as_ref(), options()).unwrap();
    let mut region = Region { store: wal, model };
    let (wal, inner) = (region.store.clone(), disk.inner.clone());
    let trim = region.model.commit(vec![region.model.trim(1, 2), region.model.trim(2, 15)]);
    disk.before("1.wal", move || {
        Pending::send(&*wal, trim).outcome().unwrap();
        wait_until("the file is gone", || !names(&inner, ".wal").contains(&log_name(1)));
    });
    let batches = wait(region.store.read(key(1), 0, 1)).unwrap();
    assert_eq!(batches[0].start, region.model.boundary(1, 0));
}

#[test]
fn readers_see_every_batch_while_files_are_moved_and_reused() {
    let mut region = Region::create(&SimulatedDisk::new(1));
    mix(&mut region, 8);
    let (wal, model) = (region.store.clone(), region.model.clone());
    std::thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for file in 9..30 {
                region.commit(vec![region.model.trim(2, usize::MAX)]);
                region.fill_file(2, file);
            }
        });
        while !churn.is_finished() {
            wal.shared.chunks.clear();
            model.check_segment(&*wal, 1).unwrap();
        }
    });
}

#[test]
fn a_full_disk_still_opens_reads_and_takes_acks_trims_and_drops() {
    let disk = SimulatedDisk::new(1);
    disk.set_capacity(10 * FILE);
    let mut region = Region::create(&disk);
    mix(&mut region, 3);
    fill_disk(&mut region, 3);
    assert!(region.head().0 >= 6, "the reserve takes too much of a small disk");

    let disk = disk.power_loss();
    let mut region = Region::open(&disk, &region.model);
    // Far more log than the reserve holds, so its files must take turns.
    for ack in 0..2_000 {
        region.commit(vec![put("progress", &ack.to_string())]);
    }
    region.check();
    fill_disk(&mut region, 3);
    // This frees no whole file: room comes back only through a move.
    region.commit(vec![Change::Drop { segment: key(2) }]);
    wait_until("there is room again", || region.store.has_room());
    fill_disk(&mut region, 3);
    region.commit(vec![region.model.trim(3, usize::MAX)]);
    wait_until("there is room again", || region.store.has_room());
    Region::open(&disk.power_loss(), &region.model);
}

#[test]
fn a_disk_that_something_else_filled_to_the_last_byte_can_be_freed() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    mix(&mut region, 6);

    let disk = disk.power_loss();
    disk.set_capacity(disk.used());

    let mut region = Region::open(&disk, &region.model);
    assert!(!region.store.has_room());
    region.commit(vec![put("progress", "1")]);
    region.commit(vec![Change::Drop { segment: key(1) }, Change::Drop { segment: key(2) }]);
    wait_until("there is room again", || region.store.has_room());
    region.append(3, 100);
    Region::open(&disk, &region.close());
}

#[test]
fn the_ballast_pays_for_the_checkpoint_that_frees_a_full_disk() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    region.append(1, 700_000);
    wait_until("the next file is prepared", || names(&disk, ".wal").len() == 2);
    disk.set_capacity(disk.used());
    region.commit(vec![Change::Drop { segment: key(1) }]);
    wait_until("the space is back", || disk.used() <= ABOUT_ONE_FILE);
}

#[test]
fn room_follows_the_disk_and_counts_queued_commits() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    disk.set_capacity(2 * FILE);
    wait_until("there is no room", || !region.store.has_room());
    disk.set_capacity(6 * FILE);
    wait_until("there is room", || region.store.has_room());

    disk.hold_syncs();
    let mut pending = Vec::new();
    while region.store.has_room() {
        assert!(pending.len() < 40, "queued commits are not counted");
        pending.push(region.send(vec![region.model.append(1, 100_000)]));
    }
    disk.release_syncs();
    pending.into_iter().try_for_each(Pending::outcome).unwrap();
}
