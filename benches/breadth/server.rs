//! A `braidmq serve` process on loopback, in a directory of its own.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use braidmq::{Client, ClientBuilder};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_braidmq");

/// Killed on drop.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Server {
    process: Option<Process>,
    port: u16,
    pub http_port: u16,
    pub pulsar_port: u16,
    /// Its own, which clients must trust, if it speaks TLS.
    pub certificate: Option<PathBuf>,
    dir: TempDir,
}

/// Under the build directory, because the system's temporary one may be in memory.
pub fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

impl Server {
    pub fn start() -> Result<Self> {
        Self::with_tls(false)
    }

    pub fn with_tls(has_tls: bool) -> Result<Self> {
        let mut server = Self {
            process: None,
            port: free_port()?,
            http_port: free_port()?,
            pulsar_port: free_port()?,
            certificate: None,
            dir: scratch()?,
        };
        if has_tls {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
            let file = server.certificate.insert(server.dir.path().join("tls.crt"));
            std::fs::write(&file, made.cert.pem())?;
            std::fs::write(file.with_extension("key"), made.signing_key.serialize_pem())?;
        }
        server.restart()?;
        Ok(server)
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it runs, and returns once it serves again.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut command = Command::new(BINARY);
        if let Some(file) = &self.certificate {
            command
                .env("BRAIDMQ_TLS_CERT", file)
                .env("BRAIDMQ_TLS_KEY", file.with_extension("key"));
        }
        command.env("BRAIDMQ_PULSAR_LISTEN", format!("127.0.0.1:{}", self.pulsar_port));
        command.env("BRAIDMQ_HTTP_LISTEN", format!("127.0.0.1:{}", self.http_port));
        command.args(["serve", "--listen", &format!("127.0.0.1:{}", self.port), "--data-dir"]);
        let child = command
            .arg(self.dir.path().join("data"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let url = self.url();
        let output = self.process.insert(Process(child)).0.stdout.as_mut().context("no output")?;
        let is_ready =
            BufReader::new(output).lines().map_while(Result::ok).any(|line| line.contains(&url));
        ensure!(is_ready, "the server did not start");
        Ok(())
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(self
            .certificate
            .iter()
            .fold(Client::connect(self.url()), ClientBuilder::ca_file)
            .await?)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments.split(' ')).env("BRAIDMQ_URL", self.url()).stderr(Stdio::null());
        command.envs(self.certificate.iter().map(|file| ("BRAIDMQ_CA_FILE", file)));
        command
    }

    pub fn disk_mib(&self) -> f64 {
        size_of_tree(self.dir.path()) as f64 / f64::from(1 << 20)
    }

    pub fn url(&self) -> String {
        let scheme = if self.certificate.is_some() { "braids" } else { "braid" };
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    pub fn usage(&self) -> Result<Usage> {
        Ok(Usage(self.process.as_ref().context("the server is not running")?.0.id()))
    }
}

/// What the process with this id uses.
pub struct Usage(pub u32);

impl Usage {
    /// `VmRSS` is the present and `VmHWM` the peak.
    pub fn memory_mib(&self, field: &str) -> Result<f64> {
        let status = self.proc_file("status")?;
        let line = status.lines().find(|line| line.starts_with(field));
        Ok(line
            .and_then(|line| line.split_whitespace().nth(1))
            .context("no such field")?
            .parse::<f64>()?
            / 1024.0)
    }

    /// User and system time, which Linux reports in hundredths of a second.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = self.proc_file("stat")?;
        let ticks =
            stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok(ticks / 100.0)
    }

    fn proc_file(&self, name: &str) -> Result<String> {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.0))
            .context("this measurement needs Linux")
    }
}

/// Files come and go while it looks, so one that has gone counts as nothing.
fn size_of_tree(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of_tree(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
