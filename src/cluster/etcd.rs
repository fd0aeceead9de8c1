//! Calls to etcd, each with a time limit, on keys under the cluster's prefix.

use std::path::Path;
use std::time::Duration;

use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, DeleteOptions, GetOptions, Identity,
    KeyValue, KvClient, PutOptions, TlsOptions, Txn, TxnOp, WatchOptions, WatchStream,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ClusterConfig;
use crate::model::error::{Error, ErrorKind, Result};

pub const PATIENCE: Duration = Duration::from_secs(2);
/// etcd closes a connection that pings more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(6);
/// The most changes in one transaction, which etcd limits to 128 by default.
pub const MAX_CHANGES: usize = 100;

pub type Revision = i64;
pub type LeaseId = i64;

/// Some of the cluster's keys.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    One(&'a str),
    Under(&'a str),
}

/// What must hold for a transaction to go ahead.
pub enum Guard<'a> {
    /// The key was last written at this revision, or with 0 is absent.
    Revision(&'a str, Revision),
    Leased(&'a str, LeaseId),
    Value(&'a str, Vec<u8>),
}

pub enum Edit {
    Put(String, Vec<u8>),
    PutLeased(String, Vec<u8>, LeaseId),
    Delete(String),
    DeleteUnder(String),
}

pub struct Etcd {
    client: Client,
    kv: KvClient,
    prefix: String,
    members: usize,
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("every record has a JSON form")
}

pub fn decode<T: DeserializeOwned>(entry: &KeyValue) -> Result<T> {
    serde_json::from_slice(entry.value()).map_err(|cause| {
        let key = entry.key().escape_ascii();
        Error::new(ErrorKind::Damaged, format!("the etcd key {key} cannot be read: {cause}"))
    })
}

impl Etcd {
    pub async fn connect(config: &ClusterConfig) -> Result<Self> {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(PATIENCE)
            .with_keep_alive(PING_INTERVAL, PATIENCE)
            // A member that is cut off from the others would keep a watch open and silent.
            .with_require_leader(true);
        if let Some((user, password)) = config.etcd_user.as_ref().zip(config.etcd_password.as_ref())
        {
            options = options.with_user(user, password).with_auto_token_refresh(true);
        }
        if let Some(tls) = tls(config)? {
            options = options.with_tls(tls);
        }
        let client = within(PATIENCE, Client::connect(&config.etcd, Some(options))).await?;
        // The whole directory comes in one answer.
        let kv = client.kv_client().max_decoding_message_size(usize::MAX);
        // The `#` keeps one cluster's keys from lying under another's, as /mq/topics would under /mq.
        let prefix = format!("{}#/", config.etcd_prefix.trim().trim_end_matches('/'));
        Ok(Self { client, kv, prefix, members: config.etcd.len() })
    }

    /// An entry's key without the prefix.
    pub fn key<'a>(&self, entry: &'a KeyValue) -> &'a str {
        entry.key_str().ok().and_then(|key| key.strip_prefix(&self.prefix)).unwrap_or_default()
    }

    /// The entries as they are now, and the revision that is.
    pub async fn read(&self, keys: Keys<'_>) -> Result<(Vec<KeyValue>, Revision)> {
        let (key, options, patience) = match keys {
            Keys::One(key) => (key, None, PATIENCE),
            Keys::Under(key) => (key, Some(GetOptions::new().with_prefix()), 3 * PATIENCE),
        };
        let get = || {
            let (mut kv, key, options) = (self.kv.clone(), self.full(key), options.clone());
            async move { kv.get(key, options).await }
        };
        let mut found = self.call(patience, get).await?;
        Ok((found.take_kvs(), found.header().map_or(0, |header| header.revision())))
    }

    pub async fn get(&self, key: &str) -> Result<Option<KeyValue>> {
        Ok(self.read(Keys::One(key)).await?.0.pop())
    }

    /// Makes all the edits, or none if a guard fails. After a lost answer it is sent again, so its
    /// own edits may be what fails a guard.
    pub async fn edit(&self, guards: &[Guard<'_>], edits: Vec<Edit>) -> Result<bool> {
        let compare = |guard: &Guard<'_>| match guard {
            Guard::Revision(key, at) => {
                Compare::mod_revision(self.full(key), CompareOp::Equal, *at)
            }
            Guard::Leased(key, lease) => Compare::lease(self.full(key), CompareOp::Equal, *lease),
            Guard::Value(key, value) => {
                Compare::value(self.full(key), CompareOp::Equal, &value[..])
            }
        };
        let operation = |edit| match edit {
            Edit::Put(key, value) => TxnOp::put(self.full(&key), value, None),
            Edit::PutLeased(key, value, lease) => {
                TxnOp::put(self.full(&key), value, Some(PutOptions::new().with_lease(lease)))
            }
            Edit::Delete(key) => TxnOp::delete(self.full(&key), None),
            Edit::DeleteUnder(key) => {
                TxnOp::delete(self.full(&key), Some(DeleteOptions::new().with_prefix()))
            }
        };
        let transaction = Txn::new()
            .when(guards.iter().map(compare).collect::<Vec<_>>())
            .and_then(edits.into_iter().map(operation).collect::<Vec<_>>());
        let commit = || {
            let (mut kv, transaction) = (self.kv.clone(), transaction.clone());
            async move { kv.txn(transaction).await }
        };
        Ok(self.call(PATIENCE, commit).await?.succeeded())
    }

    /// Every change after `revision`.
    pub async fn watch(&self, revision: Revision) -> Result<WatchStream> {
        let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
        let mut watches = self.client.watch_client().max_decoding_message_size(usize::MAX);
        within(PATIENCE, watches.watch(self.full(""), Some(options))).await
    }

    pub async fn grant(&self, time: Duration) -> Result<LeaseId> {
        let seconds = time.as_secs_f64().ceil() as i64;
        let grant = || async { self.client.lease_client().grant(seconds, None).await };
        Ok(self.call(PATIENCE, grant).await?.id())
    }

    /// Whether the lease still stands.
    pub async fn renew(&self, lease: LeaseId, patience: Duration) -> Result<bool> {
        let renew = || async {
            match self.client.lease_client().keep_alive(lease).await {
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(false),
                renewed => renewed.map(|_| true),
            }
        };
        self.call(patience, renew).await
    }

    /// Deletes every key that is under the lease.
    pub async fn revoke(&self, lease: LeaseId) -> Result<()> {
        let revoke = || async { self.client.lease_client().revoke(lease).await };
        self.call(PATIENCE, revoke).await.map(drop)
    }

    /// A request goes to any member, so one that is down must not be the last to be asked.
    async fn call<T, F>(&self, patience: Duration, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let attempts = async {
            for _ in 0..2 * self.members {
                if let Ok(answer) = attempt().await {
                    return Ok(answer);
                }
            }
            attempt().await
        };
        within(patience, attempts).await
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

fn tls(config: &ClusterConfig) -> Result<Option<TlsOptions>> {
    let read = |path: &Path| {
        let unreadable = |cause| Error::invalid(format!("cannot read {}: {cause}", path.display()));
        std::fs::read(path).map_err(unreadable)
    };
    let is_https = config.etcd.iter().any(|url| url.starts_with("https://"));
    if !is_https && config.etcd_ca.is_none() && config.etcd_cert.is_none() {
        return Ok(None);
    }
    let tls = match &config.etcd_ca {
        Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(path)?)),
        None => TlsOptions::new().with_native_roots(),
    };
    Ok(Some(match config.etcd_cert.as_deref().zip(config.etcd_key.as_deref()) {
        Some((cert, key)) => tls.identity(Identity::from_pem(read(cert)?, read(key)?)),
        None => tls,
    }))
}

async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<T> {
    let silent = |_| Error::unavailable(format!("etcd did not answer in {patience:?}"));
    tokio::time::timeout(patience, call).await.map_err(silent)?.map_err(explain)
}

/// A status's own text is a dump of its fields, and its cause is at the end of a chain.
pub fn explain(error: etcd_client::Error) -> Error {
    let root = |error: &dyn std::error::Error| {
        std::iter::successors(error.source(), |cause| cause.source()).last().map(|c| c.to_string())
    };
    let cause = match &error {
        etcd_client::Error::GRpcStatus(status) => {
            root(status).unwrap_or_else(|| status.message().into())
        }
        etcd_client::Error::TransportError(cause) => {
            root(cause).unwrap_or_else(|| cause.to_string())
        }
        other => other.to_string(),
    };
    Error::unavailable(format!("cannot use etcd: {cause}"))
}
