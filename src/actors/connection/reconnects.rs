//! Which connection each consumer last subscribed on.
//!
//! A subscribe can linger on a dead socket while its consumer reconnects and leaves. The group has
//! forgotten the member by then, so it would take the late request for a new one and keep a ghost.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::group::Applicant;

/// A dead socket is read or dropped long before this many other subscribes have come.
const REMEMBERED: usize = 65_536;
/// And long before this many keep-alive intervals have passed.
const INTERVALS_REMEMBERED: u32 = 100;

#[derive(Default)]
pub struct Reconnects {
    /// For each instance, its latest connection and how often it is in `order`.
    connections: HashMap<u64, (u64, usize)>,
    /// The instance of each subscribe, oldest first.
    order: VecDeque<(Instant, u64)>,
}

impl Reconnects {
    /// Notes a subscribe, and refuses one that another has overtaken. A first subscribe counts
    /// too, since its client repeats it if the connection is lost before the answer.
    pub fn admit(&mut self, applicant: &Applicant, keep_alive: Duration) -> Result<()> {
        let (&Applicant { instance, connection, ref name, .. }, now) = (applicant, Instant::now());
        let longest = keep_alive.saturating_mul(INTERVALS_REMEMBERED);
        while let Some(&(at, oldest)) = self.order.front()
            && (self.order.len() >= REMEMBERED || now - at > longest)
        {
            self.order.pop_front();
            if let Entry::Occupied(mut entry) = self.connections.entry(oldest) {
                entry.get_mut().1 -= 1;
                if entry.get().1 == 0 {
                    entry.remove();
                }
            }
        }

        let (latest, subscribes) = self.connections.entry(instance).or_default();
        if *latest > connection {
            let message = format!("member {name} has moved to a newer connection");
            return Err(Error::new(ErrorKind::Replaced, message));
        }
        (*latest, *subscribes) = (connection, *subscribes + 1);
        self.order.push_back((now, instance));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::names::MemberName;

    #[tokio::test(start_paused = true)]
    async fn a_consumer_is_remembered_for_a_while_after_its_last_subscribe() {
        let (mut reconnects, keep_alive) = (Reconnects::default(), Duration::from_secs(1));
        let mut admits = |instance, connection| {
            let (name, (kind, terms)) = (MemberName::parse("a").unwrap(), Default::default());
            let (generated_name, reconnect) = (false, false);
            let applicant =
                Applicant { name, generated_name, instance, reconnect, connection, kind, terms };
            reconnects.admit(&applicant, keep_alive).is_ok()
        };
        assert!(admits(1, 5) && admits(2, 5));
        tokio::time::advance(60 * keep_alive).await;
        assert!(admits(1, 6));
        tokio::time::advance(60 * keep_alive).await;
        assert!(!admits(1, 5));
        assert_eq!((reconnects.connections.len(), reconnects.order.len()), (1, 1));
    }
}
