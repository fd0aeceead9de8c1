//! A system's process on loopback, in a directory of its own.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::systems::{Contestant, System};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const POLL_INTERVAL: Duration = Duration::from_micros(500);
const OUTPUT: &str = "output.log";

/// A contestant's program.
#[derive(Clone)]
pub struct Binary {
    pub contestant: Contestant,
    path: PathBuf,
}

impl Binary {
    /// `None` if its variable is not set and it is not on the path.
    pub fn find(contestant: Contestant) -> Result<Option<Self>> {
        let (variable, name) = contestant.binary();
        let search = std::env::var_os("PATH").unwrap_or_default();
        let on_path =
            || std::env::split_paths(&search).map(|dir| dir.join(name)).find(|it| it.is_file());
        let Some(path) = std::env::var_os(variable).map(PathBuf::from).or_else(on_path) else {
            return Ok(None);
        };
        ensure!(path.is_file(), "{variable} names {}, which is not a file", path.display());
        Ok(Some(Self { contestant, path: std::path::absolute(path)? }))
    }

    pub fn version(&self) -> Result<String> {
        let output = Command::new(&self.path).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {}", self.path.display()))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut words = text.split_whitespace().map(|word| word.trim_start_matches(['v', '=']));
        let version = words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        Ok(version.with_context(|| format!("{} gave no version", self.path.display()))?.into())
    }
}

/// Killed on drop, and its data removed.
pub struct Server<S> {
    pub system: S,
    command: Command,
    process: Option<Child>,
    port: u16,
    dir: TempDir,
}

impl<S: System> Server<S> {
    pub fn start(binary: &Binary, scratch: &Path) -> Result<Self> {
        let dir = tempfile::tempdir_in(scratch)?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let system = S::new(port, binary.contestant.is_durable());
        let (mut command, output) = (Command::new(&binary.path), dir.path().join(OUTPUT));
        let output = File::create(output)?;
        command.current_dir(&dir).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        system.configure(&mut command, dir.path())?;
        let mut server = Self { system, command, process: None, port, dir };
        server.boot()?;
        Ok(server)
    }
}

impl<S> Server<S> {
    /// Returns once it listens.
    pub fn boot(&mut self) -> Result<()> {
        let (started, process) = (Instant::now(), self.process.insert(self.command.spawn()?));
        while !is_listening(self.port) {
            ensure!(
                process.try_wait()?.is_none() && started.elapsed() < PATIENCE,
                "the server did not start:\n{}",
                std::fs::read_to_string(self.dir.path().join(OUTPUT))?
            );
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Returns once its port is closed, which with io_uring is some time after the process ends.
    pub fn crash(&mut self) -> Result<()> {
        self.kill();
        let killed = Instant::now();
        while is_listening(self.port) {
            ensure!(killed.elapsed() < PATIENCE, "the killed server's port stays open");
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }

    /// `VmRSS` is the present and `VmHWM` the peak.
    pub fn memory_mib(&self, field: &str) -> Result<f64> {
        Ok(kibibytes(&self.read_proc("status")?, field)? / 1024.0)
    }

    /// User and system time, which Linux reports in hundredths of a second.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = self.read_proc("stat")?;
        let (_, after_name) = stat.rsplit_once(") ").context("a process has no name")?;
        let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<f64>);
        Ok(ticks.sum::<Result<f64, _>>()? / 100.0)
    }

    fn read_proc(&self, name: &str) -> Result<String> {
        let id = self.process.as_ref().context("the server is not running")?.id();
        Ok(std::fs::read_to_string(format!("/proc/{id}/{name}"))?)
    }
}

impl<S> Drop for Server<S> {
    fn drop(&mut self) {
        self.kill();
    }
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// A field of `/proc/meminfo` or of a process's `status`.
pub fn kibibytes(text: &str, field: &str) -> Result<f64> {
    let mut words =
        text.split_whitespace().skip_while(|word| word.strip_suffix(':') != Some(field));
    Ok(words.nth(1).with_context(|| format!("Linux reports no {field}"))?.parse()?)
}
