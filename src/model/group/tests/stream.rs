//! A stream subscription, with a network that holds messages back in both directions.

use std::collections::VecDeque;

use super::*;
use crate::model::batch::{BatchBuilder, Compression};
use crate::model::cursors::Gone;
use crate::model::ids::ProducerId;
use crate::model::layout::Segment;
use crate::model::message::{Message, key_hash};

pub fn run(seed: u64) {
    let mut world = World::new(seed);
    (0..500).for_each(|_| world.step());
    world.drain();
}

/// A message, known by its place in `World::published`.
#[derive(Clone, Copy, Debug)]
struct Published {
    hash: u32,
    segment: SegmentId,
    offset: u64,
    /// Whether an application acknowledged it, or a seek passed it.
    is_acked: bool,
}

enum Down {
    Messages(Vec<(Mark, usize)>),
    Revoke(u64, HashRanges),
}

enum Up {
    Ack(Mark, Vec<usize>),
    Release(u64, Mark, Option<Vec<u32>>),
}

#[derive(Default)]
struct Consumer {
    reading: Option<Read>,
    /// It had nothing to read, and neither it nor the group has had news since.
    is_resting: bool,
    down: VecDeque<Down>,
    prefetched: VecDeque<(Mark, usize)>,
    received: Mark,
    /// Received, and not yet passed to the server as acknowledged.
    unacked: VecDeque<(Mark, usize)>,
    up: VecDeque<Up>,
}

struct World {
    random: fastrand::Rng,
    now: Instant,
    group: Group,
    logs: BTreeMap<SegmentId, Vec<(u64, Batch, Vec<usize>)>>,
    published: Vec<Published>,
    consumers: BTreeMap<Generation, (MemberName, Consumer)>,
    generations: u64,
    stored_members: BTreeMap<MemberName, MemberRecord>,
    stored_progress: Progress,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let layout = Layout::new(random.u32(1..4)).unwrap().into();
        let group = Group::new(TIMING, layout, Progress::new(), Vec::new(), now);
        let (logs, published, consumers, stored_members, stored_progress) = Default::default();
        Self {
            random,
            now,
            group,
            logs,
            published,
            consumers,
            generations: 0,
            stored_members,
            stored_progress,
        }
    }

    fn step(&mut self) {
        let member = self.random.choice(self.consumers.keys().copied());
        match (self.random.u32(..100), member) {
            (0..10, _) => self.publish(),
            (10..13, _) => self.reshape(),
            (13..19, _) => self.join(),
            (19, _) => self.crash(),
            (20, _) => self.wait(),
            (21, _) if self.random.bool() => self.seek(),
            (22..24, Some(member)) => self.close(member),
            (24, Some(member)) => {
                self.consumers.remove(&member);
                self.group.disconnect(member, self.moment());
            }
            (25..45, Some(member)) => self.read(member),
            (45..60, Some(member)) => self.pass_down(member),
            (60..80, Some(member)) => self.receive(member),
            (80..88, Some(member)) => self.ack(member),
            (88.., Some(member)) => self.pass_up(member),
            _ => {}
        }
        self.settle();
    }

    fn moment(&self) -> Now {
        Now { instant: self.now, unix_ms: 0 }
    }

    fn end(&self, segment: SegmentId) -> u64 {
        let last = self.logs.get(&segment).and_then(|log| log.last());
        last.map_or(0, |(offset, batch, _)| offset + u64::from(batch.count()))
    }

    fn publish(&mut self) {
        let hashes: Vec<_> =
            (0..self.random.u32(1..12)).map(|_| key_hash(&[self.random.u8(..24)])).collect();
        for segment in Arc::clone(self.group.layout()).active() {
            let (first, mut batch, mut ids) =
                (self.end(segment.id), BatchBuilder::default(), Vec::new());
            for (offset, &hash) in
                (first..).zip(hashes.iter().filter(|h| segment.hashes().contains(h)))
            {
                batch.push(hash, &Message::default());
                ids.push(self.published.len());
                self.published.push(Published {
                    hash,
                    segment: segment.id,
                    offset,
                    is_acked: false,
                });
            }
            if !ids.is_empty() {
                let batch = batch.finish(ProducerId(0), 0, Compression::None);
                self.logs.entry(segment.id).or_default().push((first, batch, ids));
                self.group.grew(segment.id, self.end(segment.id));
            }
        }
    }

    fn reshape(&mut self) {
        let layout = reshaped(&mut self.random.fork(), self.group.layout(), |id| self.end(id));
        self.group.set_layout(layout, self.now);
    }

    fn join(&mut self) {
        self.generations += 1;
        let generation = Generation(self.generations);
        let applicant = applicant(&mut self.random, generation, SubscriptionKind::Stream);
        self.consumers.insert(generation, (applicant.name.clone(), Consumer::default()));
        self.group.join(applicant, generation, self.moment()).unwrap();
    }

    /// The leaver's whole share must be someone else's at once.
    fn close(&mut self, member: Generation) {
        while !self.consumers[&member].1.up.is_empty() {
            self.pass_up(member);
        }
        self.consumers.remove(&member);
        self.group.leave(member, self.moment());
        self.group.balance(self.now);
        let shares = self.group.members.values().flat_map(|member| member.record.share.as_slice());
        let covered: HashRanges = shares.copied().collect();
        assert!(!self.group.has_members() || covered == (0..=u32::MAX).into());
    }

    fn crash(&mut self) {
        self.consumers.clear();
        let (layout, members) = (Arc::clone(self.group.layout()), self.stored_members.clone());
        self.group = Group::new(
            TIMING,
            layout,
            self.stored_progress.clone(),
            members.into_iter().collect(),
            self.now,
        );
        for segment in self.logs.keys() {
            self.group.grew(*segment, self.end(*segment));
        }
    }

    /// Passes every deadline. A fenced member's messages are no longer its own.
    fn wait(&mut self) {
        self.flush_network();
        for (name, consumer) in self.consumers.values_mut() {
            let fenced: HashRanges = self.group.members[name].handing_over().collect();
            consumer.unacked.retain(|(_, id)| !fenced.contains(self.published[*id].hash));
        }
        self.now += TIMING.grace_period;
        self.group.expire(self.now);
    }

    fn seek(&mut self) {
        self.flush_network();
        let passed = self.random.usize(..=self.published.len());
        (0..).zip(&mut self.published).for_each(|(id, message)| message.is_acked = id < passed);
        let floors = |segment: &Segment| {
            let before =
                self.published[..passed].iter().filter(|message| message.segment == segment.id);
            (segment.id, Floors::level(&segment.hashes().into(), before.count() as u64))
        };
        self.stored_progress = self.group.layout().segments.iter().map(floors).collect();
        self.group.seek(self.stored_progress.clone(), self.moment());
        for (generation, (_, consumer)) in &mut self.consumers {
            if let Some((mark, _)) = consumer.unacked.back() {
                assert_eq!(
                    self.group.ack(*generation, *mark).unwrap_err().kind(),
                    ErrorKind::StaleAck
                );
            }
            consumer.prefetched.clear();
            consumer.unacked.clear();
        }
    }

    /// Starts a read, or finishes one that may be out of date by now.
    fn read(&mut self, member: Generation) {
        let consumer = &mut self.consumers.get_mut(&member).unwrap().1;
        let Some(Read { segment, offset }) = consumer.reading.take() else {
            consumer.reading = self.group.next_read(member);
            return;
        };
        let log = &self.logs[&segment];
        let first = log.partition_point(|(at, batch, _)| at + u64::from(batch.count()) <= offset);
        let read = &log[first..log.len().min(first + self.random.usize(1..4))];
        let batches: Vec<_> = read.iter().map(|(offset, batch, _)| (*offset, batch)).collect();
        let Some(delivery) = self.group.deliver(member, segment, Gone::default(), &batches) else {
            return;
        };
        assert_eq!(delivery.missed, 0);
        let mut messages = Vec::new();
        for picked in delivery.batches {
            let (first, batch, ids) = &read[picked.index];
            for at in picked.messages.unwrap_or_else(|| (0..batch.count()).collect()) {
                let mark = Mark { delivery: delivery.number, offset: first + u64::from(at) };
                messages.push((mark, ids[at as usize]));
            }
        }
        consumer.down.push_back(Down::Messages(messages));
    }

    fn pass_down(&mut self, member: Generation) {
        let consumer = &mut self.consumers.get_mut(&member).unwrap().1;
        match consumer.down.pop_front() {
            Some(Down::Messages(messages)) => consumer.prefetched.extend(messages),
            Some(Down::Revoke(handover, hashes)) => {
                consumer.prefetched.retain(|(_, id)| !hashes.contains(self.published[*id].hash));
                let held =
                    consumer.unacked.iter().map(|(_, id)| self.published[*id].hash).collect();
                let held = (self.random.u8(..4) > 0).then_some(held);
                consumer.up.push_back(Up::Release(handover, consumer.received, held));
            }
            None => {}
        }
    }

    fn receive(&mut self, member: Generation) {
        let consumer = &mut self.consumers.get_mut(&member).unwrap().1;
        let Some((mark, id)) = consumer.prefetched.pop_front() else { return };
        consumer.received = mark;
        let Published { hash, is_acked, .. } = self.published[id];
        assert!(!is_acked, "message {id} came again after its acknowledgement");

        let holds = |consumer: &Consumer, id| {
            let in_ack = |up: &Up| matches!(up, Up::Ack(_, ids) if ids.contains(&id));
            consumer.unacked.iter().any(|(_, own)| *own == id) || consumer.up.iter().any(in_ack)
        };
        for (other, message) in self.published.iter().enumerate().filter(|(_, m)| m.hash == hash) {
            let holder = self.consumers.iter().find(|(_, (_, consumer))| holds(consumer, other));
            match holder.map(|(generation, _)| *generation) {
                Some(holder) => {
                    assert!(holder == member && other < id, "{other} is in flight with {id}")
                }
                None => assert!(other >= id || message.is_acked, "{id} overtook {other}"),
            }
        }
        self.consumers.get_mut(&member).unwrap().1.unacked.push_back((mark, id));
    }

    fn ack(&mut self, member: Generation) {
        let consumer = &mut self.consumers.get_mut(&member).unwrap().1;
        if !consumer.unacked.is_empty() {
            let acked: Vec<_> =
                consumer.unacked.drain(..=self.random.usize(..consumer.unacked.len())).collect();
            consumer.up.push_back(Up::Ack(
                acked[acked.len() - 1].0,
                acked.iter().map(|(_, id)| *id).collect(),
            ));
        }
    }

    fn pass_up(&mut self, member: Generation) {
        match self.consumers.get_mut(&member).unwrap().1.up.pop_front() {
            Some(Up::Ack(mark, ids)) => {
                self.group.ack(member, mark).unwrap();
                self.consumers.get_mut(&member).unwrap().1.is_resting = false;
                ids.into_iter().for_each(|id| self.published[id].is_acked = true);
            }
            Some(Up::Release(handover, received, held)) => {
                self.group.release(member, handover, received, held.as_deref());
            }
            None => {}
        }
    }

    fn flush_network(&mut self) {
        for member in self.consumers.keys().copied().collect::<Vec<_>>() {
            while matches!(&self.consumers[&member].1, c if !c.down.is_empty() || !c.up.is_empty())
            {
                self.pass_down(member);
                self.pass_up(member);
            }
        }
    }

    /// Does the coordinator's part. Stored progress must cover exactly what was acknowledged.
    fn settle(&mut self) {
        self.group.balance(self.now);
        for (member, notice) in self.group.take_notices() {
            match notice {
                Notice::Revoke { handover, hashes } => {
                    self.consumers
                        .get_mut(&member)
                        .unwrap()
                        .1
                        .down
                        .push_back(Down::Revoke(handover, hashes));
                }
                Notice::Replaced => drop(self.consumers.remove(&member)),
                Notice::Assigned(_) | Notice::Rewound => {}
            }
        }
        let has_news = self.group.take_news();
        for (member, (_, consumer)) in &mut self.consumers {
            let has_nothing = self.group.next_read(*member).is_none();
            assert!(has_nothing || has_news || !consumer.is_resting, "{member:?} would sleep on");
            consumer.is_resting = has_nothing;
        }
        let Unsaved { members, progress, .. } = self.group.take_unsaved();
        self.stored_progress.extend(progress);
        for (name, record) in members {
            self.stored_members.remove(&name);
            self.stored_members.extend(record.map(|record| (name, record)));
        }
        for (id, message) in self.published.iter().enumerate() {
            let floor = self
                .stored_progress
                .get(&message.segment)
                .map_or(0, |floors| floors.get(message.hash));
            assert_eq!(message.offset < floor, message.is_acked, "message {id}");
        }
    }

    /// With no deadline passing after the first, the connected members finish the backlog.
    fn drain(&mut self) {
        self.join();
        self.settle();
        self.wait();
        for _ in 0..5_000 {
            self.settle();
            if self.published.iter().all(|message| message.is_acked) {
                return;
            }
            for member in self.consumers.keys().copied().collect::<Vec<_>>() {
                self.read(member);
                self.receive(member);
                self.ack(member);
            }
            self.flush_network();
        }
        panic!("the group stalled");
    }
}
