//! A registered consumer: a member of a keyed subscription, whose messages go to its taps.
//!
//! It holds one message at a time, until that segment's tap can take it. All buffering, and every
//! rule on joining, leaving and handing keys over, is the native consumer's.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::assignment::{self, Segments};
use super::members::Listing;
use super::tap::Tap;
use super::{Farewell, Letter, Post, TapId, gone};
use crate::actors::{Layouts, Lease};
use crate::client::WorkConsumerBuilder;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::SegmentId;
use crate::model::info::SubscriptionKind;
use crate::model::layout::{Layout, Segment};
use crate::model::names::{SubscriptionName, TopicName};
use crate::model::position::{Checkpoint, Position};
use crate::model::ranges::HashRanges;
use crate::protocol::native::Scope;
use crate::protocol::pulsar::{self as wire, GroupType};
use crate::pulsar::consumer::{Order, PREFETCH, Working};
use crate::pulsar::entries::Entry;
use crate::pulsar::link::Link;
use crate::pulsar::placement::Departure;
use crate::pulsar::refusal::{Outcome, Refusal};
use crate::pulsar::segments::SegmentName;
use crate::pulsar::{catalog, schemas};

/// A checkpoint group skips what is published, so it must not share a real subscription's name.
const CHECKPOINT_SUFFIX: &str = ".checkpoint-group";
/// How often it does so, which is how long it holds data.
const SKIP_INTERVAL: Duration = Duration::from_secs(60);
/// How often a member with a sealed segment looks whether that is finished.
const DRAIN_INTERVAL: Duration = Duration::from_millis(250);

type Mailbox = mpsc::UnboundedReceiver<(Letter, Option<Lease>)>;

pub struct Member {
    link: Arc<Link>,
    id: u64,
    topic: TopicName,
    subscription: SubscriptionName,
    kind: GroupType,
    working: Working,
    share: watch::Receiver<HashRanges>,
    layouts: Layouts,
    departure: Departure,
    layout: Arc<Layout>,
    shown: Segments,
    /// When to work out its assignment again, though nothing tells it to.
    recheck: Option<Instant>,
    taps: BTreeMap<SegmentId, Tap>,
    held: Option<Entry>,
    /// Where the topic ended, if this member created the subscription. Only the first tap says
    /// whether it was to start there.
    created_at: Option<Checkpoint>,
    listing: Listing,
}

enum Ending {
    Left(u64),
    Disconnected,
    Failed(Error),
}

pub fn refuse(link: &Link, request_id: u64, refusal: Refusal) {
    let (error, message) = refusal.fields();
    link.outbox.send(wire::RegisterResponse { request_id, error, message, assignment: None });
}

pub async fn run(
    link: Arc<Link>,
    request_id: u64,
    opened: Outcome<Member>,
    mut mailbox: Mailbox,
    farewell: Farewell,
) {
    let left = match opened {
        Ok(mut member) => {
            let assignment = Some(member.assignment());
            link.outbox.send(wire::RegisterResponse {
                request_id,
                assignment,
                ..Default::default()
            });
            let ending = member.serve(&mut mailbox).await;
            member.end(ending).await
        }
        Err(refusal) => {
            refuse(&link, request_id, refusal);
            Ok(())
        }
    };
    let left = farewell.get_or_init(|| left);
    mailbox.close();
    while let Some((letter, _)) = mailbox.recv().await {
        match letter {
            Letter::Attach(link, _, _, request) => link.confirm(request.request_id, Err(gone())),
            Letter::ForTap(link, _, order) => order.refuse(&link),
            Letter::Leave(request_id) => link.confirm(request_id, left.clone()),
            Letter::Detach(_) | Letter::Disconnected => {}
        }
    }
}

impl Member {
    pub async fn join(link: &Arc<Link>, request: wire::Register, post: Post) -> Outcome<Self> {
        let (client, topic) = (&link.client, catalog::topic_name(&request.topic)?);
        let kind = GroupType::try_from(request.kind)
            .map_err(|_| Refusal::unsupported("this type of consumer"))?;
        let (suffix, start) = match kind {
            GroupType::Stream => ("", Position::Earliest),
            GroupType::Checkpoint => (CHECKPOINT_SUFFIX, Position::Latest),
        };
        SubscriptionName::parse(&request.subscription)?;
        let subscription = SubscriptionName::parse(&format!("{}{suffix}", request.subscription))?;
        link.pass.borrow().grants.check(crate::Action::Consume, topic.namespace())?;
        let service = link.gateway.service.wait().await;
        let departure = link.gateway.departure(&topic).await?;
        let layouts = service.layouts(topic.clone()).await?;
        let (names, name) = ((topic.as_str(), subscription.as_str()), request.consumer_name);
        let created_at = match service.open_segments(names.0, names.1, &name).await {
            Err(error) if error.kind() == ErrorKind::SubscriptionNotFound => {
                Some(client.admin().locate(names.0, Position::Latest).await?)
            }
            known => known.map(|_| None)?,
        };

        let builder = client.stream_consumer(names.0, names.1).start(start).prefetch(PREFETCH);
        let builder = builder.on_behalf_of(&name).name(&name);
        let builder = WorkConsumerBuilder::new(builder, SubscriptionKind::Keyed);
        let working = Working::join(client, builder, names.0, names.1).await?;
        let key = (topic.clone(), subscription.to_string());
        let mut member = Self {
            listing: link.gateway.members.list(link, key, name, post),
            link: Arc::clone(link),
            id: request.consumer_id,
            topic,
            subscription,
            kind,
            share: working.consumer.share(),
            working,
            layout: layouts.current(),
            layouts,
            departure,
            shown: Segments::new(),
            recheck: None,
            taps: BTreeMap::new(),
            held: None,
            created_at,
        };
        member.reassign().await?;
        Ok(member)
    }

    async fn serve(&mut self, mailbox: &mut Mailbox) -> Ending {
        loop {
            match self.step(mailbox).await {
                Ok(Continue(())) => {}
                Ok(Break(ending)) => return ending,
                Err(error) if self.link.gateway.is_departure(&error) => {
                    // Nothing else makes a client register again.
                    self.link.fail(error);
                    return Ending::Disconnected;
                }
                Err(error) => return Ending::Failed(error),
            }
        }
    }

    async fn step(&mut self, mailbox: &mut Mailbox) -> Result<ControlFlow<Ending>> {
        let wants = self.held.is_none() && !self.taps.is_empty();
        let outbox = self.taker().map(|segment| Arc::clone(&self.taps[&segment].link.outbox));
        let mut is_stale = true;
        tokio::select! {
            biased;
            error = &mut self.departure => return Err(error),
            // Its key may have moved, and would wait for it.
            Ok(()) = self.share.changed() => self.put_back(),
            changed = self.layouts.changed() => changed?,
            Some(()) = OptionFuture::from(self.recheck.map(sleep_until)) => self.skip().await?,
            letter = mailbox.recv() => {
                is_stale = false;
                match letter {
                    None | Some((Letter::Disconnected, _)) => return Ok(Break(Ending::Disconnected)),
                    Some((Letter::Leave(request_id), _)) => return Ok(Break(Ending::Left(request_id))),
                    Some((Letter::Detach(place), _)) => self.detach(place),
                    Some((Letter::ForTap(link, place, order), lease)) => {
                        self.obey(&link, place, order, lease.expect("an order has a lease"));
                    }
                    Some((Letter::Attach(link, id, segment, request), _)) => {
                        let attached = self.attach(&link, id, &segment, &request).await;
                        if attached.is_err() {
                            self.listing.vacate(segment.id);
                        }
                        link.confirm(request.request_id, attached);
                    }
                }
            }
            Some(()) = OptionFuture::from(outbox.as_ref().map(|outbox| outbox.room())) => is_stale = false,
            entry = self.working.next(), if wants => (self.held, is_stale) = (Some(entry?), false),
        }
        self.deliver()?;
        let is_unknown = |segment: &Segment| !self.shown.contains(&segment.id);
        if (is_stale || self.due_segment().is_some_and(is_unknown)) && self.reassign().await? {
            self.push(self.assignment());
        }
        Ok(Continue(()))
    }

    fn deliver(&mut self) -> Result<()> {
        while let Some(tap) = self.taker().and_then(|segment| self.taps.get_mut(&segment))
            && tap.link.outbox.has_room()
            && let Some(entry) = self.held.take()
        {
            tap.deliver(&entry, self.working.take_grip());
            self.held = self.working.try_next()?;
        }
        Ok(())
    }

    /// The held message's segment, unless an ancestor has unacknowledged messages. Taps are read
    /// side by side, so a key could otherwise overtake itself.
    fn due_segment(&self) -> Option<&Segment> {
        let segment = self.held.as_ref().and(self.layout.get(self.working.segment))?;
        let (start, end) = segment.range;
        let mut earlier = self.taps.range(..segment.id).map(|(_, tap)| tap);
        let is_behind =
            earlier.any(|tap| tap.is_busy() && tap.range.0 <= end && start <= tap.range.1);
        (!is_behind).then_some(segment)
    }

    /// The tap that can take the held message now. Any will do if its segment is deleted.
    fn taker(&self) -> Option<SegmentId> {
        let own = self.held.as_ref().map(|_| self.working.segment)?;
        let is_deleted = own < self.layout.next_id() && self.layout.get(own).is_none();
        let segment = if is_deleted { *self.shown.first()? } else { self.due_segment()?.id };
        self.taps.get(&segment)?.wants_more().then_some(segment)
    }

    /// Returns whether its assignment has changed.
    async fn reassign(&mut self) -> Result<bool> {
        let share = self.share.borrow_and_update().clone();
        self.working.consumer.check_open()?;
        let before = (self.layout.epoch, self.shown.clone());
        let wait = match self.kind {
            GroupType::Stream => self.reassign_stream(&share).await?.then_some(DRAIN_INTERVAL),
            GroupType::Checkpoint => {
                self.layout = self.layouts.current();
                self.shown = assignment::for_checkpoints(&self.layout, &share);
                share.contains(0).then_some(SKIP_INTERVAL)
            }
        };
        self.recheck = wait.map(|wait| Instant::now() + wait);
        self.listing.assign(&self.assignment());
        Ok(before.0 != self.layout.epoch || before.1 != self.shown)
    }

    /// Returns whether it may change with no notice.
    async fn reassign_stream(&mut self, share: &HashRanges) -> Result<bool> {
        let (service, name) =
            (self.link.gateway.service.wait().await, self.working.consumer.name());
        let open = service.open_segments(self.topic.as_str(), self.subscription.as_str(), name);
        let (layout, mut unfinished) = match open.await {
            Err(error) if error.is_transient() => return Ok(true),
            open => open?,
        };
        self.layout = layout;
        let is_shared = |id: &SegmentId| {
            let hashes = self.layout.get(*id).map(|segment| segment.hashes().into());
            hashes.is_some_and(|hashes| !share.intersection(&hashes).is_empty())
        };
        let busy = self.taps.iter().filter(|(_, tap)| tap.is_busy()).map(|(id, _)| *id);
        unfinished.extend(busy.filter(is_shared));
        let due = self.due_segment().map(|segment| segment.id);
        unfinished.extend(due);
        let is_lasting =
            |id: &SegmentId| is_shared(id) && self.layout.get(*id).is_some_and(Segment::is_active);
        let is_settled =
            unfinished.iter().all(is_lasting) && self.layout.epoch >= self.layouts.current().epoch;
        self.shown = assignment::for_stream(&self.layout, &unfinished, &self.shown);
        self.shown.extend(due);
        Ok(!is_settled)
    }

    /// A checkpoint group's progress is its application's, so its subscription need hold nothing.
    async fn skip(&mut self) -> Result<()> {
        match self.kind {
            GroupType::Stream => Ok(()),
            GroupType::Checkpoint => match self.working.consumer.seek(Position::Latest).await {
                Err(error) if error.is_transient() => Ok(()),
                sought => sought,
            },
        }
    }

    fn assignment(&self) -> wire::Assignment {
        assignment::describe(&self.topic, &self.layout, &self.shown)
    }

    fn push(&self, assignment: wire::Assignment) {
        self.link.outbox.send(wire::AssignmentUpdate { consumer_id: self.id, assignment });
    }

    async fn attach(
        &mut self,
        link: &Arc<Link>,
        id: TapId,
        segment: &SegmentName,
        request: &wire::Subscribe,
    ) -> Outcome<()> {
        if self.kind == GroupType::Checkpoint {
            return Err(Refusal::not_allowed("a checkpoint group's consumers are not durable"));
        }
        schemas::check_consumer(link, &self.topic, request.schema.as_ref()).await?;
        if let Some(end) = self.created_at.clone().filter(|_| !request.starts_at_earliest()) {
            self.working.consumer.seek(end).await?;
        }
        self.created_at = None;
        self.taps.insert(segment.id, Tap::new(id, Arc::clone(link), segment.range, request));
        Ok(())
    }

    fn obey(&mut self, link: &Link, place: (SegmentId, TapId), order: Order, lease: Lease) {
        let Some(tap) = self.taps.get_mut(&place.0).filter(|tap| tap.id == place.1) else {
            return order.refuse(link);
        };
        match order {
            Order::Flow(permits) => tap.permits = tap.permits.saturating_add(permits.into()),
            Order::Ack(ack) => tap.ack(&ack, lease),
            Order::Redeliver(request) => {
                tap.redeliver(&request);
                self.put_back();
            }
            Order::Close(request_id) => {
                self.detach(place);
                link.confirm(request_id, Ok(()));
            }
            order => {
                order.refuse_with(link, Refusal::unsupported("this on one segment of a group"))
            }
        }
    }

    fn detach(&mut self, (segment, id): (SegmentId, TapId)) {
        if self.taps.get(&segment).is_some_and(|tap| tap.id == id) {
            self.taps.remove(&segment).iter_mut().for_each(Tap::give_back);
            self.put_back();
            self.listing.vacate(segment);
        }
    }

    /// It may follow a message of its key that was given back.
    fn put_back(&mut self) {
        self.held = None;
        self.working.give_back_in_hand();
    }

    /// Returns what a further command 82 is told.
    async fn end(self, ending: Ending) -> Outcome<()> {
        if let Ending::Failed(error) = &ending {
            tracing::warn!(topic = %self.topic, %error, "a registered Pulsar consumer has ended");
            // No command ends a registration, but this makes the client stop reading.
            self.push(assignment::describe(&self.topic, &self.layout, &Segments::new()));
        }
        let scope = match (&ending, self.kind) {
            (Ending::Disconnected, _) => Scope::Handle,
            (Ending::Left(_), GroupType::Checkpoint) => Scope::Subscription,
            _ => Scope::Member,
        };
        drop(self.listing);
        self.taps.into_values().for_each(Tap::evict);
        let left = self.working.consumer.leave(scope).await.map_err(Refusal::from);
        if let Ending::Left(request_id) = ending {
            self.link.confirm(request_id, left.clone());
        }
        left
    }
}
