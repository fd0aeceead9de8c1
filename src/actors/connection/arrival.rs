//! How a connection begins, up to its first frame.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::slices::Sliced;
use crate::actors::meters::Meters;
use crate::model::error::{Error, Result};
use crate::protocol::native::{Transport, split_transport, tcp_transport};

/// The first byte of a TLS handshake. No frame is large enough to start with it.
const TLS_HANDSHAKE: u8 = 0x16;

/// A client that the broker has not heard from yet.
pub enum Arrival {
    /// It belongs to no runtime yet, so that the thread that serves it can poll it.
    Socket(std::net::TcpStream, Arc<Meters>),
    /// A gateway's client, which presents its user's token.
    Guest(Transport),
    /// The embedding program's client, which needs no token.
    Owner(Transport),
}

impl Arrival {
    /// The stream, and an error to tell the client if it is not to be served.
    pub async fn open(self, tls: Option<Arc<ServerConfig>>) -> io::Result<(Transport, Result<()>)> {
        match self {
            Self::Socket(socket, meters) => {
                let ((reader, writer), acceptable) =
                    secure(TcpStream::from_std(socket)?, tls).await?;
                Ok(((reader, Box::new(Sliced::new(writer, meters))), acceptable))
            }
            Self::Guest(pipe) | Self::Owner(pipe) => Ok((pipe, Ok(()))),
        }
    }
}

async fn secure(
    socket: TcpStream,
    tls: Option<Arc<ServerConfig>>,
) -> io::Result<(Transport, Result<()>)> {
    let Some(tls) = tls else { return Ok((tcp_transport(socket)?, Ok(()))) };
    let mut first = [TLS_HANDSHAKE];
    socket.peek(&mut first).await?;
    if first != [TLS_HANDSHAKE] {
        let refusal = Error::protocol("the server speaks only TLS; use a braids:// URL");
        return Ok((tcp_transport(socket)?, Err(refusal)));
    }
    socket.set_nodelay(true)?;
    Ok((split_transport(TlsAcceptor::from(tls).accept(socket).await?), Ok(())))
}
