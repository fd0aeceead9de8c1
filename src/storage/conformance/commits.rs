//! Commits: their order, their stamps, their durability, and a store's end.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::FutureExt;

use super::Site;
use super::harness::*;
use super::model::{Model, random_changes};
use crate::storage::*;

pub fn nothing_is_confirmed_or_shown_until_it_is_durable(mut site: impl Site) {
    let mut region = site.start();
    let (sender, answers) = mpsc::channel();
    for sizes in [[100, 100], [300_000, 100], [100, 3 << 20]] {
        let before = region.store.extent(key(1));
        site.hold();
        for number in 0..6 {
            let append = vec![region.model.append(1, sizes[number / 2 % 2])];
            let changes = if number % 2 == 0 { region.model.commit(append) } else { Vec::new() };
            let sender = sender.clone();
            let done = move |outcome: Result<_, _>| _ = sender.send((number, outcome.map(drop)));
            region.store.commit(changes, Box::new(done));
        }
        assert!(answers.recv_timeout(Duration::from_millis(200)).is_err());
        assert_eq!(region.store.extent(key(1)), before);
        assert_eq!(wait(region.store.read(key(1), before.end.offset, 1 << 20)), Ok(Vec::new()));
        let located = wait(region.store.locate(key(1), Target::Offset(before.end.offset)));
        assert_eq!(located, Ok(Located { start: before.end, time_ms: None }));
        site.release();
        for number in 0..6 {
            assert_eq!(answers.recv_timeout(PATIENCE), Ok((number, Ok(()))));
        }
    }
    site.kill();
    site.open(&region.model);
}

pub fn a_callback_sees_its_own_commit_and_its_sequence(mut site: impl Site) {
    let mut region = site.start();
    let (sender, seen) = mpsc::channel();
    for (appends, sequence) in [(2, 1), (0, 3), (1, 3)] {
        let changes = (1..=appends).map(|topic| region.model.append(topic, 100)).collect();
        let (store, sender) = (region.store.clone(), sender.clone());
        let done = Box::new(move |outcome| _ = sender.send((outcome, store.extent(key(1)).end)));
        region.store.commit(region.model.commit(changes), done);
        let expected = (Ok(sequence), region.model.boundary(1, usize::MAX));
        assert_eq!(seen.recv_timeout(PATIENCE), Ok(expected));
    }
}

pub fn stamps_rise_through_a_falling_clock_trims_and_openings(mut site: impl Site) {
    let now_ms = Arc::new(AtomicU64::new(0));
    let shown = Arc::clone(&now_ms);
    let clock =
        Clock::new(move || UNIX_EPOCH + Duration::from_millis(shown.load(Ordering::SeqCst)));
    let mut model = Model::default();
    for (topic, (now, stamp)) in (0..).zip([(5_000, 5_000), (4_000, 5_000), (6_000, 6_000)]) {
        now_ms.store(now, Ordering::SeqCst);
        let mut region =
            Modelled::recovered(site.open_with(clock.clone()), &model, model.commits());
        region.append(topic, 100);
        let stored = wait(region.store.read(key(topic), 0, 1)).unwrap().remove(0);
        assert_eq!((stored.sequence, stored.time_ms), (topic, stamp));
        region.commit(vec![Change::Drop { segment: key(topic) }]);
        model = region.close();
    }
}

pub fn state_changes_apply_in_order(mut site: impl Site) {
    let mut region = site.start();
    let delete = |key: &'static [u8]| Change::Delete { key: Bytes::from_static(key) };
    let clear = |prefix: &'static [u8]| Change::DeletePrefix { prefix: Bytes::from_static(prefix) };
    let highest = Change::Put { key: Bytes::from_static(b"a\xff\xff"), value: Bytes::new() };
    region.commit(vec![put("", "1"), put("a", ""), put("a/1", "2"), put("b", "3"), highest]);
    let mut region = site.open(&region.close());
    region.send(vec![put("a/2", "4"), clear(b"a/"), put("a/3", "5"), delete(b"missing")]);
    region.send(vec![delete(b"b"), put("b", "6"), put("c", "7"), delete(b"c"), clear(b"a\xff")]);
    region.commit(vec![put("large", &"8".repeat(2 << 20))]);
    site.kill();
    let mut region = site.open(&region.model);
    region.commit(vec![clear(b"")]);
    site.open(&region.close());
}

pub fn a_change_that_breaks_its_contract_fails_the_store_and_spoils_nothing(mut site: impl Site) {
    let mut region = site.start();
    let past_the_end = Boundary { offset: 9, bytes: 9 };
    for change in [
        Change::Append { segment: key(1), offset: 9, batch: batch(9, 10) },
        Change::Trim { segment: key(1), start: past_the_end },
    ] {
        assert!(is_unknown(Pending::send(&*region.store, vec![put("a", ""), change]).outcome()));
        assert!(is_unknown(Pending::send(&*region.store, Vec::new()).outcome()));
        assert!(is_unknown(Err(wait(region.store.stopped()))));
        assert!(is_unknown(wait(region.store.close())));
        region = site.open(&region.model);
    }
}

pub fn close_finishes_queued_commits_and_fences_later_ones_in_order(mut site: impl Site) {
    let mut region = site.start();
    site.hold();
    let queued = region.send(vec![region.model.append(1, 100_000)]);
    let closed = region.store.close();
    let late = Pending::send(&*region.store, vec![put("late", "")]);
    assert_eq!(region.store.stopped().now_or_never(), Some(StoreError::Fenced));
    assert!(late.0.try_recv().is_err());
    site.release();
    assert_eq!((queued.outcome(), late.outcome()), (Ok(()), Err(StoreError::Fenced)));
    assert_eq!((wait(closed), wait(region.store.close())), (Ok(()), Ok(())));
    assert_eq!(Pending::send(&*region.store, Vec::new()).outcome(), Err(StoreError::Fenced));
    assert_eq!(wait(region.store.read(key(1), 0, 1)), Err(StoreError::Fenced));
    site.open(&region.model);
}

pub fn usage_counts_what_was_written(mut site: impl Site) {
    let mut region = site.start();
    region.append(1, 500_000);
    let usage = region.store.usage();
    assert!(usage.bytes_per_second >= 500_000 / 60 && usage.syncs.iter().sum::<u64>() >= 2);
    assert!(region.store.has_room() && usage.room > 0 && !usage.sync_time.is_zero());
}

pub fn the_store_agrees_with_its_model_through_restarts_and_kills(mut site: impl Site) {
    let (mut rng, mut topics) = (Rng::with_seed(7), [0, 1, 2, 3, 4]);
    let mut region = site.start();
    for _ in 0..12 {
        let (mut confirmed, mut pending) = (region.model.commits(), Vec::new());
        for _ in 0..rng.usize(..100) {
            pending.push(region.send(random_changes(&mut rng, &region.model, &mut topics)));
            if rng.u8(..4) == 0 {
                confirmed += pending.drain(..).map(|one| one.outcome().unwrap()).count();
            }
        }
        if rng.bool() {
            site.kill();
            _ = wait(region.store.close());
        } else {
            region.commit(Vec::new());
            region.check();
            wait(region.store.close()).unwrap();
            confirmed += 1;
        }
        confirmed += pending.into_iter().flat_map(Pending::outcome).count();
        region = Modelled::recovered(site.open_with(Clock::default()), &region.model, confirmed);
    }
}
