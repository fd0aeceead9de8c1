//! Reads and searches, from memory and from storage.

use futures_util::FutureExt;

use super::Site;
use super::harness::*;
use super::model::Model;
use crate::storage::*;

pub fn recent_batches_are_ready_at_once_and_are_not_copies(mut site: impl Site) {
    let mut region = site.open(&Model::default());
    let append = region.model.append(1, 1_000);
    let Change::Append { batch, .. } = append.clone() else { unreachable!() };
    region.commit(vec![append]);
    let address = |read: Result<Vec<StoredBatch>, _>| read.unwrap()[0].batch.bytes().as_ptr();
    let at_once = region.store.read(key(1), 0, 1).now_or_never().unwrap();
    assert_eq!(address(at_once), batch.bytes().as_ptr());

    region.commit((2..42).map(|topic| region.model.append(topic, 1_000)).collect());
    assert_ne!(address(wait(region.store.read(key(1), 0, 1))), batch.bytes().as_ptr());
}

pub fn trimmed_and_dropped_batches_are_gone_even_from_memory(mut site: impl Site) {
    let mut region = site.start();
    for size in [100, 100_000, 100, 100_000, 100] {
        region.commit(vec![region.model.append(1, size), region.model.append(2, size)]);
    }
    region.check();
    let earlier = region.model.trim(1, 1);
    region.commit(vec![region.model.trim(1, 3), earlier, Change::Drop { segment: key(2) }]);
    region.check();
    region.commit(vec![region.model.trim(1, usize::MAX), region.model.trim(9, 0)]);
    region.check();
    for unknown in [key(2), key(9)] {
        assert_eq!(region.store.extent(unknown), Extent::default());
        assert_eq!(region.store.hole_at(unknown, 0), None);
    }
    let mut region = site.open(&region.close());
    region.append(1, 100);
    region.check();
}

pub fn large_batches_and_many_segments_last(mut site: impl Site) {
    let mut region = site.start();
    region.append(1, 9 << 20);
    region.commit((2..6).map(|topic| region.model.append(topic, 700_000)).collect());
    region.commit((10..100).map(|topic| region.model.append(topic, 30)).collect());
    site.hold();
    for _ in 0..5_000 {
        region.send(vec![region.model.append(1, 30)]);
    }
    site.release();
    region.commit(Vec::new());
    region.check();
    site.kill();
    site.open(&region.model);
}

pub fn a_backlog_that_is_read_in_slices_between_publishes_is_whole(mut site: impl Site) {
    let mut region = site.start();
    for _ in 0..4 {
        region.append(1, 300_000);
        region.check();
    }
}

pub fn reading_ahead_changes_no_answer_through_jumps_and_trims(mut site: impl Site) {
    let mut region = site.open(&Model::default());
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
        let batches = wait(region.store.read(key(1), stored[next].0, max_bytes)).unwrap();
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
