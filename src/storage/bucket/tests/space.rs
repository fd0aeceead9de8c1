//! Space leaving the bucket, and what stays while it does.

use std::sync::atomic::{AtomicBool, Ordering};

use object_store::ObjectStoreExt;

use super::link::Fault;
use super::site::*;
use crate::storage::conformance::Site;
use crate::storage::conformance::harness::*;
use crate::storage::*;

/// Commits an append to each topic, all in one group, and gives them.
fn append_all<const N: usize>(region: &mut Region, sizes: [(u64, usize); N]) -> [Change; N] {
    // An append's bytes come from the commit's number and its size.
    let appends = sizes.map(|(topic, size)| region.model.append(topic, size));
    region.commit(appends.to_vec());
    appends
}

pub fn trimmed_and_dropped_batches_leave_an_idle_bucket(mut site: InBucket) {
    let mut region = site.start();
    let rounds = [(); 6].map(|()| append_all(&mut region, [(1, 400_000), (2, 5_000), (3, 1_000)]));
    site.wait_until("there is a table", || site.size("/compacted/") > 0);
    assert!(rounds[5].iter().all(|append| site.holds(append)));
    region.commit(vec![region.model.trim(1, usize::MAX), Change::Drop { segment: key(2) }]);
    site.wait_until("they are gone", || {
        site.list("/packs/").is_empty() && !rounds.iter().any(|[_, small, _]| site.holds(small))
    });
    site.wait_until("little is left", || site.size("") < 40_000 && site.list("").len() < 20);
    site.open(&region.close());
}

pub fn a_pack_is_rid_of_its_dead_batches_however_few(mut site: InBucket) {
    let mut region = site.start();
    let rounds =
        [(); 4].map(|()| append_all(&mut region, [(1, 20_000), (2, 400_000), (3, 10_000)]));
    region.commit(vec![Change::Drop { segment: key(3) }]);
    site.wait_until("the few are gone", || !rounds.iter().any(|[.., few]| site.holds(few)));
    region.check();
    // The move has joined them, so this cuts a run.
    region.commit(vec![region.model.trim(2, 3)]);
    site.wait_until("the slow topic pins nothing", || site.size("/packs/") < 500_000);
    site.wait_until("the cut part is gone", || !site.holds(&rounds[2][1]));
    site.open(&region.close());
}

pub fn small_runs_are_gathered_into_packs(mut site: InBucket) {
    let mut region = site.start();
    for _ in 0..22 {
        append_all(&mut region, [(1, 50_000), (2, 100)]);
    }
    site.wait_until("they are in a pack", || {
        site.size("/packs/") >= 1 << 20 && site.size("/compacted/") + site.size("/wal/") < 200_000
    });
    site.open(&region.close());
}

pub fn the_next_owner_removes_orphans_and_finishes_trims(mut site: InBucket) {
    let usual = std::mem::replace(&mut site.pace.round, NEVER);
    let mut old = site.start();
    let [kept] = append_all(&mut old, [(1, 200_000)]);
    append_all(&mut old, [(2, 200_000)]);
    old.commit(vec![old.model.trim(2, usize::MAX)]);
    site.link.set(Fault::HeldPuts("/wal/"));
    Pending::send(&*old.store, vec![old.model.append(1, 200_000)]);
    site.wait_until("the orphan is put", || site.list("/packs/").len() == 3);
    site.kill();

    site.pace.round = usual;
    let mut new = site.open(&old.model);
    // A pack of its own that is not yet named is no orphan.
    site.wait_until("one pack is left", || site.list("/packs/").len() == 1);
    site.link.set(Fault::HeldPuts("/wal/"));
    let pending = new.send(vec![new.model.append(1, 200_000)]);
    site.wait_until("its own is put", || site.list("/packs/").len() == 2);
    site.run(crate::storage::bucket::upkeep::remove_orphans(&new.store.shared.database)).unwrap();
    site.release();
    pending.outcome().unwrap();
    assert!(site.holds(&kept));
    site.open(&new.close());
}

pub fn readers_see_every_batch_while_space_is_returned(mut site: InBucket) {
    site.pace.round /= 10;
    let mut region = site.start();
    for _ in 0..20 {
        let sizes = [(1, 20_000), (2, 100_000), (3, 100_000), (4, 100_000), (5, 3_000)];
        append_all(&mut region, sizes);
    }
    let (model, store, is_over) =
        (region.model.clone(), region.store.clone(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                store.shared.chunks.clear();
                [1, 5].into_iter().for_each(|topic| model.check_segment(&*store, topic).unwrap());
            }
        });
        let returning = scope.spawn(|| {
            for (topic, left) in [(2, 4_500_000), (3, 2_500_000), (4, 500_000)] {
                region.commit(vec![Change::Drop { segment: key(topic) }]);
                site.wait_until("its space is back", || site.size("/packs/") < left);
            }
        });
        let returned = returning.join();
        is_over.store(true, Ordering::Relaxed);
        returned.unwrap();
    });
    site.open(&region.close());
}

pub fn damage_to_a_pack_spoils_only_its_own_batches(mut site: InBucket) {
    site.pace.round = NEVER;
    let mut region = site.start();
    let offsets = [(); 4].map(|()| {
        let offset = region.model.boundary(2, usize::MAX).offset;
        region.append(2, 200_000);
        offset
    });
    let packs: Vec<_> = site.list("/packs/").into_iter().map(|pack| pack.location).collect();
    site.run(async {
        let mut bytes = site.objects.get(&packs[1]).await?.bytes().await?.to_vec();
        bytes[100_000] ^= 1;
        site.objects.put(&packs[1], bytes.into()).await?;
        site.objects.delete(&packs[2]).await
    })
    .unwrap();
    let read = |index: usize| wait(region.store.read(key(2), offsets[index], 1 << 20));
    assert_eq!([0, 3].map(|index| read(index).unwrap().len()), [1, 1]);
    for (index, what) in [(1, "holds a bad batch"), (2, "is missing")] {
        let Err(StoreError::Damaged(text)) = read(index) else { panic!("{what} went unseen") };
        assert!(text.contains(what) && text.contains(packs[index].as_ref()), "{text}");
    }
}
