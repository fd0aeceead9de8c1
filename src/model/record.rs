//! How one message is written inside a native batch: a flag byte, then fields that each start
//! with their length as a LEB128 number.

use std::ops::Range;

use bytes::Bytes;

use super::message::{Due, Extras, Message};

/// The most headers that one message may have.
pub const MAX_HEADERS: usize = 1024;
/// The largest annex. It does not count against the message size limit.
pub const MAX_ANNEX_SIZE: usize = 64 << 10;

const HAS_KEY: u8 = 1;
const HAS_HEADERS: u8 = 2;
const DUE_AFTER: u8 = 4;
const DUE_AT: u8 = 8;
const HAS_EVENT_TIME: u8 = 16;
const HAS_ANNEX: u8 = 32;

/// Where one message's parts lie in a batch's uncompressed payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The whole encoded record.
    pub whole: Range<usize>,
    /// The key's bytes.
    pub key: Option<Range<usize>>,
    /// The value's bytes.
    pub value: Range<usize>,
    /// The encoded headers, for [`headers`].
    pub headers: Range<usize>,
    /// What [`Message::size`] was.
    pub size: usize,
}

/// A message that is borrowed from wherever its parts are.
pub struct Parts<'a, H> {
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub headers: H,
    pub due: Option<Due>,
    pub event_time_ms: Option<u64>,
    pub annex: &'a [u8],
}

/// Appends `message` to a payload.
#[inline]
pub fn write(message: &Message, payload: &mut Vec<u8>) {
    let (key, value) = (message.key.as_deref(), &*message.value);
    let headers = message.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let plain = Parts { key, value, headers, due: None, event_time_ms: None, annex: &[] };
    match message.extras.as_deref() {
        None => write_parts(plain, payload),
        Some(Extras { due, event_time_ms, annex }) => {
            write_parts(Parts { due: *due, event_time_ms: *event_time_ms, annex, ..plain }, payload)
        }
    }
}

#[inline(always)]
pub fn write_parts<'a, H>(parts: Parts<'a, H>, payload: &mut Vec<u8>)
where
    H: ExactSizeIterator<Item = (&'a str, &'a str)>,
{
    let Parts { key, value, headers, due, event_time_ms, annex } = parts;
    let (due_flag, due_ms) = match due {
        None => (0, None),
        Some(Due::After(delay_ms)) => (DUE_AFTER, Some(delay_ms)),
        Some(Due::At(time_ms)) => (DUE_AT, Some(time_ms)),
    };
    let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
    payload.push(
        flag(HAS_KEY, key.is_some())
            | flag(HAS_HEADERS, headers.len() > 0)
            | due_flag
            | flag(HAS_EVENT_TIME, event_time_ms.is_some())
            | flag(HAS_ANNEX, !annex.is_empty()),
    );
    due_ms.into_iter().chain(event_time_ms).for_each(|time| payload.extend(time.to_le_bytes()));
    if !annex.is_empty() {
        write_field(annex, payload);
    }
    if let Some(key) = key {
        write_field(key, payload);
    }
    write_field(value, payload);
    if headers.len() > 0 {
        write_number(headers.len(), payload);
        for (name, value) in headers {
            write_field(name.as_bytes(), payload);
            write_field(value.as_bytes(), payload);
        }
    }
}

/// Reads the record that starts at `start`, or `None` if it is malformed.
#[inline(always)]
pub fn read(payload: &[u8], start: usize) -> Option<Record> {
    let flags = *payload.get(start)?;
    let mut cursor = Cursor { payload, at: start + 1 };
    if flags > HAS_KEY | HAS_HEADERS {
        cursor.at = read_extras(payload, start)?.annex.end;
    }
    let key = if flags & HAS_KEY != 0 { Some(cursor.field()?) } else { None };
    let value = cursor.field()?;
    let mut size = key.as_ref().map_or(0, Range::len) + value.len();
    let mut headers = cursor.at..cursor.at;
    if flags & HAS_HEADERS != 0 {
        let count = cursor.number().filter(|count| *count <= MAX_HEADERS)?;
        headers.start = cursor.at;
        for _ in 0..count * 2 {
            size += cursor.text()?.len();
        }
        headers.end = cursor.at;
    }
    Some(Record { whole: start..cursor.at, key, value, headers, size })
}

/// The names and values in the bytes that [`Record::headers`] points to.
pub fn headers(encoded: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    let mut cursor = Cursor { payload: encoded, at: 0 };
    std::iter::from_fn(move || Some((cursor.text()?, cursor.text()?)))
}

/// Whether an encoded record has a delivery time.
#[inline]
pub fn is_delayed(encoded: &[u8]) -> bool {
    encoded.first().is_some_and(|flags| flags & (DUE_AFTER | DUE_AT) != 0)
}

/// When a well-formed encoded record is due, if it is delayed.
pub fn due(encoded: &[u8]) -> Option<Due> {
    read_extras(encoded, 0)?.due
}

/// The extras of the well-formed record that starts at `start`.
pub fn extras(payload: &Bytes, start: usize) -> Extras {
    let extras = |found: FoundExtras| Extras {
        due: found.due,
        event_time_ms: found.event_time_ms,
        annex: payload.slice(found.annex),
    };
    read_extras(payload, start).map(extras).unwrap_or_default()
}

/// The annex of the well-formed record that starts at `start`.
#[cfg(feature = "pulsar")]
#[inline]
pub fn annex(payload: &[u8], start: usize) -> &[u8] {
    read_extras(payload, start).map_or(&[], |found| &payload[found.annex])
}

struct FoundExtras {
    due: Option<Due>,
    event_time_ms: Option<u64>,
    /// Ends where the extras do, even if it is empty.
    annex: Range<usize>,
}

fn read_extras(payload: &[u8], start: usize) -> Option<FoundExtras> {
    let flags = payload.get(start).copied().filter(|flags| *flags < 2 * HAS_ANNEX)?;
    let mut cursor = Cursor { payload, at: start + 1 };
    let due = match flags & (DUE_AFTER | DUE_AT) {
        0 => None,
        DUE_AFTER => Some(Due::After(cursor.time()?)),
        DUE_AT => Some(Due::At(cursor.time()?)),
        _ => return None,
    };
    let event_time_ms = if flags & HAS_EVENT_TIME != 0 { Some(cursor.time()?) } else { None };
    let annex = if flags & HAS_ANNEX != 0 { cursor.field()? } else { cursor.at..cursor.at };
    (annex.len() <= MAX_ANNEX_SIZE).then_some(FoundExtras { due, event_time_ms, annex })
}

#[inline]
fn write_field(field: &[u8], payload: &mut Vec<u8>) {
    write_number(field.len(), payload);
    payload.extend_from_slice(field);
}

#[inline]
fn write_number(mut number: usize, payload: &mut Vec<u8>) {
    while number >= 0x80 {
        payload.push(number as u8 | 0x80);
        number >>= 7;
    }
    payload.push(number as u8);
}

struct Cursor<'a> {
    payload: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    /// Four bytes give 28 bits, which is above every size limit.
    #[inline]
    fn number(&mut self) -> Option<usize> {
        let mut number = 0;
        for shift in [0, 7, 14, 21] {
            let byte = *self.payload.get(self.at)?;
            self.at += 1;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    fn field(&mut self) -> Option<Range<usize>> {
        let length = self.number()?;
        let field = self.at..self.at + length;
        self.at = field.end;
        (field.end <= self.payload.len()).then_some(field)
    }

    fn time(&mut self) -> Option<u64> {
        let bytes = self.payload.get(self.at..)?.first_chunk()?;
        self.at += bytes.len();
        Some(u64::from_le_bytes(*bytes))
    }

    fn text(&mut self) -> Option<&'a str> {
        let field = self.field()?;
        std::str::from_utf8(&self.payload[field]).ok()
    }
}
