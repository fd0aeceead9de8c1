//! Deletes the packs that earlier owners put and never named, or let go of and never deleted.
//!
//! An earlier owner is fenced, so it can name no more. A later owner's packs are never touched.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;

use super::PAGE_SIZE;
use crate::storage::bucket::database::Database;
use crate::storage::bucket::format::{PackId, key};
use crate::storage::store::StoreError;

pub async fn remove_orphans(database: &Database) -> Result<(), StoreError> {
    let mut pages = database.gate.pages(&database.packs());
    while let Some(page) = pages.try_next().await? {
        let listed = page.iter().filter_map(|object| PackId::parse(object.location.filename()?));
        let mut unnamed: BTreeSet<_> = listed.filter(|id| id.epoch < database.epoch).collect();
        let (Some(&first), Some(&last)) = (unnamed.first(), unnamed.last()) else { continue };
        let mut keys = key::pack(key::PACK, first)..key::after(&key::pack(key::PACK, last));
        while !keys.is_empty() {
            for row in database.page(&mut keys, PAGE_SIZE).await? {
                unnamed
                    .remove(&key::to_pack(&row.key).ok_or_else(|| database.malformed(&row.key))?);
            }
        }
        database.remove_packs(&Vec::from_iter(unnamed)).await?;
    }
    Ok(())
}
