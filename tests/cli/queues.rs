//! `consume --kind` and `--exec`, `dead-letter`, and `produce --delay`.

use rustix::process::Signal;

use crate::support::*;

fn exec(server: &Server, flags: &str, script: &str) -> Process {
    let mut command = server.command(&format!("consume jobs -s work {flags}"));
    Process::start(command.env("PATH", "/usr/bin:/bin").args(["--exec", script]))
}

#[test]
fn a_failing_command_holds_up_its_key_and_ends_as_a_dead_letter() {
    let server = Server::start();
    server.feed("produce jobs --key-separator :", "a:bad\na:two\nb:one\n").ok();
    let script = r#"v=$(cat); echo "$BRAIDMQ_MESSAGE_KEY $v $BRAIDMQ_MESSAGE_ATTEMPT"
        [ "$v" != bad ] || { echo "no good" >&2; exit 3; }"#;
    let ran =
        exec(&server, "--kind keyed --max-attempts 2 --backoff 4s --count 4", script).finish("");
    assert_has(&ran.stderr, &["Attempt 2 at message 0:0"]);
    assert_eq!(ran.ok(), "a bad 1\nb one 1\na bad 2\na two 1\n");

    let shown = server.json("subscription show jobs work");
    assert_eq!((&shown["kind"], &shown["backlog"]), (&"keyed".into(), &0.into()));
    assert_has(&server.ok("dead-letter list jobs work"), &["bad", "exit status: 3: no good"]);
    let letter = server.json_lines("dead-letter list jobs work").remove(0);
    assert_eq!(
        (&letter["id"], &letter["value"], &letter["attempt"]),
        (&"0:0".into(), &"bad".into(), &2.into())
    );

    server.run("dead-letter purge jobs work").fails_with(&["--yes"]);
    assert_eq!(server.json("dead-letter redrive jobs work")["messages"], 1);
    assert_eq!(server.ok("consume jobs -s work --kind keyed --count 1"), "bad\n");
    assert_eq!(server.json("dead-letter purge jobs work --yes")["messages"], 0);
}

#[test]
fn a_value_is_never_part_of_the_command() {
    let server = Server::start();
    server.feed("produce jobs --key $(touch${IFS}key)", "$(touch value); touch value\n").ok();
    assert_eq!(
        exec(&server, "--kind queue --count 1", "cat").finish("").ok(),
        "$(touch value); touch value"
    );
    assert!(!server.path("key").exists() && !server.path("value").exists());
}

#[test]
fn the_lease_is_extended_while_the_command_runs() {
    let server = Server::start();
    server.feed("produce jobs", "slow\n").ok();
    exec(&server, "--kind queue --lease 5s --max-attempts 1 --count 1", "sleep 6").finish("").ok();
    assert_eq!(
        (server.backlog("jobs work"), server.json_lines("dead-letter list jobs work").len()),
        (0, 0)
    );
}

#[test]
fn a_message_that_kills_its_worker_becomes_a_dead_letter() {
    let mut server = Server::on_own_address();
    server.feed("produce jobs", "poison\n").ok();
    for attempt in 1..=3 {
        let flags = "--kind queue --max-attempts 3 --backoff 1ms";
        let ran = exec(&server, flags, "echo $BRAIDMQ_MESSAGE_ATTEMPT; kill -9 $PPID").finish("");
        assert_eq!(ran.stdout, format!("{attempt}\n").as_bytes());
        if attempt == 2 {
            server = server.restart(Signal::KILL);
        }
    }
    eventually("it is a dead letter", || {
        server.json_lines("dead-letter list jobs work").len() == 1
    });
}

#[test]
fn a_signal_stops_the_commands_and_costs_no_attempt() {
    let server = Server::start();
    server.feed("produce jobs", "1\n2\n").ok();
    let mut worker = exec(&server, "--kind queue --concurrency 2", "echo started; sleep 600");
    let lines = worker.lines();
    assert_eq!([lines.next(), lines.next()], ["started", "started"]);
    worker.stop(Signal::TERM).ok();
    let again = server.json_lines("consume jobs -s work --kind queue --count 2");
    assert!(again.iter().all(|message| message["attempt"] == 1), "{again:?}");
}

#[test]
fn printing_takes_exactly_its_count_and_leaves_the_rest() {
    let server = Server::start();
    server.feed("produce jobs --key k", numbers(0..50_000)).ok();
    assert_eq!(server.ok("consume jobs -s work --kind keyed --count 5 --no-ack"), numbers(0..5));
    assert_eq!(server.ok("consume jobs -s work --kind keyed --count 20000"), numbers(0..20_000));
    assert_eq!(
        server.ok("consume jobs -s work --kind keyed --count 30000"),
        numbers(20_000..50_000)
    );
    assert_eq!(server.backlog("jobs work"), 0);
}

#[test]
fn a_delayed_message_comes_after_later_ones() {
    let server = Server::start();
    server.feed("produce jobs --delay 1h", "never\n").ok();
    server.feed("produce jobs --deliver-at 2020-01-01T00:00:00Z", "overdue\n").ok();
    assert_eq!(server.ok("consume jobs -s work --kind queue --count 1"), "overdue\n");
    assert_eq!(server.json("subscription show jobs work")["work"]["delayed"], 1);
}

#[test]
fn a_stream_stops_at_a_failing_command_and_other_kinds_cannot_join_it() {
    let server = Server::start();
    server.feed("produce jobs", "0\n1\n0\n").ok();
    exec(&server, "", "exit $(cat)").finish("").fails_with(&["message 0:1", "--kind keyed"]);
    assert_eq!(server.backlog("jobs work"), 2);
    server.run("consume jobs -s work --kind queue").fails_with(&["is a stream subscription"]);
    server.run("consume jobs -s work --max-attempts 3").fails_with(&["--kind queue"]);
    exec(&server, "", " ").finish("").fails_with(&["the command is empty"]);
    server
        .run("consume jobs -s q --kind queue --no-ack --lease 1s")
        .fails_with(&["cannot be used"]);
    server.run("dead-letter list jobs work").fails_with(&["no dead letters"]);
}

#[test]
fn a_command_that_outlives_its_worker_has_its_whole_input() {
    let server = Server::start();
    server.feed("produce jobs", "x".repeat(1_000_000)).ok();
    let ran = exec(&server, "--kind queue", "kill -9 $PPID; wc -c").finish("");
    assert_eq!(ran.stdout.trim_ascii(), b"1000000");
}

#[test]
fn a_command_whose_lease_is_lost_is_stopped_before_its_key_goes_on() {
    let server = Server::on_own_address();
    server.feed("produce jobs --key a", "1\n").ok();
    let script = r#"trap 'echo stopped; exit 1' TERM; echo started; sleep 600 & wait"#;
    let mut worker =
        exec(&server, "--kind keyed --concurrency 4 --lease 12s --backoff 1ms", script);
    let lines = worker.lines();
    assert_eq!(lines.next(), "started");
    let _server = server.restart(Signal::TERM);
    assert_eq!([lines.next(), lines.next()], ["stopped", "started"]);
    worker.stop(Signal::TERM).ok();
}
