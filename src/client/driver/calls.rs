//! Requests that belong to no producer or consumer.

use std::collections::HashMap;

use bytes::Bytes;

use super::Reply;
use super::links::{LinkId, Links};
use super::route::Route;
use crate::model::error::{Error, NodeUrl, Result};
use crate::model::names::TopicName;
use crate::protocol::native::{Answer, ClientCommand, RequestId};

const MOST_TOPICS_REMEMBERED: usize = 10_000;

type Command = Box<dyn Fn(RequestId) -> ClientCommand + Send>;

pub struct Call {
    command: Command,
    repeatable: bool,
    reply: Reply<(Option<Answer>, Bytes)>,
    route: Route,
}

impl Call {
    pub fn new(command: Command, repeatable: bool, reply: Reply<(Option<Answer>, Bytes)>) -> Self {
        Self { command, repeatable, reply, route: Route::default() }
    }

    /// For that node alone, if one is given.
    pub fn at(self, node: Option<NodeUrl>) -> Self {
        Self { route: node.map(Route::fixed).unwrap_or_default(), ..self }
    }

    pub fn command(&self, request_id: RequestId) -> ClientCommand {
        (self.command)(request_id)
    }

    pub fn answer(self, answer: Result<(Option<Answer>, Bytes)>) {
        let _ = self.reply.send(answer);
    }

    fn topic_read(&self) -> Option<TopicName> {
        let ClientCommand::Fetch { fetch, .. } = self.command(0) else { return None };
        Some(fetch.from.topic)
    }
}

/// The calls that wait for a connection.
#[derive(Default)]
pub struct Calls {
    waiting: Vec<Call>,
    /// Where readers were sent, so that each of their requests need not be sent there again.
    read_at: HashMap<TopicName, NodeUrl>,
}

impl Calls {
    pub fn start(&mut self, mut call: Call, links: &mut Links) {
        if !self.read_at.is_empty() {
            call.route.guess(call.topic_read().and_then(|topic| self.read_at.get(&topic).cloned()));
        }
        self.send(call, links);
    }

    pub fn send_waiting(&mut self, links: &mut Links) {
        for call in std::mem::take(&mut self.waiting) {
            if !call.reply.is_closed() {
                self.send(call, links);
            }
        }
    }

    /// It changed nothing, so any call can go again, unless it was for that node alone.
    pub fn moved(&mut self, mut call: Call, error: &Error, links: &mut Links) {
        if call.route.fixed_node().is_some() {
            return call.answer(Err(error.clone()));
        }
        if let Some((topic, node)) = call.topic_read().zip(error.node()) {
            if self.read_at.len() >= MOST_TOPICS_REMEMBERED {
                self.read_at.clear();
            }
            self.read_at.insert(topic, node.clone());
        }
        call.route.refused(error);
        self.send(call, links);
    }

    /// The link that it was sent on is gone.
    pub fn unanswered(&mut self, call: Call, error: &Error) {
        if call.repeatable { self.waiting.push(call) } else { call.answer(Err(error.clone())) }
    }

    pub fn lost(&mut self, link: LinkId, is_cluster: bool) {
        self.read_at.clear();
        self.routes().filter(|route| route.is_on(link)).for_each(|route| route.lost(is_cluster));
    }

    pub fn routes(&mut self) -> impl Iterator<Item = &mut Route> {
        self.waiting.iter_mut().map(|call| &mut call.route)
    }

    pub fn fail(&mut self, error: &Error) {
        self.waiting.drain(..).for_each(|call| call.answer(Err(error.clone())));
    }

    fn send(&mut self, mut call: Call, links: &mut Links) {
        match call.route.wire(links) {
            Some(wire) => wire.call(call),
            None => self.waiting.push(call),
        }
    }
}
