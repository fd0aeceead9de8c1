//! A topic's schema versions, kept as its notes. Payloads are never checked against them.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use prost::Message;

use super::link::Link;
use super::refusal::{Outcome, Refusal};
use super::{avro, catalog};
use crate::model::batch::too_large;
use crate::model::error::{Error, ErrorKind};
use crate::model::names::{TopicName, quoted};
use crate::protocol::pulsar::{self as wire, Schema, ServerError};

const NOTE_PREFIX: &str = "pulsar/schema/";
const MAX_SCHEMA_SIZE: usize = 60 << 10;

const NONE: i32 = 0;
const JSON: i32 = 2;
const PROTOBUF: i32 = 3;
const AVRO: i32 = 4;
const KEY_VALUE: i32 = 15;
const PROTOBUF_NATIVE: i32 = 20;
const AUTO_CONSUME: i32 = 21;

/// What a new version must be able to do.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Strategy {
    is_allowed: bool,
    reads_earlier: bool,
    is_read_by_earlier: bool,
    /// Whether that goes for every earlier version, or only the latest.
    is_transitive: bool,
}

impl Strategy {
    const ALWAYS_COMPATIBLE: Self = Self {
        is_allowed: true,
        reads_earlier: false,
        is_read_by_earlier: false,
        is_transitive: false,
    };

    async fn of(link: &Link, home: &str) -> Outcome<Self> {
        let name =
            catalog::setting(&link.client, &TopicName::parse(home)?, catalog::schema_compatibility)
                .await?;
        let name = name.as_deref().unwrap_or("FULL");
        let base = Self { is_transitive: name.ends_with("_TRANSITIVE"), ..Self::ALWAYS_COMPATIBLE };
        Ok(match name {
            "ALWAYS_COMPATIBLE" => base,
            "ALWAYS_INCOMPATIBLE" => Self { is_allowed: false, ..base },
            "BACKWARD" | "BACKWARD_TRANSITIVE" => Self { reads_earlier: true, ..base },
            "FORWARD" | "FORWARD_TRANSITIVE" => Self { is_read_by_earlier: true, ..base },
            "FULL" | "FULL_TRANSITIVE" => {
                Self { reads_earlier: true, is_read_by_earlier: true, ..base }
            }
            other => {
                return Err(Refusal::not_allowed(format!(
                    "{} is {}, which is not one of Pulsar's strategies",
                    catalog::SCHEMA_COMPATIBILITY,
                    quoted(other)
                )));
            }
        })
    }

    fn check(self, schema: &Schema, versions: &[Schema]) -> Result<(), String> {
        for earlier in versions.iter().rev().take(if self.is_transitive { usize::MAX } else { 1 }) {
            if !self.is_allowed {
                return Err("the topic takes no new version".into());
            }
            if self.reads_earlier {
                can_read(schema, earlier)?;
            }
            if self.is_read_by_earlier {
                can_read(earlier, schema)?;
            }
        }
        Ok(())
    }
}

/// The schema's version, which is added if it is new. Empty for a producer of plain bytes.
pub async fn for_producer(
    link: &Link,
    topic: &TopicName,
    schema: Option<&Schema>,
) -> Outcome<Bytes> {
    let Some(schema) = schema.filter(|schema| is_real(schema)) else { return Ok(Bytes::new()) };
    let home = catalog::schema_home(&link.client, topic.as_str()).await?;
    // Another producer, perhaps on another node, may take the next version first.
    let mut taken = None;
    loop {
        let versions = versions(link, &home).await?;
        if let Some(version) = versions.iter().position(|known| is_same(known, schema)) {
            return Ok(version_bytes(version));
        }
        can_read(schema, schema).map_err(incompatible)?;
        Strategy::of(link, &home).await?.check(schema, &versions).map_err(incompatible)?;
        let name = format!("{NOTE_PREFIX}{:05}", versions.len());
        if taken.replace(versions.len()) == Some(versions.len()) {
            return Err(Refusal::not_allowed(format!("the note {name} is out of its place")));
        }
        let note = schema.encode_to_vec().into();
        if link.client.admin().replace_note((&home, &name), Bytes::new(), note).await? {
            return Ok(version_bytes(versions.len()));
        }
    }
}

/// Refuses a schema that cannot read the latest. On a topic with none it becomes the first, if
/// the consumer may also produce.
pub async fn check_consumer(
    link: &Link,
    topic: &TopicName,
    schema: Option<&Schema>,
) -> Outcome<()> {
    let Some(schema) = schema.filter(|schema| is_real(schema)) else { return Ok(()) };
    let home = catalog::schema_home(&link.client, topic.as_str()).await?;
    let versions = versions(link, &home).await?;
    match versions.last() {
        Some(_) if versions.iter().any(|known| is_same(known, schema)) => Ok(()),
        Some(_) if Strategy::of(link, &home).await? == Strategy::ALWAYS_COMPATIBLE => Ok(()),
        Some(latest) => can_read(schema, latest).map_err(incompatible),
        None => match for_producer(link, topic, Some(schema)).await {
            Err(refusal) if refusal.code != ServerError::Authorization => Err(refusal),
            _ => Ok(()),
        },
    }
}

pub async fn get(link: Arc<Link>, request: wire::GetSchema) {
    let find = async {
        let topic = catalog::topic_name(&request.topic)?;
        let home = catalog::schema_home(&link.client, topic.as_str()).await?;
        let versions = versions(&link, &home).await?;
        let version = match request.schema_version().try_get_i64() {
            Ok(version @ 0..) => usize::try_from(version).ok(),
            _ => versions.len().checked_sub(1),
        };
        let found = version.and_then(|version| Some((versions.get(version)?.clone(), version)));
        // The code that Pulsar gives for a missing schema.
        found.ok_or_else(|| {
            Refusal::new(ServerError::TopicNotFound, format!("{topic} has no such schema"))
        })
    };
    let mut answer =
        wire::GetSchemaResponse { request_id: request.request_id, ..Default::default() };
    match find.await {
        Ok((schema, version)) => {
            (answer.schema, answer.schema_version) = (Some(schema), Some(version_bytes(version)))
        }
        Err(refusal) => (answer.error, answer.message) = refusal.fields(),
    }
    link.outbox.send(answer);
}

pub async fn get_or_create(link: Arc<Link>, request: wire::GetOrCreateSchema) {
    let add = async {
        for_producer(&link, &catalog::topic_name(&request.topic)?, Some(&request.schema)).await
    };
    let mut answer =
        wire::GetOrCreateSchemaResponse { request_id: request.request_id, ..Default::default() };
    match add.await {
        Ok(version) => answer.schema_version = Some(version),
        Err(refusal) => (answer.error, answer.message) = refusal.fields(),
    }
    link.outbox.send(answer);
}

async fn versions(link: &Link, home: &str) -> Outcome<Vec<Schema>> {
    let notes = link.client.admin().notes(home, NOTE_PREFIX).await?;
    let unreadable = |cause| {
        Error::new(ErrorKind::Damaged, format!("a schema of {home} cannot be read: {cause}"))
    };
    notes.into_iter().map(|(_, note)| Ok(Schema::decode(note).map_err(unreadable)?)).collect()
}

fn version_bytes(version: usize) -> Bytes {
    Bytes::copy_from_slice(&(version as u64).to_be_bytes())
}

fn is_real(schema: &Schema) -> bool {
    schema.kind > NONE && schema.kind != AUTO_CONSUME
}

fn is_same(a: &Schema, b: &Schema) -> bool {
    let as_json =
        || b.data.len() <= MAX_SCHEMA_SIZE && json(&a.data).is_ok_and(|a| json(&b.data) == Ok(a));
    a.kind == b.kind && (a.data == b.data || as_json())
}

fn incompatible(cause: String) -> Refusal {
    Refusal::new(ServerError::IncompatibleSchema, format!("the schema cannot be used: {cause}"))
}

fn can_read(reader: &Schema, writer: &Schema) -> Result<(), String> {
    if reader.encoded_len() > MAX_SCHEMA_SIZE {
        return Err(too_large("schema", reader.encoded_len(), MAX_SCHEMA_SIZE).to_string());
    }
    match reader.kind {
        kind if kind != writer.kind => Err("the topic's schema is of another type".into()),
        JSON | PROTOBUF | AVRO => avro::can_read(&json(&reader.data)?, &json(&writer.data)?),
        PROTOBUF_NATIVE => {
            let root = |schema: &Schema| {
                json(&schema.data).map(|json| json["rootMessageTypeName"].clone())
            };
            (root(reader)? == root(writer)?)
                .then_some(())
                .ok_or("its root message is another".into())
        }
        KEY_VALUE => {
            let pairs =
                halves(reader).zip(halves(writer)).ok_or("its key or value is cut short")?;
            pairs.0.iter().zip(&pairs.1).try_for_each(|(reader, writer)| can_read(reader, writer))
        }
        _ => Ok(()),
    }
}

/// The key's and the value's schema. Each follows its size, which is -1 if it has no definition.
fn halves(schema: &Schema) -> Option<[Schema; 2]> {
    let mut rest = schema.data.clone();
    let mut half = |property: &str| {
        let size = rest.try_get_i32().ok()?.max(0) as usize;
        let data = (size <= rest.len()).then(|| rest.split_to(size))?;
        let named = schema.properties.iter().find(|pair| pair.key == property);
        let kind = match named.map(|pair| pair.value.as_str()) {
            Some("JSON") => JSON,
            Some("AVRO") => AVRO,
            Some("PROTOBUF") => PROTOBUF,
            _ => NONE,
        };
        Some(Schema { data, kind, ..Default::default() })
    };
    Some([half("key.schema.type")?, half("value.schema.type")?])
}

fn json(data: &[u8]) -> Result<serde_json::Value, String> {
    serde_json::from_slice(data).map_err(|cause| format!("its definition is not JSON: {cause}"))
}
