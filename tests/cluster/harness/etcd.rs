//! An etcd of one member, which a test may kill and freeze.

use std::cell::RefCell;
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use super::{eventually, finish};
use crate::cli::Process;

pub struct Etcd {
    pub address: SocketAddr,
    dir: PathBuf,
    process: RefCell<Option<Process>>,
}

impl Etcd {
    pub async fn start(host: Ipv4Addr, dir: &Path) -> Self {
        let etcd = Self { address: (host, 12379).into(), dir: dir.into(), process: None.into() };
        etcd.boot().await;
        etcd
    }

    pub async fn boot(&self) {
        let (clients, peers) = (self.url(), format!("http://{}:12380", self.address.ip()));
        let flags = format!(
            "--data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients} \
             --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} \
             --initial-cluster default={peers}"
        );
        let log = File::options().create(true).append(true).open(self.dir.join("etcd.log"));
        let mut command = Command::new("etcd");
        command.current_dir(&self.dir).args(flags.split_whitespace()).stderr(log.unwrap());
        self.process.replace(Some(Process::start(&mut command)));
        eventually("etcd has a leader", async || {
            let mut curl = Command::new("curl");
            curl.args(["-sf", "--noproxy", "*", "--max-time", "5", &format!("{clients}/health")]);
            finish(curl, "").await.status.success()
        })
        .await;
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn kill(&self) {
        self.process.take().expect("etcd runs");
    }

    pub fn signal(&self, signal: Signal) {
        self.process.borrow().as_ref().expect("etcd runs").signal(signal);
    }
}
