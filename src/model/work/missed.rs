//! Gap notices. One is stored until the member that was told settles a job that came after it,
//! which shows that the application has had it. If the member goes first, another is told.

use std::collections::VecDeque;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Offer, Work, WorkChange};
use crate::model::ids::Generation;
use crate::model::settlement::Ticket;

/// Past this many unconfirmed notices at a member, later ones are confirmed together.
const MOST_TOLD: usize = 64;

/// Messages that were deleted unacknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missed {
    pub messages: u64,
    /// Whether damage destroyed any of them.
    pub damaged: bool,
}

impl AddAssign for Missed {
    fn add_assign(&mut self, other: Self) {
        self.messages = self.messages.saturating_add(other.messages);
        self.damaged = self.damaged || other.damaged;
    }
}

/// One member's unconfirmed notices, each with the first ticket that follows it.
pub(super) type Told = VecDeque<(Ticket, Missed)>;

impl Work {
    pub fn has_untold(&self) -> bool {
        self.untold.messages > 0
    }

    /// An offer of no messages, for a notice that has none to go with.
    pub fn offer_notice(&mut self, member: Generation) -> Option<Offer> {
        let next = self.holders.get(&member)?.next_ticket;
        let missed = self.tell(member, next);
        (missed.messages > 0).then(|| Offer { tickets: next..next, missed, ..Offer::default() })
    }

    pub(super) fn count_missed(&mut self, messages: u64, damaged: bool) {
        if messages > 0 {
            self.untold += Missed { messages, damaged };
            self.has_news = true;
            self.store_missed();
        }
    }

    /// Takes what the member is to be told ahead of the ticket `next`.
    pub(super) fn tell(&mut self, member: Generation, next: Ticket) -> Missed {
        if !self.has_untold() {
            return Missed::default();
        }
        let told = self.told.entry(member).or_default();
        let (missed, is_full) = (std::mem::take(&mut self.untold), told.len() >= MOST_TOLD);
        let mut together = missed;
        if let Some((_, last)) = told.pop_back_if(|(first, _)| is_full || *first == next) {
            together += last;
        }
        told.push_back((next, together));
        missed
    }

    /// The member's application has settled this ticket.
    #[inline]
    pub(super) fn confirm_told(&mut self, member: Generation, ticket: Ticket) {
        let Some(told) = self.told.get_mut(&member) else { return };
        let confirmed = told.partition_point(|(first, _)| *first <= ticket);
        if confirmed > 0 {
            told.drain(..confirmed);
            if told.is_empty() {
                self.told.remove(&member);
            }
            self.store_missed();
        }
    }

    fn store_missed(&mut self) {
        let mut all = self.untold;
        self.told.values().flatten().for_each(|(_, told)| all += *told);
        self.stored.missed = all;
        self.unsaved.pop_if(|change| matches!(change, WorkChange::Missed(_)));
        self.unsaved.push(WorkChange::Missed(all));
    }
}
