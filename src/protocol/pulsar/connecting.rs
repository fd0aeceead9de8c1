//! Commands that need no producer or consumer.

use bytes::Bytes;
use prost::{Enumeration, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum ServerError {
    Unknown = 0,
    Metadata = 1,
    Persistence = 2,
    Authentication = 3,
    Authorization = 4,
    ConsumerBusy = 5,
    ServiceNotReady = 6,
    QuotaExceeded = 8,
    Checksum = 9,
    TopicNotFound = 11,
    SubscriptionNotFound = 12,
    ConsumerNotFound = 13,
    TopicTerminated = 15,
    ProducerBusy = 16,
    IncompatibleSchema = 18,
    NotAllowed = 22,
    ProducerFenced = 25,
}

#[derive(Clone, PartialEq, Message)]
pub struct Connect {
    #[prost(string, optional, tag = "1")]
    pub client_version: Option<String>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub auth_data: Option<Bytes>,
    #[prost(int32, optional, tag = "4")]
    pub protocol_version: Option<i32>,
    #[prost(message, optional, tag = "10")]
    pub feature_flags: Option<FeatureFlags>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Connected {
    #[prost(string, required, tag = "1")]
    pub server_version: String,
    #[prost(int32, required, tag = "2")]
    pub protocol_version: i32,
    #[prost(int32, required, tag = "3")]
    pub max_message_size: i32,
    #[prost(message, required, tag = "4")]
    pub feature_flags: FeatureFlags,
}

#[derive(Clone, PartialEq, Message)]
pub struct FeatureFlags {
    #[prost(bool, optional, tag = "1")]
    pub supports_auth_refresh: Option<bool>,
    #[prost(bool, optional, tag = "5")]
    pub supports_metadata_without_auto_creation: Option<bool>,
    #[prost(bool, optional, tag = "8")]
    pub supports_scalable_topics: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AuthData {
    #[prost(string, optional, tag = "1")]
    pub auth_method_name: Option<String>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub auth_data: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AuthChallenge {
    #[prost(message, required, tag = "2")]
    pub challenge: AuthData,
    #[prost(int32, required, tag = "3")]
    pub protocol_version: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct AuthResponse {
    #[prost(message, required, tag = "2")]
    pub response: AuthData,
}

#[derive(Clone, PartialEq, Message)]
pub struct Ping {}

#[derive(Clone, PartialEq, Message)]
pub struct Pong {}

#[derive(Clone, PartialEq, Message)]
pub struct Success {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Failure {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(enumeration = "ServerError", required, tag = "2")]
    pub error: i32,
    #[prost(string, required, tag = "3")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct PartitionedMetadata {
    #[prost(string, required, tag = "1")]
    pub topic: String,
    #[prost(uint64, required, tag = "2")]
    pub request_id: u64,
    #[prost(bool, optional, default = "true", tag = "6")]
    pub may_create: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PartitionedMetadataResponse {
    #[prost(uint32, optional, tag = "1")]
    pub partitions: Option<u32>,
    #[prost(uint64, required, tag = "2")]
    pub request_id: u64,
    /// An enumeration on the wire: 0 is success and 1 failure.
    #[prost(bool, required, tag = "3")]
    pub failed: bool,
    #[prost(enumeration = "ServerError", optional, tag = "4")]
    pub error: Option<i32>,
    #[prost(string, optional, tag = "5")]
    pub message: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Lookup {
    #[prost(string, required, tag = "1")]
    pub topic: String,
    #[prost(uint64, required, tag = "2")]
    pub request_id: u64,
    #[prost(string, optional, tag = "7")]
    pub listener_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum LookupOutcome {
    Connect = 1,
    Failed = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct LookupResponse {
    #[prost(string, optional, tag = "1")]
    pub url: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub tls_url: Option<String>,
    #[prost(enumeration = "LookupOutcome", required, tag = "3")]
    pub response: i32,
    #[prost(uint64, required, tag = "4")]
    pub request_id: u64,
    #[prost(bool, required, tag = "5")]
    pub authoritative: bool,
    #[prost(enumeration = "ServerError", optional, tag = "6")]
    pub error: Option<i32>,
    #[prost(string, optional, tag = "7")]
    pub message: Option<String>,
    #[prost(bool, required, tag = "8")]
    pub proxy_through_service_url: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum TopicsMode {
    Persistent = 0,
    NonPersistent = 1,
    All = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct GetTopics {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(string, required, tag = "2")]
    pub namespace: String,
    #[prost(enumeration = "TopicsMode", optional, tag = "3")]
    pub mode: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GetTopicsResponse {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(string, repeated, tag = "2")]
    pub topics: Vec<String>,
}

/// A request that is not supported, of which only the id matters.
#[derive(Clone, PartialEq, Message)]
pub struct BareRequest {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
}

/// Answers any of the transaction commands, under the number that follows the request's.
#[derive(Clone, PartialEq, Message)]
pub struct TxnResponse {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(enumeration = "ServerError", required, tag = "4")]
    pub error: i32,
    #[prost(string, required, tag = "5")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct TcClientConnectResponse {
    #[prost(uint64, required, tag = "1")]
    pub request_id: u64,
    #[prost(enumeration = "ServerError", required, tag = "2")]
    pub error: i32,
    #[prost(string, required, tag = "3")]
    pub message: String,
}
