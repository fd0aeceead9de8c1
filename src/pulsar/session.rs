//! One connection: its handshake, its keep-alive, and where each command goes.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::frames::{Frame, Frames, Pulse, SMALL_FRAME};
use super::handles::Handles;
use super::link::Link;
use super::outbox::Outbox;
use super::refusal::{NO_REQUEST, Refusal};
use super::scalable::{Registrations, Watches};
use super::{Gateway, consumer, discovery, ingest, producer, schemas, tokens};
use crate::actors::{Budget, Lease};
use crate::model::error::{Error, ErrorKind, Result};
use crate::protocol::native::Transport;
use crate::protocol::pulsar::{self as wire, ClientCommand, FeatureFlags, Ping, Pong};

/// A connection's entries that are not answered yet.
const SEND_WINDOW: usize = 4 << 20;
/// The same for its other commands, which cost [`command_cost`].
const COMMAND_WINDOW: usize = 4 << 20;
const SILENT_INTERVALS: u32 = 3;
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

type Reader<'a> = Frames<'a, Box<dyn AsyncRead + Send + Unpin>>;

/// `deadline` is for the handshake.
pub async fn serve(
    gateway: Arc<Gateway>,
    (reader, mut socket): Transport,
    url: String,
    deadline: Instant,
    mut running: watch::Receiver<bool>,
) {
    let (outbox, pulse) = (Arc::new(Outbox::default()), Pulse::default());
    let mut frames = Frames::new(reader, &gateway.reading, &pulse);
    let mut session = None;
    let is_written = {
        let mut writer = pin!(outbox.write_to(&mut socket));
        let conversation = async {
            let late = |_| Error::protocol("no CONNECT arrived in time");
            let first = timeout_at(deadline, frames.next(SMALL_FRAME)).await.map_err(late)??;
            let opened = Session::open(&gateway, &outbox, url, first.command).await?;
            session.insert(opened).run(&mut frames, &pulse).await
        };
        let ending = tokio::select! {
            biased;
            _ = running.wait_for(|running| !running) => Some(Error::unavailable("the server stops")),
            Err(error) = conversation => Some(error),
            _ = &mut writer => None,
        };
        if let Some(error) = ending.clone().filter(|error| !error.is_transient()) {
            tracing::warn!(%error, "closing a Pulsar connection");
            if session.is_none() || error.kind() == ErrorKind::Unauthenticated {
                outbox.send(Refusal::from(error).answer(NO_REQUEST));
            }
        }
        // Receipts for what was taken in spare the client from sending it again.
        if let Some(Session { producers, consumers, registrations, watches, .. }) = session {
            drop(watches);
            tokio::join!(producers.close(), consumers.close(), registrations.close());
        }
        outbox.finish();
        ending.is_some() && matches!(timeout(GOODBYE_TIMEOUT, writer).await, Ok(Ok(())))
    };
    if is_written && matches!(timeout(GOODBYE_TIMEOUT, socket.shutdown()).await, Ok(Ok(()))) {
        let _ = timeout(GOODBYE_TIMEOUT, frames.drain()).await;
    }
}

struct Session {
    link: Arc<Link>,
    can_renew_token: bool,
    sends: Budget,
    commands: Budget,
    producers: Handles<producer::Order>,
    consumers: Handles<consumer::Order>,
    registrations: Registrations,
    watches: Watches,
}

impl Session {
    async fn open(
        gateway: &Arc<Gateway>,
        outbox: &Arc<Outbox>,
        url: String,
        first: ClientCommand,
    ) -> Result<Self> {
        let ClientCommand::Connect(connect) = first else {
            return Err(Error::protocol("the first command must be CONNECT"));
        };
        let token = tokens::token(connect.auth_data.as_deref());
        let (pass, client) = (
            gateway.entrance.admit(token)?,
            gateway.entrance.client(token, crate::client::Reach::CallsOnly).await?,
        );
        outbox.send(wire::Connected {
            server_version: concat!("BraidMQ ", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: connect.protocol_version().min(wire::VERSION),
            max_message_size: gateway.max_message_size as i32,
            feature_flags: FeatureFlags {
                supports_metadata_without_auto_creation: Some(true),
                supports_scalable_topics: Some(true),
                ..Default::default()
            },
        });
        Ok(Self {
            link: Link::new(
                Arc::clone(gateway),
                client,
                pass,
                Arc::clone(outbox),
                url,
                connect.client_version(),
            )
            .into(),
            can_renew_token: connect.feature_flags.unwrap_or_default().supports_auth_refresh(),
            sends: Budget::new(SEND_WINDOW),
            commands: Budget::new(COMMAND_WINDOW),
            producers: Handles::default(),
            consumers: Handles::default(),
            registrations: Registrations::default(),
            watches: Watches::default(),
        })
    }

    async fn run(&mut self, frames: &mut Reader<'_>, pulse: &Pulse) -> Result<Infallible> {
        let (link, can_renew) = (Arc::clone(&self.link), self.can_renew_token);
        tokio::select! {
            // First, so that no flood of commands can put it off.
            biased;
            error = tokens::expired(&link, can_renew) => Err(error),
            error = link.failed() => Err(error),
            error = keep_alive(&link, pulse) => Err(error),
            ending = self.read(frames) => ending,
        }
    }

    async fn read(&mut self, frames: &mut Reader<'_>) -> Result<Infallible> {
        let max_size = self.link.gateway.max_message_size + wire::FRAME_ALLOWANCE;
        loop {
            self.link.outbox.room_for_answers().await;
            let Frame { command, command_size, rest, lease: _reading } =
                frames.next(max_size.max(SMALL_FRAME)).await?;
            match command {
                ClientCommand::Send(send) => self.send(send, rest).await?,
                _ if !rest.is_empty() => return Err(Error::protocol("only a SEND has an entry")),
                command => {
                    let lease = self.commands.take(command_cost(command_size)).await;
                    self.dispatch(command, lease).await?;
                }
            }
        }
    }

    async fn send(&mut self, send: wire::SendEntry, entry: bytes::Bytes) -> Result<()> {
        let (id, gateway) = (send.producer_id, &self.link.gateway);
        if !self.producers.knows(id) {
            return Err(Error::protocol(format!("a SEND names producer {id}, which is not open")));
        }
        let entry = match ingest::Incoming::read(entry, gateway.max_message_size) {
            Err(error)
                if !matches!(error.kind(), ErrorKind::CorruptBatch | ErrorKind::LimitReached) =>
            {
                return Err(error);
            }
            entry => entry,
        };
        let cost = entry.as_ref().map_or(0, ingest::Incoming::cost) + command_cost(0);
        let (own, shared) = (self.sends.take(cost).await, gateway.sending.take(cost).await);
        // If the server has closed the producer, the client sends this again.
        let _ =
            self.producers.send(id, producer::Order::Send(Box::new((send, entry)), shared), own);
        Ok(())
    }

    async fn dispatch(&mut self, command: ClientCommand, lease: Lease) -> Result<()> {
        use ClientCommand as C;
        let link = &self.link;
        match command {
            C::Connect(_) | C::Send(_) => return Err(Error::protocol("CONNECT was sent twice")),
            C::Ping(_) => link.outbox.send(Pong {}),
            C::Pong(_) => {}
            C::AuthResponse(answer) => tokens::renew(link, answer.response).await?,

            C::Lookup(request) => link.spawn(lease, |link| discovery::lookup(link, request)),
            C::PartitionedMetadata(request) => {
                link.spawn(lease, |link| discovery::partitions(link, request))
            }
            C::GetTopics(request) => link.spawn(lease, |link| discovery::topics(link, request)),
            C::GetSchema(request) => link.spawn(lease, |link| schemas::get(link, request)),
            C::GetOrCreateSchema(request) => {
                link.spawn(lease, |link| schemas::get_or_create(link, request))
            }

            C::Producer(request) => {
                let (id, request_id) = (request.producer_id, request.request_id);
                let run = |orders| producer::run(Arc::clone(link), *request, lease, orders);
                if let Err(refusal) = self.producers.open(id, run) {
                    link.outbox.send(refusal.answer(request_id));
                }
            }
            C::CloseProducer(wire::CloseProducer { producer_id, request_id }) => {
                if self
                    .producers
                    .send(producer_id, producer::Order::Close(request_id), lease)
                    .is_err()
                {
                    link.confirm(request_id, Ok(()));
                }
                self.producers.forget(producer_id);
                link.refused_producers.take(producer_id);
            }

            C::Subscribe(request) => {
                let (id, request_id) = (request.consumer_id, request.request_id);
                self.registrations.forget_tap(id);
                if Registrations::is_for_tap(&request) {
                    self.consumers.forget(id);
                    self.registrations.attach(link, request, lease);
                    return Ok(());
                }
                let run = |orders| consumer::run(Arc::clone(link), *request, lease, orders);
                if let Err(refusal) = self.consumers.open(id, run) {
                    link.outbox.send(refusal.answer(request_id));
                }
            }
            C::Flow(c) => self.to_consumer(c.consumer_id, consumer::Order::Flow(c.permits), lease),
            C::Ack(c) => self.to_consumer(c.consumer_id, consumer::Order::Ack(c), lease),
            C::Redeliver(c) => {
                self.to_consumer(c.consumer_id, consumer::Order::Redeliver(c), lease)
            }
            C::Seek(c) => self.to_consumer(c.consumer_id, consumer::Order::Seek(c), lease),
            C::GetLastMessageId(c) => {
                self.to_consumer(c.consumer_id, consumer::Order::LastId(c.request_id), lease)
            }
            C::ConsumerStats(c) => {
                self.to_consumer(c.consumer_id, consumer::Order::Stats(c.request_id), lease)
            }
            C::Unsubscribe(c) => {
                self.to_consumer(c.consumer_id, consumer::Order::Unsubscribe(c), lease)
            }
            C::CloseConsumer(wire::CloseConsumer { consumer_id, request_id }) => {
                self.to_consumer(consumer_id, consumer::Order::Close(request_id), lease);
                self.consumers.forget(consumer_id);
                self.registrations.forget_tap(consumer_id);
                link.sought.take(consumer_id);
            }

            C::WatchLayout(request) => self.watches.watch_layout(link, request, lease),
            C::EndLayoutWatch(watch) => self.watches.layouts.end(watch.id),
            C::WatchNamespace(request) => self.watches.watch_namespace(link, request),
            C::EndNamespaceWatch(watch) => self.watches.namespaces.end(watch.id),
            C::Register(request) => self.registrations.register(link, request, lease),
            C::Deregister(request) => self.registrations.leave(link, &request, lease),

            C::NewTxn(request) => discovery::refuse_transaction(link, 51, &request),
            C::AddPartitionToTxn(request) => discovery::refuse_transaction(link, 53, &request),
            C::AddSubscriptionToTxn(request) => discovery::refuse_transaction(link, 55, &request),
            C::EndTxn(request) => discovery::refuse_transaction(link, 57, &request),
            C::EndTxnOnPartition(request) => discovery::refuse_transaction(link, 59, &request),
            C::EndTxnOnSubscription(request) => discovery::refuse_transaction(link, 61, &request),
            C::TcClientConnect(request) => discovery::refuse_coordinator(link, &request),
            C::WatchTopicList(request) => {
                link.confirm(
                    request.request_id,
                    Err(Refusal::unsupported("watching a topic list")),
                );
            }
            C::WatchTopicListClose(request) => link.confirm(request.request_id, Ok(())),
        }
        Ok(())
    }

    fn to_consumer(&self, id: u64, order: consumer::Order, lease: Lease) {
        if self.registrations.has_tap(id) {
            self.registrations.to_tap(&self.link, id, order, lease);
        } else if let Err(order) = self.consumers.send(id, order, lease) {
            order.refuse(&self.link);
        }
    }
}

/// Decoded, a command can take many times its size.
fn command_cost(size: usize) -> usize {
    512 + 32 * size
}

/// Resolves when the client has been silent for too long.
async fn keep_alive(link: &Link, pulse: &Pulse) -> Error {
    let mut silent_intervals = 0;
    loop {
        tokio::time::sleep(link.gateway.keep_alive).await;
        let has_heard = pulse.has_heard.swap(false, Ordering::Relaxed);
        if !pulse.is_listening.load(Ordering::Relaxed) {
            // Its ping may be stuck behind entries that the server is not reading. Clients take
            // any pong as the answer.
            link.outbox.send(Pong {});
            silent_intervals = 0;
        } else if has_heard {
            silent_intervals = 0;
        } else if silent_intervals + 1 < SILENT_INTERVALS {
            link.outbox.send(Ping {});
            silent_intervals += 1;
        } else {
            return Error::unavailable("the client has gone silent");
        }
    }
}
