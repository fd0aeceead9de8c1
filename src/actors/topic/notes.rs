//! What a topic keeps for its clients: small named values, and how far named producers have come.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;

use super::TopicStore;
use crate::actors::records::{Key, NoteRecord, SerialsRecord};
use crate::actors::request::Reply;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::Label;
use crate::model::progress::Floors;
use crate::storage::Change;

/// The bytes in a topic's notes, each of which counts at least [`LEAST_NOTE_SIZE`].
const MAX_NOTES_SIZE: usize = 1 << 20;
const LEAST_NOTE_SIZE: usize = 1 << 10;
/// Past this many named producers, a topic forgets the longest idle.
const MAX_NAMED_PRODUCERS: usize = 10_000;

#[derive(Clone, Default)]
pub struct Notes {
    pub values: BTreeMap<Label, Bytes>,
    pub serials: BTreeMap<Label, SerialsRecord>,
}

impl TopicStore {
    /// The notes whose names start with `prefix`, once they are durable.
    pub async fn notes(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        let found = {
            let notes = self.notes.lock();
            let matching =
                notes.values.iter().filter(|(name, _)| name.as_str().starts_with(prefix));
            matching.map(|(name, value)| (name.to_string(), value.clone())).collect()
        };
        self.commit_now(Vec::new()).await.map(|()| found)
    }

    /// Refused if the note is neither the one that it `replaces` nor, after a retry, `value`.
    pub async fn put_note(&self, name: Label, value: Bytes, replaces: Option<Bytes>) -> Result<()> {
        let committed = {
            let mut notes = self.notes.lock();
            let current = notes.values.get(&name).cloned().unwrap_or_default();
            if replaces.is_some_and(|old| current != old && current != value) {
                let cause = format!("note {name} has another value");
                return Err(Error::new(ErrorKind::AlreadyExists, cause));
            }
            let others = notes.values.iter().filter(|other| *other.0 != name).map(|other| other.1);
            let sizes = others.chain([&value]).map(|value| value.len().max(LEAST_NOTE_SIZE));
            if sizes.sum::<usize>() > MAX_NOTES_SIZE {
                return Err(Error::limit(MAX_NOTES_SIZE, "bytes of notes and schemas on a topic"));
            }
            self.check_room()?;
            let change = Key::note(self.id, &name).put(&NoteRecord { value: value.clone() });
            notes.values.insert(name, value);
            self.commit_now(vec![change])
        };
        committed.await
    }

    /// For each interval of hashes, the serial below which all of the producer's messages are on
    /// disk.
    pub async fn serials(&self, producer: &Label) -> Result<Vec<((u32, u32), u64)>> {
        let intervals = |record: &SerialsRecord| record.floors.intervals().collect();
        let found = self.notes.lock().serials.get(producer).map(intervals).unwrap_or_default();
        self.commit_now(Vec::new()).await.map(|()| found)
    }

    /// Whether the producer has come up to `until` in every hash.
    pub fn has_serials(&self, (producer, until): &(Label, u64)) -> bool {
        self.notes.lock().serials.get(producer).is_some_and(|found| found.floors.lowest() >= *until)
    }

    /// Brings every hash up to `until`, and with `may_lower` also down to it.
    pub async fn set_serials(
        &self,
        (producer, until): (Label, u64),
        may_lower: bool,
        time_ms: u64,
    ) -> Result<()> {
        let committed = {
            let all = &mut self.notes.lock().serials;
            if may_lower {
                all.remove(&producer);
            }
            self.commit_now(self.raise(all, (producer, until), 0..=u32::MAX, time_ms))
        };
        committed.await
    }

    /// [`Self::append_then`] for the batch that brings a producer up to `until` in these hashes.
    pub fn append_raising(
        &self,
        mut changes: Vec<Change>,
        (serials, hashes, time_ms): ((Label, u64), RangeInclusive<u32>, u64),
        done: impl FnOnce(Result<u64>) + Send + 'static,
    ) {
        // Held until it is queued, or another segment's commit could claim this batch first.
        let all = &mut self.notes.lock().serials;
        changes.extend(self.raise(all, serials, hashes, time_ms));
        self.append_then(changes, done);
    }

    fn raise(
        &self,
        all: &mut BTreeMap<Label, SerialsRecord>,
        (producer, until): (Label, u64),
        hashes: RangeInclusive<u32>,
        time_ms: u64,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        if all.len() >= MAX_NAMED_PRODUCERS && !all.contains_key(&producer) {
            let idlest = all.iter().min_by_key(|(_, record)| record.time_ms);
            if let Some(name) = idlest.map(|(name, _)| name.clone()) {
                all.remove(&name);
                changes.push(Key::serials(self.id, &name).delete());
            }
        }
        let key = Key::serials(self.id, &producer);
        let fresh = || SerialsRecord { floors: Floors::level(&(0..=u32::MAX).into(), 0), time_ms };
        let record = all.entry(producer).or_insert_with(fresh);
        record.floors.raise(&hashes.into(), until.min(u64::MAX - 1));
        record.time_ms = time_ms;
        changes.push(key.put(record));
        changes
    }

    fn commit_now(&self, changes: Vec<Change>) -> impl Future<Output = Result<()>> + use<> {
        let (reply, committed) = Reply::channel();
        self.commit(changes, reply);
        committed
    }
}
