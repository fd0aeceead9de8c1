//! A subscription's members, their shares and its progress, as one state machine.
//!
//! A key hash belongs to one member in every segment at once. So a key's order across splits is
//! that member's reading order, and only a change of member has to wait for acknowledgements.

mod conversion;
mod exclusive;
mod member;
#[cfg(test)]
mod tests;
mod working;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub use self::member::Delivery;
use self::member::{Member, Presence};
use super::assignment::assign;
use super::batch::Batch;
use super::cursors::{Gone, Read};
use super::error::{Error, ErrorKind, Result};
use super::holds::HeldFrom;
use super::ids::{Generation, Mark, SegmentId};
use super::info::{MemberInfo, SegmentShare, SubscriptionKind};
use super::layout::Layout;
use super::ledger::Ledger;
use super::names::MemberName;
use super::progress::{Floors, Progress};
use super::ranges::HashRanges;
use super::settlement::Terms;
use super::work::{Exit, Log, Now, Place, Runs, Work, WorkChange};

/// The most members of one subscription.
pub const MAX_MEMBERS: usize = 4096;
/// Nobody can come back under a generated name after a crash, so the wait is short.
const GENERATED_NAME_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub grace_period: Duration,
    pub handover_deadline: Duration,
}

/// Who asks to be a member.
#[derive(Clone, Debug)]
pub struct Applicant {
    pub name: MemberName,
    pub generated_name: bool,
    /// Tells one consumer's reconnect from another consumer of the same name.
    pub instance: u64,
    /// A consumer that was a member before never takes the name back from its successor.
    pub reconnect: bool,
    /// Rises with each connection that the server accepts.
    pub connection: u64,
    pub kind: SubscriptionKind,
    pub terms: Terms,
}

/// What is stored of a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberRecord {
    pub instance: u64,
    pub generated_name: bool,
    pub share: HashRanges,
}

/// Something that a member must be told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Assigned(HashRanges),
    /// Drop what is prefetched of these hashes, and answer with [`Group::release`].
    Revoke {
        handover: u64,
        hashes: HashRanges,
    },
    /// A seek voided everything that was sent.
    Rewound,
    Replaced,
}

/// What must be committed to make the group's present state durable.
#[derive(Debug, Default)]
pub struct Unsaved {
    /// `None` for a member that is gone.
    pub members: Vec<(MemberName, Option<MemberRecord>)>,
    pub progress: Vec<(SegmentId, Floors)>,
    pub work: Vec<WorkChange>,
    pub acked_ahead: Vec<(Place, Runs)>,
    /// Where the hold now starts, in the segments that changed.
    pub held_from: HeldFrom,
}

#[derive(Debug)]
pub struct Group {
    timing: Timing,
    ledger: Ledger,
    /// `None` on a stream subscription, whose members read for themselves.
    work: Option<Box<Work>>,
    members: BTreeMap<MemberName, Member>,
    names: BTreeMap<Generation, MemberName>,
    /// Whether a member has come or gone since the shares were dealt.
    is_unbalanced: bool,
    has_news: bool,
    unsaved_members: BTreeSet<MemberName>,
    notices: Vec<(Generation, Notice)>,
}

impl Group {
    /// Each stored member starts a fresh grace period.
    pub fn new(
        timing: Timing,
        layout: Arc<Layout>,
        progress: Progress,
        members: Vec<(MemberName, MemberRecord)>,
        now: Instant,
    ) -> Self {
        let away = |(name, record): (MemberName, MemberRecord)| {
            let until = now + timing.grace(&record);
            (name, Member::new(record, Presence::Away { until }))
        };
        Self {
            timing,
            ledger: Ledger::new(layout, progress),
            work: None,
            members: members.into_iter().map(away).collect(),
            names: BTreeMap::new(),
            is_unbalanced: false,
            has_news: false,
            unsaved_members: BTreeSet::new(),
            notices: Vec::new(),
        }
    }

    /// Adds a member, or gives a known name its share back with no rebalance.
    pub fn join(&mut self, applicant: Applicant, generation: Generation, now: Now) -> Result<()> {
        let Applicant { name, generated_name, instance, reconnect, connection, terms, .. } =
            applicant;
        let is_exclusive = terms.exclusive && self.work.is_none();
        self.check_room_for(&name, is_exclusive)?;
        let known = self.members.get(&name);
        if let Some(known) = known {
            let superseded = if known.record.instance == instance {
                // A request that lingered on a dead socket must not displace the live one.
                matches!(known.presence, Presence::Connected { connection: live, .. } if live > connection)
            } else {
                reconnect
            };
            if superseded {
                return Err(replaced(&name));
            }
            if let Some(old) = known.generation() {
                self.names.remove(&old);
                self.notices.push((old, Notice::Replaced));
                self.work.iter_mut().for_each(|work| work.dismiss(old, Exit::Lost, now));
            }
        } else if self.members.len() >= MAX_MEMBERS {
            return Err(Error::limit(MAX_MEMBERS, "members in a subscription"));
        }

        let is_new = known.is_none();
        let share = known.map(|known| known.record.share.clone()).unwrap_or_default();
        let record = MemberRecord { instance, generated_name, share };
        let mut member = Member::new(record, Presence::Connected { generation, connection });
        member.is_exclusive = is_exclusive;
        self.members.insert(name.clone(), member);
        if is_exclusive {
            self.evict_absent();
        }
        self.names.insert(generation, name.clone());
        self.unsaved_members.insert(name);
        self.work.iter_mut().for_each(|work| work.admit(generation, &terms, reconnect));
        if is_new || is_exclusive {
            self.is_unbalanced = true;
        } else {
            self.grant(now.instant);
        }
        Ok(())
    }

    /// Removes a member at once and acknowledges nothing. False if it is not a current member.
    pub fn leave(&mut self, generation: Generation, now: Now) -> bool {
        let Some(name) = self.names.remove(&generation) else { return false };
        self.members.remove(&name);
        self.unsaved_members.insert(name);
        self.work.iter_mut().for_each(|work| work.dismiss(generation, Exit::Left, now));
        self.is_unbalanced = true;
        true
    }

    /// Deals the shares anew if members have joined or left, and tells whether. It costs as much
    /// for one as for many, and must come before they are saved.
    pub fn balance(&mut self, now: Instant) -> bool {
        let is_due = self.is_unbalanced;
        if is_due {
            self.rebalance(now);
        }
        is_due
    }

    /// Starts a member's grace period.
    pub fn disconnect(&mut self, generation: Generation, now: Now) {
        self.work.iter_mut().for_each(|work| work.dismiss(generation, Exit::Lost, now));
        if let Some(member) = self.names.remove(&generation).and_then(|n| self.members.get_mut(&n))
        {
            member.presence =
                Presence::Away { until: now.instant + self.timing.grace(&member.record) };
        }
    }

    /// Acknowledges what the member was sent up to `mark`, of the hashes that it still holds.
    pub fn ack(&mut self, generation: Generation, mark: Mark) -> Result<()> {
        let (member, ledger) = self.member_mut(generation).ok_or_else(Error::stale_ack)?;
        if member.ack(mark, ledger)? {
            self.start_reading();
        }
        Ok(())
    }

    /// A member's answer to [`Notice::Revoke`]: its application has received up to `received`,
    /// and has unacknowledged messages only of the `held` hashes, if it can tell.
    pub fn release(
        &mut self,
        generation: Generation,
        id: u64,
        received: Mark,
        held: Option<&[u32]>,
    ) {
        if let Some((member, _)) = self.member_mut(generation) {
            member.release(id, received, held);
            self.start_reading();
        }
    }

    /// Replaces the progress, which the caller has stored, and voids every delivery so far.
    pub fn seek(&mut self, progress: Progress, now: Now) {
        self.ledger.replace_progress(progress);
        self.work.iter_mut().for_each(|work| work.rewind(&self.ledger, now));
        for member in self.members.values_mut() {
            member.rewind();
            self.notices.extend(member.generation().map(|to| (to, Notice::Rewound)));
        }
        self.grant(now.instant);
    }

    /// Evicts members whose grace has run out, and fences those that missed a handover deadline.
    pub fn expire(&mut self, now: Instant) {
        self.members.values_mut().for_each(|member| member.fence_overdue(now));
        let evicted: Vec<_> = self.members.extract_if(.., |_, m| m.is_overdue(now)).collect();
        if evicted.is_empty() {
            return self.start_reading();
        }
        self.unsaved_members.extend(evicted.into_iter().map(|(name, _)| name));
        self.rebalance(now);
    }

    /// When [`Self::expire`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.members.values().filter_map(Member::next_deadline).min()
    }

    pub fn set_layout(&mut self, layout: Arc<Layout>, now: Instant) {
        let first_new = self.ledger.layout.next_id();
        self.ledger.set_layout(layout);
        self.has_news = true;
        for member in self.members.values_mut() {
            member.follow_layout(first_new, &self.ledger);
        }
        self.work.iter_mut().for_each(|work| work.follow_layout(first_new, &self.ledger));
        if self.ledger.layout.next_id() != first_new {
            self.rebalance(now);
        }
    }

    /// Notes that a segment durably holds everything before `end`.
    pub fn grew(&mut self, segment: SegmentId, end: u64) {
        self.ledger.grew(segment, end);
        self.has_news = true;
    }

    /// Whether members that had nothing to read must look again. Between such times only a
    /// member's own acknowledgement can give it a read. A queue has no news, since all its members
    /// have the same next read.
    pub fn take_news(&mut self) -> bool {
        let of_work = self.work.as_mut().is_some_and(|work| work.take_news());
        (std::mem::take(&mut self.has_news) || of_work) && self.kind() != SubscriptionKind::Queue
    }

    /// What the member should be sent next. Its segments take turns.
    pub fn next_read(&self, generation: Generation) -> Option<Read> {
        self.member(generation)?.next_read(&self.ledger)
    }

    /// Turns consecutive `(offset, batch)` pairs into a delivery of what is due to the member.
    /// The segment's messages before `start` are deleted.
    pub fn deliver(
        &mut self,
        generation: Generation,
        segment: SegmentId,
        gone: Gone,
        batches: &[(u64, &Batch)],
    ) -> Option<Delivery> {
        let (member, ledger) = self.member_mut(generation)?;
        member.deliver(segment, gone, batches, ledger)
    }

    pub fn take_notices(&mut self) -> Vec<(Generation, Notice)> {
        std::mem::take(&mut self.notices)
    }

    pub fn take_unsaved(&mut self) -> Unsaved {
        debug_assert!(!self.is_unbalanced, "stored shares must cover every hash");
        let record = |name| {
            let record = self.members.get(&name).map(|member| member.record.clone());
            (name, record)
        };
        let members = std::mem::take(&mut self.unsaved_members).into_iter().map(record).collect();
        let progress = self.ledger.take_unsaved();
        let work = self.work.as_mut().map(|work| work.take_unsaved()).unwrap_or_default();
        let settled_in = work.iter().filter_map(|change| match change {
            WorkChange::Unacked(Place { log: Log::Segment(segment), .. }, _) => Some(*segment),
            _ => None,
        });
        let changed: BTreeSet<_> = progress.iter().map(|(id, _)| *id).chain(settled_in).collect();
        let held_from =
            changed.into_iter().filter_map(|id| Some((id, self.held_from(id)?))).collect();
        let acked_ahead = self.ledger.acked_ahead.take_unsaved();
        Unsaved { members, progress, work, acked_ahead, held_from }
    }

    /// The offset of the segment's first message that may not be acknowledged.
    fn held_from(&self, segment: SegmentId) -> Option<u64> {
        let floors = self.ledger.progress.get(&segment)?;
        let with_exceptions = |work: &Work| work.stored().held_from(segment, floors);
        Some(self.work().map_or_else(|| floors.lowest(), with_exceptions))
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.ledger.layout
    }

    pub fn progress(&self) -> &Progress {
        &self.ledger.progress
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn share(&self, generation: Generation) -> Option<&HashRanges> {
        self.member(generation).map(|member| &member.record.share)
    }

    pub fn describe_members(&self) -> Vec<MemberInfo> {
        let open: Vec<_> = self.ledger.undrained().collect();
        let describe = |(name, member): (&MemberName, &Member)| {
            let shares = open.iter().map(|(segment, _)| {
                let all = segment.hashes().into();
                let hashes = member.record.share.intersection(&all);
                SegmentShare { segment: segment.id, whole: hashes == all, hashes }
            });
            MemberInfo {
                name: name.to_string(),
                connected: member.generation().is_some(),
                assignment: shares.filter(|share| !share.hashes.is_empty()).collect(),
                handing_over: member.handing_over().collect(),
                at_unacked_limit: member.is_at_unacked_limit(),
                in_flight: member
                    .generation()
                    .zip(self.work())
                    .map(|(g, work)| work.in_flight_at(g)),
            }
        };
        self.members.iter().map(describe).collect()
    }

    fn rebalance(&mut self, now: Instant) {
        self.is_unbalanced = false;
        self.ledger.progress.values_mut().for_each(Floors::join_up);
        let shares: Vec<_> = self.members.values().map(|member| &member.record.share).collect();
        let shares = match self.kind() {
            SubscriptionKind::Queue => vec![(0..=u32::MAX).into(); shares.len()],
            _ => assign(&self.ledger.layout, &shares),
        };
        for ((name, member), share) in self.members.iter_mut().zip(shares) {
            if member.record.share == share {
                continue;
            }
            let deadline = now + self.timing.handover_deadline;
            let revoke = member.set_share(share.clone(), deadline, &self.ledger);
            self.unsaved_members.insert(name.clone());
            if let Some(generation) = member.generation() {
                self.notices.push((generation, Notice::Assigned(share)));
                self.notices.extend(revoke.map(|revoke| (generation, revoke)));
            }
        }
        self.grant(now);
    }

    /// Lets the members act on their shares.
    fn grant(&mut self, now: Instant) {
        self.has_news = true;
        let Some(work) = self.work.as_mut().filter(|work| work.is_keyed()) else {
            return self.start_reading();
        };
        let deadline = now + self.timing.handover_deadline;
        for (generation, name) in &self.names {
            work.set_share(*generation, &self.members[name].record.share, deadline, &self.ledger);
        }
    }

    /// Lets each member of a stream read the part of its share that no earlier owner still holds.
    fn start_reading(&mut self) {
        if self.work.is_some() {
            return;
        }
        self.has_news = true;
        let moving = self.members.values().flat_map(Member::handing_over).collect();
        for member in self.members.values_mut() {
            member.start_reading(&moving, &self.ledger);
        }
    }

    fn member(&self, generation: Generation) -> Option<&Member> {
        self.members.get(self.names.get(&generation)?)
    }

    fn member_mut(&mut self, generation: Generation) -> Option<(&mut Member, &mut Ledger)> {
        Some((self.members.get_mut(self.names.get(&generation)?)?, &mut self.ledger))
    }
}

impl Timing {
    fn grace(&self, member: &MemberRecord) -> Duration {
        let cap = if member.generated_name { GENERATED_NAME_GRACE } else { Duration::MAX };
        self.grace_period.min(cap)
    }
}

/// The error for a consumer of kind `asked` at a subscription of another.
pub fn wrong_kind(
    what: std::fmt::Arguments<'_>,
    kind: SubscriptionKind,
    asked: SubscriptionKind,
) -> Error {
    let cause = format!("{what} is a {kind} subscription, so a {asked} consumer cannot join it");
    Error::new(ErrorKind::WrongKind, format!("{cause}; use the kind {kind}, or another name"))
}

pub fn replaced(name: &MemberName) -> Error {
    Error::new(
        ErrorKind::Replaced,
        format!("another consumer joined as member {name}; give each consumer its own name"),
    )
}
