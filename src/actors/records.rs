//! The state records: their keys and values. `docs/storage.md` lists them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::{Buf, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::topic::Notes;
use crate::model::attributes::Attributes;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::group::MemberRecord;
use crate::model::holds::HeldFrom;
use crate::model::ids::{ProducerId, SegmentId, TopicId};
use crate::model::info::{Properties, SubscriptionKind};
use crate::model::layout::Layout;
use crate::model::names::{Label, MemberName, RegionName, SubscriptionName, TopicName};
use crate::model::namespaces::{GroupName, Groups};
use crate::model::progress::{Floors, Progress};
use crate::model::sequences::{LastBatch, Sequences};
use crate::model::work::{Log, PagedPlaces, Place, Runs, StoredWork, WorkChange};
use crate::storage::{Change, SegmentKey, StateRecords};

const TOPIC: u8 = b'T';
const GROUP: u8 = b'G';
const REGION: u8 = b'R';
const PLACEMENT: u8 = b'P';

const SETTINGS: u8 = b'a';
const LAYOUT: u8 = b'l';
const NOTE: u8 = b'n';
const SERIALS: u8 = b'o';
const SEQUENCE: u8 = b'q';
const SUBSCRIPTION: u8 = b's';
const DEAD_LETTERS: u8 = b'x';

const DEFINITION: u8 = b'd';
const MEMBER: u8 = b'm';
const PROGRESS: u8 = b'p';
const PAUSED: u8 = b'z';
const RULES: u8 = b'r';
const UNACKED: u8 = b'u';
const ATTEMPTS: u8 = b't';
const ACKED_AHEAD: u8 = b'a';
const PARKED: u8 = b'k';
const MISSED: u8 = b'g';

const IN_DEAD_LETTERS: u8 = b'd';
const IN_SEGMENT: u8 = b's';

/// No name contains it.
const NAME_END: u8 = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicRecord {
    pub name: TopicName,
    pub attributes: Attributes,
    pub properties: Properties,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SubscriptionRecord {
    pub kind: SubscriptionKind,
    pub detached: bool,
}

/// Kept apart from its subscription's records, so that the log is found even if those are damaged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DeadLetterRecord {
    /// The store knows the log as segment 0 of this id, which is no topic's.
    pub log: TopicId,
    /// What lies before this offset was redriven or purged.
    pub listed_from: u64,
    pub listed_from_bytes: u64,
}

impl DeadLetterRecord {
    pub fn key(&self) -> SegmentKey {
        SegmentKey { topic: self.log, segment: 0 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegionRecord {
    /// `None` inside the data directory, which can then be moved.
    pub dir: Option<PathBuf>,
    /// False while its files are being made or removed. Recovery removes such a region.
    pub complete: bool,
}

/// Keeps a topic's name taken while the region that holds it is down.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacementRecord {
    pub region: RegionName,
}

/// A record that says all by being there.
#[derive(Serialize, Deserialize)]
pub struct EmptyRecord {}

#[derive(Serialize, Deserialize)]
struct PageRecord {
    runs: Runs,
}

#[derive(Serialize, Deserialize)]
pub struct NoteRecord {
    pub value: Bytes,
}

/// How far a named producer has come: its messages with serials below their hash's floor are stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct SerialsRecord {
    pub floors: Floors,
    pub time_ms: u64,
}

/// A record's key, or the start of several.
#[derive(Clone)]
pub struct Key(Vec<u8>);

impl Key {
    pub fn topic(topic: TopicId) -> Self {
        let mut key = Vec::with_capacity(88);
        key.push(TOPIC);
        Self(key).then(topic.0.to_be_bytes())
    }

    pub fn settings(topic: TopicId) -> Self {
        Self::topic(topic).then([SETTINGS])
    }

    pub fn layout(topic: TopicId) -> Self {
        Self::topic(topic).then([LAYOUT])
    }

    pub fn note(topic: TopicId, name: &Label) -> Self {
        Self::topic(topic).then([NOTE]).then(name.as_str())
    }

    pub fn serials(topic: TopicId, producer: &Label) -> Self {
        Self::topic(topic).then([SERIALS]).then(producer.as_str())
    }

    pub fn sequences(topic: TopicId, segment: SegmentId) -> Self {
        Self::topic(topic).then([SEQUENCE]).then(segment.to_be_bytes())
    }

    pub fn sequence(topic: TopicId, segment: SegmentId, producer: ProducerId) -> Self {
        Self::sequences(topic, segment).then(producer.0.to_be_bytes())
    }

    pub fn subscription(topic: TopicId, name: &SubscriptionName) -> Self {
        Self::topic(topic).then([SUBSCRIPTION]).then(name.as_str()).then([NAME_END])
    }

    pub fn definition(topic: TopicId, name: &SubscriptionName) -> Self {
        Self::subscription(topic, name).then([DEFINITION])
    }

    pub fn paused(topic: TopicId, name: &SubscriptionName) -> Self {
        Self::subscription(topic, name).then([PAUSED])
    }

    pub fn member(topic: TopicId, name: &SubscriptionName, member: &MemberName) -> Self {
        Self::subscription(topic, name).then([MEMBER]).then(member.as_str())
    }

    pub fn progress(topic: TopicId, name: &SubscriptionName, segment: SegmentId) -> Self {
        Self::subscription(topic, name).then([PROGRESS]).then(segment.to_be_bytes())
    }

    pub fn dead_letters(topic: TopicId, name: &SubscriptionName) -> Self {
        Self::topic(topic).then([DEAD_LETTERS]).then(name.as_str())
    }

    /// The starts of the records that a seek voids.
    pub fn exceptions(topic: TopicId, name: &SubscriptionName) -> [Self; 4] {
        let starts: [&[u8]; 4] = [
            &[UNACKED, IN_SEGMENT],
            &[ATTEMPTS, IN_SEGMENT],
            &[ACKED_AHEAD, IN_SEGMENT],
            &[MISSED],
        ];
        starts.map(|start| Self::subscription(topic, name).then(start))
    }

    pub fn group((namespace, name): &GroupName) -> Self {
        Self(vec![GROUP]).then(namespace.as_str()).then([NAME_END]).then(name.as_str())
    }

    pub fn region(name: &RegionName) -> Self {
        Self(vec![REGION]).then(name.as_str())
    }

    pub fn is_region(key: &[u8]) -> bool {
        key.first() == Some(&REGION)
    }

    pub fn placement(topic: &TopicName) -> Self {
        Self(vec![PLACEMENT]).then(topic.as_str())
    }

    #[cfg(feature = "cluster")]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The whole record, as it is stored.
    pub fn with(self, value: &impl Serialize) -> (Bytes, Bytes) {
        // One buffer holds both, and has room for what each publish stores.
        let (key_size, mut record) = (self.0.len(), self.0);
        rmp_serde::encode::write_named(&mut record, value)
            .expect("every record has a MessagePack form");
        let mut key = Bytes::from(record);
        let value = key.split_off(key_size);
        (key, value)
    }

    pub fn put(self, value: &impl Serialize) -> Change {
        let (key, value) = self.with(value);
        Change::Put { key, value }
    }

    pub fn delete(self) -> Change {
        Change::Delete { key: self.0.into() }
    }

    pub fn delete_all(self) -> Change {
        Change::DeletePrefix { prefix: self.0.into() }
    }

    fn then(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    fn page(self, kind: u8, Place { log, offset }: Place) -> Self {
        match log {
            Log::DeadLetters => self.then([kind, IN_DEAD_LETTERS]),
            Log::Segment(segment) => self.then([kind, IN_SEGMENT]).then(segment.to_be_bytes()),
        }
        .then(offset.to_be_bytes())
    }
}

pub fn acked_ahead_change(
    topic: TopicId,
    name: &SubscriptionName,
    (at, runs): (Place, Runs),
) -> Change {
    let key = Key::subscription(topic, name).page(ACKED_AHEAD, at);
    if runs.is_empty() { key.delete() } else { key.put(&PageRecord { runs }) }
}

pub fn work_change(topic: TopicId, name: &SubscriptionName, change: WorkChange) -> Change {
    let key = Key::subscription(topic, name);
    match change {
        WorkChange::Rules(rules) => key.then([RULES]).put(&rules),
        WorkChange::Unacked(at, runs) if runs.is_empty() => key.page(UNACKED, at).delete(),
        WorkChange::Unacked(at, runs) => key.page(UNACKED, at).put(&PageRecord { runs }),
        WorkChange::Attempts(at, page) if page.is_empty() => key.page(ATTEMPTS, at).delete(),
        WorkChange::Attempts(at, page) => key.page(ATTEMPTS, at).put(&page),
        WorkChange::Park(hash) => key.then([PARKED]).then(hash.to_be_bytes()).put(&EmptyRecord {}),
        WorkChange::UnparkAll => key.then([PARKED]).delete_all(),
        WorkChange::Missed(missed) if missed.messages == 0 => key.then([MISSED]).delete(),
        WorkChange::Missed(missed) => key.then([MISSED]).put(&missed),
    }
}

/// Everything in a region's state records. Only the default region has more than topics.
#[derive(Default)]
pub struct StoredRegion {
    pub topics: Vec<StoredTopic>,
    pub groups: Groups,
    pub regions: BTreeMap<RegionName, RegionRecord>,
    pub placements: BTreeMap<TopicName, PlacementRecord>,
}

pub struct StoredTopic {
    pub id: TopicId,
    pub record: TopicRecord,
    pub layout: Layout,
    pub notes: Notes,
    pub sequences: BTreeMap<SegmentId, Sequences>,
    /// One subscription's unreadable state does not keep the topic from opening.
    pub subscriptions: BTreeMap<SubscriptionName, Result<StoredSubscription>>,
    pub dead_letter_logs: BTreeMap<SubscriptionName, DeadLetterRecord>,
}

#[derive(Default)]
pub struct StoredSubscription {
    pub record: Option<SubscriptionRecord>,
    pub paused: bool,
    pub progress: Progress,
    pub members: Vec<(MemberName, MemberRecord)>,
    pub work: StoredWork,
    pub acked_ahead: PagedPlaces,
}

impl StoredRegion {
    pub fn decode(records: &StateRecords) -> Result<Self> {
        let mut region = Self::default();
        let same_topic = |a: &(Bytes, Bytes), b: &(Bytes, Bytes)| {
            a.0.first() == Some(&TOPIC) && a.0.get(..9) == b.0.get(..9)
        };
        for records in records.chunk_by(same_topic) {
            region.add(records).map_err(|cause| unreadable(&records[0].0, &cause))?;
        }
        Ok(region)
    }

    fn add(&mut self, records: &[(Bytes, Bytes)]) -> Decoded<()> {
        let (key, value) = &records[0];
        match key.split_first() {
            Some((&TOPIC, _)) => self.topics.push(StoredTopic::decode(records)?),
            Some((&GROUP, rest)) => {
                let (namespace, subscription) = split_name(rest)?;
                self.groups.insert((name(namespace)?, name(subscription)?), decode(value)?);
            }
            Some((&REGION, rest)) => drop(self.regions.insert(name(rest)?, decode(value)?)),
            Some((&PLACEMENT, rest)) => drop(self.placements.insert(name(rest)?, decode(value)?)),
            _ => return Err(UNKNOWN_KIND.into()),
        }
        Ok(())
    }
}

impl StoredTopic {
    fn decode(records: &[(Bytes, Bytes)]) -> Decoded<Self> {
        let (mut record, mut layout, mut id) = (None, None, TopicId(0));
        let mut notes = Notes::default();
        let mut sequences = BTreeMap::<_, Sequences>::new();
        let mut subscriptions = BTreeMap::<_, Result<StoredSubscription>>::new();
        let mut dead_letter_logs = BTreeMap::new();
        for (key, value) in records {
            let mut rest = &key[1..];
            id = TopicId(rest.try_get_u64()?);
            match rest.try_get_u8()? {
                SETTINGS => record = Some(decode(value)?),
                LAYOUT => layout = Some(decode(value)?),
                DEAD_LETTERS => drop(dead_letter_logs.insert(name(rest)?, decode(value)?)),
                NOTE => drop(notes.values.insert(name(rest)?, decode::<NoteRecord>(value)?.value)),
                SERIALS => drop(notes.serials.insert(name(rest)?, decode(value)?)),
                SEQUENCE => {
                    let (segment, producer) = (rest.try_get_u32()?, rest.try_get_u64()?);
                    let last: LastBatch = decode(value)?;
                    sequences.entry(segment).or_default().record(ProducerId(producer), last);
                }
                SUBSCRIPTION => {
                    let (subscription, rest) = split_name(rest)?;
                    let entry = subscriptions.entry(name(subscription)?);
                    let entry = entry.or_insert_with(|| Ok(StoredSubscription::default()));
                    if let Ok(Err(cause)) = entry.as_mut().map(|stored| stored.add(rest, value)) {
                        *entry = Err(unreadable(key, &cause));
                    }
                }
                _ => return Err(UNKNOWN_KIND.into()),
            }
        }
        let (record, layout) =
            record.zip(layout).ok_or("its topic has no settings or no layout")?;
        Ok(Self { id, record, layout, notes, sequences, subscriptions, dead_letter_logs })
    }
}

impl StoredSubscription {
    pub fn held_from(&self) -> HeldFrom {
        self.progress.iter().map(|(id, floors)| (*id, self.work.held_from(*id, floors))).collect()
    }

    fn add(&mut self, mut key: &[u8], value: &[u8]) -> Decoded<()> {
        match key.try_get_u8()? {
            DEFINITION => self.record = Some(decode(value)?),
            PAUSED => self.paused = true,
            MEMBER => self.members.push((name(key)?, decode(value)?)),
            RULES => self.work.rules = Some(decode(value)?),
            UNACKED => self.work.unacked.load(page(key)?, &decode::<PageRecord>(value)?.runs),
            ATTEMPTS => self.work.attempts.load(page(key)?, &decode(value)?),
            ACKED_AHEAD => self.acked_ahead.load(page(key)?, &decode::<PageRecord>(value)?.runs),
            PARKED => drop(self.work.parked.insert(key.try_get_u32()?)),
            MISSED => self.work.missed = decode(value)?,
            PROGRESS => {
                let floors = Some(decode(value)?).filter(Floors::is_well_formed);
                self.progress
                    .insert(key.try_get_u32()?, floors.ok_or("its floors are not in order")?);
            }
            _ => return Err(UNKNOWN_KIND.into()),
        }
        Ok(())
    }
}

/// The causes only ever become the text of one error.
type Decoded<T> = Result<T, Box<dyn std::error::Error>>;

const UNKNOWN_KIND: &str = "this version does not know its kind";

fn decode<T: DeserializeOwned>(value: &[u8]) -> Decoded<T> {
    Ok(rmp_serde::from_slice(value)?)
}

fn name<T: TryFrom<String, Error = Error>>(bytes: &[u8]) -> Decoded<T> {
    Ok(std::str::from_utf8(bytes)?.to_owned().try_into()?)
}

fn page(mut key: &[u8]) -> Decoded<Place> {
    let log = match key.try_get_u8()? {
        IN_DEAD_LETTERS => Log::DeadLetters,
        IN_SEGMENT => Log::Segment(key.try_get_u32()?),
        _ => return Err(UNKNOWN_KIND.into()),
    };
    Ok(log.at(key.try_get_u64()?))
}

fn split_name(key: &[u8]) -> Decoded<(&[u8], &[u8])> {
    let end = key.iter().position(|byte| *byte == NAME_END).ok_or("its key is cut short")?;
    Ok((&key[..end], &key[end + 1..]))
}

fn unreadable(key: &[u8], cause: &dyn std::fmt::Display) -> Error {
    let key = key.escape_ascii();
    Error::new(ErrorKind::Damaged, format!("the state record \"{key}\" cannot be read: {cause}"))
}
