//! A topic's attributes and properties, and the rules for setting them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::info::Properties;
use super::layout::MAX_ACTIVE_SEGMENTS;
use super::names::{RegionName, TopicName, quoted};

/// The most bytes in a topic's property names and values together.
pub const MAX_PROPERTIES_SIZE: usize = 16 << 10;
/// The most properties on a topic.
pub const MAX_PROPERTIES: usize = 128;

const MODE: &str = "mode";
const RETENTION_MS: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";
const RETAIN_PROGRESS: &str = "retain.progress.after.unsubscribe";
const BACKLOG_MAX_BYTES: &str = "backlog.max.bytes";
const BACKLOG_POLICY: &str = "backlog.policy";
const AUTOSCALE: &str = "autoscale";
const SEGMENTS_MIN: &str = "segments.min";
const SEGMENTS_MAX: &str = "segments.max";
const REGION: &str = "region";

const FIXED: [&str; 4] = [MODE, RETENTION_MS, RETENTION_BYTES, REGION];
const INCREMENTAL_ONLY: [&str; 3] = [RETENTION_MS, RETENTION_BYTES, RETAIN_PROGRESS];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Incremental,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BacklogPolicy {
    Reject,
    DropOldest,
}

const MODES: [(&str, Mode); 2] = [("incremental", Mode::Incremental), ("full", Mode::Full)];
const POLICIES: [(&str, BacklogPolicy); 2] =
    [("reject", BacklogPolicy::Reject), ("drop-oldest", BacklogPolicy::DropOldest)];
const BOOLEANS: [(&str, bool); 2] = [("true", true), ("false", false)];

/// A topic's settings. `None` is no limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: Mode,
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
    pub retain_progress: bool,
    pub backlog_max_bytes: Option<u64>,
    pub backlog_policy: BacklogPolicy,
    pub autoscale: bool,
    pub segments_min: u32,
    pub segments_max: u32,
    pub region: RegionName,
}

impl Default for Attributes {
    fn default() -> Self {
        Self {
            mode: Mode::Incremental,
            retention_ms: Some(7 * 24 * 60 * 60 * 1000),
            retention_bytes: None,
            retain_progress: false,
            backlog_max_bytes: None,
            backlog_policy: BacklogPolicy::Reject,
            autoscale: true,
            segments_min: 1,
            segments_max: 64,
            region: RegionName::default(),
        }
    }
}

impl Attributes {
    /// Whether growth alone can call for a trim or a refusal.
    #[cfg(feature = "server")]
    pub(crate) fn limits_bytes(&self) -> bool {
        self.retention_bytes.or(self.backlog_max_bytes).is_some()
    }

    /// These defaults with `settings` applied, for a new topic. Also gives its segment count,
    /// which is `segments` or else `segments.min`.
    pub fn for_new_topic(
        &self,
        segments: Option<u32>,
        settings: &[(String, String)],
    ) -> Result<(Self, u32)> {
        let mut next = self.clone();
        if self.mode == Mode::Full {
            // Such defaults have no window, and a topic that asks to be incremental needs one.
            next.retention_ms = Self::default().retention_ms;
        }
        next.segments_min = segments.unwrap_or(self.segments_min);
        next.segments_max = self.segments_max.max(next.segments_min);
        let named = next.apply(settings)?;
        if !named.contains(SEGMENTS_MAX) {
            next.segments_max = next.segments_max.max(next.segments_min);
        }
        next.check(&named)?;
        let count = segments.unwrap_or(next.segments_min);
        if !(next.segments_min..=next.segments_max).contains(&count) {
            return Err(Error::invalid(format!(
                "{count} segments is outside {SEGMENTS_MIN} ({}) to {SEGMENTS_MAX} ({})",
                next.segments_min, next.segments_max
            )));
        }
        Ok((next, count))
    }

    /// These attributes with `settings` applied to a topic that exists.
    pub fn changed(&self, settings: &[(String, String)]) -> Result<Self> {
        let mut next = self.clone();
        let named = next.apply(settings)?;
        let (before, after) = (self.describe(), next.describe());
        let differs = |name: &&str| named.contains(*name) && before.get(*name) != after.get(*name);
        if let Some(name) = FIXED.into_iter().find(differs) {
            return Err(Error::invalid(format!("{name} cannot change after a topic is created")));
        }
        next.check(&named)?;
        Ok(next)
    }

    pub fn check_trim(&self, topic: &TopicName) -> Result<()> {
        match self.mode {
            Mode::Incremental => Ok(()),
            Mode::Full => Err(Error::invalid(format!(
                "{topic} has mode=full, which keeps all history; only deleting it frees its space"
            ))),
        }
    }

    /// Each attribute that applies, as users write it.
    pub fn describe(&self) -> BTreeMap<String, String> {
        let applies = |name| self.mode == Mode::Incremental || !INCREMENTAL_ONLY.contains(&name);
        let applying = self.all().into_iter().filter(|(name, _)| applies(*name));
        applying.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn all(&self) -> [(&'static str, String); 10] {
        let limit = |limit: Option<u64>| limit.map_or("-1".to_owned(), |limit| limit.to_string());
        [
            (MODE, word(&MODES, self.mode)),
            (RETENTION_MS, limit(self.retention_ms)),
            (RETENTION_BYTES, limit(self.retention_bytes)),
            (RETAIN_PROGRESS, self.retain_progress.to_string()),
            (BACKLOG_MAX_BYTES, limit(self.backlog_max_bytes)),
            (BACKLOG_POLICY, word(&POLICIES, self.backlog_policy)),
            (AUTOSCALE, self.autoscale.to_string()),
            (SEGMENTS_MIN, self.segments_min.to_string()),
            (SEGMENTS_MAX, self.segments_max.to_string()),
            (REGION, self.region.to_string()),
        ]
    }

    /// Returns the names that were set.
    fn apply(&mut self, settings: &[(String, String)]) -> Result<BTreeSet<String>> {
        let mut named = BTreeSet::new();
        for (name, value) in settings {
            let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
            match name.as_str() {
                MODE => self.mode = choice(&name, value, &MODES)?,
                RETENTION_MS => self.retention_ms = limit(&name, value)?,
                RETENTION_BYTES => self.retention_bytes = limit(&name, value)?,
                RETAIN_PROGRESS => self.retain_progress = choice(&name, value, &BOOLEANS)?,
                BACKLOG_MAX_BYTES => self.backlog_max_bytes = limit(&name, value)?,
                BACKLOG_POLICY => self.backlog_policy = choice(&name, value, &POLICIES)?,
                AUTOSCALE => self.autoscale = choice(&name, value, &BOOLEANS)?,
                SEGMENTS_MIN => self.segments_min = segment_count(&name, value)?,
                SEGMENTS_MAX => self.segments_max = segment_count(&name, value)?,
                REGION => self.region = RegionName::parse(value)?,
                _ => {
                    let known = self.all().map(|(name, _)| name).join(", ");
                    return Err(Error::invalid(format!(
                        "{} is not a topic attribute; they are {known}",
                        quoted(&name)
                    )));
                }
            }
            if let Some(name) = named.replace(name) {
                return Err(Error::invalid(format!("{name} is given twice")));
            }
        }
        Ok(named)
    }

    fn check(&mut self, named: &BTreeSet<String>) -> Result<()> {
        if self.mode == Mode::Full {
            if let Some(name) = INCREMENTAL_ONLY.iter().find(|name| named.contains(**name)) {
                return Err(Error::invalid(format!(
                    "{name} applies only to incremental topics, and this topic's mode is full"
                )));
            }
            if named.contains(BACKLOG_POLICY) && self.backlog_policy == BacklogPolicy::DropOldest {
                return Err(Error::invalid(format!(
                    "{BACKLOG_POLICY}=drop-oldest would delete history, which mode=full keeps"
                )));
            }
            (self.retention_ms, self.retention_bytes, self.retain_progress) = (None, None, false);
            self.backlog_policy = BacklogPolicy::Reject;
        }
        if self.segments_min > self.segments_max {
            return Err(Error::invalid(format!(
                "{SEGMENTS_MIN} ({}) is above {SEGMENTS_MAX} ({})",
                self.segments_min, self.segments_max
            )));
        }
        Ok(())
    }
}

/// `properties` with `changes` applied. An empty value removes its property.
pub fn changed_properties(properties: &Properties, changes: &Properties) -> Result<Properties> {
    if changes.contains_key("") {
        return Err(Error::invalid("a property's name cannot be empty"));
    }
    let mut next = properties.clone();
    next.extend(changes.clone());
    next.retain(|_, value| !value.is_empty());
    if next.len() > MAX_PROPERTIES {
        return Err(Error::limit(MAX_PROPERTIES, "properties"));
    }
    if next.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
        > MAX_PROPERTIES_SIZE
    {
        return Err(Error::limit(MAX_PROPERTIES_SIZE, "bytes of properties"));
    }
    Ok(next)
}

/// Whether `properties` has every pair of `filter`.
pub fn matches(properties: &Properties, filter: &Properties) -> bool {
    filter.iter().all(|(name, value)| properties.get(name) == Some(value))
}

fn word<T: PartialEq>(words: &[(&str, T); 2], value: T) -> String {
    words[usize::from(words[1].1 == value)].0.to_owned()
}

fn choice<T: Copy>(name: &str, value: &str, words: &[(&str, T); 2]) -> Result<T> {
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    let expected = || format!("{} or {}", words[0].0, words[1].0);
    found.map(|(_, choice)| *choice).ok_or_else(|| bad_value(name, value, &expected()))
}

fn limit(name: &str, value: &str) -> Result<Option<u64>> {
    match value.parse::<i64>() {
        Ok(-1) => Ok(None),
        Ok(limit @ 1..) => Ok(Some(limit.unsigned_abs())),
        _ => Err(bad_value(name, value, "a positive whole number, or -1 for no limit")),
    }
}

fn segment_count(name: &str, value: &str) -> Result<u32> {
    let count = value.parse().ok().filter(|count| (1..=MAX_ACTIVE_SEGMENTS).contains(count));
    count.ok_or_else(|| bad_value(name, value, &format!("from 1 to {MAX_ACTIVE_SEGMENTS}")))
}

fn bad_value(name: &str, value: &str, expected: &str) -> Error {
    Error::invalid(format!("{name} must be {expected}, not {}", quoted(value)))
}
#[cfg(feature = "cluster")]
pub fn names_region(settings: &[(String, String)]) -> bool {
    settings.iter().any(|(name, _)| name.trim().eq_ignore_ascii_case(REGION))
}
