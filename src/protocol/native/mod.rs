//! The native protocol: MessagePack commands around opaque batches. See `docs/protocol.md`.

mod admin;
mod commands;
mod frame_reader;
mod outbox;

pub use self::admin::*;
pub use self::commands::*;
pub use self::frame_reader::FrameReader;
pub use self::outbox::Outbox;

/// The one protocol version that this build speaks.
pub const VERSION: u32 = 1;
/// The largest command that a server takes.
pub const MAX_CLIENT_COMMAND_SIZE: usize = 64 << 10;
/// The largest command that a client takes.
pub const MAX_SERVER_COMMAND_SIZE: usize = 64 << 20;
/// What each batch costs in credit beyond its size, so that tiny ones are bounded too.
pub const BATCH_COST: usize = 256;
/// The most positions in one [`ClientCommand::Ack`].
pub const MAX_ACK_POSITIONS: usize = 512;

/// A connection's byte stream: a socket, or a pipe to an embedded broker.
pub type Transport = (Box<dyn tokio::io::AsyncRead + Send + Unpin>, WriteHalf);
pub type WriteHalf = Box<dyn tokio::io::AsyncWrite + Send + Unpin>;

/// Splits a socket, with Nagle's delay off because both sides batch for themselves.
pub fn tcp_transport(socket: tokio::net::TcpStream) -> std::io::Result<Transport> {
    socket.set_nodelay(true)?;
    let (reader, writer) = socket.into_split();
    Ok((Box::new(reader), Box::new(writer)))
}

/// Splits a stream that has no halves of its own.
pub fn split_transport(
    stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + 'static,
) -> Transport {
    let (reader, writer) = tokio::io::split(stream);
    (Box::new(reader), Box::new(writer))
}
