//! From `SUBSCRIBE` to a feed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::feed::Feed;
use super::reading::Reading;
use super::streaming::Streaming;
use super::working::Working;
use super::{Consumer, PREFETCH};
use crate::client::WorkConsumerBuilder;
use crate::model::error::Result;
use crate::model::info::SubscriptionKind;
use crate::model::names::SubscriptionName;
use crate::model::position::Position;
use crate::protocol::pulsar::{self as wire, ServerError, SubscriptionType};
use crate::pulsar::ids::EntryId;
use crate::pulsar::link::Link;
use crate::pulsar::refusal::{Outcome, Refusal};
use crate::pulsar::roster::{Claim, Tactic};
use crate::pulsar::{catalog, schemas, segments};

/// The most that is kept of a consumer's name.
const MAX_NAME_SIZE: usize = 200;

impl Consumer {
    pub(super) async fn open(link: &Arc<Link>, request: wire::Subscribe) -> Outcome<Self> {
        let (topic, admin) = (catalog::topic_name(&request.topic)?, link.client.admin());
        let kind = SubscriptionType::try_from(request.kind)
            .map_err(|_| Refusal::unsupported("this type of subscription"))?;
        let is_sole = matches!(kind, SubscriptionType::Exclusive | SubscriptionType::Failover);
        if !is_sole && !request.durable() {
            return Err(Refusal::unsupported("sharing a subscription that is not durable"));
        }
        if kind == SubscriptionType::KeyShared
            && request.key_shared.as_ref().is_some_and(|keys| keys.is_sticky)
        {
            return Err(Refusal::unsupported("sticky hash ranges; use the automatic ones"));
        }
        // A consumer on standby makes no native request that would be refused.
        link.pass.borrow().grants.check(crate::Action::Consume, topic.namespace())?;
        let segment = segments::find(&link.client, &request.topic).await?.map(|found| found.id);
        match request.force_topic_creation() && segment.is_none() {
            true => admin.ensure_topic(topic.as_str()).await?,
            false => admin.topic(topic.as_str()).await.map(drop)?,
        }
        let departure = link.gateway.departure(&topic).await?;
        schemas::check_consumer(link, &topic, request.schema.as_ref()).await?;

        let name = request.consumer_name();
        let mut consumer = Self {
            link: Arc::clone(link),
            id: request.consumer_id,
            name: name[..name.floor_char_boundary(MAX_NAME_SIZE)].into(),
            partition: catalog::as_partition(topic.as_str()).map(|(_, index)| index),
            topic,
            segment,
            subscription: None,
            kind,
            start: if request.starts_at_earliest() { Position::Earliest } else { Position::Latest },
            feed: Feed::Standby,
            departure,
            permits: 0,
            epoch: request.consumer_epoch,
        };
        if !request.durable() {
            let start = reader_start(link, &request, &consumer);
            consumer.feed = Feed::Reading(
                Reading::open(&link.client, consumer.topic.as_str(), segment, start)
                    .await?
                    .starting_at(request.start_message_id.as_ref().map(EntryId::from))
                    .into(),
            );
            return Ok(consumer);
        }

        let subscription = SubscriptionName::parse(&request.subscription)?;
        let may_wait = kind == SubscriptionType::Failover;
        let claim = Claim { is_sole, tolerates_waiting: may_wait, name: None };
        let tactic = |other: &Claim| {
            if may_wait && other.tolerates_waiting { Tactic::Wait } else { Tactic::GiveUp }
        };
        let key = (consumer.topic.clone(), subscription.clone());
        let seat = link.gateway.consumers.enter(key, claim, tactic).map_err(|_| {
            let cause =
                format!("subscription {subscription} has a consumer that this one cannot join");
            Refusal::new(ServerError::ConsumerBusy, cause)
        })?;
        let is_standby = seat.is_behind_another;
        if !is_standby {
            seat.turn().await;
        }
        consumer.subscription = Some((subscription, seat));
        if !is_standby {
            consumer.join().await?;
        }
        Ok(consumer)
    }

    /// Becomes a member of the native subscription.
    pub(super) async fn join(&mut self) -> Result<()> {
        let Some((subscription, _)) = &self.subscription else { return Ok(()) };
        let (client, topic) = (&self.link.client, self.topic.as_str());
        let member = client.stream_consumer(topic, subscription.as_str()).start(self.start.clone());
        let member = member.prefetch(PREFETCH).on_behalf_of(&self.name);
        let work = |member, kind| {
            Working::join(
                client,
                WorkConsumerBuilder::new(member, kind),
                topic,
                subscription.as_str(),
            )
        };
        self.feed = match self.kind {
            SubscriptionType::Exclusive | SubscriptionType::Failover => {
                Feed::Streaming(Streaming::new(member.exclusive(true).await?).into())
            }
            SubscriptionType::Shared => {
                Feed::Working(work(member, SubscriptionKind::Queue).await?.into())
            }
            SubscriptionType::KeyShared => {
                Feed::Working(work(member, SubscriptionKind::Keyed).await?.into())
            }
        };
        Ok(())
    }
}

/// The entry that a reader names is delivered too. Its client drops what it does not want.
fn reader_start(link: &Link, request: &wire::Subscribe, consumer: &Consumer) -> Position {
    let sought = link.sought.take(consumer.id).filter(|to| to.topic() == consumer.topic.as_str());
    let rollback = Duration::from_secs(request.rollback_seconds());
    match (sought, &request.start_message_id) {
        (Some(checkpoint), _) => checkpoint.into(),
        _ if !rollback.is_zero() => {
            SystemTime::now().checked_sub(rollback).map_or(Position::Earliest, Into::into)
        }
        (None, Some(id)) => EntryId::from(id).position(),
        (None, None) => consumer.start.clone(),
    }
}
