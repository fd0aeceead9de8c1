//! Queues frames from any thread, and writes all that are waiting with one system call.

use std::any::Any;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
#[cfg(feature = "server")]
use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use super::WriteHalf;
use super::frame_reader::LENGTHS_SIZE;

/// Smaller bodies are copied, which costs less than another part in a vectored write.
const COPY_BELOW: usize = 4 << 10;
const MAX_PARTS: usize = 256;
/// The buffers that are kept for the next frames, small enough for thousands of idle connections.
const KEPT_TAIL: usize = 2 << 10;
const KEPT_GUARDS: usize = 16;
const STALL_CHECK: Duration = Duration::from_secs(1);

/// Dropped once its frame is written.
pub type Guard = Box<dyn Any + Send>;

#[derive(Default)]
pub struct Outbox(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    frames: Frames,
    closed: bool,
    writer: Option<Waker>,
    /// Left here while the writer has nothing to write.
    idle_socket: Option<WriteHalf>,
}

#[derive(Default)]
struct Frames {
    parts: VecDeque<Bytes>,
    /// Commands and small bodies that come after `parts`.
    tail: Vec<u8>,
    guards: Vec<Guard>,
}

impl Outbox {
    /// Queues a frame with no body.
    pub fn send(&self, command: &impl Serialize) {
        self.send_with(command, &[], None);
    }

    /// Queues a frame whose body is `parts`, and keeps `guard` until it is written.
    pub fn send_with(&self, command: &impl Serialize, parts: &[Bytes], guard: Option<Guard>) {
        self.change(|queue| queue.frames.push(command, parts, guard));
    }

    /// As [`Self::send_with`], but this thread writes the frame if the socket takes it at once.
    /// That spares waking the writer, and gives up sharing a system call with later frames.
    #[cfg(feature = "server")]
    pub fn send_now(&self, command: &impl Serialize, guard: impl Any + Send) {
        let mut queue = self.0.lock();
        let Queue { frames, idle_socket, closed, .. } = &mut *queue;
        let Some(socket) = idle_socket.as_mut().filter(|_| frames.is_empty() && !*closed) else {
            drop(queue);
            return self.send_with(command, &[], Some(Box::new(guard)));
        };
        frames.push(command, &[], None);
        // The writer finishes what is left, and meets any error again.
        let written = socket.write(&frames.tail).now_or_never().and_then(Result::ok);
        frames.tail.drain(..written.unwrap_or(0));
        if !(frames.is_empty() && matches!(socket.flush().now_or_never(), Some(Ok(())))) {
            frames.guards.push(Box::new(guard));
            wake_writer(queue);
        }
    }

    /// Queues a frame that no other thread's can follow. [`Self::write_to`] ends after it.
    pub fn send_last(&self, command: &impl Serialize) {
        self.change(|queue| {
            queue.frames.push(command, &[], None);
            queue.closed = true;
        });
    }

    /// Frames that are queued before [`Self::write_to`] is next polled wake nobody.
    pub fn forget_writer(&self) {
        self.0.lock().writer = None;
    }

    /// Takes no more frames, and frees those that are queued, and the socket.
    #[cfg(feature = "server")]
    pub fn discard(&self) {
        let closed = Queue { closed: true, ..Queue::default() };
        let _freed_outside_the_lock = std::mem::replace(&mut *self.0.lock(), closed);
    }

    /// Writes frames as they come, and gives the socket back after the last. While the peer takes
    /// nothing, `keep_waiting` is asked each second, with how long that has lasted.
    pub async fn write_to(
        &self,
        mut socket: WriteHalf,
        keep_waiting: impl Fn(Duration) -> bool,
    ) -> io::Result<WriteHalf> {
        let mut frames = Frames::default();
        loop {
            let mut idle = Some(socket);
            let closed;
            (socket, closed) = poll_fn(|cx| self.poll_swap(&mut frames, &mut idle, cx)).await;
            let mut tail = frames.tail.as_slice();
            while !(frames.parts.is_empty() && tail.is_empty()) {
                let write = write_some(&mut socket, &mut frames.parts, &mut tail);
                unless_stalled(write, &keep_waiting).await?;
            }
            // TLS holds back the last bytes until a flush.
            unless_stalled(socket.flush(), &keep_waiting).await?;
            frames.recycle();
            if closed {
                return Ok(socket);
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.0.lock();
        if !queue.closed {
            change(&mut queue);
        }
        wake_writer(queue);
    }

    /// Takes what is queued in exchange for `empty`, with the socket and whether it is the last.
    fn poll_swap(
        &self,
        empty: &mut Frames,
        socket: &mut Option<WriteHalf>,
        cx: &Context<'_>,
    ) -> Poll<(WriteHalf, bool)> {
        let mut queue = self.0.lock();
        let socket = socket.take().or_else(|| queue.idle_socket.take());
        match socket {
            Some(socket) if queue.closed || !queue.frames.is_empty() => {
                std::mem::swap(&mut queue.frames, empty);
                Poll::Ready((socket, queue.closed))
            }
            idle => {
                queue.idle_socket = idle;
                queue.writer.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
                Poll::Pending
            }
        }
    }
}

fn wake_writer(mut queue: MutexGuard<'_, Queue>) {
    let writer = queue.writer.take();
    drop(queue);
    writer.into_iter().for_each(Waker::wake);
}

impl Frames {
    fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.parts.is_empty() && self.guards.is_empty()
    }

    fn push(&mut self, command: &impl Serialize, parts: &[Bytes], guard: Option<Guard>) {
        let start = self.tail.len();
        self.tail.extend([0; LENGTHS_SIZE]);
        rmp_serde::encode::write_named(&mut self.tail, command)
            .expect("every command has a MessagePack form");
        let command_size = self.tail.len() - start - LENGTHS_SIZE;
        let body_size: usize = parts.iter().map(Bytes::len).sum();
        let lengths = [command_size, body_size].map(|size| (size as u32).to_be_bytes());
        self.tail[start..start + LENGTHS_SIZE].copy_from_slice(lengths.as_flattened());
        for part in parts {
            if part.len() < COPY_BELOW {
                self.tail.extend_from_slice(part);
                continue;
            }
            if !self.tail.is_empty() {
                self.parts.push_back(std::mem::take(&mut self.tail).into());
            }
            self.parts.push_back(part.clone());
        }
        self.guards.extend(guard);
    }

    fn recycle(&mut self) {
        self.parts = VecDeque::new();
        self.tail.clear();
        self.guards.clear();
        if self.tail.capacity() > KEPT_TAIL || self.guards.capacity() > KEPT_GUARDS {
            *self = Self::default();
        }
    }
}

/// Most steps end at once, and then need no timer.
async fn unless_stalled(
    step: impl Future<Output = io::Result<()>>,
    keep_waiting: impl Fn(Duration) -> bool,
) -> io::Result<()> {
    let (mut step, mut timer, mut stalled) = (pin!(step), None, Duration::ZERO);
    poll_fn(|cx| {
        if let outcome @ Poll::Ready(_) = step.as_mut().poll(cx) {
            return outcome;
        }
        loop {
            ready!(timer.get_or_insert_with(|| Box::pin(sleep(STALL_CHECK))).as_mut().poll(cx));
            (timer, stalled) = (None, stalled + STALL_CHECK);
            if !keep_waiting(stalled) {
                return Poll::Ready(Err(io::Error::other("the peer stopped reading")));
            }
        }
    })
    .await
}

/// Writes once, and takes what was written off `parts` and then `tail`.
async fn write_some(
    socket: &mut (impl AsyncWrite + Unpin),
    parts: &mut VecDeque<Bytes>,
    tail: &mut &[u8],
) -> io::Result<()> {
    let mut written = if parts.is_empty() {
        socket.write(tail).await?
    } else {
        let all = parts.iter().map(|part| &**part).chain([*tail]);
        socket.write_vectored(&all.take(MAX_PARTS).map(IoSlice::new).collect::<Vec<_>>()).await?
    };
    if written == 0 {
        return Err(io::ErrorKind::WriteZero.into());
    }
    while let Some(part) = parts.pop_front_if(|part| part.len() <= written) {
        written -= part.len();
    }
    match parts.front_mut() {
        Some(part) => part.advance(written),
        None => tail.advance(written),
    }
    Ok(())
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use std::sync::Arc;

    use tokio::io::{AsyncReadExt, BufWriter, duplex};

    use super::*;

    /// The writer is polled seldom, and the socket often takes only a part or holds bytes back.
    #[tokio::test]
    async fn frames_arrive_whole_and_in_order_whoever_writes_them() {
        for seed in 0..200 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let (ours, mut theirs) = duplex(dice.usize(1..6000));
            let socket = Box::new(BufWriter::with_capacity(dice.usize(..40), ours));
            let (outbox, guard) = (Outbox::default(), Arc::new(()));
            let mut writer = pin!(outbox.write_to(socket, |_| true));
            let (mut expected, mut arrived) = (Vec::new(), Vec::new());
            for number in 0..100u8 {
                let size = dice.choice([0, 0, 0, 9, COPY_BELOW]).unwrap();
                let body = Bytes::from(vec![number; size]);
                expected.extend(
                    [&[0, 0, 0, 1], &(size as u32).to_be_bytes()[..], &[number], &body].concat(),
                );
                match size {
                    0 => outbox.send_now(&number, Arc::clone(&guard)),
                    _ => outbox.send_with(&number, &[body], Some(Box::new(Arc::clone(&guard)))),
                }
                tokio::task::yield_now().await;
                if dice.bool() {
                    assert!(writer.as_mut().now_or_never().is_none());
                    theirs.read_buf(&mut arrived).now_or_never();
                }
            }
            let all = async {
                while arrived.len() < expected.len() {
                    theirs.read_buf(&mut arrived).await.unwrap();
                }
            };
            tokio::select! {
                () = all => assert!(writer.now_or_never().is_none()),
                _ = &mut writer => unreachable!("the outbox is open"),
            }
            assert!(arrived == expected && Arc::strong_count(&guard) == 1, "seed {seed}");
        }
    }
}
