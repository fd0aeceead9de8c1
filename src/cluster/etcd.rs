//! Calls to etcd, each with a time limit, on keys under the cluster's prefix.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use etcd_client::{
    Client, Compare, CompareOp, DeleteOptions, GetOptions, KeyValue, PutOptions, Txn, TxnOp,
    TxnOpResponse, WatchOptions, WatchStream,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ClusterConfig;
use super::members::Members;
use super::records::RESENT;
use crate::model::error::{Error, ErrorKind, Result};

pub const PATIENCE: Duration = Duration::from_secs(2);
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
    members: Members,
    prefix: String,
    /// When [`RESENT`] was written, as last heard.
    resent_at: AtomicI64,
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
        let members = Members::new(config)?;
        // Checking a password is slow on purpose.
        members.call(3 * PATIENCE, |_| async { Ok(()) }).await?;
        // The `#` keeps one cluster's keys from lying under another's, as /mq/topics would under /mq.
        let prefix = format!("{}#/", config.etcd_prefix.trim().trim_end_matches('/'));
        Ok(Self { members, prefix, resent_at: AtomicI64::new(0) })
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
        let get = |client: Client| {
            // The whole directory comes in one answer.
            let mut kv = client.kv_client().max_decoding_message_size(usize::MAX);
            let (key, options) = (self.full(key), options.clone());
            async move { kv.get(key, options).await }
        };
        let mut found = self.members.call(patience, get).await?;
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
        let conditions = &guards.iter().map(compare).collect::<Vec<_>>();
        let operations = &edits.into_iter().map(operation).collect::<Vec<_>>();
        let was_sent = &AtomicBool::new(false);
        let attempt = |mut client: Client| async move {
            if was_sent.swap(true, Relaxed) {
                client.put(self.full(RESENT), "", None).await?;
            }
            self.commit(client, conditions, operations).await
        };
        self.members.call(PATIENCE, attempt).await
    }

    /// A frozen member carries a transaction out when it wakes, perhaps after the edits of its
    /// second copy were undone on purpose. So each holds only until [`RESENT`] is next written.
    async fn commit(
        &self,
        mut client: Client,
        conditions: &[Compare],
        operations: &[TxnOp],
    ) -> Result<bool, etcd_client::Error> {
        loop {
            let known = self.resent_at.load(Relaxed);
            let is_fresh = Compare::mod_revision(self.full(RESENT), CompareOp::Equal, known);
            let transaction = Txn::new()
                .when([conditions, &[is_fresh]].concat())
                .and_then(operations)
                .or_else([TxnOp::get(self.full(RESENT), None)]);
            let answer = client.txn(transaction).await?;
            let written = match answer.op_responses().first() {
                Some(TxnOpResponse::Get(found)) => {
                    found.kvs().first().map_or(0, KeyValue::mod_revision)
                }
                _ => known,
            };
            if written == known {
                return Ok(answer.succeeded());
            }
            self.resent_at.store(written, Relaxed);
        }
    }

    /// Every change after `revision`, and when to stop waiting for the next. A member that has
    /// frozen leaves a watch silent, and only other calls find that out.
    pub async fn watch(
        &self,
        revision: Revision,
    ) -> Result<(WatchStream, impl Future<Output = Error> + use<>)> {
        let watch = |client: Client| {
            let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
            let mut watches = client.watch_client().max_decoding_message_size(usize::MAX);
            let (prefix, given_up) = (self.full(""), self.members.given_up());
            async move { Ok((watches.watch(prefix, Some(options)).await?, given_up)) }
        };
        self.members.call(PATIENCE, watch).await
    }

    pub async fn grant(&self, time: Duration) -> Result<LeaseId> {
        let seconds = time.as_secs_f64().ceil() as i64;
        let grant = |mut client: Client| async move { client.lease_grant(seconds, None).await };
        Ok(self.members.call(PATIENCE, grant).await?.id())
    }

    /// Whether the lease still stands.
    pub async fn renew(&self, lease: LeaseId, patience: Duration) -> Result<bool> {
        let renew = |mut client: Client| async move {
            match client.lease_keep_alive(lease).await {
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(false),
                renewed => renewed.map(|_| true),
            }
        };
        self.members.call(patience, renew).await
    }

    /// Deletes every key that is under the lease.
    pub async fn revoke(&self, lease: LeaseId) -> Result<()> {
        let revoke = |mut client: Client| async move { client.lease_revoke(lease).await };
        self.members.call(PATIENCE, revoke).await.map(drop)
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}
