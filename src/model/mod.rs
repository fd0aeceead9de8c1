//! The broker's vocabulary and decisions. Nothing here does I/O or reads a clock.

// The client alone uses only part of each shared module.
#![cfg_attr(not(feature = "server"), expect(dead_code))]

pub mod batch;
pub mod dead_letter;
pub mod error;
pub mod explanation;
pub mod figures;
pub mod ids;
pub mod info;
pub mod layout;
pub mod message;
pub mod names;
pub mod position;
pub mod ranges;
pub mod record;
pub mod retry;
pub mod settlement;

#[cfg(feature = "server")]
pub mod assignment;
#[cfg(feature = "server")]
pub mod attributes;
#[cfg(feature = "server")]
pub mod autoscale;
#[cfg(feature = "server")]
pub mod cursors;
#[cfg(feature = "server")]
pub mod grants;
#[cfg(feature = "server")]
pub mod group;
#[cfg(feature = "server")]
pub mod holds;
#[cfg(feature = "server")]
pub mod ledger;
#[cfg(feature = "server")]
pub mod namespaces;
#[cfg(feature = "cluster")]
pub mod ownership;
#[cfg(feature = "server")]
pub mod progress;
#[cfg(feature = "server")]
pub mod sequences;
#[cfg(feature = "server")]
pub mod work;
