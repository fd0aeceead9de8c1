//! Reads from memory and from the disk, and the memory that they keep.

use std::path::Path;

use futures_util::FutureExt;

use super::harness::*;
use crate::storage::*;

#[test]
fn recent_batches_are_ready_at_once_and_are_not_copies() {
    let mut region = Region::create(&SimulatedDisk::new(1));
    let append = region.model.append(1, 1_000);
    let Change::Append { batch, .. } = append.clone() else { unreachable!() };
    region.commit(vec![append]);
    let address =
        |region: &Region| wait(region.wal.read(key(1), 0, 1)).unwrap()[0].batch.bytes().as_ptr();
    assert!(region.wal.read(key(1), 0, 1).now_or_never().is_some());
    assert_eq!(address(&region), batch.bytes().as_ptr());

    for _ in 0..40 {
        region.append(2, 1_000);
    }
    assert_ne!(address(&region), batch.bytes().as_ptr());
}

#[test]
fn members_share_what_was_just_read_from_the_disk() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    region.append(1, 40_000);
    let reads: Vec<_> = (0..50).map(|_| region.wal.read(key(1), 0, 1 << 20)).collect();
    let results: Vec<_> = reads.into_iter().map(|read| wait(read).unwrap()).collect();
    let address = |batches: &Vec<StoredBatch>| batches[0].batch.bytes().as_ptr();
    assert!(results.iter().all(|batches| address(batches) == address(&results[0])));
}

#[test]
fn padded_batches_are_packed_so_that_they_pin_no_padding() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    for _ in 0..20 {
        region.append(1, 100);
    }
    let model = region.close();
    let (wal, _) = open(&disk).unwrap();
    let batches = wait(wal.read(key(1), 0, 1 << 20)).unwrap();
    let ranges: Vec<_> = batches.iter().map(|stored| stored.batch.bytes().as_ptr_range()).collect();
    assert!(ranges.len() == 20 && ranges.windows(2).all(|pair| pair[0].end == pair[1].start));
    model.check(&wal);
}

#[test]
fn many_small_batches_and_many_topics_span_index_pages() {
    let disk = SimulatedDisk::new(1);
    let options = WalOptions { read_cache_size: 2 << 20, ..options() };
    let mut region = Region::create_with(&disk, Path::new(DIR), options);
    for round in 0..4 {
        region.commit((10..700).map(|topic| region.model.append(topic, 30)).collect());
        for _ in 0..2_500 {
            region.send(vec![region.model.append(round % 2, 150)]);
        }
    }
    region.commit(Vec::new());
    wait_until("a file has its index", || !names(&disk, ".index").is_empty());
    region.check();
    Region::open(&disk, &region.close());
}

#[test]
fn a_backlog_that_is_read_in_slices_between_publishes_is_whole() {
    let mut region = Region::create(&SimulatedDisk::new(1));
    for _ in 0..4 {
        region.append(1, 300_000);
        region.check();
    }
}

#[test]
fn reading_ahead_changes_no_answer_through_jumps_and_trims() {
    let disk = SimulatedDisk::new(1);
    let options = WalOptions { read_cache_size: 2 << 20, ..options() };
    let mut region = Region::create_with(&disk, Path::new(DIR), options);
    let (mut dice, mut stored) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..200 {
        let append = region.model.append(1, dice.usize(20_000..90_000));
        let Change::Append { offset, batch, .. } = append.clone() else { unreachable!() };
        stored.push((offset, batch));
        region.send(vec![append]);
    }
    region.commit(Vec::new());

    let (mut first, mut next) = (0, 0);
    for _ in 0..600 {
        match dice.u8(..40) {
            _ if next == stored.len() => next = 0,
            0 => next = dice.usize(..stored.len()),
            1 => {
                region.commit(vec![region.model.trim(1, 5)]);
                first += 5;
            }
            _ => {}
        }
        let max_bytes = dice.choice([1, 250_000, 250_000, 400_000]).unwrap();
        let batches = wait(region.wal.read(key(1), stored[next].0, max_bytes)).unwrap();
        next = next.max(first);
        let sizes = batches.iter().map(|found| found.batch.size());
        assert!(batches.len() == 1 || (1..=max_bytes).contains(&sizes.sum::<usize>()));
        for found in batches {
            assert!((found.start.offset, found.batch) == stored[next], "batch {next}");
            next += 1;
        }
    }
    region.close();
}
