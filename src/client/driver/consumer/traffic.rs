//! What a subscribed consumer hears, and the acknowledgements that it sends back.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::ConsumerEntry;
use crate::client::consumer::{Holdings, Inbox};
use crate::client::driver::links::{LinkId, Links};
use crate::client::driver::wire::{Pending, SentAck};
use crate::client::worker::Draft;
use crate::model::error::{Error, Result};
use crate::model::ids::Generation;
use crate::protocol::native::{
    AckPosition, ClientCommand, ConsumerEvent, MAX_ACK_POSITIONS, delivery_cost,
};

impl ConsumerEntry {
    pub fn receive(
        &mut self,
        (link, generation): (LinkId, Generation),
        event: ConsumerEvent,
        body: Bytes,
        links: &mut Links,
    ) -> Result<()> {
        let Some(part) = self.parts.iter_mut().find(|part| part.hears(link)) else { return Ok(()) };
        part.has_spoken = true;
        match &event {
            ConsumerEvent::Attached { .. } => _ = part.generations.insert(generation),
            ConsumerEvent::Detached {} => _ = part.generations.remove(&generation),
            ConsumerEvent::Deliver { batches, .. } => self.debts.add(link, delivery_cost(batches)),
            ConsumerEvent::Offer(offer) => {
                let offered = offer.tickets.1.saturating_sub(offer.tickets.0) as i64;
                (part.asked, self.wanted) = (part.asked - offered, self.wanted - offered);
                self.debts.add(link, offer.cost);
            }
            _ => {}
        }
        let inbox = match &self.holdings {
            Holdings::Stream(inbox) => Arc::clone(inbox),
            Holdings::Work(desk) => return desk.lock().receive(generation, event, body),
        };
        let mut inbox = inbox.lock();
        match event {
            ConsumerEvent::Attached { topic, share } => inbox.attach(generation, &topic, share),
            ConsumerEvent::Assigned { share } => inbox.assign(generation, share),
            ConsumerEvent::Deliver { delivery, segment, missed, damaged, batches } => {
                inbox.deliver((generation, delivery), (segment, missed, damaged), batches, body)?;
            }
            ConsumerEvent::Revoke { handover, hashes } => {
                let (received, held) = inbox.revoke(generation, &hashes);
                // `held` leaves out what is acknowledged, so the server must hear of that first.
                self.send_acks_of(&mut inbox, links);
                let consumer_id = self.request.consumer_id;
                let release =
                    ClientCommand::Release { consumer_id, generation, handover, received, held };
                links.wire(link).inspect(|wire| wire.send(&release));
                inbox.pop_exhausted();
            }
            ConsumerEvent::Rewound {} => inbox.rewind(generation),
            ConsumerEvent::Detached {} => inbox.detach(generation),
            ConsumerEvent::Offer(_) | ConsumerEvent::Withdrawn { .. } => {
                return Err(Error::protocol("a stream consumer was sent a queue's event"));
            }
        }
        Ok(())
    }

    pub fn ack_answered(&mut self, link: LinkId) {
        if let Some(index) = self.acks_in_flight.iter().position(|sent_on| *sent_on == link) {
            self.acks_in_flight.swap_remove(index);
        }
    }

    pub(super) fn send_settlement(&mut self, draft: Draft, links: &mut Links) {
        let Draft { generation, settlement, slot, .. } = draft;
        let Some(wire) = self.link_for(generation).and_then(|link| links.wire(link)) else {
            return slot.set(Err(Error::stale_job()));
        };
        self.acks_in_flight.push(wire.link);
        let pending = Pending::Settle { consumer: self.request.consumer_id, slot };
        wire.request(pending, |request_id| ClientCommand::Settle {
            request_id,
            generation,
            settlement: settlement.into(),
        });
    }

    pub(super) fn send_acks_of(&mut self, inbox: &mut Inbox, links: &mut Links) {
        let Some(pending) = inbox.take_ack() else { return };
        let (consumer_id, ack) = (self.request.consumer_id, Arc::new(SentAck(pending.slot)));
        let mut by_link = BTreeMap::<_, Vec<_>>::new();
        for (generation, through) in pending.positions {
            let position = AckPosition { generation, through };
            by_link.entry(self.link_for(generation)).or_default().push(position);
        }
        for (link, positions) in by_link {
            let Some(wire) = link.and_then(|link| links.wire(link)) else {
                ack.0.set(Err(Error::stale_ack()));
                continue;
            };
            for positions in positions.chunks(MAX_ACK_POSITIONS).map(<[_]>::to_vec) {
                self.acks_in_flight.push(wire.link);
                let pending = Pending::Ack { consumer: consumer_id, ack: Arc::clone(&ack) };
                wire.request(pending, |request_id| ClientCommand::Ack {
                    request_id,
                    consumer_id,
                    positions,
                });
            }
        }
    }

    /// Any node can say what becomes of a registration that has ended.
    fn link_for(&self, generation: Generation) -> Option<LinkId> {
        let own = self.parts.iter().find(|part| part.generations.contains(&generation));
        own.or_else(|| self.parts.iter().find(|part| part.route.is_announced()))?.route.link()
    }
}
