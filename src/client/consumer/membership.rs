//! Joining, seeking and leaving, which are the same on every kind of subscription.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Inbox;
use crate::client::driver::Order;
use crate::client::worker::Desk;
use crate::client::{Client, check_size};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::position::Position;
use crate::protocol::native::{ClientCommand, HandleId, Scope, Subscribe};

/// What a consumer shares with the driver.
#[derive(Clone)]
pub enum Holdings {
    Stream(Arc<Mutex<Inbox>>),
    Work(Arc<Mutex<Desk>>),
}

/// Leaves when it is dropped. It is made before the join, so a cancelled one leaves too.
pub struct Membership {
    pub client: Client,
    pub id: HandleId,
    pub name: String,
    pub close_timeout: Duration,
}

impl Membership {
    pub async fn join(&self, request: Box<Subscribe>, holdings: Holdings) -> Result<()> {
        let (reply, joined) = oneshot::channel();
        self.client.order(Order::Subscribe { request, holdings, reply });
        self.client.outcome(joined).await
    }

    pub async fn seek(&self, to: Position) -> Result<()> {
        let id = self.id;
        check_size(&ClientCommand::Seek { request_id: u64::MAX, consumer_id: id, to: to.clone() })?;
        let (reply, sent) = oneshot::channel();
        self.client.order(Order::Seek { id, to, reply });
        for moved in self.client.outcome(sent).await? {
            self.client.outcome(moved).await?;
        }
        Ok(())
    }

    pub async fn close(&self) -> Result<()> {
        let _ = tokio::time::timeout(self.close_timeout, self.leave(Scope::Member)).await;
        Ok(())
    }

    /// `closed` is why the consumer has ended already, if it has.
    pub async fn unsubscribe(&self, closed: Option<Error>) -> Result<()> {
        let outcome = match closed {
            Some(error) => Err(error),
            None => self.client.outcome(self.leave(Scope::Subscription)).await,
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::SubscriptionNotFound => Ok(()),
            outcome => outcome,
        }
    }

    pub fn leave(&self, scope: Scope) -> oneshot::Receiver<Result<()>> {
        let (reply, left) = oneshot::channel();
        self.client.order(Order::Leave { id: self.id, scope, reply });
        left
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        drop(self.leave(Scope::Member));
    }
}

impl Holdings {
    pub fn connected(&self) {
        match self {
            Self::Stream(inbox) => inbox.lock().is_connected = true,
            Self::Work(desk) => desk.lock().is_connected = true,
        }
    }

    pub fn reset(&self) {
        match self {
            Self::Stream(inbox) => inbox.lock().reset(),
            Self::Work(desk) => desk.lock().reset(),
        }
    }

    pub fn close(&self, error: Error) {
        match self {
            Self::Stream(inbox) => inbox.lock().close(error),
            Self::Work(desk) => desk.lock().close(error),
        }
    }
}
