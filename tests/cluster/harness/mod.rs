//! A cluster for one test: its own loopback address, etcd, bucket prefix and nodes.

mod bucket;
mod etcd;
mod link;
mod node;
mod using;
mod watching;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

pub use self::bucket::Bucket;
pub use self::etcd::Etcd;
pub use self::link::{Link, tap};
pub use self::node::Node;
pub use self::using::{finish, insist, members, publish, read, receive, text};
use crate::running::{binary, on_one_thread};

/// The shortest that a node takes. A test that waits for a takeover uses it.
pub const LEASE: Duration = Duration::from_secs(2);
/// Only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// Three, and one that may join.
const NODES: u16 = 4;

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub etcd: Etcd,
    pub bucket: Bucket,
    pub host: Ipv4Addr,
    /// With one, the test's own clients use TLS too, and trust `cert.pem`.
    pub token: Option<String>,
    /// Given to each node as variables, so that a flag overrides them.
    settings: RefCell<BTreeMap<String, String>>,
    dir: TempDir,
}

impl Cluster {
    /// Three nodes that notice a failure soon.
    pub async fn start() -> Self {
        let cluster = Self::prepare().await;
        cluster.hurry();
        cluster.boot_three().await;
        cluster
    }

    /// With etcd running, and no node yet.
    pub async fn prepare() -> Self {
        let dir = TempDir::with_prefix_in("cluster-", env!("CARGO_TARGET_TMPDIR")).unwrap();
        let host = own_host();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
        let bucket = Bucket::from_environment(format!("{host}-{now}"));
        let etcd = Etcd::start(host, dir.path()).await;
        let mut nodes = Vec::new();
        for number in 0..NODES {
            nodes.push(Node::new(host, number, dir.path(), etcd.address, bucket.address).await);
        }
        let cluster =
            Self { nodes, etcd, bucket, host, token: None, settings: RefCell::default(), dir };
        cluster.set("bucket", cluster.bucket.url());
        cluster.set("s3-access-key", &cluster.bucket.access_key);
        cluster.set("s3-secret-key", &cluster.bucket.secret_key);
        if let Ok(filter) = std::env::var("BRAIDMQ_LOG") {
            cluster.set("log", filter);
        }
        cluster
    }

    /// For the nodes that start from now on.
    pub fn set(&self, setting: &str, value: impl ToString) {
        let variable = format!("BRAIDMQ_{}", setting.to_uppercase().replace('-', "_"));
        self.settings.borrow_mut().insert(variable, value.to_string());
    }

    pub fn hurry(&self) {
        self.set("lease", format!("{LEASE:?}"));
        self.set("keep-alive", "500ms");
    }

    /// All at once, so that they race to found the cluster.
    pub async fn boot_three(&self) {
        join_all(self.nodes[..3].iter().map(|node| self.boot(node))).await;
        self.balanced().await;
    }

    pub async fn boot(&self, node: &Node) {
        node.boot(self.serve(node, "")).await;
    }

    /// The command that starts `node`.
    pub fn serve(&self, node: &Node, flags: &str) -> Command {
        self.with_settings(&format!("serve --json {flags}"), node)
    }

    pub fn with_settings(&self, words: &str, node: &Node) -> Command {
        let mut command = self.command(words);
        command.envs(node.variables()).envs(&*self.settings.borrow());
        command
    }

    /// The binary, in the test's directory and with an empty environment.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(binary());
        command.current_dir(self.dir.path()).env_clear().args(words.split_whitespace());
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The nodes that run and are not frozen.
    pub fn live(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_live())
    }

    pub fn other_than(&self, node: &Node) -> &Node {
        self.live().find(|other| other.name != node.name).expect("another node runs")
    }

    /// Every node's log as one, in order of time.
    pub fn log(&self) -> String {
        let mut lines = Vec::new();
        for (node, log) in self.nodes.iter().map(|node| (node, node.log())) {
            lines.extend(log.lines().map(|line| format!("{line} [{}]\n", node.name)));
        }
        lines.sort();
        lines.concat()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() || log.contains("panicked") {
            self.dir.disable_cleanup(true);
            let last: Vec<_> = log.lines().rev().take(30).collect();
            last.iter().rev().for_each(|line| eprintln!("{line}"));
            eprintln!("the whole logs are in {}", self.dir.path().display());
            assert!(std::thread::panicking(), "a node panicked");
        }
    }
}

/// A node comes back on the same port, which on a shared address another socket could take meanwhile.
fn own_host() -> Ipv4Addr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high % 254 + 1, low, NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Runs a test that ends soon unless something hangs.
pub fn scenario(test: impl Future<Output = ()>) {
    on_one_thread(async { timeout(PATIENCE * 3, test).await.expect("the test hangs") });
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(50)).await;
    }
}
