//! The task that owns a client's connections: it dials, reads, writes and dials again.

mod calls;
mod consumer;
mod links;
mod producer;
mod route;
mod session;
mod socket;
mod wire;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior};

pub use self::calls::Call;
use self::links::{Dialled, LinkId, Links};
use self::session::Session;
pub use self::socket::{Greeted, greet_any};
use super::consumer::Holdings;
use super::credentials::Credentials;
use super::{Trouble, Ways};
use crate::model::error::Result;
use crate::model::position::Position;
use crate::protocol::native::{HandleId, Scope, Subscribe};

const TICK: Duration = Duration::from_millis(100);
/// How many waiting frames of a link, and how many orders, are taken in one turn. Orders alone
/// cannot use up the budget that Tokio gives a turn.
const MAX_DRAIN: usize = 96;

pub type Reply<T> = oneshot::Sender<Result<T>>;
pub type Outcome = oneshot::Receiver<Result<()>>;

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
    /// Answered at once, with an outcome for each node that the consumer is on.
    Seek {
        id: HandleId,
        to: Position,
        reply: Reply<Vec<Outcome>>,
    },
    Leave {
        id: HandleId,
        scope: Scope,
        reply: Reply<()>,
    },
    /// The producer or consumer has something to send.
    Wake(HandleId),
}

/// Runs until every handle is dropped and their last words are sent, or the dialer gives up,
/// or the token is refused and there can be no other.
pub async fn run(
    ways: Ways,
    credentials: Credentials,
    first: Option<Greeted>,
    orders: mpsc::UnboundedReceiver<Order>,
    trouble: Trouble,
) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let session = Session::new(Links::new(ways, credentials, first), trouble);
    let mut driver = Driver { session, orders, ticks, first_to_read: 0 };
    poll_fn(|cx| driver.turn(cx)).await
}

struct Driver {
    session: Session,
    orders: mpsc::UnboundedReceiver<Order>,
    ticks: Interval,
    /// Links take turns, since the first could use up Tokio's budget each time.
    first_to_read: LinkId,
}

impl Driver {
    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.session.links.sockets().for_each(|socket| socket.start_turn());
        self.take_orders_and_ticks(cx);
        let first = self.first_to_read;
        self.first_to_read = self.session.links.first_from(first + 1).unwrap_or(0);
        for links in [first..LinkId::MAX, 0..first] {
            self.on_each_link(links, cx, Self::take_frames);
        }
        self.session.send_due();
        // After the handles, which start dials.
        while let Some(dialled) = self.session.links.next_dialled(cx) {
            match dialled {
                Dialled::Connected => {
                    self.session.connected();
                    // Nothing reads it yet.
                    cx.waker().wake_by_ref();
                }
                Dialled::Failed(link, error) => self.session.disconnected(link, error),
                Dialled::GaveUp(error) => {
                    self.session.fail(&error);
                    return Poll::Ready(());
                }
            }
            self.session.send_due();
        }
        self.on_each_link(0..LinkId::MAX, cx, |this, link, cx| {
            this.session.links.socket(link).map_or(Ok(()), |socket| socket.write(cx))
        });
        if self.session.is_finished() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// An error ends its link.
    fn on_each_link(
        &mut self,
        mut links: std::ops::Range<LinkId>,
        cx: &mut Context<'_>,
        work: impl Fn(&mut Self, LinkId, &mut Context<'_>) -> Result<()>,
    ) {
        while let Some(link) = self.session.links.first_from(links.start).filter(|l| *l < links.end)
        {
            links.start = link + 1;
            if let Err(error) = work(self, link, cx) {
                if self.session.has_handles() {
                    tracing::warn!(%error, "lost the connection to the broker; reconnecting");
                }
                self.session.disconnected(Some(link), error);
                cx.waker().wake_by_ref();
            }
        }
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

    fn take_frames(&mut self, link: LinkId, cx: &mut Context<'_>) -> Result<()> {
        for _ in 0..MAX_DRAIN {
            let socket = self.session.links.socket(link);
            let Some(frame) = socket.and_then(|socket| socket.next_frame(cx)) else {
                return Ok(());
            };
            let (command, body) = frame?;
            self.session.receive(link, command, body)?;
        }
        cx.waker().wake_by_ref();
        Ok(())
    }
}
