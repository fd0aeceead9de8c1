//! The driver's side of a consumer.
//!
//! A consumer that leaves stays here until the server confirms it. If the connection breaks first,
//! it subscribes again only to unsubscribe, because a member can be removed only through the
//! connection that registered it.
//!
//! In a cluster, a namespace consumer subscribes on every node. One acknowledgement covers them
//! all, so when one node's messages become void, all do, and it starts over everywhere.

mod part;
mod traffic;

use std::sync::Arc;

use tokio::sync::oneshot;

use self::part::{Debts, Leave, Part};
use super::links::{LinkId, Links};
use super::route::Route;
use super::wire::Pending;
use super::{Outcome, Reply};
use crate::client::consumer::Holdings;
use crate::client::stopped;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::position::Position;
use crate::protocol::native::{ClientCommand, RequestId, Scope, Source, Subscribe};

/// With two, a take need not wait for the acknowledgement before it to be synced.
const SETTLEMENTS_IN_FLIGHT: usize = 2;

pub struct ConsumerEntry {
    request: Box<Subscribe>,
    holdings: Holdings,
    /// There is always one.
    parts: Vec<Part>,
    /// Whether the parts are those that the cluster's nodes call for.
    is_spread: bool,
    debts: Debts,
    /// The messages that a work consumer still wants. Each node may offer them all.
    wanted: i64,
    acks_in_flight: Vec<LinkId>,
    joined: Option<Reply<()>>,
    /// Whether a server may have registered it.
    was_announced: bool,
    leaving: Option<(Scope, Reply<()>)>,
}

impl ConsumerEntry {
    pub fn new(request: Box<Subscribe>, holdings: Holdings, joined: Reply<()>) -> Self {
        Self {
            request,
            holdings,
            parts: vec![Part::default()],
            is_spread: false,
            debts: Debts::default(),
            wanted: 0,
            acks_in_flight: Vec::new(),
            joined: Some(joined),
            was_announced: false,
            leaving: None,
        }
    }

    /// Sends what is due. Returns false once there is no more to do for it.
    pub fn advance(&mut self, links: &mut Links) -> bool {
        if !std::mem::replace(&mut self.is_spread, true) {
            self.spread(links);
        }
        if self.leaving.is_some() && (!self.was_announced || self.parts.iter().all(Part::has_left))
        {
            return false;
        }
        if self.parts.iter().all(|part| part.route.is_open()) {
            self.joined.take().into_iter().for_each(|reply| drop(reply.send(Ok(()))));
        }
        let has_new_part = self.subscribe(links);

        let (flow, most_in_flight) = match &self.holdings {
            Holdings::Stream(inbox) => (inbox.lock().take_refund().map(|bytes| (bytes, 0)), 1),
            Holdings::Work(desk) => (desk.lock().take_flow(), SETTLEMENTS_IN_FLIGHT),
        };
        if self.acks_in_flight.len() < most_in_flight || self.leaving.is_some() {
            self.send_acks(links);
        }
        match self.leaving {
            Some((scope, _)) => self.unsubscribe(scope, links),
            None if flow.is_some() || has_new_part => self.flow(flow.unwrap_or_default(), links),
            None => {}
        }
        true
    }

    pub fn is_opened_by(&self, answered: RequestId) -> bool {
        self.parts.iter().any(|part| part.route.is_opened_by(answered))
    }

    pub fn opened(&mut self, link: LinkId) {
        for part in self.parts.iter_mut().filter(|part| part.route.is_on(link)) {
            part.route.opened();
            (part.was_open, part.has_spoken) = (true, true);
        }
        self.holdings.connected();
    }

    pub fn hears(&self, link: LinkId) -> bool {
        self.parts.iter().any(|part| part.hears(link))
    }

    /// Returns whether it has something to send.
    pub fn tick(&self) -> bool {
        let is_retrying = self.parts.iter().any(|part| part.route.is_retrying());
        let Holdings::Work(desk) = &self.holdings else { return is_retrying };
        let mut desk = desk.lock();
        desk.tick(tokio::time::Instant::now());
        desk.needs_driver() || is_retrying
    }

    pub fn seek(&mut self, to: &Position, links: &mut Links) -> Result<Vec<Outcome>> {
        if !self.parts.iter().all(|part| part.route.is_open()) {
            return Err(not_connected());
        }
        self.send_acks(links);
        let consumer_id = self.request.consumer_id;
        let send = |part: &mut Part| {
            let (reply, moved) = oneshot::channel();
            let seek = |request_id| ClientCommand::Seek { request_id, consumer_id, to: to.clone() };
            let wire = part.route.wire(links).ok_or_else(not_connected)?;
            wire.request(Pending::Plain(Some(reply)), seek);
            Ok(moved)
        };
        self.parts.iter_mut().map(send).collect()
    }

    /// The first request to leave stands; a drop follows every close.
    pub fn leave(&mut self, scope: Scope, reply: Reply<()>) {
        self.leaving.get_or_insert((scope, reply));
    }

    /// Takes the answer to an unsubscribe, and gives its error if that still counts.
    pub fn unsubscribed(&mut self, request: RequestId, ended: Result<bool>) -> Result<()> {
        for part in &mut self.parts {
            part.calling_off.take_if(|asked| *asked == request);
            if part.leave == Leave::Sent(request) {
                part.leave = Leave::Confirmed { ended: ended.clone()? };
            }
        }
        Ok(())
    }

    /// The node on this link does not know it, for now.
    pub fn refused(&mut self, link: LinkId, error: &Error, links: &mut Links) {
        self.detach(link, links, |part| part.route.refused(error));
    }

    pub fn lost(&mut self, link: LinkId, links: &mut Links) {
        let is_cluster = links.is_cluster();
        self.acks_in_flight.retain(|sent_on| *sent_on != link);
        self.detach(link, links, |part| {
            part.calling_off = None;
            part.route.lost(is_cluster);
        });
    }

    pub fn nodes_changed(&mut self) {
        self.is_spread = false;
        self.parts.iter_mut().for_each(|part| part.route.hurry());
    }

    pub fn left(mut self) {
        self.holdings.close(Error::new(ErrorKind::Closed, "the consumer is closed"));
        if let Some((_, reply)) = self.leaving.take() {
            let _ = reply.send(Ok(()));
        }
    }

    /// Ends it, also on the nodes that still have it.
    pub fn abort(&mut self, error: &Error, links: &mut Links) {
        self.fail(error);
        let (consumer_id, scope, keeps_group) = (self.request.consumer_id, Scope::Member, false);
        let leave =
            |request_id| ClientCommand::Unsubscribe { request_id, consumer_id, scope, keeps_group };
        let spread = self.parts.iter().filter(|part| part.route.fixed_node().is_some());
        for link in spread.filter_map(|part| part.route.link()) {
            links.wire(link).map(|wire| wire.request(Pending::Plain(None), leave));
        }
    }

    pub fn fail(&mut self, error: &Error) {
        self.holdings.close(error.clone());
        for reply in self.joined.take().into_iter().chain(self.leaving.take().map(|(_, r)| r)) {
            let _ = reply.send(Err(error.clone()));
        }
    }

    /// Gives a namespace consumer one part for each node, and one for a single server.
    fn spread(&mut self, links: &mut Links) {
        if !matches!(self.request.source, Source::Namespace { .. }) {
            return;
        }
        let (nodes, before) = (links.nodes(), self.parts.len());
        self.parts.retain(|part| {
            let is_listed = part.route.fixed_node().map_or(nodes.is_empty(), |n| nodes.contains(n));
            is_listed || part.route.is_announced()
        });
        let kept = self.parts.len();
        for node in nodes {
            if !self.parts.iter().any(|part| part.route.fixed_node() == Some(node)) {
                self.parts.push(Part::on(Route::fixed(node.clone())));
            }
        }
        if self.parts.is_empty() {
            self.parts.push(Part::default());
        }
        // Topics may have moved to a node that it has already left.
        if self.leaving.is_some() && (kept != before || kept != self.parts.len()) {
            self.start_over(links);
        }
    }

    /// Returns whether it sent any.
    fn subscribe(&mut self, links: &mut Links) -> bool {
        let mut has_sent = false;
        for Part { route, was_open, .. } in &mut self.parts {
            let Some(wire) = route.wire(links) else { continue };
            route.open_if_due(|| {
                (self.was_announced, has_sent) = (true, true);
                let mut request = self.request.clone();
                request.reconnect |= *was_open || self.joined.is_none();
                if self.leaving.is_some() {
                    (request.reconnect, request.credit) = (true, 0);
                }
                wire.request(Pending::Open(request.consumer_id), |request_id| {
                    request.request_id = request_id;
                    ClientCommand::Subscribe(request)
                })
            });
        }
        has_sent
    }

    fn flow(&mut self, (bytes, messages): (u32, i32), links: &mut Links) {
        self.wanted += i64::from(messages);
        let (consumer_id, refunds) = (self.request.consumer_id, self.debts.repay(bytes as usize));
        for part in self.parts.iter_mut().filter(|part| part.route.is_announced()) {
            let Some(wire) = part.route.wire(links) else { continue };
            let own = refunds.iter().filter(|(link, _)| *link == wire.link);
            let (bytes, wanted) = (own.map(|(_, bytes)| *bytes as u32).sum(), self.wanted.max(0));
            let messages = (wanted - std::mem::replace(&mut part.asked, wanted)) as i32;
            if (bytes, messages) != (0, 0) {
                wire.send(&ClientCommand::Flow { consumer_id, bytes, messages });
            }
        }
    }

    /// The first part ends a namespace's subscription, once it has ended on all the other nodes.
    fn unsubscribe(&mut self, scope: Scope, links: &mut Links) {
        let (consumer_id, others) = (self.request.consumer_id, &self.parts[1..]);
        let is_final = scope == Scope::Subscription;
        let first_waits = is_final && !others.iter().all(Part::has_left);
        let has_ended = others.iter().all(|part| part.leave == Leave::Confirmed { ended: true });
        for (index, part) in self.parts.iter_mut().enumerate().skip(first_waits.into()) {
            let is_due = part.leave == Leave::Unsent && part.route.is_announced();
            let Some(wire) = part.route.wire(links).filter(|_| is_due) else { continue };
            let keeps_group = is_final && (index > 0 || !has_ended);
            let leave = |request_id| ClientCommand::Unsubscribe {
                request_id,
                consumer_id,
                scope,
                keeps_group,
            };
            part.leave = Leave::Sent(wire.request(Pending::Unsubscribe(consumer_id), leave));
        }
    }

    fn detach(&mut self, link: LinkId, links: &mut Links, reroute: impl FnOnce(&mut Part)) {
        let is_alone = self.parts.len() == 1;
        let Some(part) = self.parts.iter_mut().find(|part| part.route.is_on(link)) else { return };
        let voids_all = is_alone || part.has_spoken;
        reroute(part);
        part.forget();
        self.is_spread = false;
        if voids_all {
            self.start_over(links);
        }
    }

    fn start_over(&mut self, links: &mut Links) {
        self.holdings.reset();
        (self.debts, self.wanted) = Default::default();
        for part in &mut self.parts {
            let wire = part.route.link().and_then(|link| links.wire(link));
            part.start_over(self.request.consumer_id, wire);
        }
    }

    fn send_acks(&mut self, links: &mut Links) {
        match &self.holdings {
            Holdings::Stream(inbox) => self.send_acks_of(&mut Arc::clone(inbox).lock(), links),
            Holdings::Work(desk) => {
                let drafts = desk.lock().take_unsent();
                drafts.into_iter().for_each(|draft| self.send_settlement(draft, links));
            }
        }
    }
}

impl Drop for ConsumerEntry {
    fn drop(&mut self) {
        self.fail(&stopped());
    }
}

pub fn not_connected() -> Error {
    Error::unavailable("the consumer is not connected")
}
