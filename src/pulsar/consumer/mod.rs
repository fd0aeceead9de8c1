//! A Pulsar consumer or reader: passes a native feed's entries on, as far as its permits go.

mod chunks;
mod feed;
mod joining;
mod later_chunks;
mod outstanding;
mod reading;
mod repeats;
mod requests;
mod streaming;
mod working;

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};

use self::feed::Feed;
pub use self::outstanding::{Acked, MAX_OUTSTANDING, Outstanding};
pub use self::working::Working;
use super::entries::Entry;
use super::handles::Mailbox;
use super::link::Link;
use super::placement::Departure;
use super::refusal::{NO_REQUEST, Outcome, Refusal};
use super::roster::Seat;
use crate::actors::Lease;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::SegmentId;
use crate::model::names::{SubscriptionName, TopicName};
use crate::model::position::Position;
use crate::protocol::pulsar::{self as wire, ServerCommand, ServerError, SubscriptionType};

/// The bytes that a consumer's feed takes ahead of its permits.
pub const PREFETCH: u32 = 256 << 10;
/// Clients come back at once, so this paces one whose subscription cannot be read.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// Resolves when an acknowledgement is on disk.
type Durable = BoxFuture<'static, Result<()>>;

/// The numbers are request ids, but for `Flow`'s permits.
pub enum Order {
    Flow(u32),
    Ack(wire::Ack),
    Redeliver(wire::Redeliver),
    Seek(wire::Seek),
    LastId(u64),
    Stats(u64),
    Unsubscribe(wire::Unsubscribe),
    Close(u64),
}

struct Consumer {
    link: Arc<Link>,
    id: u64,
    name: String,
    topic: TopicName,
    /// Confines a reader. A Shared consumer of a segment is one of its whole topic.
    segment: Option<SegmentId>,
    partition: Option<u32>,
    kind: SubscriptionType,
    /// Where the subscription starts if it is new.
    start: Position,
    feed: Feed,
    departure: Departure,
    /// `None` for a reader. It follows the feed, so that it is given up after the membership.
    subscription: Option<(SubscriptionName, Seat<(TopicName, SubscriptionName)>)>,
    /// In messages. A batch goes whole while any is left.
    permits: i64,
    epoch: Option<u64>,
}

enum Ending {
    Disconnected,
    Closed(u64),
    Unsubscribed(u64),
    /// The client must subscribe again, and then hears that this seek is done.
    Sought(u64),
    Evicted,
    Failed(Error),
}

pub async fn run(
    link: Arc<Link>,
    request: wire::Subscribe,
    lease: Lease,
    mut orders: Mailbox<Order>,
) {
    let request_id = request.request_id;
    let opened = Consumer::open(&link, request).await;
    drop(lease);
    match opened {
        Ok(mut consumer) => {
            link.confirm(request_id, Ok(()));
            consumer.tell_if_active();
            let ending = consumer.serve(&mut orders).await;
            orders.close();
            consumer.end(ending).await;
        }
        Err(refusal) => {
            orders.close();
            link.confirm(request_id, Err(refusal));
        }
    }
    while let Some((order, _)) = orders.recv().await {
        order.refuse(&link);
    }
}

impl Order {
    /// Answers for a consumer that is not open.
    pub fn refuse(self, link: &Link) {
        let refusal = Refusal::new(ServerError::ConsumerNotFound, "the consumer is not open");
        self.refuse_with(link, refusal);
    }

    pub fn refuse_with(self, link: &Link, refusal: Refusal) {
        match self {
            Self::Flow(_) | Self::Redeliver(_) => {}
            Self::Ack(ack) => answer_ack(link, (ack.consumer_id, ack.request_id), Err(refusal)),
            Self::Close(request_id) => link.confirm(request_id, Ok(())),
            Self::Stats(request_id) => {
                let (error, message) = refusal.fields();
                link.outbox.send(wire::ConsumerStatsResponse {
                    request_id,
                    error,
                    message,
                    ..Default::default()
                });
            }
            Self::Seek(wire::Seek { request_id, .. })
            | Self::Unsubscribe(wire::Unsubscribe { request_id, .. })
            | Self::LastId(request_id) => link.confirm(request_id, Err(refusal)),
        }
    }
}

impl Consumer {
    async fn serve(&mut self, orders: &mut Mailbox<Order>) -> Ending {
        loop {
            let seat = self.subscription.as_ref().map(|(_, seat)| seat);
            let (is_standby, wants) = (matches!(self.feed, Feed::Standby), self.wants_more());
            let (outbox, feed) = (&self.link.outbox, &mut self.feed);
            let next = async {
                outbox.room().await;
                feed.next().await
            };
            let step = tokio::select! {
                biased;
                Some(()) = OptionFuture::from(seat.map(Seat::evicted)) => Ok(Break(Ending::Evicted)),
                error = &mut self.departure => Err(error),
                order = orders.recv() => match order {
                    Some((order, lease)) => self.obey(order, lease).await,
                    None => Ok(Break(Ending::Disconnected)),
                },
                Some(()) = OptionFuture::from(seat.map(Seat::turn)), if is_standby => {
                    self.join().await.map(|()| self.tell_if_active()).map(Continue)
                }
                entry = next, if wants => entry.and_then(|entry| self.deliver(entry)).map(Continue),
            };
            match step {
                Ok(Continue(())) => {}
                Ok(Break(ending)) => return ending,
                Err(error) => return Ending::Failed(error),
            }
        }
    }

    async fn obey(&mut self, order: Order, lease: Lease) -> Result<ControlFlow<Ending>> {
        let link = Arc::clone(&self.link);
        match order {
            Order::Flow(permits) => self.permits = self.permits.saturating_add(permits.into()),
            Order::Ack(ack) if ack.txn_least_bits() > 0 => {
                answer_ack(
                    &link,
                    (self.id, ack.request_id),
                    Err(Refusal::unsupported("transactions")),
                );
            }
            Order::Ack(ack) => {
                if let Feed::Streaming(feed) = &mut self.feed {
                    feed.catch_up(&ack, &link.client, self.topic.as_str()).await?;
                }
                let (durable, ids) = (self.feed.ack(&ack), (self.id, ack.request_id));
                if ack.request_id.is_some() {
                    link.spawn(lease, |link| async move {
                        answer_ack(&link, ids, durable.await.map_err(Refusal::from));
                    });
                }
            }
            Order::Redeliver(request) => self.redeliver(&request).await?,
            Order::Seek(request) => match self.seek(&request).await {
                Ok(()) => return Ok(Break(Ending::Sought(request.request_id))),
                refused => link.confirm(request.request_id, refused),
            },
            Order::LastId(request_id) => link.answer(request_id, self.last_id(request_id).await),
            Order::Stats(request_id) => link.outbox.send(self.stats(request_id).await),
            Order::Unsubscribe(request) => match self.prepare_to_unsubscribe(request.force()).await
            {
                Ok(()) => return Ok(Break(Ending::Unsubscribed(request.request_id))),
                refused => link.confirm(request.request_id, refused),
            },
            Order::Close(request_id) => return Ok(Break(Ending::Closed(request_id))),
        }
        Ok(Continue(()))
    }

    fn wants_more(&self) -> bool {
        self.permits > 0 && !self.feed.is_at_unacked_limit()
    }

    /// Also sends whatever else is at hand.
    fn deliver(&mut self, first: Entry) -> Result<()> {
        let mut next = Some(first);
        while let Some(entry) = next.take() {
            let command = wire::Deliver {
                consumer_id: self.id,
                message_id: entry.id().to_wire(self.partition),
                redelivery_count: self.feed.redeliveries(),
                consumer_epoch: self.epoch,
            };
            let mut size = 0;
            self.link.outbox.write(|out| {
                wire::write_frame(wire::Deliver::NUMBER, &command, out, |out| {
                    size = entry.write(out)
                });
            });
            self.permits -= i64::from(size);
            self.feed.sent(&entry, size);
            if self.wants_more() && self.link.outbox.has_room() {
                next = self.feed.try_next()?;
            }
        }
        Ok(())
    }

    fn tell_if_active(&self) {
        if self.kind == SubscriptionType::Failover {
            let is_active = !matches!(self.feed, Feed::Standby);
            self.link.outbox.send(wire::ActiveConsumerChange { consumer_id: self.id, is_active });
        }
    }

    /// The client hears only once the seat is free, since it may subscribe again at once.
    async fn end(self, ending: Ending) {
        let Self { link, id: consumer_id, topic, feed, subscription, .. } = self;
        subscription.iter().for_each(|(_, seat)| seat.start_leaving());
        let left = match ending {
            Ending::Unsubscribed(_) => feed.unsubscribe().await,
            _ => feed.close().await,
        };
        drop(subscription);
        let close =
            || link.outbox.send(wire::CloseConsumer { consumer_id, request_id: NO_REQUEST });
        match ending {
            Ending::Disconnected => {}
            Ending::Closed(request_id) | Ending::Unsubscribed(request_id) => {
                if left.is_err() {
                    close();
                }
                link.confirm(request_id, left.map_err(Refusal::from));
            }
            Ending::Sought(request_id) => {
                close();
                link.confirm(request_id, Ok(()));
            }
            Ending::Evicted => close(),
            Ending::Failed(error) => {
                if !error.is_transient() {
                    tracing::warn!(%topic, %error, "closing a Pulsar consumer");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
                close();
            }
        }
    }
}

pub fn answer_ack(
    link: &Link,
    (consumer_id, request_id): (u64, Option<u64>),
    outcome: Outcome<()>,
) {
    if let Some(request_id) = request_id {
        let (error, message) = outcome.err().map(Refusal::fields).unwrap_or_default();
        link.outbox.send(wire::AckResponse { consumer_id, request_id, error, message });
    }
}

pub fn not_outstanding() -> Error {
    let cause =
        "this consumer does not have the message now; unless it is acknowledged, it comes again";
    Error::new(ErrorKind::StaleAck, cause)
}
