//! Running the binary. Commands are written as one string, split at spaces.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn braidmq(dir: &Path, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_braidmq"));
    command.current_dir(dir).env_clear().args(words.split_whitespace());
    command.env("BRAIDMQ_HTTP_LISTEN", "127.0.0.1:0").env("BRAIDMQ_PULSAR_LISTEN", "127.0.0.1:0");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    /// Its stdout, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn fails_with(&self, parts: &[&str]) {
        assert!(matches!(self.status.code(), Some(1 | 2)), "{}: {}", self.status, self.stderr);
        assert_has(&self.stderr, parts);
    }
}

/// A process that is killed when the test ends.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        self.0.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    /// Follows its stdout from now on.
    pub fn lines(&mut self) -> Lines {
        let stdout = BufReader::new(self.0.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            stdout.lines().try_for_each(|line| sender.send(line.ok()?).ok())
        });
        Lines(lines)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits without reading its output.
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }

    pub fn finish(&mut self, input: impl AsRef<[u8]>) -> Finished {
        let (stdin, input) = (self.0.stdin.take(), input.as_ref().to_vec());
        // A command that fails early leaves its input unread.
        std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
        let (stdout, stderr) = (collect(self.0.stdout.take()), collect(self.0.stderr.take()));
        let status = self.wait();
        let stderr = String::from_utf8(stderr.join().unwrap()).unwrap();
        Finished { status, stdout: stdout.join().unwrap(), stderr }
    }

    pub fn stop(&mut self, signal: Signal) -> Finished {
        self.signal(signal);
        self.finish("")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> std::thread::JoinHandle<Vec<u8>> {
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.map(|mut pipe| pipe.read_to_end(&mut bytes)).transpose().unwrap();
        bytes
    })
}

pub struct Lines(Receiver<String>);

impl Lines {
    #[track_caller]
    pub fn next(&self) -> String {
        self.0.recv_timeout(PATIENCE).expect("another line")
    }
}

pub struct Server {
    pub process: Process,
    pub url: String,
    pub banner: String,
    dir: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::with("")
    }

    pub fn with(flags: &str) -> Self {
        Self::launch(TempDir::new().unwrap(), &format!("--listen 127.0.0.1:0 {flags}"), &[])
    }

    /// Where no other test can take its port while it is down.
    pub fn on_own_address() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(2);
        let last = if cfg!(target_os = "linux") { NEXT.fetch_add(1, Relaxed) } else { 1 };
        Self::launch(TempDir::new().unwrap(), &format!("--listen 127.0.0.{last}:0"), &[])
    }

    pub fn launch(dir: TempDir, flags: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = braidmq(dir.path(), &format!("serve --wal-file-size 4MiB {flags}"));
        let mut process = Process::start(command.envs(variables.iter().copied()));
        let lines = process.lines();
        let mut banner = String::new();
        while !banner.contains("Durability") {
            banner += &(lines.next() + "\n");
        }
        let url = banner.split_whitespace().find(|word| word.contains("://"));
        Self { process, url: url.unwrap().into(), banner, dir }
    }

    /// Stops it with `signal`, and starts it again on the same address and data.
    pub fn restart(mut self, signal: Signal) -> Self {
        self.process.stop(signal);
        let flags = format!("--listen {}", self.address());
        Self::launch(self.dir, &flags, &[])
    }

    /// Starts it on the same data once it has stopped. Another socket may have its port by now.
    pub fn start_again(self) -> Self {
        Self::launch(self.dir, "--listen 127.0.0.1:0", &[])
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// A path in the directory where the server and its clients run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = braidmq(self.dir.path(), words);
        command.env("BRAIDMQ_URL", &self.url);
        command
    }

    pub fn spawn(&self, words: &str) -> Process {
        Process::start(&mut self.command(words))
    }

    pub fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> Finished {
        self.spawn(words).finish(input)
    }

    pub fn run(&self, words: &str) -> Finished {
        self.feed(words, "")
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        self.run(words).ok()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{words} --json"))).unwrap()
    }

    #[track_caller]
    pub fn json_lines(&self, words: &str) -> Vec<Value> {
        let lines = self.ok(&format!("{words} --json"));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `target` is a topic and a subscription.
    pub fn backlog(&self, target: &str) -> u64 {
        self.json(&format!("subscription show {target}"))["backlog"].as_u64().unwrap()
    }

    pub fn members(&self, target: &str) -> usize {
        self.json(&format!("subscription show {target}"))["members"].as_array().unwrap().len()
    }
}
