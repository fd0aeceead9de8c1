//! A connection's socket: the handshake, reading frames for its actor, and the goodbye.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::intake::{Intake, WINDOW};
use super::responder::Answers;
use super::{Arrival, Connection, Inbound, Producers, Reconnects, Responder};
use crate::actors::environment::mailbox;
use crate::actors::segment::Publish;
use crate::actors::service::Service;
use crate::model::batch::Batch;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::Label;
use crate::protocol::native::{
    ClientCommand, FrameReader, MAX_CLIENT_COMMAND_SIZE, Nodes, Outbox, ServerCommand, VERSION,
    Welcome,
};
use crate::protocol::token::{MAX_TOKEN_SIZE, Token};
use crate::security::{Pass, Security};

/// With [`HANDSHAKE_TIMEOUT`], which includes TLS, it bounds what a stranger can cost.
const MAX_HELLO_SIZE: usize = MAX_TOKEN_SIZE + 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a client may take nothing of what it is sent, and how long while others wait for the
/// memory.
const STALL_LIMIT: Duration = Duration::from_secs(30);
const CONTENDED_STALL_LIMIT: Duration = Duration::from_secs(2);
/// The socket is not read while this many commands are unanswered.
const REQUEST_SLOTS: usize = 4096;
/// A larger command takes a slot for each so many bytes, which bounds their memory.
const SLOT_SIZE: usize = 512;
/// An admin answer can be large.
const SLOTS_PER_ADMIN_REQUEST: u32 = 64;

type Frames = FrameReader<Box<dyn AsyncRead + Send + Unpin>>;

/// All of a broker's connections.
#[derive(Clone)]
pub struct Connections {
    service: Service,
    security: Arc<Security>,
    places: Arc<Semaphore>,
    reconnects: Arc<Mutex<Reconnects>>,
    is_closing: watch::Sender<bool>,
}

impl Connections {
    pub fn new(service: Service, security: Arc<Security>) -> Self {
        let places = Arc::new(Semaphore::new(service.env.config.max_connections as usize));
        let is_closing = watch::Sender::new(false);
        Self { service, security, places, reconnects: Arc::default(), is_closing }
    }

    /// Serves a client on one of the broker's threads.
    pub fn accept(&self, arrival: Arrival) {
        let this = self.clone();
        let serve = move || Arc::clone(&this.service.env).spawn(this.serve(arrival));
        self.service.env.next_arbiter().spawn_fn(serve);
    }

    /// Says goodbye to every client, and waits a short while for that to be written.
    pub async fn close(&self) {
        self.is_closing.send_replace(true);
        let all = self.places.acquire_many(self.service.env.config.max_connections);
        let _ = timeout(GOODBYE_TIMEOUT, all).await;
    }

    async fn serve(self, arrival: Arrival) {
        let env = &self.service.env;
        let place = self.places.try_acquire();
        let patience = if place.is_ok() { HANDSHAKE_TIMEOUT } else { GOODBYE_TIMEOUT };
        let (deadline, is_owner) =
            (Instant::now() + patience, matches!(arrival, Arrival::Owner(_)));
        let opened = timeout_at(deadline, arrival.open(self.security.tls.clone())).await;
        let ((reader, socket), acceptable) = match opened.unwrap_or_else(|late| Err(late.into())) {
            Ok(opened) => opened,
            Err(error) => return tracing::debug!(%error, "cannot set up a connection"),
        };
        let mut frames = FrameReader::new(reader, MAX_HELLO_SIZE, env.config.keep_alive);
        let outbox = Arc::new(Outbox::default());
        let is_worth_waiting = |stalled| match env.deliveries.is_contended() {
            true => stalled < CONTENDED_STALL_LIMIT,
            false => stalled < STALL_LIMIT,
        };
        let after_goodbye = {
            let mut writer = pin!(outbox.write_to(socket, is_worth_waiting));
            let conversation = async {
                let admitted = match (&place, acceptable) {
                    (Err(_), _) => {
                        Err(Error::limit(env.config.max_connections as usize, "connections"))
                    }
                    (_, Err(refusal)) => Err(refusal),
                    (Ok(_), Ok(())) => self.admit(&mut frames, deadline, is_owner).await,
                };
                match admitted {
                    Ok(pass) => self.converse(&mut frames, &outbox, pass).await,
                    Err(refusal) => refusal,
                }
            };
            let mut is_closing = self.is_closing.subscribe();
            let conversation = async {
                tokio::select! {
                    biased;
                    error = conversation => error,
                    _ = seldom(is_closing.wait_for(|closing| *closing)) => Error::unavailable("the server is shutting down"),
                }
            };
            tokio::select! {
                biased;
                error = conversation => {
                    if !error.is_transient() {
                        env.meters.refused(&error);
                        // What it quotes from the client could be a misplaced token.
                        let text = error.to_string();
                        let cause = text.split('"').next().unwrap_or_default().trim_end_matches([':', ' ']);
                        tracing::warn!(error = %cause, "closing a connection");
                    }
                    outbox.send_last(&ServerCommand::Goodbye { error });
                    timeout(GOODBYE_TIMEOUT, writer).await.ok().and_then(Result::ok)
                }
                _ = &mut writer => None,
            }
        };
        outbox.discard();
        drop(place);
        if let Some(mut socket) = after_goodbye
            && matches!(timeout(GOODBYE_TIMEOUT, socket.shutdown()).await, Ok(Ok(())))
        {
            let _ = timeout(GOODBYE_TIMEOUT, frames.drain()).await;
        }
    }

    /// Returns why the connection ends.
    async fn converse(&self, frames: &mut Frames, outbox: &Arc<Outbox>, pass: Pass) -> Error {
        let env = &self.service.env;
        let max_message_size = env.config.max_message_size;
        let intake = Intake::new(max_message_size);
        let (cluster, nodes) = self.service.welcome().unzip();
        outbox.send(&ServerCommand::Welcome(Welcome {
            version: VERSION,
            max_message_size,
            window: WINDOW,
            max_loan: intake.max_loan(),
            keep_alive_ms: env.config.keep_alive.as_millis() as u64,
            cluster: cluster.map(Box::new),
        }));
        frames.set_max_command_size(MAX_CLIENT_COMMAND_SIZE);

        let (connection, inbox) = mailbox();
        let (service, reconnects) = (self.service.clone(), Arc::clone(&self.reconnects));
        let grants = Arc::clone(&pass.grants);
        let actor = Connection::new(service, grants, Arc::clone(outbox), reconnects);
        let producers = actor.producers.clone();
        env.start(inbox, actor);
        let (security, pass) = (&*self.security, watch::Sender::new(pass));
        let reader = Reader {
            connection,
            producers,
            outbox,
            answers: Arc::new(Answers {
                outbox: Arc::clone(outbox),
                meters: Arc::clone(&env.meters),
                spares_actor_thread: env.has_one_thread(),
            }),
            intake: &intake,
            max_message_size,
            security,
            pass,
        };
        tokio::select! {
            // First, so that no flood of commands can put it off.
            biased;
            error = seldom(reader.token_expired()) => error,
            Err(error) = reader.run(frames) => error,
            error = seldom(intake.lend(&env.loans, outbox)) => error,
            error = seldom(tell_of(nodes, outbox)) => error,
        }
    }

    /// Reads the hello, which is all that a client may send until its token is accepted.
    async fn admit(&self, frames: &mut Frames, deadline: Instant, is_owner: bool) -> Result<Pass> {
        let late = |_| Error::protocol(format!("no hello arrived in {HANDSHAKE_TIMEOUT:?}"));
        let (ClientCommand::Hello { min_version, max_version, token }, 0) =
            timeout_at(deadline, frames.command()).await.map_err(late)??
        else {
            return Err(Error::protocol("the first command must be hello"));
        };
        if !(min_version..=max_version).contains(&VERSION) {
            return Err(Error::new(
                ErrorKind::UnsupportedVersion,
                format!(
                    "the server speaks protocol version {VERSION}, and the client {min_version} \
                     to {max_version}; upgrade the older of the two"
                ),
            ));
        }
        match is_owner {
            true => Ok(Pass::unlimited()),
            false => self.security.admit(token.as_ref().map(Token::expose)),
        }
    }
}

/// Passes publishes to their segments, and other commands to the actor. However it ends, the actor hears of the disconnect, last.
struct Reader<'a> {
    connection: Addr<Connection>,
    producers: Producers,
    outbox: &'a Arc<Outbox>,
    answers: Arc<Answers>,
    intake: &'a Intake,
    max_message_size: usize,
    security: &'a Security,
    pass: watch::Sender<Pass>,
}

impl Reader<'_> {
    async fn run(&self, frames: &mut Frames) -> Result<Infallible> {
        let slots = Arc::new(Semaphore::new(REQUEST_SLOTS));
        loop {
            let (command, body_size): (ClientCommand, _) = frames.command().await?;
            let is_admin = matches!(command, ClientCommand::Admin { .. });
            let least = if is_admin { SLOTS_PER_ADMIN_REQUEST } else { 1 };
            let by_size = frames.last_command_size().div_ceil(SLOT_SIZE) as u32;
            let slot = Arc::clone(&slots).acquire_many_owned(least.max(by_size));
            let slot = slot.await.expect("the slots are never closed");
            let request_id = command.request_id();
            let respond =
                |slot, charge| Responder::new(Arc::clone(&self.answers), request_id, slot, charge);
            match command {
                ClientCommand::Publish { producer_id: producer, segment, serials, .. } => {
                    let charge = self.intake.charge(body_size)?;
                    let body = frames.body(body_size).await?;
                    let responder = respond(slot, Some(charge));
                    match self.check(body, serials) {
                        Ok(publish) => {
                            self.producers.publish(producer, segment, publish, responder)
                        }
                        Err(error) => responder.done(Err(error)),
                    }
                }
                _ if body_size > 0 => return Err(Error::protocol("only a publish has a body")),
                ClientCommand::Hello { .. } => return Err(Error::protocol("hello was sent twice")),
                ClientCommand::Authenticate { token, .. } => {
                    respond(slot, None).done(self.renew(&token));
                }
                ClientCommand::Ping {} => {
                    self.outbox.send_with(&ServerCommand::Pong {}, &[], Some(Box::new(slot)))
                }
                ClientCommand::Borrow { bytes } => self.intake.borrow(bytes),
                ClientCommand::Repay {} => self.intake.borrow(0),
                command => {
                    let responder = respond(slot, None);
                    self.connection.do_send(Inbound::Command(command, responder));
                }
            }
        }
    }

    /// Grants may not shrink, because open producers and consumers are not checked again.
    fn renew(&self, token: &Token) -> Result<()> {
        let fresh = self.security.admit(Some(token.expose()))?;
        if !fresh.grants.includes(&self.pass.borrow().grants) {
            let message = "the new token grants less than the last; use it on a new connection";
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        self.connection.do_send(Inbound::Granted(Arc::clone(&fresh.grants)));
        self.pass.send_replace(fresh);
        Ok(())
    }

    async fn token_expired(&self) -> Error {
        let mut passes = self.pass.subscribe();
        loop {
            let pass = passes.borrow_and_update().clone();
            tokio::select! {
                biased;
                _ = passes.changed() => {}
                error = pass.expired() => return error,
            }
        }
    }

    fn check(&self, body: bytes::Bytes, serials: Option<(Label, u64)>) -> Result<Publish> {
        let batch = Batch::parse(body)?;
        Ok(Publish { keyed_messages: batch.check_records(self.max_message_size)?, batch, serials })
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.connection.do_send(Inbound::Disconnected);
    }
}

/// Keeps a cluster's client up with its nodes. It does not return.
async fn tell_of(nodes: Option<watch::Receiver<Nodes>>, outbox: &Outbox) -> Error {
    if let Some(mut nodes) = nodes {
        while nodes.changed().await.is_ok() {
            outbox.send(&ServerCommand::Nodes(nodes.borrow_and_update().clone()));
        }
    }
    std::future::pending().await
}

/// Polls `rare` only when it was itself woken, and not for each frame of the task that it shares.
async fn seldom<T>(rare: impl Future<Output = T>) -> T {
    let mut alone = FuturesUnordered::from_iter([rare]);
    alone.next().await.expect("it holds one future")
}
