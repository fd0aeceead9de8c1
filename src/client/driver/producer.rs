//! The driver's side of a producer.

use std::sync::Arc;

use tokio::time::Instant;

use super::Reply;
use super::links::Links;
use super::route::Route;
use super::wire::{Pending, Wire};
use crate::client::producer::{Shared, Transmit};
use crate::client::{Trouble, stopped, timed_out};
use crate::model::batch::Batch;
use crate::model::error::{Error, Result};
use crate::model::ids::{SegmentId, TopicId};
use crate::model::layout::Layout;
use crate::model::names::Label;
use crate::protocol::native::{ClientCommand, HandleId, Placed, RequestId};

pub struct ProducerEntry {
    pub route: Route,
    /// It fails with this once the batches that it has sent are answered, as they may be stored.
    pub ending: Option<Error>,
    id: HandleId,
    shared: Arc<Shared>,
    topic_id: Option<TopicId>,
    opened: Option<Reply<()>>,
    closing: bool,
    closed: Option<Reply<()>>,
}

impl ProducerEntry {
    pub fn new(id: HandleId, shared: Arc<Shared>, opened: Reply<()>) -> Self {
        let (route, opened) = (Route::default(), Some(opened));
        Self {
            route,
            ending: None,
            id,
            shared,
            topic_id: None,
            opened,
            closing: false,
            closed: None,
        }
    }

    /// Sends what is due. Returns false once there is no more to do for it.
    pub fn advance(&mut self, links: &mut Links) -> bool {
        if let Some(error) = self.ending.clone() {
            return self.wind_up(&error, links);
        }
        let mut router = self.shared.router.lock();
        let (producer_id, is_done) = (self.id, self.closing && router.is_empty());
        let Some(wire) = self.route.wire(links) else { return !is_done };
        if is_done {
            let finished = router.forgettable();
            let close =
                |request_id| ClientCommand::CloseProducer { request_id, producer_id, finished };
            wire.request(Pending::Plain(self.closed.take()), close);
            return false;
        }
        self.route.open_if_due(|| {
            let (topic, topic_id) = (self.shared.topic.to_string(), self.topic_id);
            let open = |request_id| ClientCommand::OpenProducer {
                request_id,
                producer_id,
                topic,
                topic_id,
            };
            wire.request(Pending::Open(producer_id), open)
        });
        if self.route.is_open() {
            router.send(&mut Sender { wire, producer: producer_id, name: &self.shared.name });
        }
        true
    }

    /// Returns whether it still waits for answers.
    fn wind_up(&mut self, error: &Error, links: &mut Links) -> bool {
        if let Some(wire) = self.route.link().and_then(|link| links.wire(link)) {
            let (producer_id, finished) = (self.id, Vec::new());
            let is_own = |sent: &_| matches!(sent, Pending::Publish { producer, .. } if *producer == producer_id);
            if wire.pending.values().any(is_own) {
                return true;
            }
            let close =
                |request_id| ClientCommand::CloseProducer { request_id, producer_id, finished };
            wire.request(Pending::Plain(None), close);
        }
        self.fail(error);
        false
    }

    pub fn opened(&mut self, topic_id: TopicId, layout: Arc<Layout>, max_message_size: usize) {
        self.route.opened();
        self.topic_id = Some(topic_id);
        self.shared.router.lock().set_max_message_size(max_message_size);
        self.shared.room.notify_waiters();
        self.set_layout(layout);
        if let Some(reply) = self.opened.take() {
            let _ = reply.send(Ok(()));
        }
    }

    pub fn set_layout(&self, layout: Arc<Layout>) {
        self.shared.router.lock().set_layout(layout);
    }

    pub fn answer(&self, segment: SegmentId, request: RequestId, answer: Result<Placed>) {
        self.shared.router.lock().answer(segment, request, answer);
        self.shared.room.notify_waiters();
    }

    pub fn awaits(&self, request: RequestId) -> bool {
        self.shared.router.lock().awaits(request)
    }

    pub fn close(&mut self, reply: Option<Reply<()>>) {
        self.closing = true;
        self.closed = self.closed.take().or(reply);
    }

    /// The server no longer knows it, so what was in flight must be sent again.
    pub fn detach(&self) {
        self.shared.router.lock().lose_answers();
    }

    /// Fails its messages if they have waited too long.
    pub fn check_timeout(&self, now: Instant, trouble: &Trouble) -> bool {
        let (mut router, timeout) = (self.shared.router.lock(), self.shared.send_timeout);
        let is_stalled = router.is_stalled(timeout, now);
        if is_stalled {
            router.fail(&timed_out("no confirmation", timeout, trouble));
            self.shared.room.notify_waiters();
        }
        is_stalled
    }

    pub fn fail(&mut self, error: &Error) {
        let mut router = self.shared.router.lock();
        router.closed.get_or_insert_with(|| error.clone());
        router.fail(error);
        self.shared.room.notify_waiters();
        if let Some(reply) = self.opened.take() {
            let _ = reply.send(Err(error.clone()));
        }
    }
}

impl Drop for ProducerEntry {
    fn drop(&mut self) {
        self.fail(&stopped());
    }
}

struct Sender<'a> {
    wire: &'a mut Wire,
    producer: HandleId,
    name: &'a Option<Label>,
}

impl Transmit for Sender<'_> {
    fn has_credit(&mut self, size: usize) -> bool {
        self.wire.has_credit(size)
    }

    fn transmit(&mut self, segment: SegmentId, batch: &Batch, until: u64) -> RequestId {
        let serials = self.name.clone().map(|name| (name, until));
        self.wire.publish(self.producer, segment, batch.bytes(), serials)
    }
}
