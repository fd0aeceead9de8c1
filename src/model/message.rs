//! What an application publishes.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::Serialize;

use super::error::{Error, Result};
use super::position::unix_millis;
use super::retry::millis;

/// A value with an optional key and headers. Messages with the same key stay in order.
///
/// ```
/// let message = braidmq::Message::new("paid").key("customer-7").header("source", "till-2");
/// assert_eq!(message.size(), 26);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub(crate) key: Option<Bytes>,
    pub(crate) value: Bytes,
    pub(crate) headers: Vec<(String, String)>,
    /// Boxed, since most messages have none.
    pub(crate) extras: Option<Box<Extras>>,
}

/// The parts of a message that are rarely set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    pub due: Option<Due>,
    pub event_time_ms: Option<u64>,
    /// Another protocol's own metadata, which the broker carries and never reads.
    pub annex: Bytes,
}

/// When a delayed message may be delivered, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// Counted from when the server stores it, so that no client's clock matters.
    After(u64),
    At(u64),
}

impl Due {
    pub fn unix_millis(self, stored_ms: u64) -> u64 {
        match self {
            Self::After(delay_ms) => stored_ms.saturating_add(delay_ms),
            Self::At(time_ms) => time_ms,
        }
    }
}

impl Message {
    /// A message with no key and no headers.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { key: None, value: value.into(), headers: Vec::new(), extras: None }
    }

    /// A message whose value is `value` as JSON.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        serde_json::to_vec(value)
            .map(Self::new)
            .map_err(|cause| Error::invalid(format!("cannot write the value as JSON: {cause}")))
    }

    /// A message whose value is `value` as MessagePack, with named fields.
    pub fn msgpack<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        rmp_serde::to_vec_named(value).map(Self::new).map_err(|cause| {
            Error::invalid(format!("cannot write the value as MessagePack: {cause}"))
        })
    }

    /// Sets the key.
    #[must_use]
    pub fn key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds a header. Headers keep their order, and a name may repeat.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Keeps it from queue and keyed subscriptions for this long after the server stores it.
    /// Stream subscriptions and readers get it at once, in its place.
    #[must_use]
    pub fn delay(mut self, delay: Duration) -> Self {
        self.extras_mut().due = Some(Due::After(millis(delay)));
        self
    }

    /// Like [`Self::delay`], until the server's clock reaches `time`.
    #[must_use]
    pub fn deliver_at(mut self, time: SystemTime) -> Self {
        self.extras_mut().due = Some(Due::At(unix_millis(time)));
        self
    }

    /// Sets when the event happened, to the millisecond. The broker only carries it.
    #[must_use]
    pub fn event_time(mut self, time: SystemTime) -> Self {
        self.extras_mut().event_time_ms = Some(unix_millis(time));
        self
    }

    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn annex_size(&self) -> usize {
        self.extras.as_ref().map_or(0, |extras| extras.annex.len())
    }

    /// The bytes that count against the message size limit: key, value and headers.
    #[inline]
    pub fn size(&self) -> usize {
        let headers: usize =
            self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.key.as_ref().map_or(0, Bytes::len) + self.value.len() + headers
    }
}

/// The hash that routes a key: Murmur3 x86 32-bit with seed 0, as Pulsar computes it.
#[inline]
pub fn key_hash(key: &[u8]) -> u32 {
    murmur3::murmur3_32_of_slice(key, 0)
}

#[cfg(test)]
mod tests {
    use super::key_hash;

    #[test]
    fn keys_hash_as_in_pulsar() {
        assert_eq!(key_hash(b"hello"), 0x248B_FA47);
        assert_eq!(key_hash(b"foo"), 0xF6A5_C420);
    }
}
