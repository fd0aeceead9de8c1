//! Counts since the start. Each is touched once for a batch or an event, never for a message.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::model::error::{Error, ErrorKind};

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The whole server has one and each topic has one, so that deleting a topic lowers no total.
#[derive(Default)]
pub struct Traffic {
    pub published: Counter,
    pub published_bytes: Counter,
    /// Sent to members, redeliveries included.
    pub delivered: Counter,
}

#[derive(Default)]
pub struct Meters {
    pub traffic: Traffic,
    pub rebalances: Counter,
    pub reshapes: Counter,
    /// Refused requests and connections.
    pub errors: Mutex<HashMap<ErrorKind, u64>>,
}

impl Meters {
    pub fn published(&self, topic: &Traffic, messages: u64, bytes: usize) {
        for traffic in [&self.traffic, topic] {
            traffic.published.add(messages);
            traffic.published_bytes.add(bytes as u64);
        }
    }

    pub fn delivered(&self, topic: &Traffic, messages: u64) {
        self.traffic.delivered.add(messages);
        topic.delivered.add(messages);
    }

    pub fn refused(&self, error: &Error) {
        *self.errors.lock().entry(error.kind()).or_default() += 1;
    }
}
