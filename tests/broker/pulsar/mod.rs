//! The Pulsar listener on raw frames: what stock clients never send, or never show.
//! `tests/interop` has the rest.

mod bad_frames;
mod consuming;
mod deduplication;
mod limits;
mod peer;
mod producing;
mod scalable;
pub mod wire;

use std::net::Ipv4Addr;

use braidmq::Config;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub use self::peer::*;
use self::wire::{Proto, entry, frame, metadata, pair};
use crate::support::{Server, soon};

pub fn listen(config: &mut Config) {
    config.pulsar_listen = Some((Ipv4Addr::LOCALHOST, 0).into());
}

impl Peer {
    pub async fn dial(server: &Server) -> Self {
        let url = server.broker().pulsar_url().unwrap();
        let socket = TcpStream::connect(url.strip_prefix("pulsar://").unwrap()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self(socket)
    }

    pub async fn connect(server: &Server) -> Self {
        Self::with_token(server, "").await
    }

    pub async fn with_token(server: &Server, token: &str) -> Self {
        Self::dial(server).await.greet(token).await
    }

    /// With producer 1 open on `orders`.
    pub async fn producer(server: &Server) -> Self {
        let mut peer = Self::connect(server).await;
        peer.call(PRODUCER, wire::producer("orders", 1), PRODUCER_SUCCESS).await;
        peer
    }

    /// With consumer 1 open on `orders`, and this many permits.
    pub async fn consumer(server: &Server, kind: u64, permits: u64) -> Self {
        let mut peer = Self::connect(server).await;
        peer.call(SUBSCRIBE, wire::subscribe("orders", kind, 1), SUCCESS).await;
        peer.send(FLOW, pair(1, permits)).await;
        peer
    }
}
