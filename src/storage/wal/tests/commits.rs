//! Commits: their order, their grouping, their failures, and a store's beginning and end.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::harness::*;
use crate::storage::disk::write_file;
use crate::storage::*;

/// A region that has just confirmed an append.
fn started(disk: &SimulatedDisk) -> Region {
    let mut region = Region::create(disk);

    region.append(1, 100);
    region
}

#[test]
fn commits_wait_for_their_sync_and_share_the_next() {
    let disk = SimulatedDisk::new(1);
    let mut region = started(&disk);
    region.wait_for_mark();
    let before = region.store.extent(key(1));
    disk.hold_syncs();
    let first = region.send(vec![region.model.append(1, 100)]);
    wait_until("the first commit is being synced", || disk.waiting_syncs() == 1);
    let (sender, answers) = mpsc::channel();
    for number in 0..20 {
        let append = vec![region.model.append(1, 10)];
        let changes = if number % 2 == 0 { region.model.commit(append) } else { Vec::new() };
        let (sender, disk) = (sender.clone(), disk.clone());
        region.store.commit(
            changes,
            Box::new(move |outcome| {
                _ = sender.send((number, outcome.map(drop), disk.operations()))
            }),
        );
    }
    assert!(first.0.try_recv().is_err() && answers.try_recv().is_err());
    assert_eq!(region.store.extent(key(1)), before);
    assert_eq!(wait(region.store.read(key(1), before.end.offset, 1 << 20)), Ok(Vec::new()));

    let operations = disk.operations();
    disk.release_syncs();
    for number in 0..20 {
        // The held sync, and then one write and one sync for all.
        assert_eq!(answers.recv_timeout(PATIENCE), Ok((number, Ok(()), operations + 3)));
    }
    region.check();
}

#[test]
fn an_idle_store_leaves_the_disk_alone_even_for_an_empty_commit() {
    let disk = SimulatedDisk::new(1);
    let region = started(&disk);
    region.wait_for_mark();
    let operations = disk.operations();
    Pending::send(&*region.store, Vec::new()).outcome().unwrap();
    std::thread::sleep(Duration::from_millis(600));
    assert_eq!(disk.operations(), operations);
}

#[test]
fn a_batch_and_a_commit_may_be_larger_than_a_file() {
    let disk = SimulatedDisk::new(1);
    let mut region = Region::create(&disk);
    region.append(1, 9 << 20);
    region.commit((2..6).map(|topic| region.model.append(topic, 700_000)).collect());
    region.append(1, 100);
    region.check();
    Region::open(&disk.power_loss(), &region.model);
}

#[test]
fn a_failed_write_or_sync_confirms_nothing_and_is_never_vouched_for() {
    let faults = [SimulatedDisk::fail_next_sync, SimulatedDisk::fail_next_write];
    for (fault, is_append) in faults.into_iter().flat_map(|fault| [(fault, true), (fault, false)]) {
        let disk = SimulatedDisk::new(1);
        let mut region = started(&disk);
        region.wait_for_mark();
        fault(&disk);
        let change = if is_append { region.model.append(1, 9_000) } else { put("ack", "7") };
        assert!(is_unknown(region.send(vec![change]).outcome()));
        assert!(is_unknown(region.send(vec![put("ack", "8")]).outcome()));
        assert!(is_unknown(Err(wait(region.store.stopped()))));

        // The same process opens it again, so the page cache still shows the failed write.
        let mut region = Region::recovered(open(&disk).unwrap(), &region.model, 1);
        region.append(1, 9_000);
        Region::open(&disk.power_loss(), &region.model);
    }
}

#[test]
fn recovery_makes_a_tail_durable_before_it_serves_it() {
    for seed in 0..8 {
        let disk = SimulatedDisk::new(seed);
        let mut region = started(&disk);
        let (_, position) = region.head();
        region.append(1, 9_000);
        let disk = disk.power_loss();

        // As a killed process leaves it: the last frame is in the page cache alone.
        let written = contents(&disk, &log_name(1));
        let file = disk.open(&path(&log_name(1)), OpenMode::Create).unwrap();
        file.write_at(&written[..position as usize], 0).unwrap();
        file.allocate(FILE).unwrap();
        file.sync().unwrap();
        file.write_at(&written[position as usize..], position).unwrap();

        // Two syncs are allowed, and the mark's write and sync cannot both be among them.
        disk.fail_after(2);
        let served = open(&disk).unwrap();
        assert_eq!(served.0.extent(key(1)).end, region.model.boundary(1, usize::MAX));
        Region::open(&disk.power_loss(), &region.model);
    }
}

#[test]
fn dropping_the_store_ends_its_threads() {
    let mut region = started(&SimulatedDisk::new(1));
    region.append(1, 100_000);
    region.check();
    let shared = Arc::downgrade(&region.store.shared);
    drop(region);
    wait_until("no thread holds the store", || shared.strong_count() == 0);
}

#[test]
fn a_panic_on_any_thread_fails_the_store() {
    let triggers: [fn(&HookedDisk, &mut Region); 4] = [
        |_, region| region.store.commit(Vec::new(), Box::new(|_| panic!("in a callback"))),
        |disk, region| {
            disk.before(".wal.tmp", || panic!("in the preparer"));
            region.append(1, 600_000);
        },
        |disk, region| {
            disk.before(".index", || panic!("in the housekeeper"));
            region.append(1, 600_000);
            region.send(vec![region.model.append(1, 600_000)]);
        },
        |disk, region| {
            region.append(1, 100_000);
            disk.before(".wal", || panic!("in a reader"));
            assert!(wait(region.store.read(key(1), 0, 1)).is_err());
        },
    ];
    for trigger in triggers {
        let disk = HookedDisk::new(SimulatedDisk::new(1));
        let mut region = Region::create(&disk);
        trigger(&disk, &mut region);
        assert!(wait(region.store.stopped()).to_string().contains("panicked: in "));
        assert!(is_unknown(Pending::send(&*region.store, Vec::new()).outcome()));
        assert!(is_unknown(wait(region.store.close())));
        Region::recovered(open(&disk.inner).unwrap(), &region.model, 0);
    }
}

#[test]
fn open_refuses_no_region_and_an_open_one() {
    let disk = SimulatedDisk::new(1);
    let refusal = |disk| open(disk).unwrap_err().to_string();
    assert!(refusal(&disk).contains("/data/region holds no region"));
    let region = started(&disk);
    Wal::create(Arc::new(disk.clone()), Path::new(DIR), options()).unwrap();
    assert!(refusal(&disk).contains("already open"));
    Region::open(&disk, &region.close());
}

#[test]
fn destroy_removes_only_the_regions_own_files() {
    let disk = SimulatedDisk::new(1);
    let mut region = started(&disk);
    region.fill_file(1, 2);
    region.close();
    let foreign = ["1.wal", "notes.txt"];
    for name in foreign {
        write_file(&disk, &path(name), b"keep").unwrap();
    }
    Wal::destroy(Arc::new(disk.clone()), Path::new(DIR)).unwrap();
    let disk = disk.power_loss();
    assert_eq!(names(&disk, ""), foreign);
    assert!(open(&disk).is_err());
    assert_eq!(Region::create(&disk).store.extent(key(1)), Extent::default());
}

#[test]
fn the_real_disk_and_tmpfs_keep_and_return_space() {
    let mut places = vec![std::env::temp_dir()];
    if cfg!(target_os = "linux") {
        places.push("/dev/shm".into());
    }
    for place in places {
        let root = tempfile::tempdir_in(place).unwrap();
        let dir = root.path().join("nested/region");
        let mut region = Region::create_with(&OsDisk, &dir, options());
        for file in 1..=6 {
            region.append(1, 300);
            region.fill_file(2, file);
        }
        region.append(3, 5 << 20);
        region.check();
        region.commit(vec![region.model.trim(2, usize::MAX)]);
        wait_until("the first file is gone", || !dir.join(log_name(1)).exists());
        region.check();
        let model = region.close();
        let reopened = Wal::open(Arc::new(OsDisk), &dir, options()).unwrap();
        Region::recovered(reopened, &model, model.commits()).close();
        Wal::destroy(Arc::new(OsDisk), &dir).unwrap();
        assert!(OsDisk.list(&dir).unwrap().is_empty());
    }
}
