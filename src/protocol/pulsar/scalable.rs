//! Pulsar 5's commands for scalable topics.

use prost::Message;

use super::KeyValue;

/// Starts a watch on a topic's layout.
#[derive(Clone, PartialEq, Message)]
pub struct WatchLayout {
    #[prost(uint64, required, tag = "1")]
    pub session_id: u64,
    #[prost(string, required, tag = "2")]
    pub topic: String,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub create_if_missing: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LayoutUpdate {
    #[prost(uint64, required, tag = "1")]
    pub session_id: u64,
    #[prost(message, optional, tag = "2")]
    pub dag: Option<Dag>,
    #[prost(int32, optional, tag = "3")]
    pub error: Option<i32>,
    #[prost(string, optional, tag = "4")]
    pub message: Option<String>,
    #[prost(string, optional, tag = "5")]
    pub resolved_topic_name: Option<String>,
}

/// With no controller's URL, clients register where they dialled.
#[derive(Clone, PartialEq, Message)]
pub struct Dag {
    #[prost(uint64, required, tag = "1")]
    pub epoch: u64,
    #[prost(message, repeated, tag = "2")]
    pub segments: Vec<DagSegment>,
    #[prost(message, repeated, tag = "3")]
    pub brokers: Vec<SegmentBroker>,
    /// Where consumers register. With none, they go to their service URL.
    #[prost(string, optional, tag = "4")]
    pub controller_url: Option<String>,
    #[prost(string, optional, tag = "5")]
    pub controller_tls_url: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DagSegment {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
    #[prost(uint32, required, tag = "2")]
    pub hash_start: u32,
    #[prost(uint32, required, tag = "3")]
    pub hash_end: u32,
    #[prost(bool, required, tag = "4")]
    pub is_sealed: bool,
    #[prost(uint64, repeated, packed = "false", tag = "5")]
    pub parents: Vec<u64>,
    #[prost(uint64, repeated, packed = "false", tag = "6")]
    pub children: Vec<u64>,
    /// This and the next are required, but a layout here does not record them.
    #[prost(uint64, required, tag = "7")]
    pub created_at_epoch: u64,
    #[prost(uint64, required, tag = "9")]
    pub created_at_ms: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct SegmentBroker {
    #[prost(uint64, required, tag = "1")]
    pub segment_id: u64,
    #[prost(string, required, tag = "2")]
    pub url: String,
    #[prost(string, optional, tag = "3")]
    pub tls_url: Option<String>,
}

/// Ends a watch on a layout or on a namespace.
#[derive(Clone, PartialEq, Message)]
pub struct EndWatch {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Register {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(string, required, tag = "2")]
    pub topic: String,
    #[prost(string, required, tag = "3")]
    pub subscription: String,
    #[prost(string, required, tag = "4")]
    pub consumer_name: String,
    #[prost(uint64, required, tag = "5")]
    pub consumer_id: u64,
    #[prost(enumeration = "GroupType", required, tag = "6")]
    pub kind: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum GroupType {
    Stream = 0,
    Checkpoint = 1,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegisterResponse {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(int32, optional, tag = "2")]
    pub error: Option<i32>,
    #[prost(string, optional, tag = "3")]
    pub message: Option<String>,
    #[prost(message, optional, tag = "4")]
    pub assignment: Option<Assignment>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AssignmentUpdate {
    #[prost(uint64, required, tag = "1")]
    pub consumer_id: u64,
    #[prost(message, required, tag = "2")]
    pub assignment: Assignment,
}

#[derive(Clone, PartialEq, Message)]
pub struct Assignment {
    #[prost(uint64, required, tag = "1")]
    pub layout_epoch: u64,
    #[prost(message, repeated, tag = "2")]
    pub segments: Vec<AssignedSegment>,
}

/// It has no bucket ranges: the server divides a segment by key, unseen by its consumers.
#[derive(Clone, PartialEq, Message)]
pub struct AssignedSegment {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
    #[prost(uint32, required, tag = "2")]
    pub hash_start: u32,
    #[prost(uint32, required, tag = "3")]
    pub hash_end: u32,
    #[prost(string, required, tag = "4")]
    pub topic: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchNamespace {
    #[prost(uint64, required, tag = "1")]
    pub watch_id: u64,
    #[prost(string, required, tag = "2")]
    pub namespace: String,
    #[prost(message, repeated, tag = "3")]
    pub filters: Vec<KeyValue>,
}

/// It has a snapshot, a diff or an error.
#[derive(Clone, PartialEq, Message)]
pub struct NamespaceUpdate {
    #[prost(uint64, required, tag = "1")]
    pub watch_id: u64,
    #[prost(message, optional, tag = "2")]
    pub snapshot: Option<TopicsSnapshot>,
    #[prost(message, optional, tag = "3")]
    pub diff: Option<TopicsDiff>,
    #[prost(int32, optional, tag = "4")]
    pub error: Option<i32>,
    #[prost(string, optional, tag = "5")]
    pub message: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TopicsSnapshot {
    #[prost(string, repeated, tag = "1")]
    pub topics: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TopicsDiff {
    #[prost(string, repeated, tag = "1")]
    pub added: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub removed: Vec<String>,
}

/// `CommandScalableTopicUnsubscribe`: a registered consumer's clean close.
#[derive(Clone, PartialEq, Message)]
pub struct Deregister {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(uint64, required, tag = "2")]
    pub consumer_id: u64,
}
