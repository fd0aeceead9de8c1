//! A connection to a Pulsar listener.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::soon;
use super::wire::{self, Proto, entry, frame, metadata, open_frame};

pub const CONNECTED: u64 = 3;
pub const SUBSCRIBE: u64 = 4;
pub const PRODUCER: u64 = 5;
pub const SEND_RECEIPT: u64 = 7;
pub const SEND_ERROR: u64 = 8;
pub const MESSAGE: u64 = 9;
pub const ACK: u64 = 10;
pub const FLOW: u64 = 11;
pub const SUCCESS: u64 = 13;
pub const ERROR: u64 = 14;
pub const CLOSE_PRODUCER: u64 = 15;
pub const CLOSE_CONSUMER: u64 = 16;
pub const PRODUCER_SUCCESS: u64 = 17;
pub const PING: u64 = 18;
pub const PONG: u64 = 19;

pub struct Peer(pub TcpStream);

impl Peer {
    pub async fn greet(mut self, token: &str) -> Self {
        self.write(&wire::connect(token)).await;
        self.expect(CONNECTED).await;
        self
    }

    /// The server may have closed already.
    pub async fn write(&mut self, bytes: &[u8]) {
        let _ = soon(self.0.write_all(bytes)).await;
    }

    pub async fn send(&mut self, kind: u64, body: Proto) {
        self.write(&frame(kind, body, &[])).await;
    }

    pub async fn publish(&mut self, sequence_id: u64, value: &[u8]) {
        self.write(&wire::send(1, sequence_id, &entry(metadata(sequence_id), value))).await;
    }

    /// The next frame's type, body and entry, or `None` once the server has closed.
    pub async fn next(&mut self) -> Option<(u64, Proto, Vec<u8>)> {
        let mut frame = vec![0; soon(self.0.read_u32()).await.ok()? as usize];
        soon(self.0.read_exact(&mut frame)).await.ok()?;
        let (kind, body, entry) = open_frame(&frame);
        Some((kind, body, entry.into()))
    }

    /// The next frame, not counting the keep-alive's.
    pub async fn answer(&mut self) -> (u64, Proto, Vec<u8>) {
        loop {
            match self.next().await.expect("the connection is open") {
                (PING, ..) => self.send(PONG, Proto::new()).await,
                (PONG, ..) => {}
                other => return other,
            }
        }
    }

    pub async fn expect(&mut self, wanted: u64) -> Proto {
        let (kind, body, _) = self.answer().await;
        assert_eq!(kind, wanted, "{}", body.0.escape_ascii());
        body
    }

    pub async fn call(&mut self, kind: u64, body: Proto, answer: u64) -> Proto {
        self.send(kind, body).await;
        self.expect(answer).await
    }

    /// The types of the frames that came before the end.
    pub async fn until_closed(&mut self) -> Vec<u64> {
        let mut kinds = Vec::new();
        while let Some((kind, ..)) = self.next().await {
            kinds.push(kind);
        }
        kinds
    }
}

pub fn text(body: &Proto, field: u64) -> String {
    String::from_utf8(body.get_bytes(field).unwrap_or_default().0).unwrap()
}
