//! Subscriptions that follow a namespace, and so are created with each matching topic.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::error::{Error, ErrorKind, Result};
use super::group::wrong_kind;
use super::info::{Properties, SubscriptionKind};
use super::names::{Namespace, SubscriptionName};

const MAX_GROUPS: usize = 10_000;
const MAX_FILTERS: usize = 64;

pub type GroupName = (Namespace, SubscriptionName);
pub type Groups = BTreeMap<GroupName, GroupRecord>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupRecord {
    pub kind: SubscriptionKind,
    pub filters: BTreeSet<Properties>,
}

/// A consumer that asks to follow a namespace.
#[derive(Clone)]
pub struct Follower {
    pub group: GroupName,
    pub filter: Properties,
    pub kind: SubscriptionKind,
    pub may_create: bool,
}

impl Follower {
    /// Its group's new record, if its joining changes that.
    pub fn join(&self, groups: &Groups) -> Result<Option<GroupRecord>> {
        let Self { group: name @ (namespace, subscription), filter, kind, may_create } = self;
        let mut group = match groups.get(name) {
            Some(group) if group.kind != *kind => {
                let what = format_args!("{subscription} on namespace {namespace}");
                return Err(wrong_kind(what, group.kind, *kind));
            }
            Some(group) if group.filters.contains(filter) => return Ok(None),
            Some(group) => group.clone(),
            None if !may_create => return Err(group_not_found(name)),
            None if groups.len() >= MAX_GROUPS => {
                return Err(Error::limit(MAX_GROUPS, "namespace subscriptions"));
            }
            None => GroupRecord { kind: *kind, filters: BTreeSet::new() },
        };
        if group.filters.len() >= MAX_FILTERS {
            return Err(Error::limit(
                MAX_FILTERS,
                "different filters for a namespace subscription",
            ));
        }
        group.filters.insert(filter.clone());
        Ok(Some(group))
    }
}

pub fn group_not_found((namespace, name): &GroupName) -> Error {
    let message = format!("namespace {namespace} has no subscription {name}");
    Error::new(ErrorKind::SubscriptionNotFound, message)
}
