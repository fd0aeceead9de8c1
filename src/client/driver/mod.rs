//! The task that owns a client's connection: it dials, reads, writes and dials again.

mod consumer;
mod phase;
mod producer;
mod session;
mod wire;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, stream};
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot};
use tokio::task::coop::unconstrained;
use tokio::time::{Interval, MissedTickBehavior, sleep, timeout};

use self::phase::Backoff;
use self::session::Session;
use super::Trouble;
use super::consumer::Holdings;
use super::credentials::Credentials;
use crate::model::batch::{BATCH_SIZE_CEILING, too_large};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::position::Position;
use crate::protocol::native::{
    Answer, ClientCommand, FrameReader, HandleId, MAX_SERVER_COMMAND_SIZE, Outbox, RequestId,
    Scope, ServerCommand, Subscribe, Transport, VERSION, Welcome, WriteHalf,
};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(100);
/// How many waiting frames, and how many orders, are taken in one turn. Orders alone cannot use up
/// the budget that Tokio gives a turn.
const MAX_DRAIN: usize = 96;

/// Opens a transport. [`ErrorKind::Closed`] means that it never will again.
pub type Dialer = Box<dyn Fn() -> BoxFuture<'static, Result<Transport>> + Send + Sync>;
pub type Reply<T> = oneshot::Sender<Result<T>>;

/// What handles ask of the driver.
pub enum Order {
    Call(Call),
    OpenProducer {
        id: HandleId,
        shared: Arc<super::producer::Shared>,
        reply: Reply<()>,
    },
    CloseProducer {
        id: HandleId,
        reply: Option<Reply<()>>,
    },
    Subscribe {
        request: Box<Subscribe>,
        holdings: Holdings,
        reply: Reply<()>,
    },
    Seek {
        id: HandleId,
        to: Position,
        reply: Reply<()>,
    },
    Leave {
        id: HandleId,
        scope: Scope,
        reply: Reply<()>,
    },
    /// The producer or consumer has something to send.
    Wake(HandleId),
}

/// A request that belongs to no producer or consumer.
pub struct Call {
    pub command: Box<dyn Fn(RequestId) -> ClientCommand + Send>,
    pub repeatable: bool,
    pub reply: Reply<(Option<Answer>, Bytes)>,
}

/// A connection whose handshake is done.
pub struct Greeted {
    frames: FrameReader<Box<dyn AsyncRead + Send + Unpin>>,
    socket: WriteHalf,
    welcome: Welcome,
}

pub async fn greet(dialer: &Dialer, credentials: &Credentials) -> Result<Greeted> {
    let handshake = async {
        let token = credentials.present()?;
        let (reader, socket) = dialer().await?;
        let mut frames = FrameReader::new(reader, MAX_SERVER_COMMAND_SIZE, GREETING_TIMEOUT);
        let hello = Outbox::default();
        hello.send_last(&ClientCommand::Hello {
            min_version: VERSION,
            max_version: VERSION,
            token,
        });
        let socket = hello.write_to(socket, |_| true).await.map_err(broken)?;
        match read_frame(&mut frames).await? {
            (ServerCommand::Welcome(welcome), _) => Ok(Greeted { frames, socket, welcome }),
            (ServerCommand::Goodbye { error }, _) => Err(error),
            _ => Err(Error::protocol("the server did not answer the handshake")),
        }
    };
    let silent = || format!("no answer to the handshake in {GREETING_TIMEOUT:?}");
    let timed_out = |_| Err(Error::new(ErrorKind::TimedOut, silent()));
    timeout(GREETING_TIMEOUT, handshake).await.unwrap_or_else(timed_out)
}

/// Runs until every handle is dropped and their last words are sent, or the dialer gives up,
/// or the token is refused and there can be no other.
pub async fn run(
    dialer: Dialer,
    credentials: Credentials,
    mut greeted: Option<Greeted>,
    orders: mpsc::UnboundedReceiver<Order>,
    trouble: Trouble,
) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut driver = Driver { session: Session::new(trouble, credentials.clone()), orders, ticks };
    let mut backoff = Backoff::default();
    let mut delay = Duration::ZERO;
    loop {
        let connection = match greeted.take() {
            Some(connection) => Some(Ok(connection)),
            None => driver.offline(sleep(delay).then(|()| greet(&dialer, &credentials))).await,
        };
        let error = match connection {
            None => return,
            Some(Err(error)) if error.kind() == ErrorKind::Closed => {
                return driver.session.fail(&error);
            }
            Some(Err(error))
                if error.kind() == ErrorKind::Unauthenticated && !credentials.may_renew() =>
            {
                return driver.session.fail(&error);
            }
            Some(Err(error)) => error,
            Some(Ok(connection)) => {
                backoff = Backoff::default();
                let Err(error) = driver.online(connection).await else { return };
                tracing::warn!(%error, "lost the connection to the broker; reconnecting");
                error
            }
        };
        driver.session.disconnected(error);
        delay = backoff.next_delay();
    }
}

struct Driver {
    session: Session,
    orders: mpsc::UnboundedReceiver<Order>,
    ticks: Interval,
}

impl Driver {
    /// Serves handles until `dial` ends, or returns `None` when none is left.
    async fn offline<T>(&mut self, dial: impl Future<Output = T>) -> Option<T> {
        let mut dial = pin!(dial);
        poll_fn(|cx| {
            self.take_orders_and_ticks(cx);
            self.session.send_due();
            if self.session.is_finished() {
                Poll::Ready(None)
            } else {
                dial.as_mut().poll(cx).map(Some)
            }
        })
        .await
    }

    /// Serves handles until the connection fails, or returns `Ok` when none is left.
    async fn online(&mut self, connection: Greeted) -> Result<()> {
        let Greeted { mut frames, socket, welcome } = connection;
        frames.set_keep_alive(Duration::from_millis(welcome.keep_alive_ms));
        let outbox = Arc::new(Outbox::default());
        // It writes only what this task queued, and a flood of frames must not use up its turn.
        let mut writer = pin!(unconstrained(outbox.write_to(socket, |_| true)));
        // As a stream, a half-read frame survives from one turn to the next.
        let mut frames = pin!(stream::unfold(frames, async |mut frames| {
            Some((read_frame(&mut frames).await, frames))
        }));

        self.session.connected(Arc::clone(&outbox), welcome);
        poll_fn(|cx| {
            // It is polled last in this turn, and need not ask for another.
            outbox.forget_writer();
            self.take_orders_and_ticks(cx);
            self.take_frames(frames.as_mut(), cx)?;
            self.session.send_due();
            match writer.as_mut().poll(cx) {
                _ if self.session.is_finished() => Poll::Ready(Ok(())),
                written => written.map_ok(drop).map_err(broken),
            }
        })
        .await
    }

    fn take_orders_and_ticks(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(now) = self.ticks.poll_tick(cx) {
            self.session.tick(now);
        }
        for _ in 0..MAX_DRAIN {
            match self.orders.poll_recv(cx) {
                Poll::Ready(Some(order)) => self.session.take(order),
                Poll::Ready(None) => return self.session.abandon(),
                Poll::Pending => return,
            }
        }
        cx.waker().wake_by_ref();
    }

    fn take_frames(
        &mut self,
        mut frames: Pin<&mut impl Stream<Item = Result<(ServerCommand, Bytes)>>>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        for _ in 0..MAX_DRAIN {
            let Poll::Ready(Some(frame)) = frames.as_mut().poll_next(cx) else { return Ok(()) };
            let (command, body) = frame?;
            self.session.receive(command, body)?;
        }
        cx.waker().wake_by_ref();
        Ok(())
    }
}

async fn read_frame(
    frames: &mut FrameReader<impl AsyncRead + Unpin>,
) -> Result<(ServerCommand, Bytes)> {
    let (command, body_size) = frames.command().await?;
    if body_size > BATCH_SIZE_CEILING {
        return Err(too_large("frame", body_size, BATCH_SIZE_CEILING));
    }
    Ok((command, frames.body(body_size).await?))
}

fn broken(cause: std::io::Error) -> Error {
    Error::unavailable(format!("the connection broke: {cause}"))
}
