//! Power loss at random moments, and at every disk operation.

use std::path::Path;
use std::sync::Arc;
use std::thread;

use fastrand::Rng;

use super::harness::*;
use crate::storage::conformance::model::random_changes;
use crate::storage::*;

/// Runs `test` on every `LANES`th number in each of several threads, until it gives false. The
/// runs mostly wait, so this makes them quick.
fn sweep(test: impl Fn(u64) -> bool + Sync) {
    const LANES: u64 = 4;
    thread::scope(|scope| {
        for lane in 0..LANES {
            let test = &test;
            scope.spawn(move || {
                for number in (lane..).step_by(LANES as usize) {
                    println!("trying {number}");
                    if !test(number) {
                        break;
                    }
                }
            });
        }
    });
}

#[test]
fn the_store_agrees_with_its_model_through_restarts_and_power_loss() {
    sweep(|seed| {
        let (mut rng, mut disk) = (Rng::with_seed(seed), SimulatedDisk::new(seed));
        let mut region = Region::create(&disk);
        let mut topics = [0, 1, 2, 3, 4];
        for _ in 0..10 {
            let ending = rng.u8(..4);
            if ending == 0 {
                disk.fail_after(rng.u64(..150));
            }
            let (mut confirmed, mut pending) = (region.model.commits(), Vec::new());
            for _ in 0..rng.usize(..120) {
                pending.push(region.send(random_changes(&mut rng, &region.model, &mut topics)));
                if rng.bool() {
                    confirmed += pending.drain(..).flat_map(Pending::outcome).count();
                }
            }
            if ending < 2 {
                disk = disk.power_loss();
            }
            confirmed += pending.into_iter().flat_map(Pending::outcome).count();
            let model = match ending {
                2 => {
                    region.check();
                    region.close()
                }
                _ => {
                    drop(region.store);
                    region.model
                }
            };
            region = Region::recovered(open(&disk).unwrap(), &model, confirmed);
        }
        seed < 12
    });
}

/// Rolls over, checkpoints, reuses files, moves batches and closes. Gives how many commits were
/// confirmed.
fn live_through_a_move(disk: &SimulatedDisk, region: &mut Region) -> usize {
    let mut confirmed = 0;
    let mut commit = |region: &mut Region, changes| {
        confirmed += usize::from(region.send(changes).outcome().is_ok());
    };
    for _ in 0..5 {
        commit(region, vec![region.model.append(1, 500), region.model.append(2, 530_000)]);
    }
    commit(region, vec![region.model.trim(2, usize::MAX)]);
    let is_moved = || !names(disk, ".wal").contains(&log_name(4));
    wait_until("the files are moved and gone", is_moved);
    // The second roll-over closes a file that is already dead, and that recovery still needs.
    for _ in 0..2 {
        commit(region, vec![region.model.trim(1, 1), region.model.append(2, 530_000)]);
        commit(region, vec![region.model.trim(2, usize::MAX)]);
    }
    _ = wait(region.store.close());
    confirmed
}

#[test]
fn a_crash_at_any_operation_loses_nothing_confirmed() {
    sweep(|operations| {
        let disk = SimulatedDisk::new(operations);
        let mut region = Region::create(&disk);
        disk.fail_after(operations);
        let confirmed = live_through_a_move(&disk, &mut region);
        let crashed = disk.has_crashed();
        assert!(crashed || (operations > 100 && !names(&disk, ".pack").is_empty()));
        for _ in 0..2 {
            let disk = disk.power_loss();
            let mut region = Region::recovered(open(&disk).unwrap(), &region.model, confirmed);
            region.append(1, 10);
            Region::open(&disk.power_loss(), &region.model);
        }
        crashed
    });
}

#[test]
fn a_crash_at_any_operation_of_recovery_loses_nothing_confirmed() {
    for first_crash in (10..130).step_by(12) {
        let disk = SimulatedDisk::new(first_crash);
        let mut region = Region::create(&disk);
        disk.fail_after(first_crash);
        let confirmed = live_through_a_move(&disk, &mut region);
        sweep(|operations| {
            let disk = disk.power_loss();
            disk.fail_after(operations);
            if let Ok((wal, _)) = open(&disk) {
                _ = wait(wal.close());
            }
            let crashed = disk.has_crashed();
            Region::recovered(open(&disk.power_loss()).unwrap(), &region.model, confirmed);
            crashed
        });
    }
}

#[test]
fn a_creation_that_crashed_can_be_repeated_and_one_that_finished_lasts() {
    sweep(|number| {
        let disk = SimulatedDisk::new(number);
        disk.fail_after(number / 8);
        let outcome = Wal::create(Arc::new(disk.clone()), Path::new(DIR), options());
        let disk = disk.power_loss();
        let mut region = match outcome {
            Ok(()) => Region::open(&disk, &Model::default()),
            Err(_) => Region::create(&disk),
        };
        region.append(1, 10);
        Region::open(&disk.power_loss(), &region.model);
        outcome.is_err()
    });
}
