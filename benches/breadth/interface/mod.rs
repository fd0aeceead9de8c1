//! Producers and consumers on each of the server's interfaces.

mod cli;
pub mod http;
mod library;
mod pulsar;

use std::io::{BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use braidmq::{Broker, Client, Config};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::LONGEST_ROW;
use crate::cases::{Case, Kind, Via};
use crate::load::{Load, Tally};
use crate::server::{Server, Usage, scratch};

/// A producer that is open, and starts when it is polled.
pub type Publishing = BoxFuture<'static, Result<()>>;
/// Likewise a subscription's members. It gives what they got, and when all was acknowledged.
pub type Consuming = BoxFuture<'static, Result<(Tally, Instant)>>;

pub enum Host {
    Embedded { broker: Broker, _dir: TempDir },
    Process(Server),
}

impl Host {
    pub async fn start(case: &Case) -> Result<Self> {
        if case.via != Via::Embedded {
            return Ok(Self::Process(Server::with_tls(case.has_tls)?));
        }
        let dir = scratch()?;
        Ok(Self::Embedded { broker: Broker::start(Config::new(dir.path())).await?, _dir: dir })
    }

    pub async fn client(&self) -> Result<Client> {
        match self {
            Self::Embedded { broker, .. } => Ok(broker.client()),
            Self::Process(server) => server.client().await,
        }
    }

    /// An embedded broker's includes its clients'.
    pub fn usage(&self) -> Result<Usage> {
        match self {
            Self::Embedded { .. } => Ok(Usage(std::process::id())),
            Self::Process(server) => server.usage(),
        }
    }

    pub async fn producers(&self, load: &Load) -> Result<Vec<Publishing>> {
        let (server, open): (_, fn(&Server, &Load, usize) -> _) = match (self, load.case.via) {
            (Self::Process(server), Via::Cli) => (server, cli::producer),
            (Self::Process(server), Via::Pulsar) => (server, pulsar::producer),
            (Self::Process(server), Via::Http | Via::HttpJson) => (server, http::producer),
            _ => return library::producers(self, load).await,
        };
        (0..load.case.producers).map(|producer| open(server, load, producer)).collect()
    }

    pub async fn consumers(&self, load: &Load) -> Result<Vec<Consuming>> {
        let (server, open): (_, fn(&Server, &Load) -> _) = match (self, load.case.via) {
            (Self::Process(server), Via::Cli) => (server, cli::consumer),
            (Self::Process(server), Via::Pulsar) => (server, pulsar::consumer),
            (Self::Process(server), Via::Http | Via::HttpJson) => (server, http::consumer),
            _ => return library::consumers(self, load).await,
        };
        Ok(vec![open(server, load)?])
    }
}

/// As the command line and the HTTP API spell it.
fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Keyed => "keyed",
        Kind::Queue => "queue",
        _ => "stream",
    }
}

fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    async { tokio::task::spawn_blocking(work).await? }.boxed()
}

trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

/// A blocking connection, with TLS if the server has it.
struct Socket(BufReader<Box<dyn Duplex>>);

impl Socket {
    fn open(server: &Server, port: u16) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(LONGEST_ROW))?;
        let socket: Box<dyn Duplex> = match &server.certificate {
            None => Box::new(socket),
            Some(file) => {
                let mut roots = RootCertStore::empty();
                roots.add(CertificateDer::from_pem_file(file)?)?;
                let provider = rustls::crypto::aws_lc_rs::default_provider().into();
                let config = ClientConfig::builder_with_provider(provider)
                    .with_safe_default_protocol_versions()?
                    .with_root_certificates(roots);
                let config = Arc::new(config.with_no_client_auth());
                let session = ClientConnection::new(config, Ipv4Addr::LOCALHOST.into())?;
                Box::new(StreamOwned::new(session, socket))
            }
        };
        Ok(Self(BufReader::with_capacity(64 << 10, socket)))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.get_mut().write_all(bytes)?;
        Ok(self.0.get_mut().flush()?)
    }
}
