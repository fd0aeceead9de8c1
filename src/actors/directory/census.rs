//! Listing every topic and store at once, for figures about the whole server.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Addr, Context, Handler};

use super::Directory;
use crate::actors::request::{Call, requests};
use crate::actors::topic::Topic;
use crate::storage::Store;

/// Leaves out what belongs to a failed region.
pub struct LiveTopics;
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub struct LiveStores;

requests!(LiveTopics => Vec<Addr<Topic>>, LiveStores => BTreeMap<String, Arc<dyn Store>>);

impl Handler<Call<LiveTopics>> for Directory {
    type Result = ();

    fn handle(&mut self, Call(LiveTopics, reply): Call<LiveTopics>, _: &mut Context<Self>) {
        let live = self.topics.values().filter_map(|topic| topic.live.as_ref());
        let mut live: Vec<_> = live.map(|topic| (topic.store.id, topic.address.clone())).collect();
        // In the order of the store's indexes, so that a survey reads each of their pages once.
        live.sort_unstable_by_key(|(id, _)| *id);
        reply.send(Ok(live.into_iter().map(|(_, address)| address).collect()));
    }
}

impl Handler<Call<LiveStores>> for Directory {
    type Result = ();

    fn handle(&mut self, Call(LiveStores, reply): Call<LiveStores>, _: &mut Context<Self>) {
        let live = |name| Some((ToString::to_string(name), Arc::clone(self.store(name).ok()?)));
        reply.send(Ok(self.regions.keys().filter_map(live).collect()));
    }
}
