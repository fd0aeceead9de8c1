//! Reading for members. Memory is set aside before each read, so a member that takes nothing
//! costs nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Context, Handler};
use futures_util::{FutureExt, TryFutureExt};

use super::turns::Turn;
use super::{Coordinator, MemberEvent, now_or_later};
use crate::actors::budget::{Budget, Lease, Outflow, Reservation};
use crate::actors::request::notices;
use crate::actors::topic::{READ_SIZE, TopicStore, TopicView};
use crate::model::batch::{Batch, Compression};
use crate::model::cursors::{Gone, Picked, Read};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::group::Delivery;
use crate::model::ids::{Generation, SegmentId};
use crate::model::work::Log;
use crate::protocol::native::{BatchHeader, ConsumerEvent, Parcel, delivery_cost};
use crate::storage::{SegmentKey, StoredBatch};

pub(super) struct Loaded {
    pub gone: Gone,
    pub batches: Vec<StoredBatch>,
    pub credit: Lease,
    pub memory: Reservation,
}

/// With nothing, if what was read was not next after all.
struct ReadFinished(Generation, Result<Option<(SegmentId, Loaded)>>);

notices!(ReadFinished);

impl Coordinator {
    /// Sends one read from memory, or leaves a task.
    pub(super) fn deliver_to(&mut self, generation: Generation, ctx: &mut Context<Self>) -> Turn {
        let Some((Read { segment, offset }, seat)) =
            self.group.next_read(generation).zip(self.seats.get_mut(&generation))
        else {
            return Turn::Over;
        };
        let (credit, outflow) = (seat.link.credit.clone(), seat.link.outflow.clone());
        let (known, latest) = (self.group.layout(), &self.view);
        let loading = match self.group.reads_in_order(generation) {
            // The notice of the new layout is on its way.
            Some(_) if latest.layout().epoch > known.epoch => return Turn::Kept,
            Some(reads) => {
                load_in_order(latest.clone(), reads, known.next_id(), credit, outflow).left_future()
            }
            None => {
                let read = (latest.store.key(segment), offset, READ_SIZE);
                let loading = load(Arc::clone(&latest.store), read, credit, outflow);
                loading.map_ok(move |loaded| Some((segment, loaded))).right_future()
            }
        };
        let loading = loading.map(move |loaded| ReadFinished(generation, loaded));
        let Some(loaded) = now_or_later(&self.env, &mut seat.reading, ctx, loading) else {
            return Turn::Over;
        };
        self.send(loaded, ctx);
        Turn::Served
    }

    fn send(&mut self, ReadFinished(generation, loaded): ReadFinished, ctx: &mut Context<Self>) {
        let send = |(segment, loaded)| self.try_send(generation, segment, loaded);
        if let Err(error) = loaded.and_then(|loaded| loaded.map_or(Ok(()), send)) {
            self.cannot_read(generation, error, ctx);
        }
    }

    pub(super) fn cannot_read(
        &mut self,
        generation: Generation,
        error: Error,
        ctx: &mut Context<Self>,
    ) {
        let (topic, subscription) = (&self.view.store.name, &self.name);
        tracing::warn!(%topic, %subscription, %error, "cannot read for a member");
        if error.kind() == ErrorKind::Damaged {
            self.damage = Some(error.clone());
        }
        self.expel(generation, error, ctx);
    }

    fn try_send(
        &mut self,
        generation: Generation,
        segment: SegmentId,
        loaded: Loaded,
    ) -> Result<()> {
        let Loaded { gone, mut batches, credit, mut memory } = loaded;
        self.indexes.share(Log::Segment(segment), &mut batches, self.seats.len());
        let offsets: Vec<_> =
            batches.iter().map(|stored| (stored.start.offset, &stored.batch)).collect();
        let Some(Delivery { number, missed, batches: picked }) =
            self.group.deliver(generation, segment, gone, &offsets)
        else {
            return Ok(());
        };
        let count = |pick: &Picked| match &pick.messages {
            Some(messages) => messages.len() as u64,
            None => batches[pick.index].batch.count().into(),
        };
        self.env.meters.delivered(&self.view.store.traffic, picked.iter().map(count).sum());
        let parcel =
            pack(picked.into_iter().map(|pick| (&batches[pick.index], pick.messages)), false)?;
        let cost = delivery_cost(&parcel.headers);
        credit.spend(cost);
        memory.resize(cost);
        let event = ConsumerEvent::Deliver {
            delivery: number,
            segment,
            missed,
            damaged: gone.is_damage,
            batches: parcel.headers,
        };
        if let Some(seat) = self.seats.get(&generation) {
            seat.link.send(MemberEvent::Forward { event, batches: Some((parcel.bodies, memory)) });
        }
        Ok(())
    }
}

/// Reads up to `size` bytes from `offset`, once the member has credit and there is memory.
pub(super) async fn load(
    store: Arc<TopicStore>,
    (key, offset, size): (SegmentKey, u64, usize),
    credit: Budget,
    outflow: Outflow,
) -> Result<Loaded> {
    let credit = credit.take_up_to(size).await;
    let memory = outflow.reserve(credit.bytes().max(store.extent_of(key).largest_batch)).await;
    let (gone, batches) = store.read_on(key, offset, credit.bytes()).await?;
    Ok(Loaded { gone, batches, credit, memory })
}

/// Makes the read whose batch is the oldest, as far as it stays ahead of the other `places`.
/// Segments from `first_unknown` on are new to the member.
async fn load_in_order(
    view: TopicView,
    (reads, places): (Vec<Read>, BTreeMap<SegmentId, u64>),
    first_unknown: SegmentId,
    credit: Budget,
    outflow: Outflow,
) -> Result<Option<(SegmentId, Loaded)>> {
    // The store may have more than the group has heard of.
    let is_due = |read: &Read| read.offset < view.store.extent(read.segment).end.offset;
    let reads = reads.into_iter().filter(is_due).map(|read| (read.segment, read.offset)).collect();
    let Some((segment, offset)) = view.store.oldest(reads).await? else { return Ok(None) };
    let read = (view.store.key(segment), offset, READ_SIZE);
    let mut loaded = load(Arc::clone(&view.store), read, credit, outflow).await?;
    let next = |id| places.get(&id).copied().or((id >= first_unknown).then_some(0));
    let is_next = view.keep_in_order(segment, &mut loaded.batches, next).await?;
    Ok(is_next.then_some((segment, loaded)))
}

/// Whether to send only the picked messages. Opening a compressed batch for each of a stream's
/// members would cost the server more than sending it, but a slow worker asks for it many times.
pub(super) fn is_worth_cutting(batch: &Batch, picks: Option<&[u32]>, may_open: bool) -> bool {
    let eighths = match batch.compression() {
        Compression::None => 7,
        _ => usize::from(may_open),
    };
    picks.is_some_and(|picks| picks.len() * 8 < batch.count() as usize * eighths)
}

/// Prepares batches, or the picked messages of each, for a client.
pub fn pack<'a>(
    batches: impl Iterator<Item = (&'a StoredBatch, Option<Vec<u32>>)>,
    may_open: bool,
) -> Result<Parcel> {
    let mut parcel = Parcel::default();
    for (StoredBatch { start, sequence, time_ms, batch }, picks) in batches {
        let body =
            match picks.as_deref().filter(|picks| is_worth_cutting(batch, Some(picks), may_open)) {
                Some(picks) => batch.select(picks)?.bytes().clone(),
                None => batch.bytes().clone(),
            };
        parcel.headers.push(BatchHeader {
            offset: start.offset,
            order: *sequence,
            time_ms: *time_ms,
            size: body.len(),
            picks,
        });
        parcel.bodies.push(body);
    }
    Ok(parcel)
}

impl Handler<ReadFinished> for Coordinator {
    type Result = ();

    fn handle(&mut self, loaded: ReadFinished, ctx: &mut Context<Self>) {
        let Some(seat) = self.seats.get_mut(&loaded.0) else { return };
        seat.reading = None;
        self.line_up(loaded.0);
        match self.is_paused {
            true => drop(loaded),
            false => self.send(loaded, ctx),
        }
        self.carry_on(ctx);
    }
}
