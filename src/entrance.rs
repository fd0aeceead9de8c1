//! How clients inside the process reach the broker: the embedder's, and those of the gateways.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;

use crate::actors::{Arrival, Config};
use crate::client::{Client, Dialer, Network, Reach, TokenSource, Ways};
use crate::model::error::{Error, ErrorKind, Result};
use crate::protocol::native::{Transport, split_transport};
use crate::protocol::token::Token;
pub use crate::security::Pass;
use crate::security::Security;

/// The bytes in flight each way between an embedded client and its broker.
const PIPE_SIZE: usize = 1 << 20;

/// Opens connections in memory, which the broker serves and checks as it does a socket.
#[derive(Clone)]
pub struct Entrance {
    pipes: mpsc::UnboundedSender<Arrival>,
    pub security: Arc<Security>,
    /// To the other nodes of a cluster.
    network: Option<Network>,
}

impl Entrance {
    pub fn new(pipes: mpsc::UnboundedSender<Arrival>, config: &Config) -> Result<Self> {
        let security = Arc::new(config.security()?);
        #[cfg(feature = "cluster")]
        if config.cluster.is_on() {
            let network = Network::new(security.tls.is_some(), config.cluster.ca.as_deref())?;
            return Ok(Self { pipes, security, network: Some(network) });
        }
        Ok(Self { pipes, security, network: None })
    }

    /// A client that may do what `token` grants. It ends when the token expires.
    #[cfg_attr(not(any(feature = "http", feature = "pulsar")), allow(dead_code))]
    pub async fn client(&self, token: Option<&str>, reach: Reach) -> Result<Client> {
        self.admit(token)?;
        let token = token.filter(|_| !self.is_anonymous()).map(Token::new);
        let source = token.map_or(TokenSource::None, TokenSource::Given);
        Ok(Client::embedded(self.ways(Arrival::Guest, reach), source))
    }

    /// The embedding program's client, which may do everything.
    pub fn owner(&self) -> Client {
        let source = cfg_select! {
            feature = "cluster" => match self.network {
                Some(_) => TokenSource::Signed(self.security.clone()),
                None => TokenSource::None,
            },
            _ => TokenSource::None,
        };
        Client::embedded(self.ways(Arrival::Owner, Reach::Embedded), source)
    }

    /// Verifies a token without connecting.
    pub fn admit(&self, token: Option<&str>) -> Result<Pass> {
        self.security.admit(token)
    }

    /// Whether the server is a node of a cluster.
    #[cfg(feature = "pulsar")]
    pub fn is_node(&self) -> bool {
        self.network.is_some()
    }

    /// Whether the server serves clients that have no token.
    pub fn is_anonymous(&self) -> bool {
        self.security.is_anonymous()
    }

    /// What every listener must wrap its connections in, if the server has a certificate.
    pub fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.security.tls.clone()
    }

    fn ways(&self, arrival: fn(Transport) -> Arrival, reach: Reach) -> Ways {
        Ways { seeds: vec![self.dialer(arrival)], network: self.network.clone(), reach }
    }

    fn dialer(&self, arrival: fn(Transport) -> Arrival) -> Dialer {
        let pipes = self.pipes.clone();
        Arc::new(move || {
            let (ours, theirs) = tokio::io::duplex(PIPE_SIZE);
            let stopped = |_| Error::new(ErrorKind::Closed, "the embedded broker has shut down");
            let sent = pipes.send(arrival(split_transport(theirs)));
            std::future::ready(sent.map(|()| split_transport(ours)).map_err(stopped)).boxed()
        })
    }
}

#[cfg(feature = "cluster")]
impl crate::client::Signer for Security {
    fn token(&self) -> Result<Option<Token>> {
        self.own_token()
    }
}
