//! What the tasks of one authenticated connection share.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Gateway;
use super::outbox::Outbox;
use super::refusal::{Outcome, Refusal};
use crate::actors::Lease;
use crate::client::Client;
use crate::entrance::Pass;
use crate::model::error::Error;
use crate::model::position::Checkpoint;
use crate::protocol::pulsar::{ServerCommand, Success};

const MAX_BEQUESTS: usize = 1024;

pub struct Link {
    pub gateway: Arc<Gateway>,
    pub client: Client,
    pub pass: watch::Sender<Pass>,
    pub outbox: Arc<Outbox>,
    /// The server's own URL, as this connection reached it.
    pub url: String,
    /// Whether the client is Pulsar's C++ one, or is built on it as Python's and Node's are.
    pub is_cpp_client: bool,
    /// Why a producer was closed, to tell it when it comes back.
    pub refused_producers: Bequests<Refusal>,
    /// Where a reader has sought to, for when it subscribes again.
    pub sought: Bequests<Checkpoint>,
    fault: watch::Sender<Option<Error>>,
}

impl Link {
    pub fn new(
        gateway: Arc<Gateway>,
        client: Client,
        pass: Pass,
        outbox: Arc<Outbox>,
        url: String,
        client_version: &str,
    ) -> Self {
        let is_cpp_client = client_version.starts_with("Pulsar-CPP");
        let (refused_producers, sought, fault) = Default::default();
        let pass = watch::Sender::new(pass);
        Self { gateway, client, pass, outbox, url, is_cpp_client, refused_producers, sought, fault }
    }

    pub fn answer(&self, request_id: u64, outcome: Outcome<impl ServerCommand>) {
        match outcome {
            Ok(answer) => self.outbox.send(answer),
            Err(refusal) => self.outbox.send(refusal.answer(request_id)),
        }
    }

    pub fn confirm(&self, request_id: u64, outcome: Outcome<()>) {
        self.answer(request_id, outcome.map(|()| Success { request_id }));
    }

    /// Runs a request beside the others. Its lease bounds how many there are.
    pub fn spawn<F>(self: &Arc<Self>, lease: Lease, request: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let request = request(Arc::clone(self));
        tokio::spawn(async move {
            request.await;
            drop(lease);
        });
    }

    /// Ends the connection.
    pub fn fail(&self, error: Error) {
        self.fault.send_modify(|fault| _ = fault.get_or_insert(error));
    }

    pub async fn failed(&self) -> Error {
        let mut faults = self.fault.subscribe();
        let fault = faults.wait_for(Option::is_some).await.expect("the sender is in the link");
        fault.clone().expect("it was waited for")
    }
}

/// What a producer or consumer that the server closed leaves for the next with its id.
pub struct Bequests<T>(Mutex<HashMap<u64, T>>);

impl<T> Default for Bequests<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Bequests<T> {
    /// False if too many have not been taken.
    pub fn leave(&self, id: u64, bequest: T) -> bool {
        let mut all = self.0.lock();
        all.len() < MAX_BEQUESTS && {
            all.insert(id, bequest);
            true
        }
    }

    pub fn take(&self, id: u64) -> Option<T> {
        self.0.lock().remove(&id)
    }
}
