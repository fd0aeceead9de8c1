//! How many requests things take.

use std::time::Duration;

use super::site::*;
use crate::storage::bucket::pace::Pace;
use crate::storage::conformance::Site;
use crate::storage::conformance::harness::*;
use crate::storage::*;

fn still() -> InBucket {
    let mut site = InBucket::in_memory();
    site.keep_still();
    site
}

/// With nothing in memory.
fn reopen(site: &mut InBucket, region: Region) -> Region {
    let model = region.close();
    Region { store: site.open_with(Clock::default()).0, model }
}

fn requests_to_read(site: &InBucket, region: &Region) -> usize {
    site.link.take_tally();
    let mut offset = 0;
    while let Some(last) = wait(region.store.read(key(1), offset, 128 << 10)).unwrap().last() {
        offset = last.end_offset();
    }
    assert_eq!(offset, region.model.boundary(1, usize::MAX).offset);
    site.link.take_tally().total()
}

#[test]
fn bulk_is_put_once_and_read_in_large_pieces_and_never_by_an_opening() {
    let mut site = still();
    let mut region = site.start();
    site.link.take_tally();
    site.hold();
    for _ in 0..512 {
        region.send(vec![region.model.append(1, 64 << 10)]);
    }
    site.release();
    region.commit(Vec::new());
    let tally = site.link.take_tally();
    assert!(tally.total() <= 32 && tally.bytes_put < 33 << 20, "{tally:?}");

    let region = reopen(&mut site, region);
    let opening = site.link.take_tally();
    assert!(opening.total() <= 32, "{opening:?}");
    let requests = requests_to_read(&site, &region);
    assert!(requests <= 40, "{requests} requests for 32 MiB");
}

#[test]
fn small_commits_take_one_put_and_leave_a_short_log_and_quick_searches() {
    let mut site = still();
    let mut region = site.start();
    site.link.take_tally();
    (0..100).for_each(|_| region.append(1, 4_000));
    // SlateDB first looks at its manifest just after the opening, with two reads.
    let tally = site.link.take_tally();
    assert!(tally.requests["put"] == 100 && tally.total() <= 102, "{tally:?}");
    (0..2_500).for_each(|_| region.append(1, 4_000));
    site.wait_until("tables are merged", || !region.store.shared.database.needs_compaction());
    site.wait_until("the log is short", || {
        site.run(region.store.shared.database.collect()).unwrap();
        site.list("/wal/").len() < 300
    });

    let region = reopen(&mut site, region);
    for index in [1, 777, 2_222] {
        let place = region.model.boundary(1, index);
        site.link.take_tally();
        let found = wait(region.store.locate(key(1), Target::Bytes(place.bytes))).unwrap();
        let requests = site.link.take_tally().total();
        assert!(found.start == place && requests <= 40, "{requests} requests");
    }
    let requests = requests_to_read(&site, &region);
    assert!(requests <= 60, "{requests} requests for 10 MiB");
}

#[test]
fn upkeep_of_an_idle_region_comes_to_rest() {
    let mut site = InBucket::in_memory();
    site.pace = Pace { watch: NEVER, manifest_poll: NEVER, ..site.pace };
    let mut region = site.start();
    region.append(1, 200_000);
    region.commit(vec![region.model.trim(1, 1)]);
    site.wait_until("five rounds pass with no request", || {
        site.link.take_tally();
        std::thread::sleep(5 * site.pace.round + Duration::from_millis(50));
        site.link.take_tally().total() == 0
    });
}
