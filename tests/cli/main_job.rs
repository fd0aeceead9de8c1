//! Keyed lines go through `produce` to a group of `consume` processes, while the server is killed.

use std::fs::{self, File};
use std::ops::Range;

use rustix::process::Signal;

use crate::support::{Process, Server, eventually};

const LINES: usize = 300_000;
const KEYS: usize = 500;

fn keyed_lines(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("key-{}:{number}\n", number % KEYS)).collect()
}

/// Every line is there, and none came before an earlier one of its key. Repeats are allowed.
fn assert_complete_and_in_key_order(printed: &str) {
    let mut next: Vec<usize> = (0..KEYS).collect();
    for number in printed.lines().map(|line| line.parse::<usize>().unwrap()) {
        let expected = &mut next[number % KEYS];
        assert!(number <= *expected, "{number} overtook {expected}");
        *expected = (number + KEYS).max(*expected);
    }
    assert!(next.iter().all(|next| *next >= LINES), "lines are missing");
}

#[test]
fn nothing_is_lost_doubled_or_reordered_by_a_kill() {
    let server = Server::on_own_address();
    server.ok("topic create orders --segments 2");
    server.ok("consume orders -s billing --count 0");
    let output = server.path("output");
    let consumers = ["a", "b", "c"].map(|name| {
        let shared_file = File::options().create(true).append(true).open(&output).unwrap();
        let words = format!("consume orders -s billing --name {name}");
        Process::start(server.command(&words).stdout(shared_file))
    });
    eventually("all have joined", || server.members("orders billing") == 3);

    let mut producer = server.spawn("produce orders --key-separator :");
    producer.write(keyed_lines(0..LINES / 3));
    eventually("delivery is under way", || fs::metadata(&output).unwrap().len() > 0);
    producer.write(keyed_lines(LINES / 3..LINES / 2));
    // Frozen first, so that it dies with publishes unanswered.
    server.process.signal(Signal::STOP);
    producer.write(keyed_lines(LINES / 2..LINES / 2 + 10_000));
    let server = server.restart(Signal::KILL);
    producer.finish(keyed_lines(LINES / 2 + 10_000..LINES)).ok();

    eventually("the backlog is drained", || server.backlog("orders billing") == 0);
    for mut consumer in consumers {
        consumer.stop(Signal::TERM).ok();
    }
    assert_complete_and_in_key_order(&fs::read_to_string(output).unwrap());
    let stored = server.ok("read orders");
    assert_complete_and_in_key_order(&stored);
    assert_eq!(stored.lines().count(), LINES);
}
