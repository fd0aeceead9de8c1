//! Finds the registered consumer that a segment's consumer belongs to. The protocol does not say,
//! and the two can be on different connections.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::{Post, TapId};
use crate::model::ids::SegmentId;
use crate::model::names::{TopicName, quoted};
use crate::model::position::unix_millis;
use crate::protocol::pulsar::{self as wire, ServerError};
use crate::pulsar::link::Link;
use crate::pulsar::refusal::{Outcome, Refusal};
use crate::pulsar::segments::SegmentName;

/// A topic and a subscription.
type Key = (TopicName, String);
type Groups = Arc<Mutex<HashMap<Key, BTreeMap<String, Arc<Sign>>>>>;

#[derive(Default)]
pub struct Members {
    groups: Groups,
    /// Keeps up with the time, so that no id of an earlier run or of another node comes again.
    next_tap: AtomicI64,
}

struct Sign {
    link: Weak<Link>,
    post: Post,
    places: Mutex<Places>,
}

#[derive(Default)]
struct Places {
    assigned: BTreeMap<SegmentId, (u16, u16)>,
    taken: BTreeSet<SegmentId>,
}

/// Lets taps find a member, until it is dropped or another takes its name.
pub struct Listing {
    groups: Groups,
    key: Key,
    name: String,
    sign: Arc<Sign>,
}

impl Members {
    pub(super) fn list(&self, link: &Arc<Link>, key: Key, name: String, post: Post) -> Listing {
        let sign = Arc::new(Sign { link: Arc::downgrade(link), post, places: Mutex::default() });
        self.groups.lock().entry(key.clone()).or_default().insert(name.clone(), Arc::clone(&sign));
        Listing { groups: Arc::clone(&self.groups), key, name, sign }
    }

    /// Goes by name, else by connection, else takes any member that lacks the segment's consumer.
    /// Keys stay in order whichever it finds, since that is the member's own business.
    pub(super) fn claim(
        &self,
        link: &Arc<Link>,
        segment: &SegmentName,
        request: &wire::Subscribe,
    ) -> Outcome<(Post, TapId)> {
        let (groups, name) = (self.groups.lock(), request.consumer_name());
        let name = name.strip_suffix(&format!("-seg-{}", segment.id)).unwrap_or(name);
        let group = groups.get(&(segment.topic.clone(), request.subscription.clone()));
        let all = || group.into_iter().flat_map(BTreeMap::values);
        let mut likely: Vec<_> = group.and_then(|group| group.get(name)).into_iter().collect();
        if likely.is_empty() {
            likely.extend(all().filter(|sign| sign.link.as_ptr() == Arc::as_ptr(link)));
        }
        if likely.is_empty() {
            likely.extend(all());
        }
        let take = |sign: &&Arc<Sign>| {
            let mut places = sign.places.lock();
            places.assigned.get(&segment.id) == Some(&segment.range)
                && places.taken.insert(segment.id)
        };
        let sign = likely.into_iter().find(take).ok_or_else(|| {
            let cause = format!(
                "segment {} has its consumer, or is not assigned to this one; register on {} first",
                segment.id,
                quoted(&request.subscription)
            );
            Refusal::new(ServerError::ConsumerBusy, cause)
        })?;
        let now = (unix_millis(SystemTime::now()) as i64).saturating_mul(1000);
        self.next_tap.fetch_max(now, Ordering::Relaxed);
        Ok((sign.post.clone(), self.next_tap.fetch_add(1, Ordering::Relaxed)))
    }
}

impl Listing {
    pub fn assign(&self, assignment: &wire::Assignment) {
        let place = |segment: &wire::AssignedSegment| {
            (segment.id as SegmentId, (segment.hash_start as u16, segment.hash_end as u16))
        };
        self.sign.places.lock().assigned = assignment.segments.iter().map(place).collect();
    }

    pub fn vacate(&self, segment: SegmentId) {
        self.sign.places.lock().taken.remove(&segment);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut groups = self.groups.lock();
        let Some(group) = groups.get_mut(&self.key) else { return };
        if group.get(&self.name).is_some_and(|sign| Arc::ptr_eq(sign, &self.sign)) {
            group.remove(&self.name);
        }
        if group.is_empty() {
            groups.remove(&self.key);
        }
    }
}
