//! The members of etcd. One is asked at a time, until it fails.
//!
//! Spreading calls over them all would lose a share of each kind to a member that has frozen.

use std::path::Path;
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;
use tonic::Code;

use super::ClusterConfig;
use super::etcd::PATIENCE;
use crate::model::error::{Error, Result};

/// etcd closes a connection that pings more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(6);

pub struct Members {
    /// Each connects when it is first asked, since logging in needs it to be up.
    all: Vec<(String, OnceCell<Client>)>,
    options: ConnectOptions,
    current: watch::Sender<Turn>,
    /// The last that was logged. A refused step is tried again and again.
    refusal: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Turn {
    index: usize,
    /// What ended the turn before it.
    cause: String,
}

impl Members {
    pub fn new(config: &ClusterConfig) -> Result<Self> {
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
        let all = config.etcd.iter().map(|url| (url.clone(), OnceCell::new())).collect();
        Ok(Self { all, options, current: watch::Sender::default(), refusal: Mutex::default() })
    }

    /// Gives each member `patience`, and a second try after a quick failure.
    pub async fn call<T, F>(&self, patience: Duration, attempt: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let mut tries_left = 2 * self.all.len();
        loop {
            let index = self.current.borrow().index;
            let (url, client) = &self.all[index];
            let connect = || Client::connect([url], Some(self.options.clone()));
            let call = async { attempt(client.get_or_try_init(connect).await?.clone()).await };
            let (error, tries) = match timeout(patience, call).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(cause)) if is_refusal(&cause) => return Err(self.report(explain(cause))),
                Ok(Err(cause)) => (explain(cause), 1),
                Err(_) => (Error::unavailable(format!("etcd did not answer in {patience:?}")), 2),
            };
            let next = (index + 1) % self.all.len();
            self.current.send_if_modified(|turn| {
                let moves_on = turn.index == index && next != index;
                if moves_on {
                    *turn = Turn { index: next, cause: format!("at {url}, {error}") };
                }
                moves_on
            });
            tries_left = tries_left.saturating_sub(tries);
            if tries_left == 0 {
                return Err(error);
            }
        }
    }

    /// Resolves once the member that is asked now has failed, with an error that names it.
    pub fn given_up(&self) -> impl Future<Output = Error> + use<> {
        let mut current = self.current.subscribe();
        async move {
            let _ = current.changed().await;
            Error::unavailable(current.borrow().cause.clone())
        }
    }

    fn report(&self, error: Error) -> Error {
        if self.refusal.lock().replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!(%error, "etcd refused a request");
        }
        error
    }
}

/// Every member would say the same: that etcd is full, or that a lease has ended.
fn is_refusal(error: &etcd_client::Error) -> bool {
    use Code::{InvalidArgument, NotFound, PermissionDenied, ResourceExhausted};
    let refusals = [InvalidArgument, NotFound, PermissionDenied, ResourceExhausted];
    matches!(error, etcd_client::Error::GRpcStatus(status) if refusals.contains(&status.code()))
}

fn tls(config: &ClusterConfig) -> Result<Option<TlsOptions>> {
    let read = |path: &Path| {
        let unreadable = |cause| {
            Error::invalid(format!(
                "cannot read {}, a file for etcd's TLS: {cause}",
                path.display()
            ))
        };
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
