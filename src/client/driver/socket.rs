//! One connection: its handshake, and its frames in both directions.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::io::AsyncRead;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout};

use super::links::LinkId;
use super::wire::{Pending, Wire};
use crate::client::credentials::Credentials;
use crate::client::dial::Dialer;
use crate::model::batch::{BATCH_SIZE_CEILING, too_large};
use crate::model::error::{Error, ErrorKind, Result};
use crate::protocol::native::{
    ClientCommand, FrameReader, MAX_SERVER_COMMAND_SIZE, Outbox, ServerCommand, VERSION, Welcome,
    WriteHalf,
};
use crate::protocol::token::Token;

pub const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

pub type Frame = (ServerCommand, Bytes);
pub type Dial = BoxFuture<'static, Result<Greeted>>;

/// A connection whose handshake is done.
pub struct Greeted {
    frames: FrameReader<Box<dyn AsyncRead + Send + Unpin>>,
    socket: WriteHalf,
    token: Option<Token>,
    pub welcome: Welcome,
}

/// Dials only once it is polled, since a server gives up on a connection that says nothing.
pub async fn greet(dial: Dialer, credentials: Credentials, patience: Duration) -> Result<Greeted> {
    let handshake = async {
        let token = credentials.current()?;
        let (reader, socket) = dial().await?;
        let mut frames = FrameReader::new(reader, MAX_SERVER_COMMAND_SIZE, patience);
        let hello = Outbox::default();
        hello.send_last(&ClientCommand::Hello {
            min_version: VERSION,
            max_version: VERSION,
            token: token.clone(),
        });
        let socket = hello.write_to(socket, |_| true).await.map_err(broken)?;
        match read_frame(&mut frames).await? {
            (ServerCommand::Welcome(welcome), _) => Ok(Greeted { frames, socket, token, welcome }),
            (ServerCommand::Goodbye { error }, _) => Err(error),
            _ => Err(Error::protocol("the server did not answer the handshake")),
        }
    };
    let silent = || format!("no answer to the handshake in {patience:?}");
    let timed_out = |_| Err(Error::new(ErrorKind::TimedOut, silent()));
    timeout(patience, handshake).await.unwrap_or_else(timed_out)
}

pub fn greet_any(seeds: &[Dialer], credentials: &Credentials) -> Dial {
    let attempt =
        |dial: &Dialer| greet(dial.clone(), credentials.clone(), GREETING_TIMEOUT).boxed();
    first_answer(seeds.iter().map(attempt).collect()).boxed()
}

/// If none succeeds, the error is a refusal, which says more than a dead address.
pub async fn first_answer(greetings: Vec<Dial>) -> Result<Greeted> {
    let mut greetings = FuturesUnordered::from_iter(greetings);
    let mut failure = Error::unavailable("there is no address to try");
    while let Some(greeted) = greetings.next().await {
        match greeted {
            Ok(greeted) => return Ok(greeted),
            Err(error) if failure.is_transient() => failure = error,
            Err(_) => {}
        }
    }
    Err(failure)
}

pub struct Socket {
    pub wire: Wire,
    outbox: Arc<Outbox>,
    /// As a stream, a half-read frame survives from one turn to the next.
    frames: BoxStream<'static, Result<Frame>>,
    writer: BoxFuture<'static, io::Result<WriteHalf>>,
    token: Option<Token>,
    ping_interval: Duration,
    pinged: Instant,
}

impl Socket {
    pub fn new(link: LinkId, Greeted { mut frames, socket, token, welcome }: Greeted) -> Self {
        let pulse_ms = welcome.cluster.as_ref().map_or(u64::MAX, |cluster| cluster.pulse_ms);
        let ping_interval = Duration::from_millis(welcome.keep_alive_ms.min(pulse_ms));
        frames.set_keep_alive(ping_interval);
        let frames = stream::unfold(frames, async |mut frames| {
            Some((read_frame(&mut frames).await, frames))
        });
        let outbox = Arc::new(Outbox::default());
        let queued = Arc::clone(&outbox);
        // It writes only what this task queued, and a flood of frames must not use up its turn.
        let writer = unconstrained(async move { queued.write_to(socket, |_| true).await });
        Self {
            wire: Wire::new(link, Arc::clone(&outbox), welcome),
            outbox,
            frames: frames.boxed(),
            writer: writer.boxed(),
            token,
            ping_interval,
            pinged: Instant::now(),
        }
    }

    /// The writer is polled last in each turn, and need not ask for another.
    pub fn start_turn(&self) {
        self.outbox.forget_writer();
    }

    pub fn next_frame(&mut self, cx: &mut Context<'_>) -> Option<Result<Frame>> {
        match self.frames.poll_next_unpin(cx) {
            Poll::Ready(frame) => frame,
            Poll::Pending => None,
        }
    }

    pub fn write(&mut self, cx: &mut Context<'_>) -> Result<()> {
        match self.writer.poll_unpin(cx) {
            Poll::Pending => Ok(()),
            Poll::Ready(ended) => {
                Err(broken(ended.err().unwrap_or(io::ErrorKind::WriteZero.into())))
            }
        }
    }

    pub fn tick(&mut self, now: Instant, credentials: &Credentials) {
        if now - self.pinged < self.ping_interval {
            return;
        }
        self.pinged = now;
        self.wire.send(&ClientCommand::Ping {});
        // If it is refused, the next connection tries it again once the last token expires.
        if let Ok(Some(token)) = credentials.current()
            && self.token.replace(token.clone()).as_ref() != Some(&token)
        {
            let command = |request_id| ClientCommand::Authenticate { request_id, token };
            self.wire.request(Pending::Plain(None), command);
        }
    }
}

async fn read_frame(frames: &mut FrameReader<impl AsyncRead + Unpin>) -> Result<Frame> {
    let (command, body_size) = frames.command().await?;
    if body_size > BATCH_SIZE_CEILING {
        return Err(too_large("frame", body_size, BATCH_SIZE_CEILING));
    }
    Ok((command, frames.body(body_size).await?))
}

fn broken(cause: io::Error) -> Error {
    Error::unavailable(format!("the connection broke: {cause}"))
}
