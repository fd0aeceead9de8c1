//! Keeps a namespace consumer registered on exactly the topics that match.

use actix::{AsyncContext, Context, Handler};

use super::Connection;
use super::consumers::Departure;
use crate::actors::directory::{NamespaceEvent, NamespaceMessage, Watch};
use crate::actors::request::{Call, Reply, notices};
use crate::model::error::{Error, Result};
use crate::model::info::Properties;
use crate::model::names::Namespace;
use crate::model::namespaces::Follower;
use crate::model::position::Position;
use crate::protocol::native::{ConsumerEvent, Scope};

/// The watch for the consumer with this key is durable, or was refused.
struct Watching(u64, Result<()>);

/// Whether a new consumer's kind fits its topics, and the watch to start if so.
struct Checked(Watch, Result<()>);

notices!(Watching, Checked);

impl Connection {
    pub(super) fn watch(
        &self,
        key: u64,
        namespace: Namespace,
        filter: Properties,
        ctx: &mut Context<Self>,
    ) {
        let Some(consumer) = self.consumers.get(&key) else { return };
        let (group, own) = ((namespace, consumer.subscription.clone()), ctx.address());
        let (kind, may_create) = (consumer.applicant.kind, !consumer.applicant.reconnect);
        let follower = Follower { group, filter, kind, may_create };
        let admitted = self.service.admit_follower(follower.clone());
        let watch = Watch { id: key, follower, connection: own.clone().recipient() };
        self.service.env.spawn(async move { own.do_send(Checked(watch, admitted.await)) });
    }
}

impl Handler<Checked> for Connection {
    type Result = ();

    fn handle(&mut self, Checked(watch, fits): Checked, ctx: &mut Context<Self>) {
        let (key, own) = (watch.id, ctx.address());
        let reply = Reply::new(move |outcome| own.do_send(Watching(key, outcome)));
        match fits {
            Ok(()) if self.consumers.contains_key(&key) => {
                self.service.directory.do_send(Call(watch, reply))
            }
            refused => reply.send(refused),
        }
    }
}

impl Handler<Watching> for Connection {
    type Result = ();

    fn handle(&mut self, Watching(key, outcome): Watching, _: &mut Context<Self>) {
        match outcome {
            Ok(()) => self.count_outcome(key),
            Err(error) => self.close_consumer(key, error),
        }
    }
}

impl Handler<NamespaceMessage> for Connection {
    type Result = ();

    fn handle(&mut self, NamespaceMessage(key, event): NamespaceMessage, ctx: &mut Context<Self>) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        match event {
            NamespaceEvent::Present(topics) => {
                let is_first = !consumer.applicant.reconnect;
                let start = if is_first { consumer.start.clone() } else { Position::Earliest };
                for topic in topics {
                    self.register(key, (topic, false), Some(start.clone()), ctx);
                }
            }
            NamespaceEvent::Added(_) if consumer.is_leaving() && !consumer.is_cut_off => {}
            NamespaceEvent::Added(topic) => {
                self.register(key, (topic, false), Some(Position::Earliest), ctx)
            }
            NamespaceEvent::Removed(topic) => {
                if let Some(generation) = consumer.current.remove(&topic) {
                    let id = consumer.id;
                    self.push(id, generation, ConsumerEvent::Detached {});
                    self.depart(generation, Departure::Leave(Scope::Member));
                }
            }
            NamespaceEvent::Ended(error) => self.close_consumer(key, error),
            // The topics may be back on a node that has confirmed the leave without them.
            NamespaceEvent::Outage(false)
                if consumer.is_cut_off && consumer.is_leaving() && self.service.is_node() =>
            {
                self.close_consumer(
                    key,
                    Error::unavailable("topics moved while the consumer left"),
                );
            }
            NamespaceEvent::Outage(is_cut_off) => {
                consumer.is_cut_off = is_cut_off;
                self.finish_leaving(key);
            }
        }
    }
}
