//! Pulsar's official Python client beside the native ones.
//!
//! It does only as it is told. So a send or an ack is in the history before it leaves, and a receipt
//! or a delivery after it arrives, which is all that the checker needs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use braidmq::{Admin, SubscriptionKind, TopicSettings};
use tokio::task::spawn_local;

use super::plan::{BY_AGE, LEDGER, Plan, Subscription};
use super::producers::{number, value};
use super::{Counted, Weather, World, chance, pause};
use crate::history::{Event, Group, Index, Topic, Verdict};
use crate::network::Line;
use crate::puppet::{Puppet, Report, Reports};

pub const SHARED_TOPICS: [Topic; 2] = [LEDGER, BY_AGE];
const MOST_UNCONFIRMED: usize = 50;

/// Everything that native clients do, and a subscription of each Pulsar type on the shared topics.
pub fn plan() -> Plan {
    let kinds = [
        ("failover", SubscriptionKind::Stream),
        ("shared", SubscriptionKind::Queue),
        ("key-shared", SubscriptionKind::Keyed),
    ];
    let mut plan = Plan::everything(true);
    for topic in SHARED_TOPICS {
        plan.subscriptions.extend(kinds.map(|(name, kind)| Subscription {
            topic: Some(topic),
            name,
            kind,
            max_attempts: 0,
            parks: false,
            is_sought: false,
            is_native: false,
        }));
    }
    plan
}

pub struct Clients {
    /// One for each shared topic.
    pub producers: [Index; 2],
    world: Rc<World>,
    groups: Vec<Group>,
    puppet: Puppet,
    unconfirmed: RefCell<HashMap<usize, Counted>>,
    confirmed: Cell<u64>,
    received: Cell<u64>,
}

impl Clients {
    /// If `url` leads over a line, they disturb it now and then.
    pub async fn start(
        world: &Rc<World>,
        admin: &Admin,
        url: &str,
        line: Option<Rc<Line>>,
    ) -> Rc<Self> {
        for topic in SHARED_TOPICS {
            let settings = TopicSettings::new().property("pulsar.deduplication", "true");
            admin.update_topic(topic, settings).await.unwrap();
        }
        let foreign = world.plan.groups().filter(|(_, subscription)| !subscription.is_native);
        let groups: Vec<_> = foreign.map(|(group, _)| group).collect();
        let (puppet, reports) = Puppet::start(url, &groups, &[]).await;
        let producers = SHARED_TOPICS.map(|topic| {
            world.history.record(Event::Opening(format!("Pulsar producer on {topic}")))
        });
        let (world, (unconfirmed, confirmed, received)) = (Rc::clone(world), Default::default());
        let clients =
            Rc::new(Self { producers, world, groups, puppet, unconfirmed, confirmed, received });
        let own = Rc::clone(&clients);
        spawn_local(async move {
            let _open = own.world.open_consumer();
            tokio::join!(own.publish(line), own.listen(reports));
        });
        clients
    }

    pub fn assert_served(&self) {
        let (confirmed, received) = (self.confirmed.get(), self.received.get());
        eprintln!("Pulsar clients had {confirmed} confirmed and {received} delivered");
        assert!(confirmed > 0 && received > 0);
    }

    async fn publish(&self, line: Option<Rc<Line>>) {
        let history = &self.world.history;
        while self.world.weather() != Weather::Ending {
            pause(Duration::from_millis(40)).await;
            if !self.world.is_stormy() || self.unconfirmed.borrow().len() >= MOST_UNCONFIRMED {
                continue;
            }
            let (which, key) = (fastrand::usize(..2), fastrand::u32(..self.world.plan.keys));
            let (topic, producer) = (SHARED_TOPICS[which], self.producers[which]);
            let message =
                history.record(Event::Sent { topic, producer, key: Some(key), delay: None });
            self.unconfirmed.borrow_mut().insert(message, self.world.owe_answer());
            let value = String::from_utf8(value(message, 0)).unwrap();
            self.puppet.send(message, topic, &key.to_string(), &value);
            if let Some(line) = line.as_ref().filter(|_| fastrand::u16(..300) == 0) {
                let harm = line.disturb(self.world.timing.longest_delay);
                history.note(format!("Pulsar's line: {harm}"));
            }
        }
        self.puppet.close();
    }

    async fn listen(&self, mut reports: Reports) {
        let history = &self.world.history;
        let consumers: Vec<_> =
            self.groups.iter().map(|g| history.record(Event::Opening(format!("{g:?}")))).collect();
        while let Some(report) = reports.next().await {
            match report {
                Report::Sent { sent: message, is_confirmed } => {
                    self.unconfirmed.borrow_mut().remove(&message);
                    if is_confirmed {
                        history.record(Event::Confirmed { message, place: None });
                        self.confirmed.update(|count| count + 1);
                    }
                }
                Report::Received { received: ticket, consumer, value } => {
                    let (consumer, group) = (consumers[consumer], self.groups[consumer]);
                    let message = number(value.as_bytes());
                    let delivery =
                        history.record(Event::Received { consumer, group, message, place: None });
                    self.received.update(|count| count + 1);
                    let acks = !self.world.is_stormy() || group.1 == "failover" || chance(95);
                    let verdict = if acks { Verdict::Ack } else { Verdict::Return };
                    history.record(Event::Settling { delivery, verdict });
                    self.puppet.settle(ticket, acks);
                }
            }
        }
    }
}
