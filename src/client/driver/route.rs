//! Which link a producer, consumer or call is on, and when to try again if it is on none.

use std::time::Duration;

use tokio::time::Instant;

use super::links::{LinkId, Links};
use super::wire::Wire;
use crate::model::error::{Error, ErrorKind, NodeUrl};
use crate::protocol::native::RequestId;

const FIRST_DELAY: Duration = Duration::from_millis(20);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// Doubling delays, with jitter so that a restarted server's clients do not arrive together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn next_delay(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        self.0.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// To be opened as soon as there is a connection.
    #[default]
    Unopened,
    Opening(RequestId),
    Open,
    Retrying(Instant),
}

#[derive(Debug, Default)]
pub struct Route {
    phase: Phase,
    backoff: Backoff,
    /// The node to ask. With none, it is the one that the client came in by.
    node: Option<NodeUrl>,
    /// Whether no other node will do.
    is_fixed: bool,
    /// Whether it was sent on since it was last open. Nodes that disagree must not make it spin.
    was_moved: bool,
    /// Whether it was refused since it was last open.
    was_refused: bool,
    /// Whether the next attempt is on any node at all.
    asks_around: bool,
    link: Option<LinkId>,
}

impl Route {
    pub fn fixed(node: NodeUrl) -> Self {
        Self { node: Some(node), is_fixed: true, ..Self::default() }
    }

    pub fn fixed_node(&self) -> Option<&NodeUrl> {
        self.node.as_ref().filter(|_| self.is_fixed)
    }

    /// Starts with a node that had the topic before.
    pub fn guess(&mut self, node: Option<NodeUrl>) {
        self.node = self.node.take().or(node);
    }

    /// Its connection, if that is up. When an attempt is due, it dials one if need be.
    pub fn wire<'a>(&mut self, links: &'a mut Links) -> Option<&'a mut Wire> {
        if self.asks_around && self.is_due() {
            self.asks_around = false;
            if let Some(node) = links.any_node() {
                (self.node, self.link) = (Some(node), None);
            }
        }
        if self.link.is_none() && self.is_due() {
            self.link = links.find(self.node.as_ref());
        }
        links.wire(self.link?)
    }

    pub fn link(&self) -> Option<LinkId> {
        self.link
    }

    pub fn is_on(&self, link: LinkId) -> bool {
        self.link == Some(link)
    }

    /// Calls `open` if an attempt is due.
    pub fn open_if_due(&mut self, open: impl FnOnce() -> RequestId) {
        if self.is_due() {
            self.phase = Phase::Opening(open());
        }
    }

    pub fn is_opened_by(&self, answered: RequestId) -> bool {
        self.phase == Phase::Opening(answered)
    }

    pub fn opened(&mut self) {
        self.phase = Phase::Open;
        (self.backoff, self.was_moved, self.was_refused) = Default::default();
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether the server knows the handle, or will by the time that it reads the next command.
    pub fn is_announced(&self) -> bool {
        matches!(self.phase, Phase::Opening(_) | Phase::Open)
    }

    pub fn is_retrying(&self) -> bool {
        matches!(self.phase, Phase::Retrying(_))
    }

    pub fn reopen(&mut self) {
        self.phase = Phase::Unopened;
    }

    /// The server has passed it on, or cannot serve it now.
    pub fn refused(&mut self, error: &Error) {
        self.retry_later();
        // A node that is cut off from etcd never hears who took its regions.
        let is_stuck = error.node().is_none() && std::mem::replace(&mut self.was_refused, true);
        self.asks_around = is_stuck && !self.is_fixed;
        if error.kind() == ErrorKind::Moved && !self.is_fixed {
            (self.node, self.link) = (error.node().cloned(), None);
            if self.node.is_some() && !std::mem::replace(&mut self.was_moved, true) {
                self.reopen();
            }
        }
    }

    /// Its link is gone. A single server's is dialled with a backoff of its own.
    pub fn lost(&mut self, is_cluster: bool) {
        self.link = None;
        if !self.is_fixed {
            (self.node, self.was_moved) = (None, false);
        }
        if is_cluster { self.retry_later() } else { self.reopen() }
    }

    /// A node came or went, which is when topics move.
    pub fn hurry(&mut self) {
        if self.is_retrying() {
            (self.phase, self.backoff) = Default::default();
        }
    }

    fn is_due(&self) -> bool {
        match self.phase {
            Phase::Unopened => true,
            Phase::Retrying(at) => at <= Instant::now(),
            Phase::Opening(_) | Phase::Open => false,
        }
    }

    fn retry_later(&mut self) {
        self.phase = Phase::Retrying(Instant::now() + self.backoff.next_delay());
    }
}
