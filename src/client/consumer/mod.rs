//! Consuming as a member of a subscription.

mod builder;
mod inbox;
mod membership;
mod unacked;

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::Stream;
use parking_lot::{Mutex, MutexGuard};

pub use self::builder::ConsumerBuilder;
pub(super) use self::inbox::Inbox;
pub(super) use self::membership::{Holdings, Membership};
pub(super) use self::unacked::AckSlot;
use super::Client;
use super::driver::Order;
use super::received::{Event, ReceivedMessage, Stub};
use super::slot::Waiter;
use crate::model::error::Result;
use crate::model::position::Position;
use crate::model::ranges::HashRanges;
use crate::protocol::native::HandleId;

/// A member of a stream subscription, on one topic or on a namespace. It is also a [`Stream`].
///
/// Each key's messages arrive in order. Nothing is acknowledged unless the application says so:
/// not by closing, dropping or a rebalance. Dropping it closes it in the background.
pub struct StreamConsumer {
    shared: Acknowledger,
    membership: Membership,
    missed: u64,
    stream_ended: bool,
    owes_yield: bool,
}

impl StreamConsumer {
    /// Its name as a member.
    pub fn name(&self) -> &str {
        &self.membership.name
    }

    /// The next message. It waits through reconnects, and is safe to cancel. Gaps are logged and
    /// counted in [`Self::missed`]. After an error the consumer is closed.
    pub async fn receive(&mut self) -> Result<ReceivedMessage> {
        poll_fn(|cx| self.poll_message(cx)).await
    }

    /// Waits as [`Self::receive`] does, and adds to `messages` what has arrived: at least one
    /// message, and at most `limit` if that is more. It costs less for each than `receive`.
    pub async fn receive_many(
        &mut self,
        messages: &mut Vec<ReceivedMessage>,
        limit: usize,
    ) -> Result<()> {
        messages.push(self.receive().await?);
        let others = limit.saturating_sub(1);
        // What cannot be unpacked stays in front, and fails the next call.
        let _ = self.with_inbox(|inbox| inbox.take_messages(others, |next| messages.push(next)));
        Ok(())
    }

    /// The next message or gap notice. Safe to cancel.
    pub async fn receive_event(&mut self) -> Result<Event> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// The next message or gap notice, if one has arrived.
    pub fn try_receive_event(&mut self) -> Result<Option<Event>> {
        match self.poll_inbox(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(event) => event.map(Some),
            Poll::Pending => Ok(None),
        }
    }

    /// Acknowledges `message` and everything that this consumer returned before it, on all topics.
    ///
    /// The acknowledgement is sent whether or not the result is awaited, and those made while one
    /// is in flight travel together. Awaiting tells when it is on disk. [`StaleAck`](crate::ErrorKind::StaleAck)
    /// means that a reconnect or a seek came between: the consumer carries on, and what is not
    /// acknowledged comes again.
    pub fn ack_cumulative(&self, message: &ReceivedMessage) -> Ack {
        self.shared.ack_cumulative(message)
    }

    /// A handle that acknowledges for this consumer, for when the consumer itself is given away as
    /// a [`Stream`] or to another task.
    pub fn acknowledger(&self) -> Acknowledger {
        self.shared.clone()
    }

    /// Moves the whole subscription. What is received next starts exactly there.
    pub async fn seek(&mut self, to: impl Into<Position>) -> Result<()> {
        self.membership.seek(to.into()).await
    }

    /// False while it is reconnecting, when silence does not mean that there are no messages.
    pub fn is_connected(&self) -> bool {
        self.shared.inbox.lock().is_connected
    }

    /// The key hashes that it is assigned, by topic. Empty while it is reconnecting.
    pub fn shares(&self) -> BTreeMap<String, HashRanges> {
        self.shared.inbox.lock().shares()
    }

    /// How many messages [`Self::receive`] and the stream have passed over because they were
    /// deleted.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    /// Leaves the group, whose other members get its share at once. The subscription stays.
    ///
    /// Acknowledgements that were already made are sent first. It never fails, and returns within
    /// [`ConsumerBuilder::close_timeout`]; if the server has not answered by then, the client goes
    /// on trying for as long as it lives.
    pub async fn close(self) -> Result<()> {
        self.membership.close().await
    }

    /// Leaves the group. If it was the last member the subscription ends: its progress is dropped,
    /// unless the topic sets `retain.progress.after.unsubscribe`.
    pub async fn unsubscribe(self) -> Result<()> {
        let closed = self.shared.inbox.lock().closed.clone();
        self.membership.unsubscribe(closed).await
    }

    #[inline]
    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<ReceivedMessage>> {
        loop {
            if let Some(message) = ready!(self.poll_event(cx))?.or_count_gap(&mut self.missed) {
                return Poll::Ready(Ok(message));
            }
        }
    }

    /// Yields once when credit is due back. The driver may share this thread, and would otherwise
    /// ask for more only after the buffer had run dry.
    #[inline]
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        if std::mem::take(&mut self.owes_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.poll_inbox(cx)
    }

    #[inline]
    fn poll_inbox(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        self.with_inbox(|inbox| inbox.poll_event(cx))
    }

    #[inline]
    fn with_inbox<T>(&mut self, take: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = self.shared.inbox.lock();
        let taken = take(&mut inbox);
        self.owes_yield = inbox.is_refund_due();
        self.shared.wake_driver(inbox);
        taken
    }
}

impl Stream for StreamConsumer {
    type Item = Result<ReceivedMessage>;

    /// Ends after the first error.
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.stream_ended {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_message(cx));
        self.stream_ended = next.is_err();
        Poll::Ready(Some(next))
    }
}

impl fmt::Debug for StreamConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamConsumer").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Acknowledges for one [`StreamConsumer`]. It does not keep the consumer open.
#[derive(Clone)]
pub struct Acknowledger {
    pub(super) client: Client,
    id: HandleId,
    inbox: Arc<Mutex<Inbox>>,
}

impl Acknowledger {
    /// Whether a message that it returned may no longer be this member's.
    #[cfg(feature = "http")]
    pub(crate) fn is_in_doubt(&self, message: &ReceivedMessage) -> bool {
        message.ordinal <= self.inbox.lock().doubtful_through
    }

    /// The same as [`StreamConsumer::ack_cumulative`].
    pub fn ack_cumulative(&self, message: &ReceivedMessage) -> Ack {
        self.ack_through(message.stub())
    }

    pub(crate) fn ack_through(&self, message: Stub) -> Ack {
        let mut inbox = self.inbox.lock();
        let ack = Ack(Waiter::new(&inbox.ack(message)));
        self.wake_driver(inbox);
        ack
    }

    #[inline]
    fn wake_driver(&self, mut inbox: MutexGuard<'_, Inbox>) {
        if inbox.needs_driver() {
            drop(inbox);
            self.client.order(Order::Wake(self.id));
        }
    }
}

impl fmt::Debug for Acknowledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acknowledger").finish_non_exhaustive()
    }
}

/// Resolves when an acknowledgement is on disk. Dropping it does not cancel the acknowledgement.
#[derive(Debug)]
pub struct Ack(Waiter<Result<()>>);

impl Future for Ack {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(cx).map(Clone::clone)
    }
}
