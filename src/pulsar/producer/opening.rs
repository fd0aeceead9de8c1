//! From `PRODUCER` to a producer whose turn it is.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;

use super::deduplication::{Deduplication, Marker, Opener};
use super::receipts::Receipts;
use super::{Producer, Target};
use crate::actors::Lease;
use crate::client::Records;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::random_id;
use crate::model::message::key_hash;
use crate::model::names::{Label, TopicName};
use crate::protocol::pulsar::{self as wire, AccessMode, ServerError};
use crate::pulsar::link::Link;
use crate::pulsar::refusal::{Outcome, Refusal};
use crate::pulsar::roster::{Claim, Seat, Tactic};
use crate::pulsar::{catalog, schemas, segments};

/// The note that counts a topic's exclusive producers.
const EPOCH_NOTE: &str = "pulsar/epoch";

impl Producer {
    pub(super) async fn open(
        link: &Arc<Link>,
        request: wire::OpenProducer,
        lease: Lease,
    ) -> Outcome<(Self, wire::ProducerSuccess)> {
        let (client, id) = (&link.client, request.producer_id);
        link.refused_producers.take(id).map_or(Ok(()), Err)?;
        let topic = catalog::topic_name(&request.topic)?;
        let name = match request.producer_name() {
            "" => format!("p{:016x}", random_id()),
            given => Label::parse(given)?.to_string(),
        };
        let segment = segments::find(client, &request.topic).await?;
        let target = (topic.clone(), segment.as_ref().map(|segment| segment.id));
        let deduplicates = catalog::deduplicates(client, &topic).await?;
        // First, so that nobody without the grant takes a turn or fences another.
        let native =
            client.producer(topic.as_str()).named(deduplicates.then(|| name.clone())).await?;
        let mut departure = link.gateway.departure(&topic).await?;
        target.1.map_or(Ok(()), |segment| native.pin(segment))?;
        let mut success = wire::ProducerSuccess {
            request_id: request.request_id,
            producer_name: name.clone(),
            last_sequence_id: -1,
            schema_version: schemas::for_producer(link, &topic, request.schema.as_ref()).await?,
            ..Default::default()
        };
        if let Some(subscription) = request.initial_subscription.as_ref().filter(|s| !s.is_empty())
        {
            create_subscription(link, &topic, subscription).await?;
        }

        let mode = AccessMode::try_from(request.access_mode())
            .map_err(|_| Refusal::unsupported("this access mode"))?;
        let (is_generated, known_epoch) = (!request.user_provided_name(), request.topic_epoch);
        let opener =
            match known_epoch.is_some() || is_generated && !request.producer_name().is_empty() {
                false => Opener::New,
                true if link.is_cpp_client => Opener::Renumbering,
                true => Opener::Returning,
            };
        drop((request, lease));
        let is_sole = mode != AccessMode::Shared;
        let check_epoch = async || match (epoch(link, &target).await?, known_epoch) {
            ((current, _), Some(known)) if known < current => Err(Refusal::new(
                ServerError::ProducerFenced,
                format!("another producer has since had {topic} to itself"),
            )),
            (found, _) => Ok(found),
        };
        if is_sole {
            check_epoch().await?;
        }
        let is_returning = is_generated || is_sole && known_epoch.is_some();
        let seat = take_seat(link, &target, &name, mode, is_returning)?;
        if seat.is_behind_another {
            link.outbox.send(success.clone());
        }
        tokio::select! {
            biased;
            // Its turn comes when the holder is sent away too, who must not be fenced for that.
            error = &mut departure => return Err(error.into()),
            () = seat.evicted() => {
                let cause = "another producer fenced this one";
                return Err(Refusal::new(ServerError::ProducerFenced, cause));
            }
            () = seat.turn() => success.producer_ready = true,
        }
        if is_sole {
            let (current, old) = check_epoch().await?;
            if let Some(error) = (&mut departure).now_or_never() {
                return Err(error.into());
            }
            let epoch = current + u64::from(known_epoch.is_none());
            let (name, note) = (epoch_note(&target), Bytes::copy_from_slice(&epoch.to_be_bytes()));
            if !client.admin().replace_note((topic.as_str(), &name), old, note).await? {
                return Err(Error::unavailable(format!("{topic} has changed hands")).into());
            }
            success.topic_epoch = Some(epoch);
        }
        // A client hands it back when it reconnects, and nothing else tells that from a first try.
        success.topic_epoch.get_or_insert(0);

        let (mut deduplication, mut receipts) = (None, Receipts::default());
        if deduplicates {
            let marker = Marker { admin: client.admin(), topic, name: name.clone() };
            let (seen, last) = Deduplication::open(&marker, opener, segment.is_some()).await?;
            (deduplication, success.last_sequence_id) = (Some(seen), last);
            receipts = Receipts::new(segment.is_none().then_some(marker));
        }
        let (link, keyless_hash) = (Arc::clone(link), key_hash(name.as_bytes()));
        let keyless_hash =
            segment.map_or(keyless_hash, |own| segments::hash_within(&own, keyless_hash));
        let records = Records::default();
        Ok((
            Self {
                link,
                id,
                native,
                seat,
                departure,
                keyless_hash,
                deduplication,
                records,
                receipts,
            },
            success,
        ))
    }
}

/// `is_returning` says that a producer of the same name is this one, on a dead connection.
fn take_seat(
    link: &Link,
    target @ (topic, _): &Target,
    name: &str,
    mode: AccessMode,
    is_returning: bool,
) -> Outcome<Seat<Target>> {
    let claim = Claim {
        is_sole: mode != AccessMode::Shared,
        tolerates_waiting: true,
        name: Some(name.into()),
    };
    let tactic = |other: &Claim| match mode {
        _ if is_returning && other.name.as_deref() == Some(name) => Tactic::Evict,
        AccessMode::Shared | AccessMode::Exclusive => Tactic::GiveUp,
        AccessMode::WaitForExclusive => Tactic::Wait,
        AccessMode::ExclusiveWithFencing => Tactic::Evict,
    };
    link.gateway.producers.enter(target.clone(), claim, tactic).map_err(|other| {
        let code = if mode == AccessMode::Shared {
            ServerError::ProducerBusy
        } else {
            ServerError::ProducerFenced
        };
        let how = if other.is_sole { "has exclusive access to" } else { "is connected to" };
        Refusal::new(code, format!("producer {} {how} {topic}", other.name.unwrap_or_default()))
    })
}

fn epoch_note((_, segment): &Target) -> String {
    segment.map_or(EPOCH_NOTE.into(), |id| format!("pulsar/segment/{id}/epoch"))
}

/// The epoch, and the note that holds it.
async fn epoch(link: &Link, target: &Target) -> Result<(u64, Bytes)> {
    let notes = link.client.admin().notes(target.0.as_str(), &epoch_note(target)).await?;
    let own = notes.into_iter().find(|(name, _)| *name == epoch_note(target));
    let note = own.map(|(_, note)| note).unwrap_or_default();
    Ok((note.first_chunk().copied().map_or(0, u64::from_be_bytes).min(i64::MAX as u64), note))
}

/// Clients ask for this on a dead-letter topic, so that it holds what they put there.
async fn create_subscription(link: &Link, topic: &TopicName, name: &str) -> Result<()> {
    match link.client.admin().subscription(topic.as_str(), name).await {
        Err(error) if error.kind() == ErrorKind::SubscriptionNotFound => {
            link.client.stream_consumer(topic.as_str(), name).prefetch(1).await?.close().await
        }
        described => described.map(drop),
    }
}
