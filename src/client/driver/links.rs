//! A client's connections: the one that it came in by, and in a cluster those to other nodes.
//!
//! No node has two at once. It would take a consumer on the older one for a ghost.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::route::Backoff;
use super::socket::{Dial, GREETING_TIMEOUT, Greeted, Socket, first_answer, greet};
use super::wire::Wire;
use crate::client::credentials::Credentials;
use crate::client::dial::{Dialer, Reach, Ways};
use crate::model::error::{Error, ErrorKind, NodeUrl, Result};
use crate::protocol::native::Nodes;

/// How many of a cluster's pulses a handshake may take, before another node is tried.
const PULSES_TO_GREET: u32 = 3;
/// How many addresses are tried together when the client has no link left.
const AT_ONCE: usize = 3;

/// Never used again once its link is gone.
pub type LinkId = u64;

/// What a dial came to.
pub enum Dialled {
    Connected,
    /// Whatever waited for this link must find another.
    Failed(Option<LinkId>, Error),
    /// There will be no other connection.
    GaveUp(Error),
}

/// The link for whatever names no node.
enum Entry {
    Link(LinkId),
    Dialling(Dial),
}

pub struct Links {
    ways: Ways,
    credentials: Credentials,
    entry: Entry,
    sockets: BTreeMap<LinkId, Socket>,
    dials: BTreeMap<LinkId, Dial>,
    by_node: BTreeMap<NodeUrl, LinkId>,
    next_id: LinkId,
    /// Empty unless the server is a cluster.
    nodes: Nodes,
    /// Since when each link's node has been missing from that list.
    unlisted: BTreeMap<LinkId, Instant>,
    /// The node that an embedded client lives in.
    host: Option<NodeUrl>,
    patience: Duration,
    /// Dials for the entry since it was lost.
    attempts: usize,
    backoff: Backoff,
}

impl Links {
    pub fn new(ways: Ways, credentials: Credentials, first: Option<Greeted>) -> Self {
        let dial = match first {
            Some(greeted) => ready(Ok(greeted)).boxed(),
            None => greet(ways.seeds[0].clone(), credentials.clone(), GREETING_TIMEOUT).boxed(),
        };
        Self {
            ways,
            credentials,
            entry: Entry::Dialling(dial),
            sockets: BTreeMap::new(),
            dials: BTreeMap::new(),
            by_node: BTreeMap::new(),
            next_id: 0,
            nodes: Nodes::default(),
            unlisted: BTreeMap::new(),
            host: None,
            patience: GREETING_TIMEOUT,
            attempts: 0,
            backoff: Backoff::default(),
        }
    }

    pub fn nodes(&self) -> &[NodeUrl] {
        &self.nodes.urls
    }

    pub fn is_cluster(&self) -> bool {
        !self.nodes.urls.is_empty()
    }

    /// Whether a producer or consumer is opened again after a passing failure. A gateway's is not,
    /// even on the same node, since another node may have had the topic in between.
    pub fn reopens(&self) -> bool {
        self.ways.reach != Reach::CallsOnly || !self.is_cluster()
    }

    /// The link to `node`, which is dialled if there is none.
    pub fn find(&mut self, node: Option<&NodeUrl>) -> Option<LinkId> {
        let Some(node) = node.filter(|node| Some(*node) != self.host.as_ref()) else {
            let Entry::Link(link) = self.entry else { return None };
            return Some(link);
        };
        if let Some(link) = self.by_node.get(node) {
            return Some(*link);
        }
        let (link, dial) = (self.new_id(), self.greet(self.dial_node(node)));
        self.by_node.insert(node.clone(), link);
        self.dials.insert(link, dial);
        Some(link)
    }

    pub fn any_node(&self) -> Option<NodeUrl> {
        self.is_cluster().then(|| self.nodes()[fastrand::usize(..self.nodes().len())].clone())
    }

    pub fn wire(&mut self, link: LinkId) -> Option<&mut Wire> {
        self.socket(link).map(|socket| &mut socket.wire)
    }

    pub fn socket(&mut self, link: LinkId) -> Option<&mut Socket> {
        self.sockets.get_mut(&link)
    }

    /// The first link from this one on that is up.
    pub fn first_from(&self, link: LinkId) -> Option<LinkId> {
        self.sockets.range(link..).next().map(|(link, _)| *link)
    }

    pub fn sockets(&mut self) -> impl Iterator<Item = &mut Socket> {
        self.sockets.values_mut()
    }

    /// Gives a link to end, if its node has lost its lease and still answers. One that leaves
    /// cleanly says goodbye before that.
    pub fn tick(&mut self, now: Instant) -> Option<LinkId> {
        self.sockets.values_mut().for_each(|socket| socket.tick(now, &self.credentials));
        let is_gone = |(node, link): &(&NodeUrl, &LinkId)| {
            !self.nodes.urls.contains(node)
                && Some(*node) != self.host.as_ref()
                && self.sockets.contains_key(link)
        };
        let since = |link: &LinkId| (*link, self.unlisted.get(link).copied().unwrap_or(now));
        self.unlisted = self.by_node.iter().filter(is_gone).map(|(_, link)| since(link)).collect();
        self.unlisted.iter().find(|(_, since)| now - **since > self.patience).map(|(link, _)| *link)
    }

    /// Takes a node's list, unless another node has told of a later one.
    pub fn learn(&mut self, nodes: Nodes) {
        if nodes.revision < self.nodes.revision || nodes.urls.is_empty() {
            return;
        }
        // A machine that has died does not refuse, so its dial would wait out its time.
        for node in self.nodes.urls.iter().filter(|node| !nodes.urls.contains(node)) {
            if let Some(dial) = self.by_node.get(node).and_then(|link| self.dials.get_mut(link)) {
                *dial = ready(Err(Error::unavailable("it left the cluster"))).boxed();
            }
        }
        self.nodes = nodes;
    }

    /// Ends a link, and gives what it had not answered.
    pub fn remove(&mut self, link: LinkId) -> Option<Wire> {
        self.by_node.retain(|_, known| *known != link);
        let socket = self.sockets.remove(&link);
        if matches!(self.entry, Entry::Link(entry) if entry == link) {
            (self.attempts, self.backoff) = Default::default();
            self.entry = match self.first_from(0).filter(|_| self.ways.reach == Reach::Roaming) {
                Some(other) => Entry::Link(other),
                None => Entry::Dialling(self.dial_entry()),
            };
        }
        socket.map(|socket| socket.wire)
    }

    pub fn next_dialled(&mut self, cx: &mut Context<'_>) -> Option<Dialled> {
        if let Entry::Dialling(dial) = &mut self.entry
            && let Poll::Ready(greeted) = dial.poll_unpin(cx)
        {
            return Some(self.entry_dialled(greeted));
        }
        let (link, greeted) = self.dials.iter_mut().find_map(|(link, dial)| {
            let Poll::Ready(greeted) = dial.poll_unpin(cx) else { return None };
            Some((*link, greeted))
        })?;
        self.dials.remove(&link);
        let node = self.by_node.iter().find(|(_, known)| **known == link)?.0.clone();
        let is_that_node = |greeted: Greeted| match own_url(&greeted) == Some(&node) {
            true => Ok(greeted),
            false => Err(Error::protocol("another server answers there")),
        };
        Some(match greeted.and_then(is_that_node) {
            Ok(greeted) => self.connect(link, greeted),
            Err(cause) => {
                let error = Error::unavailable(format!(
                    "cannot reach {node}, which a node advertises: {cause}"
                ));
                Dialled::Failed(Some(link), error)
            }
        })
    }

    fn entry_dialled(&mut self, greeted: Result<Greeted>) -> Dialled {
        let greeted = match greeted {
            Ok(greeted) => greeted,
            Err(error) => {
                self.entry = Entry::Dialling(self.dial_entry());
                return match error.kind() {
                    ErrorKind::Closed => Dialled::GaveUp(error),
                    ErrorKind::Unauthenticated if !self.credentials.may_renew() => {
                        Dialled::GaveUp(error)
                    }
                    _ => Dialled::Failed(None, error),
                };
            }
        };
        let (node, unused) = (own_url(&greeted).cloned(), self.new_id());
        if self.ways.reach != Reach::Roaming {
            self.host.clone_from(&node);
        }
        let link = node.map_or(unused, |node| *self.by_node.entry(node).or_insert(unused));
        self.entry = Entry::Link(link);
        self.dials.remove(&link);
        if self.sockets.contains_key(&link) {
            Dialled::Connected
        } else {
            self.connect(link, greeted)
        }
    }

    fn connect(&mut self, link: LinkId, greeted: Greeted) -> Dialled {
        // With no link left, what it knew may be of a cluster that has been set up anew.
        if self.sockets.is_empty() {
            let own = own_url(&greeted).cloned();
            self.nodes = Nodes { revision: 0, urls: own.into_iter().collect() };
        }
        if let Some(cluster) = &greeted.welcome.cluster {
            self.patience = Duration::from_millis(cluster.pulse_ms).saturating_mul(PULSES_TO_GREET);
            self.learn(cluster.nodes.clone());
        }
        self.sockets.insert(link, Socket::new(link, greeted));
        if self.ways.reach == Reach::Roaming && matches!(self.entry, Entry::Dialling(_)) {
            self.entry = Entry::Link(link);
        }
        Dialled::Connected
    }

    /// Tries several addresses at once, so that a dead machine holds up no live one.
    fn dial_entry(&mut self) -> Dial {
        let nodes = if self.ways.reach == Reach::Roaming { self.nodes() } else { &[] };
        let seeds = &self.ways.seeds;
        let count = nodes.len() + seeds.len();
        let nth = |turn: usize| match nodes.get(turn % count) {
            Some(node) => self.dial_node(node),
            None => Arc::clone(&seeds[turn % count - nodes.len()]),
        };
        let turns = self.attempts * AT_ONCE..self.attempts * AT_ONCE + AT_ONCE.min(count);
        let greetings: Vec<_> = turns.map(|turn| self.greet(nth(turn))).collect();
        self.attempts += 1;
        sleep(self.backoff.next_delay()).then(|()| first_answer(greetings)).boxed()
    }

    fn dial_node(&self, node: &NodeUrl) -> Dialer {
        let no_way = || Error::protocol("a single server sent the client to another");
        let dialer = self.ways.network.as_ref().ok_or_else(no_way).and_then(|net| net.dialer(node));
        dialer.unwrap_or_else(|error| Arc::new(move || ready(Err(error.clone())).boxed()))
    }

    fn greet(&self, dialer: Dialer) -> Dial {
        greet(dialer, self.credentials.clone(), self.patience).boxed()
    }

    fn new_id(&mut self) -> LinkId {
        self.next_id += 1;
        self.next_id - 1
    }
}

fn own_url(greeted: &Greeted) -> Option<&NodeUrl> {
    greeted.welcome.cluster.as_ref().map(|cluster| &cluster.own)
}
