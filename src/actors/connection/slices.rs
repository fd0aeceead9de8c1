//! Writes to a socket in slices, so that a backlog on its way out holds up no publish on its thread.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use crate::actors::meters::Meters;
use crate::storage::Courtesy;

pub struct Sliced<W> {
    socket: W,
    meters: Arc<Meters>,
    courtesy: Courtesy,
    /// Since it last gave way.
    written: usize,
}

impl<W> Sliced<W> {
    pub fn new(socket: W, meters: Arc<Meters>) -> Self {
        Self { socket, meters, courtesy: Courtesy::default(), written: 0 }
    }
}

impl<W: AsyncWrite + Unpin> AsyncWrite for Sliced<W> {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let publishes = self.meters.traffic.published.get();
        let slice = self.courtesy.slice(publishes);
        let is_too_much = parts.iter().map(|part| part.len()).sum::<usize>() > slice;
        // Answers and small deliveries never wait.
        if is_too_much && self.written >= slice {
            self.written = 0;
            // The system lets a busy thread keep its core for milliseconds, even from the WAL's.
            std::thread::yield_now();
            // Unlike a plain wake-up, this has the thread look at its other sockets first.
            ready!(pin!(tokio::task::yield_now()).poll(cx));
        }
        let leading = is_too_much.then(|| leading(parts, slice));
        let size = ready!(match leading.as_deref().unwrap_or(parts) {
            // The plain system call is the cheaper.
            [only] => Pin::new(&mut self.socket).poll_write(cx, only),
            parts => Pin::new(&mut self.socket).poll_write_vectored(cx, parts),
        })?;
        self.written = self.written.saturating_add(size);
        self.courtesy.moved(size);
        Poll::Ready(Ok(size))
    }

    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

fn leading<'a>(parts: &'a [IoSlice<'_>], mut room: usize) -> Vec<IoSlice<'a>> {
    let cut = |part: &'a IoSlice<'_>| {
        let size = (room > 0).then(|| part.len().min(room))?;
        room -= size;
        Some(IoSlice::new(&part[..size]))
    };
    parts.iter().map_while(cut).collect()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::protocol::native::Outbox;

    #[tokio::test]
    async fn each_pause_ends_the_turn_of_the_task_that_writes() {
        let (meters, outbox) = (Arc::new(Meters::default()), Outbox::default());
        let mut socket = Sliced::new(tokio::io::sink(), Arc::clone(&meters));
        socket.write_all(b"welcome").await.unwrap();
        meters.traffic.published.add(1);
        outbox.send_with(&0, &[vec![0; 1_000_000].into()], None);
        outbox.send_last(&0);
        let mut writing = pin!(outbox.write_to(Box::new(socket), |_| true));
        assert_eq!((0..).find(|_| writing.as_mut().now_or_never().is_some()), Some(6));
    }

    #[tokio::test]
    async fn a_backlog_gives_way_only_while_there_are_publishes_and_arrives_whole() {
        let meters = Arc::new(Meters::default());
        let mut socket = Sliced::new(Vec::new(), Arc::clone(&meters));
        let backlog: Vec<u8> = (0..1_000_003).map(|n| (n % 251) as u8).collect();
        assert!(socket.write_all(&backlog).now_or_never().is_some());

        meters.traffic.published.add(1);
        assert!(socket.write_all(b"answer").now_or_never().is_some());
        let (mut writing, mut pauses) = (pin!(socket.write_all(&backlog)), 0);
        while writing.as_mut().now_or_never().is_none() {
            pauses += 1;
        }
        assert_eq!(pauses, 7);
        assert!(socket.socket == [&backlog[..], b"answer", &backlog].concat());

        for _ in 0..40 {
            socket.socket.clear();
            socket.write_all(&backlog).await.unwrap();
        }
        assert!(socket.write_all(&backlog).now_or_never().is_some());
    }
}
