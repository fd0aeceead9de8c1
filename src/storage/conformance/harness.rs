//! A store under test, kept in step with its model.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::model::Model;
use crate::model::batch::{BATCH_ALIGNMENT, Batch, BatchBuilder, Compression, LARGE_BATCH};
use crate::model::ids::{ProducerId, TopicId};
use crate::storage::*;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn key(topic: u64) -> SegmentKey {
    SegmentKey { topic: TopicId(topic), segment: topic as u32 % 3 }
}

/// A batch of about `size` bytes that no other `id` gives. Half of the large ones are aligned, as
/// they are when they come from a connection.
pub fn batch(id: u64, size: usize) -> Batch {
    let count = 1 + id as usize % 3;
    let mut builder = BatchBuilder::default();
    for _ in 0..count {
        builder.push_encoded(0, &id.wrapping_add(1 << 60).to_le_bytes().repeat(size / count / 8));
    }
    let batch = builder.finish(ProducerId(1), id, Compression::None);
    if batch.size() < LARGE_BATCH || id % 2 == 1 {
        return batch;
    }
    let mut memory = vec![0; BATCH_ALIGNMENT + batch.size()];
    let start = memory.as_ptr().addr().wrapping_neg() % BATCH_ALIGNMENT;
    let place = start..start + batch.size();
    memory[place.clone()].copy_from_slice(batch.bytes());
    Batch::parse(Bytes::from(memory).slice(place)).unwrap()
}

pub fn put(key: &str, value: &str) -> Change {
    Change::Put { key: Bytes::from(key.to_owned()), value: Bytes::from(value.to_owned()) }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Needs no runtime, and so shows that the store's futures need none.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut future, deadline) = (pin!(future), Instant::now() + PATIENCE);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        thread::park_timeout(PATIENCE);
        assert!(Instant::now() < deadline, "a future was never woken");
    }
}

pub struct Pending(pub mpsc::Receiver<Result<(), StoreError>>);

impl Pending {
    pub fn send(store: &dyn Store, changes: Vec<Change>) -> Self {
        let (sender, receiver) = mpsc::channel();
        store.commit(changes, Box::new(move |outcome| _ = sender.send(outcome.map(drop))));
        Self(receiver)
    }

    pub fn outcome(self) -> Result<(), StoreError> {
        self.0.recv_timeout(PATIENCE).expect("every commit is answered")
    }
}

pub fn is_unknown(outcome: Result<(), StoreError>) -> bool {
    matches!(outcome, Err(StoreError::OutcomeUnknown(_)))
}

pub struct Modelled<S> {
    pub store: Arc<S>,
    /// What the region holds if every commit sent is stored.
    pub model: Model,
}

impl<S: Store> Modelled<S> {
    /// The region must hold the model's first `confirmed` commits, and only whole later ones.
    #[track_caller]
    pub fn recovered(
        (store, state): (Arc<S>, StateRecords),
        model: &Model,
        confirmed: usize,
    ) -> Self {
        let model = model.as_recovered(&state, confirmed);
        model.check(&*store);
        Self { store, model }
    }

    pub fn send(&mut self, changes: Vec<Change>) -> Pending {
        Pending::send(&*self.store, self.model.commit(changes))
    }

    #[track_caller]
    pub fn commit(&mut self, changes: Vec<Change>) {
        self.send(changes).outcome().unwrap();
    }

    #[track_caller]
    pub fn append(&mut self, topic: u64, size: usize) {
        self.commit(vec![self.model.append(topic, size)]);
    }

    #[track_caller]
    pub fn check(&self) {
        self.model.check(&*self.store);
    }

    #[track_caller]
    pub fn close(self) -> Model {
        wait(self.store.close()).unwrap();
        self.model
    }
}
