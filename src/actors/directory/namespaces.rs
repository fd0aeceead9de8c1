//! Subscriptions that follow a namespace, and the consumers that watch it for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use actix::{Addr, Context, Handler, Recipient};

use super::{Directory, LiveTopic};
use crate::actors::coordinator::SubscriptionCall;
use crate::actors::records::Key;
use crate::actors::request::{Call, Gather, Reply, notices, requests};
use crate::actors::topic::{ToSubscription, Topic};
use crate::model::attributes::matches;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::info::{Properties, SubscriptionKind};
use crate::model::names::{RegionName, SubscriptionName, TopicName};
use crate::model::namespaces::{Follower, GroupName, group_not_found};

/// Tells a consumer of the matching topics, now and as they change. The first event comes before
/// the answer, which waits until the group is durable.
pub struct Watch {
    pub id: u64,
    pub follower: Follower,
    pub connection: Recipient<NamespaceMessage>,
}

pub struct Watcher {
    pub group: GroupName,
    filter: Properties,
    pub connection: Recipient<NamespaceMessage>,
}

/// Fails if a matching topic has the subscription as another kind. It changes nothing.
pub struct CheckKind(pub Follower);

/// Ends a watch, and the group too if asked and nobody else watches for it.
pub struct Unwatch {
    pub id: u64,
    pub ends_group: bool,
}

/// Deletes a subscription on every topic of a namespace.
pub struct DeleteGroup(pub GroupName);

/// An event for the watch with this id.
pub struct NamespaceMessage(pub u64, pub NamespaceEvent);

pub enum NamespaceEvent {
    Present(Vec<TopicName>),
    Added(TopicName),
    Removed(TopicName),
    Ended(Error),
    /// Whether a topic of the namespace is in a region that is down.
    Outage(bool),
}

requests!(Watch => (), CheckKind => (), Unwatch => (), DeleteGroup => ());
notices!(NamespaceMessage);

impl Directory {
    /// Tells watchers that a topic's properties changed. `None` is a topic that is not there.
    pub(super) fn announce(
        &self,
        topic: &TopicName,
        before: Option<&Properties>,
        after: Option<&Properties>,
    ) {
        self.signals.get(topic.namespace()).inspect(|signal| signal.send_replace(()));
        for (id, watcher) in self.watchers.iter().filter(|(_, w)| topic.is_in(&w.group.0)) {
            let is_match = |properties: &Properties| matches(properties, &watcher.filter);
            let event = match (before.is_some_and(is_match), after.is_some_and(is_match)) {
                (false, true) => NamespaceEvent::Added(topic.clone()),
                (true, false) => NamespaceEvent::Removed(topic.clone()),
                _ => continue,
            };
            watcher.connection.do_send(NamespaceMessage(*id, event));
        }
    }

    /// Makes the consumers of a failed region's topics subscribe again. That voids what they have
    /// received, where a removal would let their acknowledgements skip the topic and succeed.
    pub(super) fn interrupt_watchers(&mut self, region: &RegionName) {
        let is_struck = |watcher: &Watcher| {
            self.followed(&watcher.group, &watcher.filter)
                .any(|topic| topic.record.attributes.region == *region)
        };
        let struck = self.watchers.iter().filter(|(_, watcher)| is_struck(watcher));
        for id in struck.map(|(id, _)| *id).collect::<Vec<_>>() {
            let ended = NamespaceMessage(id, NamespaceEvent::Ended(self.region_down(region)));
            self.watchers.remove(&id).inspect(|watcher| watcher.connection.do_send(ended));
        }
    }

    pub(super) fn announce_outages<'a>(
        &self,
        watchers: impl IntoIterator<Item = (&'a u64, &'a Watcher)>,
    ) {
        let down = self.topics.iter().filter(|(_, topic)| self.is_down(&topic.region));
        let down = down.map(|(name, _)| name.namespace());
        #[cfg(feature = "cluster")]
        let down = down.chain(self.clustered.iter().flat_map(|c| &c.cut_off).map(String::as_str));
        let down: BTreeSet<_> = down.collect();
        for (id, watcher) in watchers {
            let is_cut_off = down.contains(watcher.group.0.as_str());
            watcher.connection.do_send(NamespaceMessage(*id, NamespaceEvent::Outage(is_cut_off)));
        }
    }

    pub(super) fn groups_matching(
        &self,
        topic: &TopicName,
        properties: &Properties,
    ) -> impl Iterator<Item = (&SubscriptionName, SubscriptionKind)> {
        let in_namespace = self.groups.iter().filter(|((namespace, _), _)| topic.is_in(namespace));
        in_namespace
            .filter(|(_, group)| group.filters.iter().any(|filter| matches(properties, filter)))
            .map(|((_, name), group)| (name, group.kind))
    }

    fn watch(&mut self, Watch { id, follower, connection }: Watch, done: &Gather) -> Result<()> {
        #[cfg(feature = "cluster")]
        self.follow_cluster();
        let changed = follower.join(&self.groups)?;
        let Follower { group, filter, .. } = follower;
        if self.keeps_catalogue() {
            let change = changed.as_ref().map(|record| Key::group(&group).put(record));
            self.commit(change.into_iter().collect(), done.part());
            Arc::make_mut(&mut self.groups).extend(changed.map(|record| (group.clone(), record)));
        } else if changed.is_some() {
            return Err(Error::unavailable("the subscription was ended while the consumer joined"));
        }
        let present = self.followed(&group, &filter).map(|t| t.record.name.clone()).collect();
        let watcher = Watcher { group, filter, connection };
        self.announce_outages([(&id, &watcher)]);
        watcher.connection.do_send(NamespaceMessage(id, NamespaceEvent::Present(present)));
        self.watchers.insert(id, watcher);
        Ok(())
    }

    fn followed(
        &self,
        (namespace, _): &GroupName,
        filter: &Properties,
    ) -> impl Iterator<Item = &LiveTopic> {
        self.topics.values().filter_map(|topic| topic.live.as_ref()).filter(
            |LiveTopic { record, .. }| {
                record.name.is_in(namespace) && matches(&record.properties, filter)
            },
        )
    }

    fn end_group(&mut self, group: GroupName, reply: Reply<()>) {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster() {
            return self
                .env
                .spawn(async move { reply.send(cluster.end_group(&group).await.map(drop)) });
        }
        self.commit(vec![Key::group(&group).delete()], reply);
        Arc::make_mut(&mut self.groups).remove(&group);
    }
}

impl Handler<Call<Watch>> for Directory {
    type Result = ();

    fn handle(&mut self, Call(watch, reply): Call<Watch>, _: &mut Context<Self>) {
        let done = Gather::new(reply);
        done.part().send(self.watch(watch, &done));
    }
}

impl Handler<Call<CheckKind>> for Directory {
    type Result = ();

    fn handle(
        &mut self,
        Call(CheckKind(Follower { group, filter, kind, .. }), reply): Call<CheckKind>,
        _: &mut Context<Self>,
    ) {
        let done = Gather::new(reply);
        for topic in self.followed(&group, &filter) {
            let check = SubscriptionCall::CheckKind(kind, done.part());
            topic.address.do_send(ToSubscription(group.1.clone(), check));
        }
    }
}

impl Handler<Call<Unwatch>> for Directory {
    type Result = ();

    fn handle(
        &mut self,
        Call(Unwatch { id, ends_group }, reply): Call<Unwatch>,
        _: &mut Context<Self>,
    ) {
        match self.watchers.remove(&id) {
            Some(Watcher { group, .. })
                if ends_group && !self.watchers.values().any(|other| other.group == group) =>
            {
                self.end_group(group, reply);
            }
            _ => reply.send(Ok(())),
        }
    }
}

impl Handler<Call<DeleteGroup>> for Directory {
    type Result = ();

    fn handle(
        &mut self,
        Call(DeleteGroup(group), reply): Call<DeleteGroup>,
        _: &mut Context<Self>,
    ) {
        let (namespace, name) = group.clone();
        let topics = self.topics.iter().filter(|(topic, _)| topic.is_in(&namespace));
        let addresses = topics.map(|(_, topic)| match &topic.live {
            Some(live) => Ok(live.address.clone()),
            None => Err(self.region_down(&topic.region)),
        });
        let addresses: Vec<_> = match addresses.collect() {
            Ok(addresses) => addresses,
            Err(error) => return reply.send(Err(error)),
        };
        let not_found = group_not_found(&group);
        for (id, watcher) in self.watchers.extract_if(.., |_, watcher| watcher.group == group) {
            watcher
                .connection
                .do_send(NamespaceMessage(id, NamespaceEvent::Ended(not_found.clone())));
        }

        let (group_reply, group_ended) = Reply::channel();
        let mut existed = self.groups.contains_key(&group);
        self.end_group(group, group_reply);
        let delete = |topic: Addr<Topic>| {
            let (reply, deleted) = Reply::channel();
            topic.do_send(ToSubscription(name.clone(), SubscriptionCall::Delete(reply)));
            deleted
        };
        let deletions: Vec<_> = addresses.into_iter().map(delete).collect();
        let all = async move {
            for deleted in deletions {
                match deleted.await {
                    Err(error) if error.kind() == ErrorKind::SubscriptionNotFound => {}
                    deleted => existed |= deleted.map(|()| true)?,
                }
            }
            group_ended.await?;
            if existed { Ok(()) } else { Err(not_found) }
        };
        self.env.spawn(async { reply.send(all.await) });
    }
}
