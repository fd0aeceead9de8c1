//! Pulsar 5's commands, and a stream consumer made of them.

mod closing;
mod groups;
mod segments;
mod watches;

use std::collections::BTreeMap;

use braidmq::TopicSettings;

use super::wire::{open_entry, subscribe};
use super::*;
use crate::support::{QUIET, eventually};

const ACK_RESPONSE: u64 = 38;
const REGISTER: u64 = 73;
const REGISTERED: u64 = 74;
const ASSIGNMENT: u64 = 75;
const LEAVE: u64 = 82;

const CONSUMER_BUSY: u64 = 5;
const TOPIC_NOT_FOUND: u64 = 11;
const NOT_ALLOWED: u64 = 22;

const WHOLE: &str = "segment://public/default/orders/0000-ffff-0";
/// Of a topic that was created with two.
const HALVES: [&str; 2] =
    ["segment://public/default/orders/0000-7fff-0", "segment://public/default/orders/8000-ffff-1"];

async fn with_orders(segments: u32) -> Server {
    let server = Server::with(listen).await;
    let settings = TopicSettings::new().attribute("autoscale", false).attribute("segments.min", 1);
    server.admin().create_topic("orders", segments, settings).await.unwrap();
    server
}

/// `kind` is 0 for a stream and 1 for a checkpoint group. The request id is the consumer's.
fn register(name: &str, id: u64, kind: u64) -> Proto {
    let place = Proto::new().number(1, id).bytes(2, "topic://public/default/orders");
    place.bytes(3, "group").bytes(4, name).number(5, id).number(6, kind)
}

/// The segments' names by id.
fn assigned(assignment: Option<Proto>) -> BTreeMap<u64, String> {
    let segments = assignment.expect("there is an assignment").get_all(2);
    segments.iter().map(|segment| (segment.get_number(1).unwrap(), text(segment, 4))).collect()
}

/// Each one's name, and whether it is connected.
async fn members(server: &Server) -> Vec<(String, bool)> {
    let members = server.subscription("orders", "group").await.members;
    members.into_iter().map(|member| (member.name, member.connected)).collect()
}

fn number_in(entry: &[u8]) -> u64 {
    str::from_utf8(open_entry(entry).1).unwrap().parse().unwrap()
}

#[derive(Debug)]
struct Received {
    number: u64,
    segment: u64,
    id: Proto,
}

/// A segment's first consumer has its id, and each later one this much more.
const ID_STEP: u64 = 1000;

/// Registered as consumer 1. It keeps a consumer on each assigned segment.
struct Member {
    peer: Peer,
    name: String,
    segments: BTreeMap<u64, String>,
    /// Each segment's latest consumer. Like a real client, it uses no id twice.
    consumers: BTreeMap<u64, u64>,
}

impl Member {
    async fn join(server: &Server, name: &str) -> Self {
        let mut peer = Peer::connect(server).await;
        let answer = peer.call(REGISTER, register(name, 1, 0), REGISTERED).await;
        let mut member =
            Self { peer, name: name.into(), segments: BTreeMap::new(), consumers: BTreeMap::new() };
        member.follow(assigned(answer.get_bytes(4))).await;
        member
    }

    async fn follow(&mut self, segments: BTreeMap<u64, String>) {
        for id in self.segments.keys().filter(|id| !segments.contains_key(id)) {
            self.peer.send(CLOSE_CONSUMER, pair(self.consumers[id], 0)).await;
        }
        let before = std::mem::replace(&mut self.segments, segments);
        for id in Vec::from_iter(self.segments.keys().copied()) {
            if !before.contains_key(&id) {
                self.subscribe(id).await;
            }
        }
    }

    async fn subscribe(&mut self, segment: u64) {
        let id = *self.consumers.entry(segment).and_modify(|id| *id += ID_STEP).or_insert(segment);
        let name = format!("{}-seg-{segment}", self.name);
        self.peer.send(SUBSCRIBE, subscribe(&self.segments[&segment], 0, id).bytes(6, name)).await;
        self.peer.send(FLOW, pair(id, 1 << 20)).await;
    }

    /// The segment of the consumer that `body` names, unless that one is closed.
    fn open_segment(&self, body: &Proto) -> Option<u64> {
        let id = body.get_number(1).unwrap();
        let segment = id % ID_STEP;
        (self.segments.contains_key(&segment) && self.consumers[&segment] == id).then_some(segment)
    }

    /// Handles one frame.
    async fn step(&mut self) -> Option<Received> {
        match self.peer.answer().await {
            (MESSAGE, body, entry) => {
                let (segment, id) = (self.open_segment(&body)?, body.get_bytes(2).unwrap());
                return Some(Received { number: number_in(&entry), segment, id });
            }
            (ASSIGNMENT, body, _) => self.follow(assigned(body.get_bytes(2))).await,
            (SUCCESS, ..) => {}
            // The assignment has changed again, or the segment's last consumer is still closing.
            (ERROR, body, _) if body.get_number(2) == Some(CONSUMER_BUSY) => {
                self.subscribe(self.open_segment(&body)?).await;
            }
            (kind, body, _) => panic!("command {kind}: {}", body.0.escape_ascii()),
        }
        None
    }

    async fn receive(&mut self, count: usize) -> Vec<Received> {
        let mut all = Vec::new();
        while all.len() < count {
            all.extend(self.step().await);
        }
        all
    }

    async fn until_assigned(&mut self, ids: &[u64]) {
        while !self.segments.keys().eq(ids) {
            assert!(self.step().await.is_none());
        }
    }

    /// Whether a frame starts within `patience`.
    async fn hears(&self, patience: std::time::Duration) -> bool {
        tokio::time::timeout(patience, self.peer.0.peek(&mut [0])).await.is_ok()
    }

    async fn assert_gets_nothing(&mut self) {
        while self.hears(QUIET).await {
            let received = self.step().await;
            assert!(received.is_none(), "{received:?}");
        }
    }

    async fn ack_through(&mut self, message: &Received) {
        self.peer.send(ACK, pair(self.consumers[&message.segment], 1).bytes(3, &message.id)).await;
    }

    /// Sends command 82, and returns the type of its answer.
    async fn leave(&mut self) -> u64 {
        self.peer.send(LEAVE, pair(82, 1)).await;
        loop {
            if let (kind @ (SUCCESS | ERROR), body, _) = self.peer.answer().await
                && body.get_number(1) == Some(82)
            {
                return kind;
            }
        }
    }
}

fn sorted(received: &[Received]) -> Vec<u64> {
    let mut numbers: Vec<_> = received.iter().map(|message| message.number).collect();
    numbers.sort_unstable();
    numbers
}
