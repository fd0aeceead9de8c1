//! Pulsar's official Python client, in a process that does only as it is told.

use std::process::Stdio;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/puppet.py");

pub struct Puppet(UnboundedSender<Value>);

/// Dropping it kills the process.
pub struct Reports {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Report {
    Sent {
        sent: usize,
        is_confirmed: bool,
    },
    /// `consumer` is an index of the groups, and `received` is the ticket to settle it with.
    Received {
        received: u64,
        consumer: usize,
        value: String,
    },
}

impl Puppet {
    /// Opens a producer on each topic, and a consumer for each topic and subscription. The
    /// subscription's name is its type. `credentials` are none, or a token and a CA file.
    pub async fn start(
        url: &str,
        groups: &[(&str, &str)],
        credentials: &[&str],
    ) -> (Self, Reports) {
        let python = std::env::var("BRAIDMQ_PYTHON")
            .expect("BRAIDMQ_PYTHON names a Python that has pulsar-client");
        let mut command = Command::new(python);
        command.args(["-B", SCRIPT, url, &json!(groups).to_string()]).args(credentials);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().unwrap();
        let (mut input, mut output) =
            (process.stdin.take().unwrap(), process.stdout.take().unwrap());
        // One empty line says that everything is open.
        assert_eq!(output.read_u8().await.ok(), Some(b'\n'), "the Python client did not start");

        let (orders, mut queued) = unbounded_channel::<Value>();
        tokio::spawn(async move {
            while let Some(order) = queued.recv().await {
                let _ = input.write_all(format!("{order}\n").as_bytes()).await;
            }
        });
        (Self(orders), Reports { process, lines: BufReader::new(output).lines() })
    }

    pub fn send(&self, number: usize, topic: &str, key: &str, value: &str) {
        self.order(json!({"send": number, "topic": topic, "key": key, "value": value}));
    }

    pub fn settle(&self, ticket: u64, acks: bool) {
        self.order(json!({"settle": ticket, "acks": acks}));
    }

    pub fn close(&self) {
        self.order(json!({"close": true}));
    }

    fn order(&self, order: Value) {
        let _ = self.0.send(order);
    }
}

impl Reports {
    /// `None` once it has closed.
    pub async fn next(&mut self) -> Option<Report> {
        let Some(line) = self.lines.next_line().await.unwrap() else {
            assert!(self.process.wait().await.unwrap().success());
            return None;
        };
        Some(serde_json::from_str(&line).unwrap())
    }
}
