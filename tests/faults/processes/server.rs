//! The real binary, on a real directory.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::rc::Rc;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::task::spawn_local;

use crate::network::Line;
use crate::running::binary;

#[derive(Clone, Copy)]
pub enum Port {
    Native,
    Pulsar,
    Http,
}

pub struct Server {
    dir: TempDir,
    /// Arguments for the shell's `ulimit`, one limit each.
    limits: &'static [&'static str],
    flags: String,
    process: RefCell<Option<Child>>,
    addresses: Cell<Option<[SocketAddr; 3]>>,
}

/// What a process takes, as Linux counts it.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub memory_kib: u64,
    pub peak_memory_kib: u64,
    pub descriptors: u64,
    pub disk_kib: u64,
}

impl Server {
    pub async fn start(flags: &str, limits: &'static [&'static str]) -> Rc<Self> {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (flags, process, addresses) = (flags.into(), None.into(), None.into());
        let server = Self { dir, limits, flags, process, addresses };
        server.boot().await;
        Rc::new(server)
    }

    pub async fn boot(&self) {
        let limits: String = self.limits.iter().map(|limit| format!("ulimit {limit}; ")).collect();
        let log = File::options().create(true).append(true).open(self.log_file()).unwrap();
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("{limits} exec \"$@\""), "sh", &binary()]);
        command.args(["serve", "--json", "--data-dir", "data"]).args(self.flags.split_whitespace());
        for listener in ["--listen", "--pulsar-listen", "--http-listen"] {
            command.args([listener, "127.0.0.1:0"]);
        }
        command.current_dir(self.dir.path()).stdout(Stdio::piped()).stderr(log).kill_on_drop(true);
        let mut process = command.spawn().unwrap();

        let (mut lines, mut text) =
            (BufReader::new(process.stdout.take().unwrap()).lines(), String::new());
        let ready: serde_json::Value = loop {
            let line = lines.next_line().await.unwrap();
            text += &line.unwrap_or_else(|| panic!("the server did not start:\n{}", self.log()));
            if let Ok(ready) = serde_json::from_str(&text) {
                break ready;
            }
        };
        let address =
            |field| ready[field].as_str().unwrap().split_once("://").unwrap().1.parse().unwrap();
        self.addresses.set(Some(["url", "pulsar_url", "http_url"].map(address)));
        self.process.replace(Some(process));
    }

    pub fn address(&self, port: Port) -> Option<SocketAddr> {
        Some(self.addresses.get()?[port as usize])
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn kill(&self) {
        // Its ports may go to another program now.
        self.addresses.set(None);
        self.pid();
        self.process.take().unwrap().kill().await.unwrap();
    }

    /// An address that leads over `line` to whichever process is the server.
    pub async fn proxy(self: &Rc<Self>, port: Port, line: Rc<Line>) -> SocketAddr {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, server) = (listener.local_addr().unwrap(), Rc::clone(self));
        spawn_local(async move {
            let relaying = async {
                while let Ok((client, _)) = listener.accept().await {
                    let Some(target) = server.address(port) else { continue };
                    let Ok(socket) = TcpStream::connect(target).await else { continue };
                    let _ = (client.set_nodelay(true), socket.set_nodelay(true));
                    line.relay(client, socket);
                }
            };
            // It keeps the port until a killed client has stopped dialling it.
            let abandoned = async {
                line.severed().await;
                tokio::time::sleep(std::time::Duration::from_secs(90)).await;
            };
            tokio::select! {
                () = relaying => {}
                () = abandoned => {}
            }
        });
        address
    }

    pub fn usage(&self) -> Usage {
        let process = PathBuf::from(format!("/proc/{}", self.pid().as_raw_nonzero()));
        let status = std::fs::read_to_string(process.join("status")).unwrap();
        let kib = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.trim_end_matches("kB").trim().parse().unwrap()
        };
        Usage {
            memory_kib: kib("VmRSS:"),
            peak_memory_kib: kib("VmHWM:"),
            descriptors: process.join("fd").read_dir().unwrap().count() as u64,
            disk_kib: size(&self.dir.path().join("data")) >> 10,
        }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log_file()).unwrap()
    }

    fn log_file(&self) -> PathBuf {
        self.dir.path().join("log")
    }

    fn pid(&self) -> Pid {
        let mut process = self.process.borrow_mut();
        let process = process.as_mut().unwrap();
        if let Some(status) = process.try_wait().unwrap() {
            panic!("the server ended by itself, {status}:\n{}", self.log());
        }
        Pid::from_raw(process.id().unwrap() as i32).unwrap()
    }
}

/// Files come and go meanwhile.
fn size(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
