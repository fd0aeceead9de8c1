//! A consumer's place on one node. Only a cluster's namespace consumer has more than one.

use std::collections::{HashSet, VecDeque};

use crate::client::driver::links::LinkId;
use crate::client::driver::route::Route;
use crate::client::driver::wire::{Pending, Wire};
use crate::model::ids::Generation;
use crate::protocol::native::{ClientCommand, HandleId, RequestId, Scope};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Leave {
    #[default]
    Unsent,
    Sent(RequestId),
    Confirmed {
        ended: bool,
    },
}

#[derive(Default)]
pub struct Part {
    pub route: Route,
    pub leave: Leave,
    pub was_open: bool,
    /// Whether the consumer may hold something from it.
    pub has_spoken: bool,
    /// Until this is answered, the node speaks of a subscribe that was called off.
    pub calling_off: Option<RequestId>,
    pub generations: HashSet<Generation>,
    /// The messages that this node may still offer.
    pub asked: i64,
}

impl Part {
    pub fn on(route: Route) -> Self {
        Self { route, ..Self::default() }
    }

    pub fn hears(&self, link: LinkId) -> bool {
        self.route.is_on(link) && self.calling_off.is_none()
    }

    pub fn has_left(&self) -> bool {
        matches!(self.leave, Leave::Confirmed { .. })
    }

    /// The node does not know the consumer any more.
    pub fn forget(&mut self) {
        (self.leave, self.has_spoken, self.asked) = (Leave::Unsent, false, 0);
        self.generations.clear();
    }

    /// Makes the node forget it, and subscribes there afresh. Its member keeps its share.
    pub fn start_over(&mut self, consumer_id: HandleId, wire: Option<&mut Wire>) {
        if let Some(wire) = wire.filter(|_| self.route.is_announced()) {
            let (scope, keeps_group) = (Scope::Handle, false);
            let call_off = |request_id| ClientCommand::Unsubscribe {
                request_id,
                consumer_id,
                scope,
                keeps_group,
            };
            self.calling_off = Some(wire.request(Pending::Unsubscribe(consumer_id), call_off));
            self.route.reopen();
        }
        self.forget();
    }
}

/// The credit that nodes have spent on a consumer. It goes back in the order in which it came,
/// so that a busy node cannot keep a quiet one's.
#[derive(Default)]
pub struct Debts(VecDeque<(LinkId, usize)>);

impl Debts {
    pub fn add(&mut self, link: LinkId, cost: usize) {
        match self.0.back_mut() {
            Some((last, owed)) if *last == link => *owed += cost,
            _ => self.0.push_back((link, cost)),
        }
    }

    /// Divides `bytes` between the links.
    pub fn repay(&mut self, mut bytes: usize) -> Vec<(LinkId, usize)> {
        let mut shares = Vec::new();
        while let Some((link, owed)) = self.0.front_mut().filter(|_| bytes > 0) {
            let share = bytes.min(*owed);
            shares.push((*link, share));
            (bytes, *owed) = (bytes - share, *owed - share);
            self.0.pop_front_if(|(_, owed)| *owed == 0);
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_goes_back_to_the_node_that_has_waited_longest() {
        let mut debts = Debts::default();
        [(0, 10), (0, 5), (1, 7), (0, 100)].into_iter().for_each(|(l, cost)| debts.add(l, cost));
        assert_eq!(debts.repay(16), [(0, 15), (1, 1)]);
        assert_eq!(debts.repay(10), [(1, 6), (0, 4)]);
        assert_eq!(debts.repay(500), [(0, 96)]);
    }
}
