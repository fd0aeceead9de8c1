//! A connection's producers. Publishes go straight to their segment, in the order received.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{AsyncContext, Context, Handler};

use super::{Connection, Responder};
use crate::actors::environment::Task;
use crate::actors::request::{Reply, notices};
use crate::actors::segment::{Publish, sealed_error};
use crate::actors::topic::TopicView;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{ProducerId, SegmentId, TopicId};
use crate::model::names::TopicName;
use crate::protocol::native::{Answer, HandleId, ServerCommand};

/// Shared with the socket's reader, on the same thread, so that a publish passes no mailbox.
#[derive(Clone, Default)]
pub struct Producers(Rc<RefCell<BTreeMap<HandleId, Producer>>>);

struct Producer {
    /// Tells this opening from an earlier one with the same id.
    opening: u64,
    /// The topic, and the task that reports its layouts. `None` while it is looked up.
    open: Option<(TopicView, Task)>,
}

struct ProducerMessage {
    id: HandleId,
    opening: u64,
    event: ProducerEvent,
}

enum ProducerEvent {
    Found(Result<TopicView>, Responder),
    TopicStopped(Error),
}

notices!(ProducerMessage);

impl Producers {
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn clear(&self) {
        self.0.take();
    }

    pub fn publish(
        &self,
        id: HandleId,
        segment: SegmentId,
        publish: Publish,
        responder: Responder,
    ) {
        let producers = self.0.borrow();
        let Some(Producer { open: Some((view, _)), .. }) = producers.get(&id) else {
            // The client may not have heard yet that its topic stopped.
            return responder.done(Err(Error::unavailable(format!("producer {id} is not open"))));
        };
        let routes = view.routes.borrow();
        let refusal = match (routes.segments.get(&segment), routes.layout.get(segment)) {
            (_, Some(listed)) if !publish.batch.hashes_within(&listed.hashes()) => Error::new(
                ErrorKind::CorruptBatch,
                format!("the batch is not valid: it has a key hash outside segment {segment}"),
            ),
            (Some(found), _) => return found.publish(publish, |placed| responder.stored(placed)),
            (None, _) if segment < routes.layout.next_id() => sealed_error(segment),
            (None, _) => Error::invalid(format!("{} has no segment {segment}", view.store.name)),
        };
        responder.done(Err(refusal));
    }

    fn insert(&self, id: HandleId, producer: Producer) {
        self.0.borrow_mut().insert(id, producer);
    }

    fn remove(&self, id: HandleId) -> Option<Producer> {
        self.0.borrow_mut().remove(&id)
    }

    fn opening(&self, id: HandleId) -> Option<u64> {
        self.0.borrow().get(&id).map(|producer| producer.opening)
    }
}

impl Connection {
    pub(super) fn open_producer(
        &mut self,
        id: HandleId,
        topic: &str,
        known: Option<TopicId>,
        responder: Responder,
        ctx: &mut Context<Self>,
    ) {
        let name = match self.check_room().and_then(|()| TopicName::parse(topic)) {
            Ok(name) => name,
            Err(error) => return responder.done(Err(error)),
        };
        let (opening, own) = (self.service.env.next_id(), ctx.address());
        self.producers.insert(id, Producer { opening, open: None });
        let same_topic = move |view: TopicView| match known.is_none_or(|id| id == view.store.id) {
            true => Ok(view),
            false => Err(view.store.deleted_error()),
        };
        let found = Reply::new(move |view: Result<TopicView>| {
            let event = ProducerEvent::Found(view.and_then(same_topic), responder);
            own.do_send(ProducerMessage { id, opening, event });
        });
        self.service.open_topic(name, known.is_none(), found);
    }

    pub(super) fn close_producer(&mut self, id: HandleId, finished: Vec<(SegmentId, ProducerId)>) {
        let Some(Producer { open: Some((view, _)), .. }) = self.producers.remove(id) else {
            return;
        };
        for (segment, producer) in finished {
            view.routes.borrow().segments.get(&segment).inspect(|s| s.forget(producer));
        }
    }

    /// Pushes each new layout to the client until the topic stops.
    fn follow(
        &self,
        id: HandleId,
        opening: u64,
        view: &TopicView,
        ctx: &mut Context<Self>,
    ) -> Task {
        let (mut routes, outbox, own) =
            (view.routes.clone(), Arc::clone(&self.outbox), ctx.address());
        let (store, rerouted) = (Arc::clone(&view.store), Arc::clone(&view.rerouted));
        self.service.env.task(async move {
            while let (next, Ok(has_changed)) = (rerouted.notified(), routes.has_changed()) {
                if !has_changed {
                    next.await;
                    continue;
                }
                let layout = Arc::clone(&routes.borrow_and_update().layout);
                outbox.send(&ServerCommand::Layout { producer_id: id, layout });
            }
            own.do_send(ProducerMessage {
                id,
                opening,
                event: ProducerEvent::TopicStopped(store.stop_reason()),
            });
        })
    }
}

impl Handler<ProducerMessage> for Connection {
    type Result = ();

    fn handle(
        &mut self,
        ProducerMessage { id, opening, event }: ProducerMessage,
        ctx: &mut Context<Self>,
    ) {
        if self.producers.opening(id) != Some(opening) {
            return;
        }
        self.producers.remove(id);
        match event {
            ProducerEvent::Found(Ok(view), responder) => {
                responder.answer(Ok(Answer::Producer {
                    topic_id: view.store.id,
                    layout: view.layout(),
                }));
                let follower = self.follow(id, opening, &view, ctx);
                self.producers.insert(id, Producer { opening, open: Some((view, follower)) });
            }
            ProducerEvent::Found(Err(error), responder) => responder.done(Err(error)),
            ProducerEvent::TopicStopped(error) => self.tell_closed(id, error),
        }
    }
}
