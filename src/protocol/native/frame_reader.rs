//! Reads frames: the command's length, the body's length, the command, the body.

use std::pin::Pin;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, Sleep, sleep};

use crate::model::batch::{BATCH_ALIGNMENT, LARGE_BATCH};
use crate::model::error::{Error, Result};
use crate::model::names::quoted;

pub(super) const LENGTHS_SIZE: usize = 8;

const MIN_READ: usize = 2 << 10;
const MAX_READ: usize = 32 << 10;
const MAX_NESTING: usize = 32;
/// A peer that sends nothing for this many keep-alive intervals is gone.
const SILENT_INTERVALS: u32 = 3;

/// Gives a frame's command before it reads the body, so that a body can be refused unread.
pub struct FrameReader<R> {
    socket: WatchedSocket<R>,
    buffer: BytesMut,
    /// Grows only on a busy connection, so that thousands of idle ones stay small.
    read_size: usize,
    max_command_size: usize,
    last_command_size: usize,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(socket: R, max_command_size: usize, keep_alive: Duration) -> Self {
        let timer = Box::pin(sleep(keep_alive));
        let socket = WatchedSocket { socket, keep_alive, timer, silent_intervals: 0 };
        Self {
            socket,
            buffer: BytesMut::new(),
            read_size: MIN_READ,
            max_command_size,
            last_command_size: 0,
        }
    }

    pub fn set_keep_alive(&mut self, interval: Duration) {
        self.socket.keep_alive = interval;
        self.socket.timer.as_mut().reset(Instant::now() + interval);
    }

    /// The next command and its body's length. [`Self::body`] must follow.
    pub async fn command<C: DeserializeOwned>(&mut self) -> Result<(C, usize)> {
        self.fill(LENGTHS_SIZE).await?;
        let command_size = self.buffer.get_u32() as usize;
        let body_size = self.buffer.get_u32() as usize;
        if command_size > self.max_command_size {
            return Err(Error::protocol(format!(
                "a command of {command_size} bytes is over the limit of {} bytes; \
                 does the other side speak BraidMQ's native protocol?",
                self.max_command_size
            )));
        }
        self.fill(command_size).await?;
        let mut decoder = rmp_serde::Deserializer::from_read_ref(&self.buffer[..command_size]);
        decoder.set_max_depth(MAX_NESTING);
        let command = C::deserialize(&mut decoder).map_err(|cause| {
            Error::protocol(format!("a command is malformed: {}", quoted(&cause.to_string())))
        })?;
        self.buffer.advance(command_size);
        self.last_command_size = command_size;
        Ok((command, body_size))
    }

    #[cfg(feature = "server")]
    pub fn set_max_command_size(&mut self, size: usize) {
        self.max_command_size = size;
    }

    #[cfg(feature = "server")]
    pub fn last_command_size(&self) -> usize {
        self.last_command_size
    }

    /// The body, in an allocation of its own, so that keeping it pins nothing else. A large one is
    /// aligned, so that a store need not copy it.
    pub async fn body(&mut self, size: usize) -> Result<Bytes> {
        let slack = if size >= LARGE_BATCH { BATCH_ALIGNMENT - 1 } else { 0 };
        let mut body: Vec<u8> = Vec::with_capacity(slack + size);
        let start = body.as_ptr().addr().wrapping_neg() & slack;
        body.resize(start, 0);
        body.put((&mut self.buffer).take(size));
        while let missing @ 1.. = start + size - body.len() {
            self.socket.read(&mut (&mut body).limit(missing)).await?;
        }
        let mut body = Bytes::from(body);
        body.advance(start);
        Ok(body)
    }

    /// Reads until the peer closes. Closing with bytes unread would reset the connection, and the
    /// peer could lose the last frame that it was sent.
    #[cfg(feature = "server")]
    pub async fn drain(&mut self) {
        self.buffer.clear();
        while self.fill(1).await.is_ok() {
            self.buffer.clear();
        }
    }

    async fn fill(&mut self, size: usize) -> Result<()> {
        while self.buffer.len() < size {
            self.buffer.reserve(self.read_size);
            if self.socket.read(&mut self.buffer).await? >= self.read_size {
                self.read_size = (self.read_size * 2).min(MAX_READ);
            }
        }
        Ok(())
    }
}

/// A socket that fails when its peer falls silent.
struct WatchedSocket<R> {
    socket: R,
    keep_alive: Duration,
    /// Ticks freely instead of restarting at each read, which would cost a timer update each.
    timer: Pin<Box<Sleep>>,
    silent_intervals: u32,
}

impl<R: AsyncRead + Unpin> WatchedSocket<R> {
    async fn read(&mut self, buffer: &mut impl BufMut) -> Result<usize> {
        while self.silent_intervals <= SILENT_INTERVALS {
            tokio::select! {
                biased;
                read = self.socket.read_buf(buffer) => {
                    self.silent_intervals = 0;
                    return match read {
                        Ok(0) => Err(Error::unavailable("the connection was closed")),
                        Ok(size) => Ok(size),
                        Err(cause) => Err(Error::unavailable(format!("the connection broke: {cause}"))),
                    };
                }
                () = &mut self.timer => {
                    self.silent_intervals += 1;
                    self.timer.as_mut().reset(Instant::now() + self.keep_alive);
                }
            }
        }
        let silence = self.keep_alive * SILENT_INTERVALS;
        Err(Error::unavailable(format!("nothing arrived on the connection for {silence:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn bodies_arrive_whole_and_large_ones_aligned() {
        let sizes = [0, 9, LARGE_BATCH, LARGE_BATCH - 1, LARGE_BATCH + 1, 3 << 20];
        let body = |size: usize| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>();
        let frame =
            |size| [&[0, 0, 0, 1][..], &(size as u32).to_be_bytes(), &[7], &body(size)].concat();
        let bytes = sizes.map(frame).concat();
        let mut frames = FrameReader::new(&bytes[..], 1, Duration::from_secs(60));
        for size in sizes {
            assert_eq!(frames.command().await.unwrap(), (7u8, size));
            let read = frames.body(size).await.unwrap();
            assert!(read == body(size));
            assert!(size < LARGE_BATCH || read.as_ptr().addr().is_multiple_of(BATCH_ALIGNMENT));
        }
    }
}
