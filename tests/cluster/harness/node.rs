//! One node's addresses, and the process that has them.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;

use super::eventually;
use super::link::Link;
use crate::cli::Process;

pub struct Node {
    /// Its native address.
    pub name: String,
    pub pulsar_address: String,
    pub http_address: String,
    pub to_etcd: Link,
    pub to_store: Link,
    log_file: PathBuf,
    process: RefCell<Option<Process>>,
    is_live: Cell<bool>,
}

impl Node {
    pub async fn new(
        host: Ipv4Addr,
        number: u16,
        dir: &Path,
        etcd: SocketAddr,
        store: SocketAddr,
    ) -> Self {
        let [name, pulsar_address, http_address] =
            [17650, 16650, 17680].map(|first| format!("{host}:{}", first + number));
        Self {
            name,
            pulsar_address,
            http_address,
            to_etcd: Link::to(etcd).await,
            to_store: Link::to(store).await,
            log_file: dir.join(format!("node-{number}.log")),
            process: None.into(),
            is_live: false.into(),
        }
    }

    pub fn variables(&self) -> [(&str, String); 5] {
        [
            ("BRAIDMQ_LISTEN", self.name.clone()),
            ("BRAIDMQ_PULSAR_LISTEN", self.pulsar_address.clone()),
            ("BRAIDMQ_HTTP_LISTEN", self.http_address.clone()),
            ("BRAIDMQ_ETCD", self.to_etcd.url()),
            ("BRAIDMQ_S3_ENDPOINT", self.to_store.url()),
        ]
    }

    /// Returns once it has printed its addresses.
    pub async fn boot(&self, mut command: Command) {
        let banner = self.log_file.with_extension("out");
        let log = File::options().create(true).append(true).open(&self.log_file).unwrap();
        command.stdout(File::create(&banner).unwrap()).stderr(log);
        assert!(self.process.replace(Some(Process::start(&mut command))).is_none());
        eventually("a node starts", async || {
            self.assert_runs();
            std::fs::read_to_string(&banner).unwrap().contains(&self.http_address)
        })
        .await;
        self.is_live.set(true);
    }

    pub fn is_live(&self) -> bool {
        self.is_live.get()
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.process.take();
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub async fn stop(&self) {
        self.signal(Signal::TERM);
        eventually("a node stops", async || self.status().is_some()).await;
        assert!(self.status().unwrap().success(), "{} stopped with {:?}", self.name, self.status());
        self.process.take();
    }

    pub fn assert_runs(&self) {
        assert_eq!(self.status(), None, "{} ended by itself", self.name);
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log_file).unwrap_or_default()
    }

    fn signal(&self, signal: Signal) {
        self.assert_runs();
        self.process.borrow().as_ref().unwrap().signal(signal);
        self.is_live.set(signal == Signal::CONT);
    }

    fn status(&self) -> Option<ExitStatus> {
        self.process.borrow_mut().as_mut().expect("it was started").0.try_wait().unwrap()
    }
}
