//! The client. One task drives the connections; handles share it.

mod admin;
mod backup;
mod consumer;
mod credentials;
mod dead_letters;
mod dial;
mod driver;
#[cfg(feature = "http")]
mod figures;
#[cfg(feature = "pulsar")]
mod gateway;
mod producer;
mod reader;
mod received;
mod slot;
mod worker;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

pub use self::admin::Admin;
pub use self::backup::BackupProgress;
pub use self::consumer::{Ack, Acknowledger, ConsumerBuilder, StreamConsumer};
use self::credentials::Credentials;
#[cfg(feature = "cluster")]
pub(crate) use self::credentials::Signer;
pub(crate) use self::credentials::TokenSource;
pub use self::dead_letters::{DeadLetter, DeadLetters};
pub(crate) use self::dial::Ways;
#[cfg(feature = "server")]
pub(crate) use self::dial::{Dialer, Network, Reach};
use self::driver::{Call, Greeted, Order};
pub use self::producer::{Confirmation, Producer, ProducerBuilder, Receipt};
pub use self::reader::{Reader, ReaderBuilder};
pub use self::received::{Event, ReceivedMessage};
pub use self::worker::{Job, Settled, WorkConsumer, WorkConsumerBuilder};
#[cfg(feature = "pulsar")]
pub(crate) use self::{producer::Records, received::Stub, worker::Grip};
use crate::model::error::{Error, ErrorKind, NodeUrl, Result};
use crate::protocol::native::{
    Answer, ClientCommand, HandleId, MAX_CLIENT_COMMAND_SIZE, RequestId, Source,
};
use crate::protocol::token::Token;

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to a broker, shared by every clone and by all that it opens.
///
/// It reconnects by itself, with backoff, and ends when its last handle is dropped. In a cluster it
/// also connects to the nodes that have its topics, and follows them when they move. It needs a
/// Tokio runtime with I/O and time enabled, which includes an actix one.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    orders: mpsc::UnboundedSender<Order>,
    next_handle: AtomicU64,
    request_timeout: Duration,
    trouble: Trouble,
    credentials: Credentials,
}

/// The last passing failure, which explains a later timeout.
type Trouble = Arc<Mutex<Option<Error>>>;

/// Settings for a [`Client`]. Await it to connect.
#[derive(Clone, Debug)]
#[must_use = "await it to connect"]
pub struct ClientBuilder {
    url: String,
    token: TokenSource,
    ca_file: Option<PathBuf>,
    request_timeout: Duration,
}

impl Client {
    /// Connects to `braid://host:port`, or with TLS to `braids://host:port`. It fails at once if
    /// no server answers there, or the server refuses the token.
    ///
    /// Any node of a cluster will do. With `braid://host:port,host:port`, one has to answer.
    pub fn connect(url: impl Into<String>) -> ClientBuilder {
        ClientBuilder {
            url: url.into(),
            token: TokenSource::None,
            ca_file: None,
            request_timeout: DEFAULT_REQUEST_TIMEOUT,
        }
    }

    /// Opens a producer, and creates the topic if it is missing.
    pub fn producer(&self, topic: impl Into<String>) -> ProducerBuilder {
        ProducerBuilder::new(self.clone(), topic.into())
    }

    /// Joins `subscription` on a topic, and creates either if it is missing.
    pub fn stream_consumer(
        &self,
        topic: impl Into<String>,
        subscription: impl Into<String>,
    ) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone(), Source::Topic(topic.into()), subscription.into())
    }

    /// Joins `subscription` on every topic of `tenant/namespace`, as topics come and go.
    pub fn namespace_consumer(
        &self,
        namespace: impl Into<String>,
        subscription: impl Into<String>,
    ) -> ConsumerBuilder {
        let source = Source::Namespace { name: namespace.into(), filter: Default::default() };
        ConsumerBuilder::new(self.clone(), source, subscription.into())
    }

    /// Reads a topic with no subscription. It changes nothing on the server.
    pub fn reader(&self, topic: impl Into<String>) -> ReaderBuilder {
        ReaderBuilder::new(self.clone(), topic.into())
    }

    /// Manages topics, subscriptions and regions.
    pub fn admin(&self) -> Admin {
        Admin::new(self.clone())
    }

    /// Presents a fresh token before the last one expires, with no pause for producers and
    /// consumers. It must grant no less. If it is refused, the last one stays in use.
    pub async fn present_token(&self, token: impl AsRef<str>) -> Result<()> {
        let token = Token::new(token.as_ref()).check()?;
        let sent = token.clone();
        let command =
            move |request_id| ClientCommand::Authenticate { request_id, token: sent.clone() };
        self.call(true, command).await?;
        self.0.credentials.replace(token);
        Ok(())
    }

    /// A client on another transport, which connects in the background.
    #[cfg(feature = "server")]
    pub(crate) fn embedded(ways: Ways, token: TokenSource) -> Self {
        Self::spawn(ways, Credentials::new(token), None, DEFAULT_REQUEST_TIMEOUT)
    }

    fn spawn(
        ways: Ways,
        credentials: Credentials,
        first: Option<Greeted>,
        request_timeout: Duration,
    ) -> Self {
        let (orders, inbox) = mpsc::unbounded_channel();
        let trouble = Trouble::default();
        tokio::spawn(driver::run(ways, credentials.clone(), first, inbox, Arc::clone(&trouble)));
        Self(Arc::new(Inner {
            orders,
            next_handle: AtomicU64::new(1),
            request_timeout,
            trouble,
            credentials,
        }))
    }

    fn new_handle(&self) -> HandleId {
        self.0.next_handle.fetch_add(1, Ordering::Relaxed)
    }

    /// If the driver is gone, so is any reply channel in the order, which tells the caller.
    fn order(&self, order: Order) {
        let _ = self.0.orders.send(order);
    }

    /// Sends a request now, and gives its answer and body. A `repeatable` one is sent again
    /// after a reconnect.
    fn call<F>(
        &self,
        repeatable: bool,
        command: F,
    ) -> impl Future<Output = Result<(Option<Answer>, Bytes)>> + use<F>
    where
        F: Fn(RequestId) -> ClientCommand + Send + 'static,
    {
        self.call_at(None, repeatable, command)
    }

    /// With a `node`, no other is asked.
    fn call_at<F>(
        &self,
        node: Option<NodeUrl>,
        repeatable: bool,
        command: F,
    ) -> impl Future<Output = Result<(Option<Answer>, Bytes)>> + use<F>
    where
        F: Fn(RequestId) -> ClientCommand + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        match check_size(&command(RequestId::MAX)) {
            Ok(()) => {
                self.order(Order::Call(Call::new(Box::new(command), repeatable, reply).at(node)))
            }
            Err(error) => drop(reply.send(Err(error))),
        }
        let client = self.clone();
        async move { client.outcome(answer).await }
    }

    async fn outcome<T>(&self, answer: oneshot::Receiver<Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.0.request_timeout, answer).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(self.why_stopped())),
            Err(_) => Err(timed_out("no answer", self.0.request_timeout, &self.0.trouble)),
        }
    }

    fn why_stopped(&self) -> Error {
        let trouble = self.0.trouble.lock().clone();
        trouble.filter(|error| error.kind() == ErrorKind::Unauthenticated).unwrap_or_else(stopped)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

impl ClientBuilder {
    /// The token to present. When it expires the client ends, with
    /// [`ErrorKind::Unauthenticated`], unless [`Client::present_token`] came first.
    pub fn token(mut self, token: impl AsRef<str>) -> Self {
        self.token = TokenSource::Given(Token::new(token.as_ref()));
        self
    }

    /// A file that holds the token. It is read again at each keep-alive and reconnect, so
    /// replacing it renews the token. While the token is refused, the client keeps trying.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.token = TokenSource::File(path.into());
        self
    }

    /// A PEM file of the authorities to trust for `braids://`, in place of the system's.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// How long a request may take, reconnects included. The default is 30 seconds.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }
}

impl IntoFuture for ClientBuilder {
    type Output = Result<Client>;
    type IntoFuture = futures_util::future::BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let ways = Ways::parse(&self.url, self.ca_file.as_deref())?;
            let credentials = Credentials::new(self.token);
            let first = driver::greet_any(&ways.seeds, &credentials).await.map_err(|cause| {
                Error::new(cause.kind(), format!("cannot connect to {}: {cause}", self.url))
            })?;
            Ok(Client::spawn(ways, credentials, Some(first), self.request_timeout))
        })
    }
}

/// The server would close the shared connection over an oversized command.
fn check_size(command: &ClientCommand) -> Result<()> {
    let size = rmp_serde::to_vec_named(command).map_or(usize::MAX, |encoded| encoded.len());
    if size > MAX_CLIENT_COMMAND_SIZE {
        return Err(crate::model::batch::too_large("request", size, MAX_CLIENT_COMMAND_SIZE));
    }
    Ok(())
}

fn timed_out(what: &str, after: Duration, trouble: &Trouble) -> Error {
    let cause = trouble.lock().as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
    Error::new(ErrorKind::TimedOut, format!("{what} from the server in {after:?}{cause}"))
}

fn stopped() -> Error {
    Error::new(ErrorKind::Closed, "the client has stopped, with its broker or its runtime")
}

fn unexpected_answer() -> Error {
    Error::protocol("the server's answer does not fit the request")
}
