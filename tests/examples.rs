//! Each example runs and prints what it promises. `cargo test` builds them first.

use std::path::Path;
use std::time::Duration;

fn assert_prints(example: &str, expected: &str) {
    let path = Path::new(env!("CARGO_BIN_EXE_braidmq")).with_file_name("examples").join(example);
    assert!(path.exists(), "{} is missing; run `cargo build --examples`", path.display());
    let run = assert_cmd::Command::new(path).timeout(Duration::from_secs(60)).assert().success();
    let printed = String::from_utf8_lossy(&run.get_output().stdout);
    assert!(printed.contains(expected), "{printed}");
}

#[test]
fn quickstart() {
    assert_prints("quickstart", "paid 1250 cents\nmessage 0:1: paid 499 cents\nbacklog: 0");
}

#[test]
fn group() {
    assert_prints("group", "the remaining 99; backlog: 0");
}

#[test]
fn jobs() {
    // Different orders' jobs may come in any order.
    assert_prints("jobs", "ship, attempt 1\ndead letter 0:2: unknown step");
}

#[test]
fn actor() {
    assert_prints("actor", "total: 42");
}

#[test]
fn scaling() {
    assert_prints("scaling", "8 workers read 3 segments, and kept 100 keys in order");
}

#[test]
fn namespace() {
    assert_prints("namespace", "alarm from plant/sensors/oven");
}

#[test]
fn resume() {
    assert_prints("resume", "billing is Detached, with a backlog of");
}
