//! A node's settings.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::model::error::{Error, Result};
use crate::storage::BucketConfig;

/// Each is a database in the bucket, with a few keys in etcd.
pub const MAX_REGIONS: usize = 1024;

/// Where a cluster keeps its state, and how a node takes part. Start from [`ClusterConfig::new`].
#[derive(Clone)]
#[non_exhaustive]
pub struct ClusterConfig {
    /// The URLs of etcd's members, like `http://10.0.0.1:2379`. With none, the broker is a single
    /// server.
    pub etcd: Vec<String>,
    /// The start of the cluster's keys in etcd: `/braidmq`.
    pub etcd_prefix: String,
    /// A user of etcd, if it has authentication on.
    pub etcd_user: Option<String>,
    /// That user's password.
    pub etcd_password: Option<String>,
    /// A PEM file of the authorities to trust for an `https://` etcd, in place of the system's.
    pub etcd_ca: Option<PathBuf>,
    /// A PEM certificate to present to etcd.
    pub etcd_cert: Option<PathBuf>,
    /// That certificate's private key.
    pub etcd_key: Option<PathBuf>,
    /// Where the messages and all other data live.
    pub bucket: BucketConfig,
    /// The host under which clients and other nodes reach this one, with `:PORT` if that is not the
    /// native listener's. The default is each listener's own address.
    pub advertise: Option<String>,
    /// A PEM file of the authorities to trust when this node calls another with TLS, in place of
    /// the system's.
    pub ca: Option<PathBuf>,
    /// How long a silent node keeps its regions: 5 seconds, and from 2 seconds to an hour.
    pub lease: Duration,
    /// How many regions new topics are spread over: 6. Missing ones are made when a node starts.
    pub regions: usize,
}

impl ClusterConfig {
    /// The default settings, on these members of etcd and this bucket.
    pub fn new(etcd: impl IntoIterator<Item = impl Into<String>>, bucket: BucketConfig) -> Self {
        Self { etcd: etcd.into_iter().map(Into::into).collect(), bucket, ..Self::default() }
    }

    /// Whether the broker is to be a node of a cluster.
    pub fn is_on(&self) -> bool {
        !self.etcd.is_empty()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let lease = Duration::from_secs(2)..=Duration::from_secs(3600);
        let rules = [
            (self.is_on() != self.bucket.url.is_empty(), "a cluster needs both etcd and bucket"),
            (
                self.etcd_prefix.contains(|c| c != '/'),
                "the etcd prefix needs a name, like /braidmq",
            ),
            (
                self.etcd_user.is_some() == self.etcd_password.is_some(),
                "set both etcd-user and etcd-password",
            ),
            (
                self.etcd_cert.is_some() == self.etcd_key.is_some(),
                "set both etcd-cert and etcd-key",
            ),
            (
                !self.etcd.iter().any(|url| url.contains('@')),
                "an etcd URL takes no user or password; set etcd-user and etcd-password",
            ),
            (lease.contains(&self.lease), "the lease must be from 2 seconds to an hour"),
            ((1..=MAX_REGIONS).contains(&self.regions), "regions must be from 1 to 1024"),
        ];
        match rules.into_iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::invalid(rule)),
            None => Ok(()),
        }
    }

    /// The `HOST:PORT` under which others reach a listener.
    pub(crate) fn authority(&self, listener: SocketAddr, is_native: bool) -> Result<String> {
        let Some(advertised) = self.advertise.as_deref().map(str::trim) else {
            return match listener.ip().is_unspecified() {
                false => Ok(listener.to_string()),
                true => Err(Error::invalid(format!(
                    "clients cannot be sent to {listener}; set advertise to this node's host name"
                ))),
            };
        };
        let (host, port) = match advertised.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(_) => (advertised, ""),
            Err(_) => advertised.rsplit_once(':').unwrap_or((advertised, "")),
        };
        let port = if port.is_empty() { Some(listener.port()) } else { port.parse().ok() };
        let port = port
            .filter(|port| *port > 0)
            .map(|port| if is_native { port } else { listener.port() });
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        match (host.trim_matches(['[', ']']).parse::<IpAddr>(), port) {
            (Ok(ip), Some(port)) if !ip.is_unspecified() => {
                Ok(SocketAddr::new(ip, port).to_string())
            }
            (Err(_), Some(port)) if !host.is_empty() && host.chars().all(is_name) => {
                Ok(format!("{host}:{port}"))
            }
            _ => Err(Error::invalid(format!(
                "advertise must be a HOST or HOST:PORT that others can dial, not {advertised:?}"
            ))),
        }
    }
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            etcd: Vec::new(),
            etcd_prefix: "/braidmq".into(),
            etcd_user: None,
            etcd_password: None,
            etcd_ca: None,
            etcd_cert: None,
            etcd_key: None,
            bucket: BucketConfig::default(),
            advertise: None,
            ca: None,
            lease: Duration::from_secs(5),
            regions: 6,
        }
    }
}

/// Leaves out the password.
impl fmt::Debug for ClusterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("ClusterConfig");
        shown.field("etcd", &self.etcd).field("etcd_prefix", &self.etcd_prefix);
        shown.field("bucket", &self.bucket).field("advertise", &self.advertise);
        shown.field("lease", &self.lease).field("regions", &self.regions).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_advertised_only_under_an_address_that_others_can_dial() {
        let authority = |advertise: Option<&str>, listener: &str, is_native| {
            let config =
                ClusterConfig { advertise: advertise.map(Into::into), ..Default::default() };
            config.authority(listener.parse().unwrap(), is_native).map_err(|e| e.to_string())
        };
        for (advertise, is_native, expected) in [
            (None, true, "10.0.0.1:7"),
            (Some(" mq-1.internal "), true, "mq-1.internal:7"),
            (Some("mq:9"), true, "mq:9"),
            (Some("mq:9"), false, "mq:7"),
            (Some("::1"), true, "[::1]:7"),
            (Some("[::1]:9"), true, "[::1]:9"),
        ] {
            assert_eq!(authority(advertise, "10.0.0.1:7", is_native).unwrap(), expected);
        }
        assert!(authority(None, "0.0.0.0:7", true).unwrap_err().contains("set advertise"));
        for bad in ["", "braid://mq", "mq:port", "a,b", "mq/x:1", "0.0.0.0", "mq:0"] {
            assert!(authority(Some(bad), "0.0.0.0:7", true).unwrap_err().contains("HOST:PORT"));
        }
    }
}
