//! From a URL to a socket, with TLS if its scheme asks for it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::DEFAULT_PORT;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::quoted;
use crate::protocol::native::{Transport, split_transport, tcp_transport};
use crate::protocol::tls::{provider, read_certificates};

/// Opens a transport. [`ErrorKind::Closed`] means that it never will again.
pub type Dialer = Arc<dyn Fn() -> BoxFuture<'static, Result<Transport>> + Send + Sync>;

/// How a client reaches servers.
pub struct Ways {
    /// Those that it was given. There is at least one.
    pub seeds: Vec<Dialer>,
    /// To the other nodes of a cluster.
    pub network: Option<Network>,
    pub reach: Reach,
}

/// What a client may do on nodes other than the one that it came in by.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "pulsar"), allow(dead_code))]
pub enum Reach {
    /// Anything, and another node takes that one's place when it is lost.
    Roaming,
    /// Anything. It lives in that node's process, and ends with it.
    Embedded,
    /// As [`Self::Embedded`], but in a cluster a producer or consumer ends as soon as that node
    /// does not serve its topic. It is for a gateway that sends its own clients elsewhere.
    CallsOnly,
}

/// Dials every node alike, so that no URL from a server can take a token out of TLS.
#[derive(Clone)]
pub struct Network(Option<TlsConnector>);

#[derive(Debug, PartialEq, Eq)]
struct Endpoint {
    /// An IPv6 address is without its brackets.
    host: String,
    port: u16,
    is_tls: bool,
}

impl Ways {
    /// The first address's scheme holds for all.
    pub fn parse(urls: &str, ca_file: Option<&Path>) -> Result<Self> {
        let endpoints = urls.split(',').map(Endpoint::parse).collect::<Result<Vec<_>>>()?;
        let is_tls = endpoints[0].is_tls;
        if !is_tls && endpoints.iter().any(|endpoint| endpoint.is_tls) {
            return Err(Error::invalid(
                "with braids:// on one address, the first must have it too",
            ));
        }
        let network = Network::new(is_tls, ca_file)?;
        let seeds = urls.split(',').map(|url| network.dialer(url)).collect::<Result<_>>()?;
        Ok(Self { seeds, network: Some(network), reach: Reach::Roaming })
    }
}

impl Network {
    pub fn new(is_tls: bool, ca_file: Option<&Path>) -> Result<Self> {
        match (is_tls, ca_file) {
            (true, _) => Ok(Self(Some(connector(ca_file)?))),
            (false, None) => Ok(Self(None)),
            // Whoever names a CA expects encryption.
            (false, Some(_)) => {
                Err(Error::invalid("a CA file is for TLS, so the URL must be braids://"))
            }
        }
    }

    pub fn dialer(&self, url: &str) -> Result<Dialer> {
        let Endpoint { host, port, .. } = Endpoint::parse(url)?;
        let named = |connector| ServerName::try_from(host.clone()).map(|name| (connector, name));
        let tls = self.0.clone().map(named).transpose().map_err(|_| not_an_address(url))?;
        Ok(Arc::new(move || {
            connect((host.clone(), port), tls.clone()).map(|opened| opened.map_err(explain)).boxed()
        }))
    }
}

async fn connect(
    address: (String, u16),
    tls: Option<(TlsConnector, ServerName<'static>)>,
) -> io::Result<Transport> {
    let socket = TcpStream::connect(address).await?;
    let Some((connector, name)) = tls else { return tcp_transport(socket) };
    socket.set_nodelay(true)?;
    connector.connect(name, socket).await.map(split_transport)
}

fn explain(cause: io::Error) -> Error {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => Error::new(
            ErrorKind::Protocol,
            format!(
                "the server's certificate is not trusted ({why}); it must name the URL's host, \
                 and come from the CA file or, with none given, an authority of the system's"
            ),
        ),
        Some(rustls::Error::InvalidMessage(_)) => {
            Error::protocol("the server does not speak TLS; if it has no certificate, use braid://")
        }
        _ => Error::unavailable(cause.to_string()),
    }
}

/// Trusts the authorities in `ca_file`, or else the system's.
fn connector(ca_file: Option<&Path>) -> Result<TlsConnector> {
    let authorities = match ca_file {
        Some(path) => read_certificates(path).map_err(|cause| {
            Error::invalid(format!("cannot use the CA file {}: {cause}", path.display()))
        })?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

impl Endpoint {
    /// The scheme and the port are optional.
    fn parse(url: &str) -> Result<Self> {
        let (scheme, authority) = url.trim().split_once("://").unwrap_or(("braid", url.trim()));
        let is_tls = scheme.eq_ignore_ascii_case("braids");
        let authority = authority.trim_end_matches('/');
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| not_an_address(url))?),
            None => (authority, DEFAULT_PORT),
        };
        let is_ours = is_tls || scheme.eq_ignore_ascii_case("braid");
        if !is_ours || host.is_empty() || host.contains(['/', '@', '?', ' ']) {
            return Err(not_an_address(url));
        }
        Ok(Self { host: host.trim_matches(['[', ']']).into(), port, is_tls })
    }
}

fn not_an_address(url: &str) -> Error {
    Error::invalid(format!(
        "{} is not a server address; write it as braid://HOST:PORT, or braids:// for TLS",
        quoted(url)
    ))
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn urls_are_read_as_people_write_them() {
        for (url, host, port, is_tls) in [
            ("braid://127.0.0.1:7000", "127.0.0.1", 7000, false),
            (" BRAID://localhost/ ", "localhost", 7650, false),
            ("localhost:1", "localhost", 1, false),
            ("braids://[::1]", "::1", 7650, true),
            ("[::1]:9", "::1", 9, false),
        ] {
            assert_eq!(Endpoint::parse(url).unwrap(), Endpoint { host: host.into(), port, is_tls });
        }
        for url in ["", "http://localhost", "braid://host:port", "braid://host/topic"] {
            assert!(Endpoint::parse(url).unwrap_err().to_string().contains("braid://HOST:PORT"));
        }
    }
}
