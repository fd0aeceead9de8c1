//! One connected member's side of the work: its tickets, and where it has yet to look.

use std::collections::BTreeMap;
use std::time::Duration;

use super::in_flight::InFlight;
use super::places::{Log, PAGE_SIZE, Place, Places};
use crate::model::cursors::Cursors;
use crate::model::settlement::Ticket;

#[derive(Debug, Default)]
pub struct Holder {
    pub lease: Option<Duration>,
    pub tickets: InFlight,
    pub next_ticket: Ticket,
    /// On a keyed subscription: its share's place in the segments.
    pub cursors: Cursors,
    /// On a keyed subscription: for each page that may have a ready message of its share, the
    /// offset to look from. Only the log can tell whose a message is.
    unseen: BTreeMap<Place, u64>,
}

impl Holder {
    pub fn look_at(&mut self, place: Place) {
        let from = self.unseen.entry(place.page(PAGE_SIZE)).or_insert(place.offset);
        *from = place.offset.min(*from);
    }

    /// It has looked at everything from `start` up to `end`.
    pub fn looked(&mut self, log: Log, start: u64, end: u64) {
        let pages = self.unseen.range_mut(log.at(start).page(PAGE_SIZE)..log.at(end));
        pages.filter(|(_, from)| **from >= start).for_each(|(_, from)| *from = end.max(*from));
    }

    /// The first of the `ready` messages that it has not looked at.
    pub fn first_unseen(&mut self, ready: &Places) -> Option<Place> {
        while let Some(mut entry) = self.unseen.first_entry() {
            let Place { log, offset: page } = *entry.key();
            match ready.within(log, *entry.get()..page + PAGE_SIZE).next() {
                Some(offset) => {
                    entry.insert(offset);
                    return Some(log.at(offset));
                }
                None => entry.remove(),
            };
        }
        None
    }
}
