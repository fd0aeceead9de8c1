//! A broker's settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

#[cfg(feature = "cluster")]
use crate::cluster::ClusterConfig;
use crate::model::attributes::Attributes;
use crate::model::autoscale::AutoscaleConfig;
use crate::model::batch::MESSAGE_SIZE_CEILING;
use crate::model::error::{Error, Result};
use crate::model::group::Timing;
use crate::security::Security;
use crate::storage::{Clock, Disk, OsDisk, SimulatedDisk, WalOptions};

/// Longer waits would overflow a deadline, and are mistakes anyway.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Settings for a [`Broker`](crate::Broker). Start from [`Config::new`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where the data lives. It is created if missing, and locked while the broker runs.
    pub data_dir: PathBuf,
    /// An address for the native protocol; port 0 picks a free one. The default, `None`,
    /// serves only clients from [`Broker::client`](crate::Broker::client).
    pub listen: Option<SocketAddr>,
    /// An address for the HTTP API, console, metrics and health checks. The default is `None`.
    #[cfg(feature = "http")]
    pub http_listen: Option<SocketAddr>,
    /// The host names, besides `localhost`, under which a server with no authentication answers
    /// HTTP requests.
    #[cfg(feature = "http")]
    pub http_hosts: Vec<String>,
    /// How many topics, and how many subscriptions, get metrics of their own: 200.
    #[cfg(feature = "http")]
    pub metrics_limit: usize,
    /// An address for Pulsar's binary protocol. The default is `None`.
    #[cfg(feature = "pulsar")]
    pub pulsar_listen: Option<SocketAddr>,
    /// Files that each hold a [`TokenKey`](crate::TokenKey). With any, every listener requires a
    /// token that one of them signed. The default is none.
    pub token_keys: Vec<PathBuf>,
    /// Whether a broker with no token key may listen on more than loopback: `false`.
    pub allow_anonymous: bool,
    /// A PEM file with the server's certificate, then any intermediate ones. With it, every
    /// listener speaks only TLS.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with the certificate's private key.
    pub tls_key: Option<PathBuf>,
    /// How long a disconnected member keeps its share: 60 seconds. At most 5 seconds apply to a
    /// member whose name was generated.
    pub grace_period: Duration,
    /// How long keys that change member wait for the old owner's acknowledgements: 30 seconds.
    pub handover_deadline: Duration,
    /// How often clients show that they are alive: 10 seconds. A connection that is silent for
    /// three intervals counts as lost.
    pub keep_alive: Duration,
    /// The size of each WAL file: 64 MiB, and at least 1 MiB.
    pub wal_file_size: u64,
    /// Each region's memory for recently published batches: 24 MiB. Batches that were read from
    /// the disk get half as much again.
    pub cache_size: usize,
    /// The limit on a message's key, value and headers together: 5 MiB, and at most 64 MiB.
    pub max_message_size: usize,
    /// The most connections at once: 10,000.
    pub max_connections: u32,
    /// The most topics: 100,000.
    pub max_topics: usize,
    /// Whether producing to a missing topic, or subscribing to one, creates it: `true`.
    pub auto_create_topics: bool,
    /// Attributes for new topics, as names and values, in place of the built-in defaults.
    pub topic_defaults: Vec<(String, String)>,
    /// When topics split and merge by themselves.
    pub autoscale: AutoscaleConfig,
    /// Threads for connections and topics: half the machine's cores. Storage has its own.
    pub threads: usize,
    /// With [`ClusterConfig::etcd`] set, the broker is a node of a cluster. It then needs
    /// [`Self::listen`], and has no use for a data directory.
    #[cfg(feature = "cluster")]
    pub cluster: ClusterConfig,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) clock: Clock,
}

impl Config {
    /// The default settings, with data in `data_dir`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        let wal = WalOptions::default();
        Self {
            data_dir: data_dir.into(),
            listen: None,
            #[cfg(feature = "http")]
            http_listen: None,
            #[cfg(feature = "http")]
            http_hosts: Vec::new(),
            #[cfg(feature = "http")]
            metrics_limit: 200,
            #[cfg(feature = "pulsar")]
            pulsar_listen: None,
            token_keys: Vec::new(),
            allow_anonymous: false,
            tls_cert: None,
            tls_key: None,
            grace_period: Duration::from_secs(60),
            handover_deadline: Duration::from_secs(30),
            keep_alive: Duration::from_secs(10),
            wal_file_size: wal.file_size,
            cache_size: wal.cache_size,
            max_message_size: 5 << 20,
            max_connections: 10_000,
            max_topics: 100_000,
            auto_create_topics: true,
            topic_defaults: Vec::new(),
            autoscale: AutoscaleConfig::default(),
            threads: std::thread::available_parallelism()
                .map_or(1, |cores| cores.get().div_ceil(2)),
            #[cfg(feature = "cluster")]
            cluster: ClusterConfig::default(),
            disk: Arc::new(OsDisk),
            clock: wal.clock,
        }
    }

    /// The default settings for a node of a cluster, with the native protocol on `address`.
    #[cfg(feature = "cluster")]
    pub fn node(cluster: ClusterConfig, address: impl Into<SocketAddr>) -> Self {
        Self { cluster, ..Self::new("").listen(address) }
    }

    /// Also serves the native protocol on `address`.
    #[must_use]
    pub fn listen(mut self, address: impl Into<SocketAddr>) -> Self {
        self.listen = Some(address.into());
        self
    }

    /// Also serves HTTP on `address`.
    #[cfg(feature = "http")]
    #[must_use]
    pub fn http_listen(mut self, address: impl Into<SocketAddr>) -> Self {
        self.http_listen = Some(address.into());
        self
    }

    /// Also serves Pulsar clients on `address`.
    #[cfg(feature = "pulsar")]
    #[must_use]
    pub fn pulsar_listen(mut self, address: impl Into<SocketAddr>) -> Self {
        self.pulsar_listen = Some(address.into());
        self
    }

    /// For tests: keeps the data on a disk in memory, which can be made to fail.
    #[must_use]
    pub fn simulated_disk(mut self, disk: SimulatedDisk) -> Self {
        self.disk = Arc::new(disk);
        self
    }

    /// For tests: replaces the clock that stamps messages and drives retention. Grace periods and
    /// deadlines keep their real lengths.
    #[must_use]
    pub fn clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Clock::new(now);
        self
    }

    pub(crate) fn listeners(&self) -> impl Iterator<Item = SocketAddr> {
        let addresses = [
            self.listen,
            #[cfg(feature = "http")]
            self.http_listen,
            #[cfg(feature = "pulsar")]
            self.pulsar_listen,
        ];
        addresses.into_iter().flatten()
    }

    pub(crate) fn check(&self) -> Result<()> {
        #[cfg(feature = "cluster")]
        self.cluster.check()?;
        let exposed = self.listeners().find(|address| !address.ip().to_canonical().is_loopback());
        match exposed {
            Some(address) if self.token_keys.is_empty() && !self.allow_anonymous => {
                return Err(Error::invalid(format!(
                    "cannot listen on {address} without authentication; set token-key, use a \
                     loopback address such as 127.0.0.1, or set allow-anonymous to let anyone who \
                     can reach it do anything"
                )));
            }
            Some(address) if !self.token_keys.is_empty() && self.tls_cert.is_none() => {
                tracing::warn!(%address, "without TLS, tokens cross the network readable");
            }
            _ => {}
        }
        let AutoscaleConfig { interval, split_messages_per_second, split_bytes_per_second, .. } =
            self.autoscale;
        let period = Duration::from_millis(10)..=LONGEST_WAIT;
        let rules = [
            (self.tls_cert.is_some() == self.tls_key.is_some(), "set both tls-cert and tls-key"),
            (
                self.token_keys.is_empty() || !self.allow_anonymous,
                "set token-key or allow-anonymous, not both",
            ),
            (self.grace_period <= LONGEST_WAIT, "the grace period must be at most a year"),
            (
                self.handover_deadline <= LONGEST_WAIT,
                "the handover deadline must be at most a year",
            ),
            (
                (Duration::from_millis(200)..=LONGEST_WAIT).contains(&self.keep_alive),
                "the keep-alive interval must be from 200 ms to a year",
            ),
            (period.contains(&interval), "the autoscale interval must be from 10 ms to a year"),
            (
                split_messages_per_second > 0 && split_bytes_per_second > 0,
                "the rates at which a segment splits must be above zero",
            ),
            (
                (WalOptions::MIN_FILE_SIZE..=1 << 30).contains(&self.wal_file_size),
                "the WAL file size must be from 1 MiB to 1 GiB",
            ),
            (
                (1..=MESSAGE_SIZE_CEILING).contains(&self.max_message_size),
                "the message size limit must be from 1 byte to 64 MiB",
            ),
            (self.max_connections > 0, "the connection limit must be at least 1"),
            ((1..=1024).contains(&self.threads), "the thread count must be from 1 to 1024"),
        ];
        match rules.into_iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::invalid(rule)),
            None => Ok(()),
        }
    }

    pub(crate) fn security(&self) -> Result<Security> {
        Security::load(&self.token_keys, self.tls_cert.as_deref().zip(self.tls_key.as_deref()))
    }

    pub(crate) fn default_attributes(&self) -> Result<Attributes> {
        let defaults = Attributes::default().for_new_topic(None, &self.topic_defaults);
        let explain = |cause| Error::invalid(format!("a topic default is not valid: {cause}"));
        defaults.map(|(attributes, _)| attributes).map_err(explain)
    }

    pub(crate) fn timing(&self) -> Timing {
        Timing { grace_period: self.grace_period, handover_deadline: self.handover_deadline }
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn bucket_options(&self) -> crate::storage::BucketOptions {
        crate::storage::BucketOptions { cache_size: self.cache_size, clock: self.clock.clone() }
    }

    pub(crate) fn wal_options(&self) -> WalOptions {
        let (file_size, cache_size, clock) =
            (self.wal_file_size, self.cache_size, self.clock.clone());
        let read_cache_size = cache_size / 2;
        WalOptions { file_size, cache_size, read_cache_size, clock }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_authentication_or_consent_opens_a_listener_beyond_loopback() {
        let listeners: &[fn(&mut Config) -> &mut Option<SocketAddr>] = &[
            |config| &mut config.listen,
            #[cfg(feature = "http")]
            |config| &mut config.http_listen,
            #[cfg(feature = "pulsar")]
            |config| &mut config.pulsar_listen,
        ];
        for listener in listeners {
            let check = |address: &str, has_key: bool, allow_anonymous| {
                let mut config = Config { allow_anonymous, ..Config::new("unused") };
                *listener(&mut config) = Some(address.parse().unwrap());
                config.token_keys.extend(has_key.then(|| "key".into()));
                config.check().map_err(|error| error.to_string())
            };
            for open in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
                assert!(check(open, false, false).unwrap_err().contains("allow-anonymous"));
                assert!(check(open, true, true).unwrap_err().contains("not both"));
                assert_eq!((check(open, true, false), check(open, false, true)), (Ok(()), Ok(())));
            }
            for loopback in ["127.0.0.1:1", "[::1]:1"] {
                assert_eq!(check(loopback, false, false), Ok(()));
            }
        }
    }
}
