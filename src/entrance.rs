//! How clients inside the process reach the broker: the embedder's, and those of the gateways.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;

use crate::actors::Arrival;
use crate::client::{Client, Dialer};
use crate::model::error::{Error, ErrorKind, Result};
use crate::protocol::native::{Transport, split_transport};
pub use crate::security::Pass;
use crate::security::Security;

/// The bytes in flight each way between an embedded client and its broker.
const PIPE_SIZE: usize = 1 << 20;

/// Opens connections in memory, which the broker serves and checks as it does a socket.
#[derive(Clone)]
pub struct Entrance {
    pipes: mpsc::UnboundedSender<Arrival>,
    pub security: Arc<Security>,
}

impl Entrance {
    pub fn new(pipes: mpsc::UnboundedSender<Arrival>, security: Security) -> Self {
        Self { pipes, security: Arc::new(security) }
    }

    /// A client that may do what `token` grants. It ends when the token expires.
    #[cfg_attr(not(any(feature = "http", feature = "pulsar")), allow(dead_code))]
    pub async fn client(&self, token: Option<&str>) -> Result<Client> {
        self.admit(token)?;
        let token = token.filter(|_| !self.is_anonymous());
        Ok(Client::with_dialer(self.dialer(Arrival::Guest), token))
    }

    /// The embedding program's client, which may do everything.
    pub fn owner(&self) -> Client {
        Client::with_dialer(self.dialer(Arrival::Owner), None)
    }

    /// Verifies a token without connecting.
    pub fn admit(&self, token: Option<&str>) -> Result<Pass> {
        self.security.admit(token)
    }

    /// Whether the server serves clients that have no token.
    pub fn is_anonymous(&self) -> bool {
        self.security.is_anonymous()
    }

    /// What every listener must wrap its connections in, if the server has a certificate.
    pub fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.security.tls.clone()
    }

    fn dialer(&self, arrival: fn(Transport) -> Arrival) -> Dialer {
        let pipes = self.pipes.clone();
        Box::new(move || {
            let (ours, theirs) = tokio::io::duplex(PIPE_SIZE);
            let stopped = |_| Error::new(ErrorKind::Closed, "the embedded broker has shut down");
            let sent = pipes.send(arrival(split_transport(theirs)));
            std::future::ready(sent.map(|()| split_transport(ours)).map_err(stopped)).boxed()
        })
    }
}
