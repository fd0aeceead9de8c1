//! Reads from memory and from the disk, and the memory that they keep.

use std::path::Path;

use futures_util::FutureExt;

use super::harness::*;
use crate::storage::*;

#[test]
fn members_share_what_was_just_read_from_the_disk() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    region.append(1, 40_000);
    let reads: Vec<_> = (0..50).map(|_| region.store.read(key(1), 0, 1 << 20)).collect();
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
    model.check(&*wal);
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
    let region = Region::open(&disk, &region.close());

    let is_at_hand = |topic| {
        let locate = || region.store.locate(key(topic), Target::Offset(0));
        let located = wait(locate());
        locate().now_or_never() == Some(located)
    };
    // A move may take a page away in between.
    wait_until("cached pages answer with no reader thread", || (10..700).all(is_at_hand));
}
