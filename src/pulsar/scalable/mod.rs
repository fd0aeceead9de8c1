//! Pulsar 5's scalable topics on one connection. `docs/pulsar-scalable.md` is their manual.
//!
//! A registered consumer is a native member. Each of its consumers of a segment is a *tap* on that
//! member's messages. Commands for both go straight into the member's one mailbox, so a close
//! never overtakes an acknowledgement.

mod assignment;
mod layouts;
mod matching;
mod member;
mod members;
mod tap;
mod watches;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

pub use self::members::Members;
pub use self::watches::Watches;
use super::consumer::Order;
use super::handles::MAX_HANDLES;
use super::link::Link;
use super::refusal::{Outcome, Refusal};
use super::segments::{self, SegmentName};
use crate::actors::Lease;
use crate::model::error::Error;
use crate::model::ids::SegmentId;
use crate::protocol::pulsar::{self as wire, SubscriptionType};

/// Tells a tap from all others, and is the ledger of its message ids.
type TapId = i64;
type Post = mpsc::UnboundedSender<(Letter, Option<Lease>)>;
/// How a member's removal went. It is set before its post closes.
type Farewell = Arc<OnceLock<Outcome<()>>>;

/// What a member is told.
enum Letter {
    Attach(Arc<Link>, TapId, SegmentName, Box<wire::Subscribe>),
    ForTap(Arc<Link>, (SegmentId, TapId), Order),
    /// The tap's connection has ended, or has given its id to another consumer.
    Detach((SegmentId, TapId)),
    /// Command 82, with its request id.
    Leave(u64),
    /// The same as `Detach`, for the member itself.
    Disconnected,
}

/// Its tasks are the members, and its maps are by the client's consumer ids.
#[derive(Default)]
pub struct Registrations {
    members: HashMap<u64, (Post, Farewell)>,
    taps: HashMap<u64, (Post, (SegmentId, TapId))>,
    tasks: JoinSet<()>,
    /// Closes once the latest registration has its outcome.
    latest: Option<oneshot::Receiver<()>>,
}

impl Registrations {
    pub fn register(&mut self, link: &Arc<Link>, request: wire::Register, lease: Lease) {
        while self.tasks.try_join_next().is_some() {}
        if self.tasks.len() >= MAX_HANDLES {
            let limit = Error::limit(MAX_HANDLES, "registrations on a connection");
            return member::refuse(link, request.request_id, limit.into());
        }
        if self.members.len() >= 2 * MAX_HANDLES {
            self.members.retain(|_, (post, _)| !post.is_closed());
        }
        let (post, mailbox) = mpsc::unbounded_channel();
        let farewell = Farewell::default();
        let entry = (post.clone(), Arc::clone(&farewell));
        if let Some((earlier, _)) = self.members.insert(request.consumer_id, entry) {
            let _ = earlier.send((Letter::Disconnected, None));
        }
        // They join in order, so that of two with one name the later stays.
        let (joined, outcome) = oneshot::channel();
        let (link, earlier) = (Arc::clone(link), self.latest.replace(outcome));
        self.tasks.spawn(async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            let request_id = request.request_id;
            let opened = member::Member::join(&link, request, post).await;
            drop((joined, lease));
            member::run(link, request_id, opened, mailbox, farewell).await;
        });
    }

    /// The id is looked up among this connection's own, and an unknown one succeeds. It stays
    /// known, so that a repeat has the same outcome.
    pub fn leave(&self, link: &Link, request: &wire::Deregister, lease: Lease) {
        let Some((post, farewell)) = self.members.get(&request.consumer_id) else {
            return link.confirm(request.request_id, Ok(()));
        };
        if post.send((Letter::Leave(request.request_id), Some(lease))).is_err() {
            link.confirm(request.request_id, farewell.get().cloned().unwrap_or(Err(gone())));
        }
    }

    /// Whether a `SUBSCRIBE` is for a tap. Readers and Shared consumers need no registration.
    pub fn is_for_tap(request: &wire::Subscribe) -> bool {
        request.durable()
            && request.kind != SubscriptionType::Shared as i32
            && matches!(segments::parse(&request.topic), Ok(Some(_)))
    }

    pub fn attach(&mut self, link: &Arc<Link>, request: Box<wire::Subscribe>, lease: Lease) {
        let request_id = request.request_id;
        if let Err(refusal) = self.try_attach(link, request, lease) {
            link.confirm(request_id, Err(refusal));
        }
    }

    fn try_attach(
        &mut self,
        link: &Arc<Link>,
        request: Box<wire::Subscribe>,
        lease: Lease,
    ) -> Outcome<()> {
        let segment = segments::parse(&request.topic)?.expect("it is for a tap");
        link.pass.borrow().grants.check(crate::Action::Consume, segment.topic.namespace())?;
        if self.taps.len() >= MAX_HANDLES {
            return Err(Error::limit(MAX_HANDLES, "consumers of segments on a connection").into());
        }
        let (post, tap) = link.gateway.members.claim(link, &segment, &request)?;
        let (id, place) = (request.consumer_id, (segment.id, tap));
        let attach = Letter::Attach(Arc::clone(link), tap, segment, request);
        post.send((attach, Some(lease))).map_err(|_| gone())?;
        self.taps.insert(id, (post, place));
        Ok(())
    }

    pub fn has_tap(&self, id: u64) -> bool {
        self.taps.contains_key(&id)
    }

    pub fn to_tap(&self, link: &Arc<Link>, id: u64, order: Order, lease: Lease) {
        let (post, place) = &self.taps[&id];
        let letter = Letter::ForTap(Arc::clone(link), *place, order);
        if let Err(mpsc::error::SendError((Letter::ForTap(_, _, order), _))) =
            post.send((letter, Some(lease)))
        {
            order.refuse(link);
        }
    }

    pub fn forget_tap(&mut self, id: u64) {
        if let Some((post, place)) = self.taps.remove(&id) {
            let _ = post.send((Letter::Detach(place), None));
        }
    }

    /// The connection has ended. Its members keep their shares for the grace period.
    pub async fn close(mut self) {
        for (post, place) in self.taps.into_values() {
            let _ = post.send((Letter::Detach(place), None));
        }
        for (post, _) in self.members.into_values() {
            let _ = post.send((Letter::Disconnected, None));
        }
        while self.tasks.join_next().await.is_some() {}
    }
}

fn gone() -> Refusal {
    Refusal::new(wire::ServerError::ConsumerBusy, "the registered consumer has left")
}
