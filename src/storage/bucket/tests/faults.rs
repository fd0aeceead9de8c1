//! Takeovers, pauses, outages and lost answers.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::link::Fault;
use super::site::*;
use crate::storage::bucket::format;
use crate::storage::bucket::pace::Pace;
use crate::storage::conformance::Site;
use crate::storage::conformance::harness::*;
use crate::storage::*;

const MOMENT: Duration = Duration::from_millis(300);

/// An owner that learns of a successor only by writing.
fn heedless(site: &mut InBucket) -> Region {
    let usual = site.pace;
    site.keep_still();
    let region = site.start();
    site.pace = usual;
    region
}

#[track_caller]
fn assert_fenced(old: &Region, changes: Vec<Change>) {
    assert!(Pending::send(&*old.store, changes).outcome().is_err());
    assert_eq!(wait(old.store.stopped()), StoreError::Fenced);
    assert_eq!(Pending::send(&*old.store, Vec::new()).outcome(), Err(StoreError::Fenced));
}

pub fn a_fenced_owner_confirms_nothing(mut site: InBucket) {
    site.keep_still();
    let mut old = site.start();
    for size in [None, Some(100), Some(500_000)] {
        let mut new = site.open(&old.model);
        assert_fenced(&old, Vec::from_iter(size.map(|size| old.model.append(1, size))));
        new.append(1, 200);
        old = new;
    }
    site.open(&old.close());
}

pub fn an_owner_that_was_paused_past_every_collection_confirms_nothing(mut site: InBucket) {
    let old = heedless(&mut site);
    let last_of_old = site.list("/wal/").pop().unwrap().location;
    let mut new = site.open(&old.model);
    new.append(1, 100);
    let first_of_new = site.list("/wal/").pop().unwrap().location;
    site.wait_until("the log is collected on both sides of the fence", || {
        new.append(1, 100);
        let log = site.list("/wal/");
        !log.iter().any(|object| [&last_of_old, &first_of_new].contains(&&object.location))
    });
    assert_fenced(&old, vec![put("stale", "")]);
    site.open(&new.close());
}

pub fn a_paused_owner_of_a_destroyed_region_confirms_nothing(mut site: InBucket) {
    site.keep_still();
    site.pace.lease = MOMENT;
    let old = site.start();
    let bucket = site.next_node();
    site.run(bucket.destroy(REGION)).unwrap();
    let new = site.start();
    std::thread::sleep(MOMENT);
    assert_fenced(&old, vec![put("stale", "")]);
    site.open(&new.close());
}

pub fn an_idle_owner_notices_its_successor(mut site: InBucket) {
    site.pace = Pace { manifest_poll: NEVER, round: NEVER, ..site.pace };
    let old = site.start();
    site.run(site.bucket().create(REGION)).unwrap();
    std::thread::sleep(MOMENT);
    assert_eq!(old.store.stopped().now_or_never(), None);
    let new = site.open(&old.model);
    assert_eq!(wait(old.store.stopped()), StoreError::Fenced);
    site.run(site.bucket().destroy(REGION)).unwrap();
    assert_eq!(wait(new.store.stopped()), StoreError::Fenced);
}

pub fn of_racing_owners_none_loses_what_it_confirmed(mut site: InBucket) {
    site.run(site.bucket().create(REGION)).unwrap();
    let own = |node: usize, bucket: Bucket| async move {
        let mut confirmed = Vec::new();
        for turn in 0..4 {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..60))).await;
            let store = match bucket.open(REGION, options(Clock::default())).await {
                Ok((store, _)) => store,
                Err(StoreError::Fenced) => continue,
                Err(error) => panic!("{error}"),
            };
            for number in 0..20 {
                let name = format!("{node}/{turn}/{number}");
                let (sender, outcome) = tokio::sync::oneshot::channel();
                store.commit(vec![put(&name, "")], Box::new(|outcome| _ = sender.send(outcome)));
                confirmed.extend(outcome.await.unwrap().map(|_| name));
            }
        }
        confirmed
    };
    let buckets: Vec<_> = (0..3).map(|_| site.next_node()).collect();
    let nodes = (0..).zip(buckets).map(|(node, bucket)| site.runtime.spawn(own(node, bucket)));
    let confirmed: Vec<_> =
        site.run(join_all(nodes)).into_iter().flat_map(Result::unwrap).collect();
    let (_, records) = site.open_with(Clock::default());
    assert!(confirmed.len() >= 20, "the last to open is never fenced");
    for name in confirmed {
        assert!(records.iter().any(|(key, _)| *key == name), "{name} is lost");
    }
}

pub fn commits_wait_out_an_outage(mut site: InBucket) {
    site.run(site.bucket().create(REGION)).unwrap();
    site.pace.request = Pace::default().request;
    let mut region = site.start();
    site.pace.request = PATIENCE;
    for (fault, size) in [(Fault::Down, 100), (Fault::Down, 200_000), (Fault::Hung, 200_000)] {
        site.link.set(fault);
        let pending = [100, size].map(|size| region.send(vec![region.model.append(1, size)]));
        assert!(pending[0].0.recv_timeout(MOMENT).is_err());
        assert_eq!(region.store.stopped().now_or_never(), None);
        site.link.set(Fault::None);
        assert_eq!(pending.map(Pending::outcome), [Ok(()), Ok(())]);
    }
    site.open(&region.close());
}

pub fn no_commit_gets_ahead_of_a_pack(mut site: InBucket) {
    let region = site.start();
    site.link.set(Fault::HeldPuts("/packs/"));
    let large = Pending::send(&*region.store, vec![region.model.append(1, 200_000)]);
    let small = Pending::send(&*region.store, vec![put("later", "")]);
    assert!(large.0.recv_timeout(MOMENT).is_err() && small.0.try_recv().is_err());
    site.kill();
    site.open(&region.model);
}

pub fn a_lost_answer_is_no_failure(mut site: InBucket) {
    let mut region = site.start();
    site.link.set(Fault::LostAnswers);
    for size in [100, 200_000, 100, 200_000] {
        region.append(1, size);
    }
    site.open(&region.close());
}

pub fn a_lost_answer_before_a_takeover_is_an_unknown_outcome(mut site: InBucket) {
    site.pace.round = NEVER;
    let mut old = site.start();
    let log_objects = site.list("/wal/").len();
    site.link.set(Fault::Unanswered("/wal/"));
    let stored = old.send(vec![old.model.append(1, 100)]);
    site.wait_until("the put is stored", || site.list("/wal/").len() > log_objects);
    let later = Pending::send(&*old.store, vec![put("later", "")]);
    site.open(&old.model);
    assert!(is_unknown(stored.outcome()));
    assert_eq!(later.outcome(), Err(StoreError::Fenced));
}

pub fn an_outage_leaves_no_opening_closing_or_read_hanging(mut site: InBucket) {
    let (usual, mut model) = (site.pace, site.start().close());
    for fault in [Fault::Down, Fault::Hung] {
        site.pace = Pace { close: MOMENT, read: MOMENT, ..usual };
        let opened = site.open_with(Clock::default()).0;
        let mut region = Region { store: opened, model: model.clone() };
        region.append(2, 200_000);
        site.link.set(fault);
        let last = region.model.boundary(2, usize::MAX).offset - 1;
        assert!(matches!(wait(region.store.read(key(2), last, 1)), Err(StoreError::Io(_))));
        let pending = Pending::send(&*region.store, vec![put("late", "")]);
        assert!(is_unknown(wait(region.store.close())) && is_unknown(pending.outcome()));

        site.pace.open = MOMENT;
        let opened = site.run(site.bucket().open(REGION, options(Clock::default())));
        assert!(matches!(opened, Err(StoreError::Io(_))));
        site.pace = usual;
        model = site.open(&region.model).close();
    }
}

#[test]
fn an_opening_that_loses_the_race_to_make_the_database_takes_it_over() {
    let mut site = InBucket::in_memory();
    let (bucket, link) = (site.bucket(), site.link.clone());
    site.run(bucket.create(REGION)).unwrap();
    link.set(Fault::HeldPuts("/manifest/"));
    link.take_tally();
    let slow =
        site.runtime.spawn(async move { bucket.open(REGION, options(Clock::default())).await });
    wait_until("it is about to make it", || link.take_tally().requests.contains_key("put"));
    let quick = site.start();
    link.set(Fault::None);
    Region::recovered(site.run(slow).unwrap().unwrap(), &quick.model, 1);
}

#[test]
fn commits_wait_for_a_compaction_that_is_far_behind_and_an_opening_does_not() {
    let mut site = InBucket::in_memory();
    site.pace.round = NEVER;
    let mut region = site.start();
    site.link.set(Fault::HeldPuts("/compactions/"));
    for _ in 0..48 {
        region.append(1, 100);
        site.run(region.store.shared.database.flush_memtable()).unwrap();
    }
    let waiting = Pending::send(&*region.store, vec![put("late", "")]);
    assert!(waiting.0.recv_timeout(MOMENT).is_err());
    // The next opening has this to replay and flush.
    let edit = (format::key::only(format::key::GARBAGE), None);
    site.run(region.store.shared.database.write([edit].into())).unwrap();
    site.kill();
    let mut region = site.open(&region.model);
    region.append(1, 100);
}

/// In memory only, where no connection has a task.
#[test]
fn no_task_outlives_a_store_or_an_opening_however_it_ends() {
    let mut site = InBucket::in_memory();
    let metrics = site.runtime.metrics();
    let until_quiet = || wait_until("every task has ended", || metrics.num_alive_tasks() == 0);
    let mut region = site.start();
    region.append(1, 200_000);
    region.commit(vec![region.model.trim(1, 1)]);
    site.wait_until("a compaction has begun", || !site.list("/compactions/").is_empty());
    let model = region.model.clone();
    drop(region);
    until_quiet();

    site.pace.close = MOMENT;
    let mut region = site.open(&model);
    region.append(1, 100);
    site.link.set(Fault::Hung);
    Pending::send(&*region.store, vec![put("late", "")]);
    let Region { store, model } = region;
    drop(store);
    until_quiet();

    // An opening is dropped at each point where it waits, until one gets through.
    for polls in 1.. {
        let bucket = site.next_node();
        let mut opening = Box::pin(bucket.open(REGION, options(Clock::default())));
        let mut left = 1 + polls * polls / 4;
        let opened = site.run(std::future::poll_fn(|context| {
            left -= 1;
            match opening.poll_unpin(context) {
                std::task::Poll::Pending if left == 0 => std::task::Poll::Ready(false),
                poll => poll.map(|opened| opened.is_ok()),
            }
        }));
        drop(opening);
        until_quiet();
        if opened {
            break;
        }
    }
    let store = site.open(&model).store;
    site.hold();
    let pending = Pending::send(&*store, Vec::new());
    drop(site);
    assert!(is_unknown(pending.outcome()) && is_unknown(wait(store.close())));
}
