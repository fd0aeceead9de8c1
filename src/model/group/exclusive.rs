//! The part of a group that serves a stream's exclusive member: it is alone, reads in the order of
//! stamps, and may acknowledge out of order.

use std::collections::BTreeMap;

use super::Group;
use crate::model::cursors::Read;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Generation, Mark, SegmentId, Span};
use crate::model::names::MemberName;
use crate::model::work::{Log, PagedPlaces};

/// The most messages that one [`Group::ack_each`] covers.
const MAX_ACKED_AT_ONCE: u64 = 1 << 24;

impl Group {
    pub fn with_acked_ahead(mut self, acked_ahead: PagedPlaces) -> Self {
        self.ledger.acked_ahead = acked_ahead;
        self
    }

    /// How many messages of a segment are acknowledged from `start` on, above its floors.
    pub fn count_acked_ahead(&self, segment: SegmentId, start: u64) -> u64 {
        let highest = self.ledger.progress.get(&segment).map_or(0, |floors| floors.highest());
        self.ledger.acked_ahead.places().count(Log::Segment(segment), start.max(highest))
    }

    /// Acknowledges these messages and no others. `sent` is any that the member has been sent
    /// since the last seek.
    pub fn ack_each(&mut self, generation: Generation, sent: Mark, spans: &[Span]) -> Result<()> {
        let (member, ledger) = self.member_mut(generation).ok_or_else(Error::stale_ack)?;
        if !member.is_exclusive {
            return Err(Error::invalid("only an exclusive member can acknowledge out of order"));
        }
        member.check_mark(sent)?;
        let total =
            spans.iter().fold(0, |total: u64, span| total.saturating_add(span.count.into()));
        let is_sent = |span: &Span| span.offsets().end <= member.read_until(span.segment, ledger);
        if total > MAX_ACKED_AT_ONCE || !spans.iter().all(is_sent) {
            return Err(Error::invalid(
                "the acknowledgement names too many messages, or unsent ones",
            ));
        }
        spans.iter().for_each(|span| ledger.ack_ahead(span.segment, span.offsets()));
        Ok(())
    }

    /// For an exclusive member: the reads that could come next, and its place in every segment
    /// that it has not finished.
    pub fn reads_in_order(
        &self,
        generation: Generation,
    ) -> Option<(Vec<Read>, BTreeMap<SegmentId, u64>)> {
        let member = self.member(generation).filter(|member| member.is_exclusive)?;
        Some((member.cursors.reads().collect(), member.cursors.places().collect()))
    }

    /// Ends every grace period.
    pub fn evict_absent(&mut self) {
        let absent = self.members.extract_if(.., |_, member| member.generation().is_none());
        self.unsaved_members.extend(absent.map(|(name, _)| name));
    }

    /// Refuses to put an exclusive member together with another that is connected.
    pub(super) fn check_room_for(&self, name: &MemberName, is_exclusive: bool) -> Result<()> {
        // An exclusive member is the only one connected, so any other stands for all.
        let other = self.names.values().find(|other| *other != name);
        match other.filter(|other| is_exclusive || self.members[*other].is_exclusive) {
            None => Ok(()),
            Some(other) => Err(Error::new(
                ErrorKind::InUse,
                format!(
                    "member {other} is connected, and one of the two needs the subscription to itself"
                ),
            )),
        }
    }
}
