//! Starting, configuring and stopping the server.

use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{Finished, Process, Server, assert_has, braidmq};

fn with_config(text: impl AsRef<[u8]>) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("server.toml"), text).unwrap();
    dir
}

fn try_to_serve(dir: &TempDir, flags: &str) -> Finished {
    Process::start(&mut braidmq(dir.path(), &format!("serve {flags}"))).finish("")
}

#[test]
fn it_says_where_it_is_and_a_signal_drains_it() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::on_own_address();
        assert_has(&server.banner, &["braid://127.0.0.", "/braidmq-data", "synced to disk"]);
        server.feed("produce orders", "paid\n").ok();
        server.process.stop(signal).ok();
        server.run("topic list").fails_with(&["cannot connect", "braidmq serve", "--url"]);
    }
}

#[test]
fn scripts_get_the_address_as_json() {
    let dir = TempDir::new().unwrap();
    let mut server = Process::start(&mut braidmq(dir.path(), "serve --listen 127.0.0.1:0 --json"));
    let ready: serde_json::Value = serde_json::from_str(&server.lines().next()).unwrap();
    let list = format!("topic list --url {}", ready["url"].as_str().unwrap());
    Process::start(&mut braidmq(dir.path(), &list)).finish("").ok();
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let variable = [("BRAIDMQ_DATA_DIR", "from-variable")];
    for (flag, variables, winner) in [
        ("", &[][..], "from-file"),
        ("", &variable, "from-variable"),
        ("--data-dir from-flag", &variable, "from-flag"),
    ] {
        let dir = with_config("data-dir = 'from-file'\nlisten = 'localhost:0'");
        let server = Server::launch(dir, &format!("--config server.toml {flag}"), variables);
        assert_has(&server.banner, &[winner]);
        assert!(server.path(winner).is_dir());
    }
}

#[test]
fn the_file_takes_every_kind_of_value_as_windows_saves_it() {
    let text = "\u{feff}listen = '127.0.0.1:0'
        grace_period = '1m 30s'
        handover-deadline = '500ms'
        cache-size = '8 MB'
        max-message-size = 10
        max-connections = 50
        max-topics = 1
        auto-create-topics = false
        autoscale-interval = '1s'
        autoscale-split-messages-per-second = 1_000
        autoscale-split-bytes-per-second = '1MiB'
        autoscale-split-cooldown = '1h'
        autoscale-merge-cooldown = '7d'
        threads = 2
        [topic-defaults]
        retention.ms = '1h'
        'segments.min' = 2";
    let server =
        Server::launch(with_config(text.replace('\n', "\r\n")), "--config server.toml", &[]);
    server.run("produce orders").fails_with(&["does not exist"]);
    server.ok("topic create orders");
    server.run("topic create another").fails_with(&["limit of 1"]);
    server.feed("produce orders", "12345678901").fails_with(&["limit of 10 bytes"]);
    let attributes = &server.json("topic show orders")["attributes"];
    assert_eq!([&attributes["retention.ms"], &attributes["segments.min"]], ["3600000", "2"]);
}

#[test]
fn a_bad_file_is_explained() {
    for (text, explanation) in [
        ("grace-perod = '5s'", r#"the nearest is "grace-period""#),
        ("wal_size = '5MiB'", r#"the nearest is "wal_file_size""#),
        ("grace-period = 60", r#"grace-period: "60" is not a duration"#),
        ("data-dir = 'a'\ndata_dir = 'b'", "set twice"),
        ("threads = 1\nkeep-alive = 5s", "line 2 is not valid TOML"),
        ("threads\u{a0}= 1", r"it has \u{a0}"),
        ("keep-alive = “5s”", "not a plain space or quote"),
        ("topic-defaults = ['colour=red']", "is not a topic attribute"),
    ] {
        try_to_serve(&with_config(text), "--listen 127.0.0.1:0 --config server.toml")
            .fails_with(&[explanation]);
    }
}

#[test]
fn a_file_in_another_encoding_is_explained() {
    let flags = "--listen 127.0.0.1:0 --config server.toml";
    try_to_serve(&with_config(b"\xff\xfe#\0"), flags).fails_with(&["server.toml", "UTF-16"]);
    try_to_serve(&with_config(b"\n# caf\xe9"), flags).fails_with(&["line 2 is not UTF-8"]);
}

#[test]
fn bad_flags_and_variables_are_named() {
    let dir = TempDir::new().unwrap();
    let serve = |flags| try_to_serve(&dir, &format!("--listen 127.0.0.1:0 {flags}"));
    serve("--config missing.toml").fails_with(&["missing.toml"]);
    serve("--cache-size lots").fails_with(&["--cache-size", "not a size"]);
    serve("--wal-file-size 4KiB").fails_with(&["1 MiB"]);
    let mut command = braidmq(dir.path(), "serve --listen 127.0.0.1:0");
    let refused = Process::start(command.env("BRAIDMQ_THREADS", "many")).finish("");
    refused.fails_with(&["BRAIDMQ_THREADS"]);
}

#[test]
fn a_second_server_gets_neither_the_port_nor_the_directory() {
    let server = Server::start();
    let same_port = format!("serve --data-dir other --listen {}", server.address());
    server.run(&same_port).fails_with(&["cannot listen", server.address()]);
    server.run("serve --listen 127.0.0.1:0").fails_with(&["in use by another"]);
    server.feed("produce orders", "paid\n").ok();
}

#[test]
fn a_newer_format_is_refused() {
    let mut server = Server::start();
    server.process.stop(Signal::TERM).ok();
    fs::write(server.path("braidmq-data/format-version"), "braidmq 999\n").unwrap();
    server.run("serve --listen 127.0.0.1:0").fails_with(&["format version 999"]);
}

#[test]
fn every_setting_is_documented() {
    let help = try_to_serve(&TempDir::new().unwrap(), "--help").ok();
    let page = include_str!("../../docs/configuration.md");
    let flags = help.split_whitespace().filter_map(|word| word.strip_prefix("--"));
    for name in flags.filter(|name| {
        !["config", "help", "url", "json", "token", "token-file", "ca-file"].contains(name)
    }) {
        assert_has(page, &[&format!("| `{name}` |")]);
    }
}
