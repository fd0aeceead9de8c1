//! Requests that are always answered.
//!
//! Everything goes by `do_send`, because `send` can be overtaken and is skipped when its future
//! is dropped. `do_send` is silent when the actor has stopped, so the reply speaks up instead.

use std::sync::Arc;

use actix::dev::ToEnvelope;
use actix::{Addr, Handler, Message};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::model::error::{Error, Result};

pub trait Request: Send + 'static {
    type Answer: Send + 'static;
}

/// A request with the way back.
pub struct Call<R: Request>(pub R, pub Reply<R::Answer>);

impl<R: Request> Message for Call<R> {
    type Result = ();
}

/// Delivers one answer. Dropped unanswered, it reports that the actor was unavailable.
pub struct Reply<T>(Option<Box<dyn FnOnce(Result<T>) + Send>>);

impl<T: 'static> Reply<T> {
    pub fn new(deliver: impl FnOnce(Result<T>) + Send + 'static) -> Self {
        Self(Some(Box::new(deliver)))
    }

    pub fn ignore() -> Self {
        Self(None)
    }

    pub fn channel() -> (Self, impl Future<Output = Result<T>> + Send)
    where
        T: Send,
    {
        let (sender, receiver) = oneshot::channel();
        let answer = async { receiver.await.unwrap_or_else(|_| Err(stopped())) };
        (Self::new(|answer| drop(sender.send(answer))), answer)
    }

    pub fn send(mut self, answer: Result<T>) {
        if let Some(deliver) = self.0.take() {
            deliver(answer);
        }
    }

    /// A reply whose success answers this one with `value`.
    pub fn with(self, value: T) -> Reply<()>
    where
        T: Send,
    {
        Reply::new(|outcome| self.send(outcome.map(|()| value)))
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        if let Some(deliver) = self.0.take() {
            deliver(Err(stopped()));
        }
    }
}

/// Answers a reply once it and all its parts are done, with the first error among them.
#[derive(Clone)]
pub struct Gather(Arc<Gathered>);

struct Gathered {
    reply: Mutex<Reply<()>>,
    error: Mutex<Option<Error>>,
}

impl Gather {
    pub fn new(reply: Reply<()>) -> Self {
        Self(Arc::new(Gathered { reply: reply.into(), error: Mutex::default() }))
    }

    pub fn part(&self) -> Reply<()> {
        let gather = self.clone();
        Reply::new(move |outcome| {
            if let Err(error) = outcome {
                gather.0.error.lock().get_or_insert(error);
            }
        })
    }
}

impl Drop for Gathered {
    fn drop(&mut self) {
        let reply = std::mem::replace(self.reply.get_mut(), Reply::ignore());
        reply.send(self.error.get_mut().take().map_or(Ok(()), Err));
    }
}

/// Sends `request` now, in order with other messages from this caller.
pub fn ask<A, R>(actor: &Addr<A>, request: R) -> impl Future<Output = Result<R::Answer>> + use<A, R>
where
    A: Handler<Call<R>, Context: ToEnvelope<A, Call<R>>>,
    R: Request,
{
    let (reply, answer) = Reply::channel();
    actor.do_send(Call(request, reply));
    answer
}

pub fn stopped() -> Error {
    Error::unavailable(
        "the server is stopping, or the topic is moving, is being recovered or was deleted",
    )
}

/// Declares what answers each request.
macro_rules! requests {
    ($($request:ty => $answer:ty),+ $(,)?) => {
        $(impl $crate::actors::request::Request for $request {
            type Answer = $answer;
        })+
    };
}

/// Declares messages that get no answer.
macro_rules! notices {
    ($($notice:ty),+ $(,)?) => {
        $(impl actix::Message for $notice {
            type Result = ();
        })+
    };
}

pub(super) use {notices, requests};

/// Finishes what is in the mailbox, hands it to the store, answers and stops.
pub struct Stop;

requests!(Stop => ());
