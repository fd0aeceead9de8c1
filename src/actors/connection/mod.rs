//! The Connection actor: one client's producers and registrations, on the native protocol.

mod arrival;
mod backup;
mod consumers;
mod intake;
mod namespace;
mod permission;
mod producers;
mod reconnects;
mod responder;
mod slices;
mod socket;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use actix::{Actor, ActorContext, Context, Handler};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

pub use self::arrival::Arrival;
use self::backup::RunningBackup;
use self::consumers::{Consumer, Registration};
use self::producers::Producers;
use self::reconnects::Reconnects;
use self::responder::Responder;
pub use self::socket::Connections;
use super::budget::{Budget, Outflow, Reservation};
use super::request::notices;
use super::service::Service;
use crate::model::error::{Error, Result};
use crate::model::grants::Grants;
use crate::model::ids::Generation;
use crate::protocol::native::{Answer, ClientCommand, HandleId, Outbox, ServerCommand};

/// Batches that are read for one connection and not yet written to it.
const DELIVERY_BUDGET: usize = 3 << 20;
/// The most producers and consumers on one connection.
const MAX_HANDLES: usize = 100_000;
const MAX_READERS: usize = 1024;

/// What the socket's reader passes on, in the order in which it arrived.
enum Inbound {
    Command(ClientCommand, Responder),
    /// The client has presented a fresh token.
    Granted(Arc<Grants>),
    /// Always last.
    Disconnected,
}

notices!(Inbound);

struct Connection {
    id: u64,
    service: Service,
    grants: Arc<Grants>,
    outbox: Arc<Outbox>,
    outflow: Outflow,
    reconnects: Arc<Mutex<Reconnects>>,
    producers: Producers,
    /// By a number of the server's own, since a client may use its id again while the earlier
    /// consumer is still leaving.
    consumers: BTreeMap<u64, Consumer>,
    consumer_keys: HashMap<HandleId, u64>,
    registrations: HashMap<Generation, Registration>,
    readers: Arc<Semaphore>,
    backup: Option<RunningBackup>,
    /// Becomes true when the socket is gone.
    is_disconnected: watch::Sender<bool>,
}

impl Connection {
    fn new(
        service: Service,
        grants: Arc<Grants>,
        outbox: Arc<Outbox>,
        reconnects: Arc<Mutex<Reconnects>>,
    ) -> Self {
        let server = service.env.deliveries.clone();
        Self {
            id: service.env.next_id(),
            service,
            grants,
            outbox,
            outflow: Outflow { connection: Budget::new(DELIVERY_BUDGET), server },
            reconnects,
            producers: Producers::default(),
            consumers: BTreeMap::new(),
            consumer_keys: HashMap::new(),
            registrations: HashMap::new(),
            readers: Arc::new(Semaphore::new(MAX_READERS)),
            backup: None,
            is_disconnected: watch::Sender::new(false),
        }
    }

    fn command(&mut self, command: ClientCommand, responder: Responder, ctx: &mut Context<Self>) {
        if let Err(refusal) = permission::check(&self.grants, &command) {
            return responder.done(Err(refusal));
        }
        match command {
            ClientCommand::OpenProducer { producer_id, topic, topic_id, .. } => {
                self.open_producer(producer_id, &topic, topic_id, responder, ctx);
            }
            ClientCommand::CloseProducer { producer_id, finished, .. } => {
                self.close_producer(producer_id, finished);
                responder.done(Ok(()));
            }
            ClientCommand::Subscribe(request) => self.subscribe(*request, responder, ctx),
            ClientCommand::Flow { consumer_id, bytes, messages } => {
                self.flow(consumer_id, bytes, messages)
            }
            ClientCommand::Settle { generation, settlement, .. } => {
                self.settle(generation, settlement, responder, ctx)
            }
            ClientCommand::Ack { consumer_id, positions, .. } => {
                self.ack(consumer_id, positions, responder)
            }
            ClientCommand::AckEach { sent, spans, .. } => self.ack_each(sent, spans, responder),
            ClientCommand::Release { generation, handover, received, held, .. } => {
                self.release(generation, handover, received, held);
            }
            ClientCommand::Seek { consumer_id, to, .. } => {
                self.seek(consumer_id, &to, responder, ctx)
            }
            ClientCommand::Unsubscribe { consumer_id, scope, keeps_group, .. } => {
                self.unsubscribe(consumer_id, (scope, keeps_group), responder)
            }
            ClientCommand::Fetch { fetch, .. } => {
                let (service, outflow) = (self.service.clone(), self.outflow.clone());
                self.read(responder, async move {
                    let (fetched, bodies, memory) = service.fetch(*fetch, &outflow).await?;
                    Ok((Answer::Fetched(fetched), bodies, memory))
                });
            }
            ClientCommand::DeadLetters { topic, subscription, from, .. } => {
                let (service, outflow) = (self.service.clone(), self.outflow.clone());
                self.read(responder, async move {
                    let (parcel, memory) =
                        service.dead_letters((&topic, &subscription), from, &outflow).await?;
                    Ok((Answer::DeadLetters { batches: parcel.headers }, parcel.bodies, memory))
                });
            }
            ClientCommand::Backup { backup_id, start, .. } => {
                self.backup(backup_id, start, responder)
            }
            ClientCommand::Admin { request, .. } => {
                let (service, grants) = (self.service.clone(), Arc::clone(&self.grants));
                self.service.env.spawn(async move {
                    let answer = service.administer(*request, grants).await;
                    responder.answer(answer.map(Answer::Admin));
                });
            }
            // The socket's reader handles these itself.
            ClientCommand::Hello { .. }
            | ClientCommand::Authenticate { .. }
            | ClientCommand::Ping {}
            | ClientCommand::Borrow { .. }
            | ClientCommand::Repay {}
            | ClientCommand::Publish { .. } => {}
        }
    }

    /// Answers with stored batches, unless the socket goes first.
    fn read(
        &self,
        responder: Responder,
        reading: impl Future<Output = Result<(Answer, Vec<Bytes>, Option<Reservation>)>>
        + Send
        + 'static,
    ) {
        let Ok(permit) = Arc::clone(&self.readers).try_acquire_owned() else {
            return responder.done(Err(Error::limit(MAX_READERS, "readers on a connection")));
        };
        let mut is_disconnected = self.is_disconnected.subscribe();
        self.service.env.spawn(async move {
            let read = tokio::select! {
                biased;
                read = reading => read,
                _ = is_disconnected.wait_for(|gone| *gone) => return,
            };
            drop(permit);
            match read {
                Ok((answer, batches, memory)) => responder.answer_with(answer, &batches, memory),
                Err(error) => responder.done(Err(error)),
            }
        });
    }

    fn check_room(&self) -> Result<()> {
        match self.producers.len() + self.consumers.len() < MAX_HANDLES {
            true => Ok(()),
            false => Err(Error::limit(MAX_HANDLES, "producers and consumers on a connection")),
        }
    }

    fn tell_closed(&self, handle_id: HandleId, error: Error) {
        self.outbox.send(&ServerCommand::Closed { handle_id, error });
    }

    /// It outlives its socket until every registration has heard of the disconnect, including
    /// those whose outcome it was still waiting for.
    fn stop_if_done(&self, ctx: &mut Context<Self>) {
        if *self.is_disconnected.borrow() && self.registrations.is_empty() {
            ctx.stop();
        }
    }
}

impl Actor for Connection {
    type Context = Context<Self>;
}

impl Handler<Inbound> for Connection {
    type Result = ();

    fn handle(&mut self, inbound: Inbound, ctx: &mut Context<Self>) {
        match inbound {
            Inbound::Command(command, responder) => self.command(command, responder, ctx),
            Inbound::Granted(grants) => self.grants = grants,
            Inbound::Disconnected => {
                self.is_disconnected.send_replace(true);
                self.producers.clear();
                self.backup = None;
                self.disconnect_consumers();
                self.stop_if_done(ctx);
            }
        }
    }
}
