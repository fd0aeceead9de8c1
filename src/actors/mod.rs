//! The server's actors. `docs/architecture.md` explains how they fit together.
//!
//! Actors change their state in synchronous handlers and run ahead of their commits. That is safe
//! because a region's commits are ordered, answers wait for them, and a failed commit stops every
//! actor of the region.

mod budget;
mod check;
mod config;
mod connection;
mod coordinator;
mod directory;
mod environment;
#[cfg(feature = "cluster")]
mod import;
mod meters;
mod records;
mod region;
mod request;
mod retention;
mod segment;
mod service;
mod topic;

#[cfg(feature = "pulsar")]
pub use self::budget::{Budget, Lease};
pub use self::check::{LostMessages, RegionCheck};
pub use self::config::Config;
pub use self::connection::{Arrival, Connections};
pub use self::environment::{Environment, Failure};
#[cfg(feature = "cluster")]
pub use self::import::LoadedRegion;
pub use self::service::Service;
#[cfg(feature = "pulsar")]
pub use self::service::watching::Layouts;
#[cfg(feature = "http")]
pub use self::service::{probes::Standing, survey::Survey};
