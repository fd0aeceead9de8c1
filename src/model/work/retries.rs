//! Failed messages that wait for their next attempt.
//!
//! Those that are due go in rounds, each followed by as many other messages. A retry lies ahead of
//! them in the log, so slow failures would otherwise take every turn.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::places::{Log, Place};
use crate::model::ranges::HashRanges;

#[derive(Debug, Default)]
pub struct Retries {
    backoffs: BTreeSet<(Instant, Place, u32)>,
    /// By key hash.
    due: BTreeSet<(u32, Place)>,
    /// How many other messages go before the next round.
    owed: usize,
}

impl Retries {
    pub fn len(&self) -> usize {
        self.backoffs.len() + self.due.len()
    }

    pub fn in_backoff(&self) -> usize {
        self.backoffs.len()
    }

    /// The backoff that ends first.
    pub fn next(&self) -> Option<(Instant, Place)> {
        self.backoffs.first().map(|(until, place, _)| (*until, *place))
    }

    pub fn add(&mut self, place: Place, hash: u32, until: Instant) {
        self.backoffs.insert((until, place, hash));
    }

    /// Tells whether any backoff ended.
    pub fn expire(&mut self, now: Instant) -> bool {
        let before = self.due.len();
        while let Some(&(_, place, hash)) = self.backoffs.first().filter(|first| first.0 <= now) {
            self.backoffs.pop_first();
            self.due.insert((hash, place));
        }
        self.due.len() > before
    }

    /// This many messages were offered for their first attempt.
    pub fn passed_by(&mut self, messages: usize) {
        self.owed = self.owed.saturating_sub(messages);
    }

    pub fn is_their_turn(&self) -> bool {
        self.owed == 0
    }

    /// Starts a round of the due messages with these hashes.
    pub fn take_due(&mut self, hashes: &HashRanges) -> Vec<(u32, Place)> {
        let mut round = Vec::new();
        for &(low, high) in hashes.as_slice() {
            let span = (low, Log::DeadLetters.at(0))..=(high, Log::Segment(u32::MAX).at(u64::MAX));
            round.extend(self.due.extract_if(span, |_| true));
        }
        self.owed = self.owed.max(round.len());
        round
    }
}
