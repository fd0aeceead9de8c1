//! Bodies, within limits on their size, their time and their memory together.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use actix_web::dev::{self, ServiceRequest};
use actix_web::error::InternalError;
use actix_web::http::{StatusCode, header};
use actix_web::web::{Data, Path, Payload};
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::session::Caller;
use super::{Gateway, error};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::grants::Action;
use crate::model::names::TopicName;

/// For a body that carries no messages.
const MAX_JSON_SIZE: usize = 1 << 20;
const LEAST_MESSAGES_SIZE: usize = 16 << 20;
/// The budget holds this many bodies of the largest size.
const LARGEST_AT_ONCE: usize = 4;
const COMMANDS_SIZE: usize = 32 << 20;
const ANSWERS_SIZE: usize = 64 << 20;
/// What a body of unknown size is charged until it grows past it.
const SHORT_CHUNKED_SIZE: usize = 32 << 10;
/// Each holds up to two reads of its topic.
const MAX_TAILS: usize = 128;
const MEMORY_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a body may pause.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);

/// Requests with messages, other requests and answers each have their own memory, so that slow
/// uploads cannot hold up acknowledgements.
pub struct Bodies {
    /// The limit on a body that carries messages.
    max_size: usize,
    uploads: Arc<Semaphore>,
    commands: Arc<Semaphore>,
    answers: Arc<Semaphore>,
    /// What answers take beyond what was set aside, since a message's size is not known ahead.
    excess: Arc<AtomicUsize>,
    tails: Arc<Semaphore>,
}

/// Bytes that count against the budget for as long as any slice of them lives.
pub struct Charged {
    pub bytes: Vec<u8>,
    memory: OwnedSemaphorePermit,
    excess: (usize, Arc<AtomicUsize>),
}

impl Charged {
    /// Settles the difference between its size and what was set aside.
    pub fn freeze(mut self) -> Bytes {
        drop(self.memory.split(self.memory.num_permits().saturating_sub(self.bytes.len())));
        self.excess.0 = self.bytes.len() - self.memory.num_permits();
        self.excess.1.fetch_add(self.excess.0, Ordering::Relaxed);
        Bytes::from_owner(self)
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        self.excess.1.fetch_sub(self.excess.0, Ordering::Relaxed);
    }
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Bodies {
    /// The largest message must fit in base64.
    pub fn new(max_message_size: usize) -> Self {
        let max_size = LEAST_MESSAGES_SIZE.max(2 * max_message_size);
        let budget = |size| Arc::new(Semaphore::new(size));
        Self {
            max_size,
            uploads: budget(LARGEST_AT_ONCE * max_size),
            commands: budget(COMMANDS_SIZE),
            answers: budget(ANSWERS_SIZE),
            excess: Arc::default(),
            tails: budget(MAX_TAILS),
        }
    }

    /// Memory for an answer.
    pub async fn reserve(&self, size: usize) -> Result<Charged> {
        Ok(self.charged(acquire(&self.answers, size).await?))
    }

    pub fn try_reserve(&self, size: usize) -> Option<Charged> {
        let memory = Arc::clone(&self.answers).try_acquire_many_owned(size as u32).ok()?;
        Some(self.charged(memory))
    }

    /// Must pass before a message is written into an answer.
    pub fn check_room(&self) -> Result<()> {
        match self.excess.load(Ordering::Relaxed) < ANSWERS_SIZE {
            true => Ok(()),
            false => Err(Error::unavailable("unread answers are using the memory for them")),
        }
    }

    /// Charges for an answer that had nothing set aside.
    pub fn charge(&self, bytes: Vec<u8>) -> Bytes {
        let mut answer = self.try_reserve(0).expect("the budget is never closed");
        answer.bytes = bytes;
        answer.freeze()
    }

    fn charged(&self, memory: OwnedSemaphorePermit) -> Charged {
        Charged { bytes: Vec::new(), memory, excess: (0, Arc::clone(&self.excess)) }
    }

    pub fn admit_tail(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.tails)
            .try_acquire_owned()
            .map_err(|_| Error::limit(MAX_TAILS, "live tails"))
    }
}

async fn acquire(budget: &Arc<Semaphore>, size: usize) -> Result<OwnedSemaphorePermit> {
    let memory = timeout(MEMORY_TIMEOUT, Arc::clone(budget).acquire_many_owned(size as u32)).await;
    let taken = || Error::unavailable("other requests are using the memory for bodies");
    memory.ok().and_then(Result::ok).ok_or_else(taken)
}

/// A body within the budget and the limit that `terms` gives.
fn read(
    request: &HttpRequest,
    payload: &mut dev::Payload,
    terms: fn(&Bodies) -> (&Arc<Semaphore>, usize),
) -> impl Future<Output = actix_web::Result<Bytes>> + use<> {
    let (request, payload) = (request.clone(), Payload::from_request(request, payload));
    async move {
        // Nothing is set aside or read for a stranger.
        Caller::extract(&request).await?;
        let gateway = Data::<Gateway>::extract(&request).await?;
        let bodies = &gateway.bodies;
        let (budget, limit) = terms(bodies);
        let size = declared_size(&request)?;
        if size.is_some_and(|size| size > limit) {
            return Err(too_large(limit).into());
        }
        let mut body = bodies.charged(acquire(budget, size.unwrap_or(SHORT_CHUNKED_SIZE)).await?);
        body.bytes.reserve_exact(size.unwrap_or(0));
        let collected = collect(payload.await?, &mut body, limit);
        timeout(READ_TIMEOUT, collected).await.map_err(|_| too_slow())??;
        Ok(body.freeze())
    }
}

/// `None` for a chunked body.
fn declared_size(request: &HttpRequest) -> Result<Option<usize>> {
    let header = |name| request.headers().get(name);
    if header(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Error::invalid("a body cannot have a Content-Encoding; send it as it is"));
    }
    if header(header::TRANSFER_ENCODING).is_some() {
        return Ok(None);
    }
    Ok(header(header::CONTENT_LENGTH).map_or(Some(0), |size| size.to_str().ok()?.parse().ok()))
}

async fn collect(mut body: Payload, into: &mut Charged, limit: usize) -> actix_web::Result<()> {
    let Charged { bytes, memory, .. } = into;
    while let Some(chunk) = timeout(SILENCE_LIMIT, body.next()).await.map_err(|_| too_slow())? {
        let chunk =
            chunk.map_err(|cause| Error::invalid(format!("the body broke off: {cause}")))?;
        if bytes.len() + chunk.len() > limit {
            return Err(too_large(limit).into());
        }
        if bytes.len() + chunk.len() > memory.num_permits() {
            // All the rest at once, or bodies that each had a part could wait for each other.
            memory.merge(acquire(memory.semaphore(), limit - memory.num_permits()).await?);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(())
}

fn too_large(limit: usize) -> Error {
    Error::new(ErrorKind::TooLarge, format!("the body is over the limit of {limit} bytes"))
}

fn too_slow() -> actix_web::Error {
    let error = Error::new(
        ErrorKind::TimedOut,
        format!("the body paused for {SILENCE_LIMIT:?}, or took over {READ_TIMEOUT:?} in all"),
    );
    let response = error::with_status(StatusCode::REQUEST_TIMEOUT, error.clone());
    InternalError::from_response(error, response).into()
}

#[derive(serde::Deserialize)]
struct Target {
    topic: String,
}

/// A body that carries messages.
pub struct Upload(pub Bytes);

impl FromRequest for Upload {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut dev::Payload) -> Self::Future {
        let body = read(request, payload, |bodies| (&bodies.uploads, bodies.max_size));
        let request = request.clone();
        Box::pin(async move {
            // The connection would refuse it too, but only after the whole body.
            let grants = Data::<Gateway>::extract(&request).await?.admit(&request)?.grants;
            let target = Path::<Target>::extract(&request).await?;
            grants.check(Action::Produce, TopicName::parse(&target.topic)?.namespace())?;
            body.await.map(Self)
        })
    }
}

/// A JSON body under any content type, since `curl -d` calls everything a form. An empty body
/// counts as `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest for JsonBody<T> {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut dev::Payload) -> Self::Future {
        let body = read(request, payload, |bodies| (&bodies.commands, MAX_JSON_SIZE));
        Box::pin(async {
            let body = body.await?;
            let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
            let value = serde_json::from_slice(if text.is_empty() { b"{}" } else { text });
            let invalid = |cause| Error::invalid(format!("the body is not valid: {cause}"));
            Ok(Self(value.map_err(invalid)?))
        })
    }
}

/// A connection's latest chunked body. actix-web would wait for the rest of a dropped one for
/// ever, but closes the connection over one that is kept and unread.
#[derive(Default)]
pub struct Kept(Cell<Option<Rc<RefCell<dev::Payload>>>>);

pub fn keep_if_chunked(request: &mut ServiceRequest) {
    if request.headers().contains_key(header::TRANSFER_ENCODING) {
        let body = Rc::new(RefCell::new(request.take_payload()));
        request.conn_data::<Kept>().inspect(|kept| kept.0.set(Some(Rc::clone(&body))));
        let chunks = stream::poll_fn(move |cx| body.borrow_mut().poll_next_unpin(cx));
        request.set_payload(dev::Payload::Stream { payload: Box::pin(chunks) });
    }
}
