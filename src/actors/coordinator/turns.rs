//! Whose turn it is to be read for. A member that has nothing to read rests until it is heard from
//! or the group has news, so an acknowledgement costs the same in a group of any size.

use actix::Context;

use super::{Coordinator, Seat};
use crate::model::ids::Generation;

/// How a member's turn ended.
pub(super) enum Turn {
    /// It was read for from memory, and may have more.
    Served,
    /// It has nothing to read, or a task waits for it.
    Over,
    /// No other member could do better, so it stays first in line.
    Kept,
}

impl Seat {
    /// Whether it was free to take a place in line, and had none.
    fn lines_up(&mut self) -> bool {
        self.is_attached && self.reading.is_none() && !std::mem::replace(&mut self.is_in_line, true)
    }
}

impl Coordinator {
    /// Gives a member a turn in the next round.
    pub(super) fn line_up(&mut self, generation: Generation) {
        if self.seats.get_mut(&generation).is_some_and(Seat::lines_up) {
            self.line.push_back(generation);
        }
        // Members come and go while a line stands still.
        if self.line.len() > 2 * self.seats.len() {
            self.line.retain(|generation| self.seats.contains_key(generation));
        }
    }

    /// One read each at a time, so that members at one place pass each batch together, and the
    /// worker that was served longest ago goes first.
    pub(super) fn take_turns(&mut self, ctx: &mut Context<Self>) {
        while !self.is_paused {
            if self.group.take_news() {
                let resting = |(id, seat): (&Generation, &mut Seat)| seat.lines_up().then_some(*id);
                self.line.extend(self.seats.iter_mut().filter_map(resting));
            }
            let Some(&generation) = self.line.front() else { return };
            let turn = match self.group.work() {
                Some(_) => self.offer_to(generation, None, ctx),
                None => self.deliver_to(generation, ctx),
            };
            if matches!(turn, Turn::Kept) {
                return;
            }
            self.line.pop_front();
            self.seats.entry(generation).and_modify(|seat| seat.is_in_line = false);
            if matches!(turn, Turn::Served) {
                self.line_up(generation);
            }
        }
    }
}
