//! Reading for the members of a queue or keyed subscription, and hearing their settlements.

use std::sync::Arc;

use actix::{AsyncContext, Context, Handler};
use futures_util::FutureExt;
use tokio::time::Instant;

use super::delivery::{Loaded, is_worth_cutting, load, pack};
use super::turns::Turn;
use super::{Coordinator, MemberEvent, now_or_later};
use crate::actors::budget::Lease;
use crate::actors::request::{Reply, notices};
use crate::actors::topic::READ_SIZE;
use crate::model::cursors::Picked;
use crate::model::dead_letter::Letter;
use crate::model::error::{Error, Result};
use crate::model::ids::{Generation, SegmentId, Stamp};
use crate::model::settlement::{Settlement, Tickets};
use crate::model::work::{Fetched, Log, Missed, Offer, Place, WorkRead};
use crate::protocol::native::{BatchHeader, ConsumerEvent, OfferHeader, Parcel, delivery_cost};
use crate::storage::{Extent, SegmentKey, StoredBatch};

/// The most messages in one offer.
const LARGEST_OFFER: usize = 16_384;
/// A scan may pass many messages that are not due, however little room its member has.
const SMALLEST_SCAN: usize = 64 << 10;

/// The member has asked for this many messages.
struct Permitted(Generation, Lease);
struct WorkLoaded(Generation, WorkRead, Lease, Result<Loaded>);

notices!(Permitted, WorkLoaded);

impl Coordinator {
    pub(super) fn settle(
        &mut self,
        generation: Generation,
        settlement: Settlement,
        reply: Reply<Tickets>,
    ) {
        let (now, rejects) = (self.now(), !settlement.reject.is_empty());
        let Some(work) = self.group.work_mut() else {
            return reply
                .send(Err(Error::invalid("a stream subscription is acknowledged cumulatively")));
        };
        match work.settle(generation, settlement, now) {
            Ok(stale) if rejects && !work.doomed().is_empty() => {
                self.dead_letters.waiting.push(reply.with(stale))
            }
            Ok(stale) => self.waiting.push(reply.with(stale)),
            Err(error) => reply.send(Err(error)),
        }
    }

    /// Must come before any later offer, so that no client hands out a message that overtook.
    pub(super) fn tell_withdrawn(&mut self) {
        for (generation, tickets) in
            self.group.work_mut().map(|w| w.take_withdrawn()).unwrap_or_default()
        {
            let seat = self.seats.get(&generation).filter(|_| !tickets.is_empty());
            seat.inspect(|seat| seat.link.tell(ConsumerEvent::Withdrawn { tickets }));
        }
    }

    /// Deadlines change with every message, so the timer is only ever brought forward.
    pub(super) fn set_work_timer(&mut self, ctx: &mut Context<Self>) {
        let Some(work) = self.group.work() else { return };
        let next = work
            .next_deadline(self.now())
            .into_iter()
            .chain(self.dead_letters.postponed_until)
            .min();
        let Some(at) = next.filter(|at| self.work_timer.is_none_or(|(set, _)| *at < set)) else {
            return;
        };
        let timer = ctx.run_later(at.saturating_duration_since(Instant::now()), |this, ctx| {
            let now = this.now();
            this.work_timer = None;
            this.dead_letters.postponed_until.take_if(|until| *until <= now.instant);
            this.group.work_mut().into_iter().for_each(|work| work.expire(now));
            this.carry_on(ctx);
        });
        self.work_timer.replace((at, timer)).map(|(_, later)| ctx.cancel_future(later));
    }

    /// Makes one offer from memory, or leaves a task.
    pub(super) fn offer_to(
        &mut self,
        generation: Generation,
        permits: Option<Lease>,
        ctx: &mut Context<Self>,
    ) -> Turn {
        let next = self.group.next_work_read(generation);
        let read = next.and_then(|read| Some((read, self.stored_log(read.place)?)));
        let Some((seat, work)) = self.seats.get_mut(&generation).zip(self.group.work()) else {
            return Turn::Over;
        };
        if self.is_paused || read.is_none() && !work.has_untold() {
            let waits_with_all = self.is_paused || next.is_some() || work.is_alike_for_all();
            return if waits_with_all { Turn::Kept } else { Turn::Over };
        }
        // After a wait, what to read is decided again, since other members go on meanwhile.
        let Some(permits) = permits.or_else(|| {
            let budget = seat.link.permits.clone();
            let asked =
                async move { Permitted(generation, budget.take_up_to(LARGEST_OFFER).await) };
            now_or_later(&self.env, &mut seat.reading, ctx, asked).map(|permitted| permitted.1)
        }) else {
            return Turn::Over;
        };
        let Some((read, key)) = read else {
            let Some(offer) = self.group.work_mut().and_then(|w| w.offer_notice(generation)) else {
                return Turn::Over;
            };
            seat.link.tell(ConsumerEvent::Offer(offer_header(offer, 0, Vec::new(), Vec::new())));
            return Turn::Served;
        };

        let size = size_of_span(self.view.store.extent_of(key), work.span(read, permits.bytes()));
        let size = if read.is_scan { size.max(SMALLEST_SCAN) } else { size };
        let (store, link) = (Arc::clone(&self.view.store), &seat.link);
        let loading =
            load(store, (key, read.place.offset, size), link.credit.clone(), link.outflow.clone())
                .map(move |loaded| WorkLoaded(generation, read, permits, loaded));
        let Some(loaded) = now_or_later(&self.env, &mut seat.reading, ctx, loading) else {
            return Turn::Over;
        };
        self.send_offer(loaded, ctx);
        Turn::Served
    }

    fn stored_log(&self, place: Place) -> Option<SegmentKey> {
        let key = self.log_key(place.log)?;
        // A dead letter can be redriven while its commit is in flight. That one's end comes back here.
        let is_stored = place.log != Log::DeadLetters
            || place.offset < self.view.store.extent_of(key).end.offset;
        is_stored.then_some(key)
    }

    fn send_offer(
        &mut self,
        WorkLoaded(generation, read, permits, loaded): WorkLoaded,
        ctx: &mut Context<Self>,
    ) {
        if let Err(error) =
            loaded.and_then(|loaded| self.try_offer(generation, read, permits, loaded))
        {
            self.cannot_read(generation, error, ctx);
        }
    }

    fn try_offer(
        &mut self,
        generation: Generation,
        read: WorkRead,
        permits: Lease,
        loaded: Loaded,
    ) -> Result<()> {
        let Loaded { gone, mut batches, credit, mut memory } = loaded;
        self.indexes.share(read.place.log, &mut batches, self.seats.len());
        let batches = within_memory(&batches);
        let fetched: Vec<_> = batches
            .iter()
            .map(|StoredBatch { start, time_ms, batch, .. }| Fetched {
                offset: start.offset,
                time_ms: *time_ms,
                batch,
            })
            .collect();
        let Some(mut offer) =
            self.group.offer(generation, (read, gone, &fetched), permits.bytes(), self.now())?
        else {
            return Ok(());
        };
        let (picked, count) =
            (std::mem::take(&mut offer.batches), offer.tickets.end - offer.tickets.start);
        // The client opens an offer at once, so it costs what it then takes.
        let expansion = |pick: &Picked| match &batches[pick.index].batch {
            batch if is_worth_cutting(batch, pick.messages.as_deref(), true) => 0,
            batch => batch.opened_size().saturating_sub(batch.size()),
        };
        let expansion: usize = picked.iter().map(expansion).sum();
        let (segments, parcel) = pack_offer(read.place.log, batches, picked)?;
        let size = delivery_cost(&parcel.headers);
        credit.spend(size + expansion);
        permits.spend(count as usize);
        memory.resize(size);
        let event =
            ConsumerEvent::Offer(offer_header(offer, size + expansion, segments, parcel.headers));
        self.env.meters.delivered(&self.view.store.traffic, count);
        if let Some(seat) = self.seats.get(&generation) {
            seat.link.send(MemberEvent::Forward { event, batches: Some((parcel.bodies, memory)) });
        }
        Ok(())
    }
}

fn offer_header(
    Offer { tickets, missed, repeats, .. }: Offer,
    cost: usize,
    segments: Vec<SegmentId>,
    batches: Vec<BatchHeader>,
) -> OfferHeader {
    let (tickets, Missed { messages: missed, damaged }) = ((tickets.start, tickets.end), missed);
    OfferHeader { tickets, cost, missed, damaged, segments, batches, repeats }
}

/// About how many bytes `messages` consecutive messages take, up to one read.
pub(super) fn size_of_span(Extent { start, end, .. }: Extent, messages: u64) -> usize {
    let average = (end.bytes - start.bytes).div_ceil((end.offset - start.offset).max(1));
    average.saturating_mul(messages).clamp(1, READ_SIZE as u64) as usize
}

/// The first batch, and those after it that fit one read when they are decompressed.
pub(super) fn within_memory(batches: &[StoredBatch]) -> &[StoredBatch] {
    let mut size = 0;
    let fitting = batches.iter().take_while(|stored| {
        size += stored.batch.opened_size();
        size <= READ_SIZE
    });
    &batches[..fitting.count().max(1).min(batches.len())]
}

/// A redriven dead letter goes out as the message that it was, with its id and time.
fn pack_offer(
    log: Log,
    batches: &[StoredBatch],
    picked: Vec<Picked>,
) -> Result<(Vec<SegmentId>, Parcel)> {
    if let Log::Segment(segment) = log {
        let segments = vec![segment; picked.len()];
        return Ok((
            segments,
            pack(picked.into_iter().map(|pick| (&batches[pick.index], pick.messages)), true)?,
        ));
    }
    let (mut segments, mut parcel) = (Vec::new(), Parcel::default());
    for pick in picked {
        let letter = Letter::open(&batches[pick.index].batch)?;
        let (body, note) = (letter.original().bytes().clone(), letter.note);
        segments.push(note.origin.segment);
        let (Stamp { order, index }, time_ms) = (note.stamp, note.publish_time_ms);
        let (offset, picks) = (note.origin.offset - u64::from(index), Some(vec![index]));
        parcel.headers.push(BatchHeader { offset, order, time_ms, size: body.len(), picks });
        parcel.bodies.push(body);
    }
    Ok((segments, parcel))
}

impl Handler<Permitted> for Coordinator {
    type Result = ();

    fn handle(&mut self, Permitted(generation, permits): Permitted, ctx: &mut Context<Self>) {
        let Some(seat) = self.seats.get_mut(&generation) else { return };
        seat.reading = None;
        self.offer_to(generation, Some(permits), ctx);
        self.line_up(generation);
        self.carry_on(ctx);
    }
}

impl Handler<WorkLoaded> for Coordinator {
    type Result = ();

    fn handle(&mut self, loaded: WorkLoaded, ctx: &mut Context<Self>) {
        let Some(seat) = self.seats.get_mut(&loaded.0) else { return };
        seat.reading = None;
        self.line_up(loaded.0);
        match self.is_paused {
            true => drop(loaded),
            false => self.send_offer(loaded, ctx),
        }
        self.carry_on(ctx);
    }
}
