//! Creating, finding, changing and deleting topics.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use actix::{ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture};

use super::{Directory, LiveTopic, TopicEntry};
use crate::actors::coordinator::SubscriptionCall;
use crate::actors::records::{
    Key, PlacementRecord, StoredSubscription, StoredTopic, SubscriptionRecord, TopicRecord,
};
use crate::actors::request::{Call, Gather, Reply, Stop, notices, requests};
use crate::actors::topic::{Configure, ToSubscription, Topic, TopicStore, commit};
use crate::model::attributes::changed_properties;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::grants::Grants;
use crate::model::ids::{TopicId, random_id};
use crate::model::info::Properties;
use crate::model::layout::Layout;
use crate::model::names::{RegionName, SubscriptionName, TopicName};
use crate::protocol::native::{NAMES_PER_PAGE, TopicSettings};
use crate::storage::Store;

/// Hands `then` the topic's address, in the Directory's own order. What `then` sends from there
/// reaches the topic in that order too.
pub struct WithTopic {
    pub name: TopicName,
    /// Whether a missing topic is created, if the server allows it.
    pub create: bool,
    pub then: Reply<Addr<Topic>>,
}

pub struct CreateTopic {
    pub name: TopicName,
    pub segments: Option<u32>,
    pub settings: TopicSettings,
}

pub struct UpdateTopic(pub TopicName, pub TopicSettings);
pub struct Settings(pub TopicName);
pub struct DeleteTopic(pub TopicName);

/// One page of names after this one, of those that the grants show.
pub struct ListTopics(pub Option<TopicName>, pub Arc<Grants>);

requests!(
    CreateTopic => (),
    UpdateTopic => (),
    Settings => TopicRecord,
    DeleteTopic => (),
    ListTopics => Vec<TopicName>,
);
notices!(WithTopic);

impl Directory {
    pub(super) fn start_topic(
        &mut self,
        stored: StoredTopic,
        region: RegionName,
        store: Arc<dyn Store>,
    ) {
        let (record, store) = (stored.record.clone(), TopicStore::new(&stored, store));
        let address = Topic::launch(&self.env, Arc::clone(&store), stored);
        self.announce(&record.name, None, Some(&record.properties));
        let name = record.name.clone();
        self.topics
            .insert(name, TopicEntry { region, live: Some(LiveTopic { address, store, record }) });
    }

    pub(super) fn stop_topic(&self, topic: LiveTopic) {
        self.announce(&topic.record.name, Some(&topic.record.properties), None);
        topic.address.do_send(Call(Stop, Reply::ignore()));
    }

    fn live(&self, name: &TopicName) -> Result<&LiveTopic> {
        match self.topics.get(name) {
            Some(TopicEntry { live: Some(live), .. }) => Ok(live),
            Some(TopicEntry { region, .. }) => Err(self.region_down(region)),
            None => Err(name.not_found()),
        }
    }

    /// Calls `then` once it is certain that this server has the topic or no server has, which on
    /// a single one is at once. Requests for one name keep their order.
    fn when_known(
        &mut self,
        name: TopicName,
        creation: Option<CreateTopic>,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&mut Self, Result<Option<CreateTopic>>, &mut Context<Self>) + 'static,
    ) {
        #[cfg(feature = "cluster")]
        if self.must_look_up(&name) {
            let mut creation = creation;
            let wanted = match creation.as_mut().map(|new| self.choose_region(new)).transpose() {
                Ok(wanted) => wanted,
                Err(error) => return then(self, Err(error), ctx),
            };
            let resume = |this: &mut _, known: Result<()>, ctx: &mut _| {
                then(this, known.map(|()| creation), ctx);
            };
            return self.look_up(name, wanted, ctx, Box::new(resume));
        }
        drop(name);
        then(self, Ok(creation), ctx);
    }

    fn plan(&self, CreateTopic { name, segments, settings }: CreateTopic) -> Result<StoredTopic> {
        if self.topics.contains_key(&name) {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("topic {name} exists already"),
            ));
        }
        if self.topics.len() >= self.env.config.max_topics {
            return Err(Error::limit(self.env.config.max_topics, "topics"));
        }
        segments.map(Layout::new).transpose()?;
        let (attributes, count) =
            self.env.default_attributes.for_new_topic(segments, &settings.attributes)?;
        let properties = changed_properties(&Properties::new(), &settings.properties)?;
        self.store(&attributes.region)?;
        let held = |(group, kind): (&SubscriptionName, _)| {
            let record = Some(SubscriptionRecord { kind, detached: false });
            (group.clone(), Ok(StoredSubscription { record, ..Default::default() }))
        };
        Ok(StoredTopic {
            id: TopicId(random_id()),
            layout: Layout::new(count)?,
            sequences: BTreeMap::new(),
            notes: Default::default(),
            subscriptions: self.groups_matching(&name, &properties).map(held).collect(),
            dead_letter_logs: BTreeMap::new(),
            record: TopicRecord { name, attributes, properties },
        })
    }

    /// Starts the topic without waiting for its commit, since all of its own come after.
    fn create(
        &mut self,
        request: CreateTopic,
        ctx: &mut Context<Self>,
        then: impl FnOnce(Result<&LiveTopic>) + 'static,
    ) {
        let topic = match self.plan(request) {
            Ok(topic) if !self.needs_placement(&topic.record.attributes.region) => {
                return then(self.store_and_start(topic));
            }
            Ok(topic) => topic,
            Err(error) => return then(Err(error)),
        };
        let (reply, placed) = Reply::channel();
        let placement = PlacementRecord { region: topic.record.attributes.region.clone() };
        self.commit(vec![Key::placement(&topic.record.name).put(&placement)], reply);
        ctx.wait(placed.into_actor(self).map(|placed, this, _| {
            then(placed.and_then(|()| this.store_and_start(topic)));
        }));
    }

    /// Whether the default region must record that a topic is in this one.
    fn needs_placement(&self, region: &RegionName) -> bool {
        self.keeps_catalogue() && *region != RegionName::default()
    }

    fn store_and_start(&mut self, topic: StoredTopic) -> Result<&LiveTopic> {
        let (name, region) = (topic.record.name.clone(), topic.record.attributes.region.clone());
        let store = Arc::clone(self.store(&region)?);
        let define = |(group, stored): (_, &Result<StoredSubscription>)| {
            Some(Key::definition(topic.id, group).put(stored.as_ref().ok()?.record.as_ref()?))
        };
        let mut changes: Vec<_> = topic.subscriptions.iter().filter_map(define).collect();
        changes.extend([
            Key::settings(topic.id).put(&topic.record),
            Key::layout(topic.id).put(&topic.layout),
        ]);
        commit(&*store, changes, Reply::ignore());
        self.start_topic(topic, region, store);
        self.live(&name)
    }

    /// The commit is queued here, so that it comes before that of a new topic of the same name.
    fn delete(&mut self, name: TopicName, reply: Reply<()>, ctx: &mut Context<Self>) {
        let Some(TopicEntry { region, live: Some(topic) }) = self.topics.remove(&name) else {
            return;
        };
        if region == RegionName::default() && self.keeps_catalogue() {
            topic.store.delete(reply);
            return self.stop_topic(topic);
        }
        let (deleted_reply, deleted) = Reply::channel();
        topic.store.delete(deleted_reply);
        self.stop_topic(topic);
        // The name is free only once the other region can no longer bring the topic back. The
        // Directory goes on meanwhile, so that a stalled disk holds up no other region.
        self.topics.insert(name.clone(), TopicEntry { region: region.clone(), live: None });
        ctx.spawn(deleted.into_actor(self).map(move |deleted, this, _| {
            let is_reserved = |entry: &TopicEntry| entry.region == region && entry.live.is_none();
            if deleted.is_ok() && this.topics.get(&name).is_some_and(is_reserved) {
                this.topics.remove(&name);
                #[cfg(feature = "cluster")]
                if let Some(cluster) = this.cluster() {
                    let unlisted = cluster.unplace(&name, &region);
                    return this
                        .env
                        .spawn(futures_util::FutureExt::map(unlisted, |()| reply.send(deleted)));
                }
                this.commit(vec![Key::placement(&name).delete()], Reply::ignore());
            }
            reply.send(deleted);
        }));
    }

    fn update(&mut self, name: &TopicName, settings: &TopicSettings, done: &Gather) -> Result<()> {
        let LiveTopic { address, record: old, .. } = self.live(name)?;
        let attributes = old.attributes.changed(&settings.attributes)?;
        let properties = changed_properties(&old.properties, &settings.properties)?;
        let record = TopicRecord { name: name.clone(), attributes, properties };

        // A group that the topic now matches holds it from here on, even while offline.
        let matched: Vec<_> = self.groups_matching(name, &old.properties).collect();
        for (group, kind) in
            self.groups_matching(name, &record.properties).filter(|g| !matched.contains(g))
        {
            address.do_send(ToSubscription(
                group.clone(),
                SubscriptionCall::Ensure(kind, done.part()),
            ));
        }
        address.do_send(Call(Configure(record.clone()), done.part()));
        self.announce(name, Some(&old.properties), Some(&record.properties));
        if let Some(TopicEntry { live: Some(live), .. }) = self.topics.get_mut(name) {
            live.record = record;
        }
        Ok(())
    }
}

impl Handler<WithTopic> for Directory {
    type Result = ();

    fn handle(&mut self, WithTopic { name, create, then }: WithTopic, ctx: &mut Context<Self>) {
        let hand_over =
            |topic: Result<&LiveTopic>| then.send(topic.map(|topic| topic.address.clone()));
        let creation = (create && self.env.config.auto_create_topics).then(|| CreateTopic {
            name: name.clone(),
            segments: None,
            settings: TopicSettings::new(),
        });
        self.when_known(name.clone(), creation, ctx, move |this, known, ctx| match known {
            Ok(Some(creation)) if !this.topics.contains_key(&name) => {
                this.create(creation, ctx, hand_over);
            }
            known => hand_over(known.and_then(|_| this.live(&name))),
        });
    }
}

impl Handler<Call<CreateTopic>> for Directory {
    type Result = ();

    fn handle(&mut self, Call(request, reply): Call<CreateTopic>, ctx: &mut Context<Self>) {
        let confirm = |topic: Result<&LiveTopic>| match topic {
            Ok(topic) => topic.store.commit(Vec::new(), reply),
            Err(error) => reply.send(Err(error)),
        };
        self.when_known(request.name.clone(), Some(request), ctx, |this, known, ctx| match known {
            Ok(Some(request)) => this.create(request, ctx, confirm),
            Ok(None) => {}
            Err(error) => confirm(Err(error)),
        });
    }
}

impl Handler<Call<UpdateTopic>> for Directory {
    type Result = ();

    fn handle(
        &mut self,
        Call(UpdateTopic(name, settings), reply): Call<UpdateTopic>,
        ctx: &mut Context<Self>,
    ) {
        self.when_known(name.clone(), None, ctx, move |this, known, _| {
            let done = Gather::new(reply);
            done.part().send(known.and_then(|_| this.update(&name, &settings, &done)));
        });
    }
}

impl Handler<Call<Settings>> for Directory {
    type Result = ();

    fn handle(&mut self, Call(Settings(name), reply): Call<Settings>, ctx: &mut Context<Self>) {
        self.when_known(name.clone(), None, ctx, move |this, known, _| {
            reply.send(known.and_then(|_| this.live(&name)).map(|topic| topic.record.clone()));
        });
    }
}

impl Handler<Call<DeleteTopic>> for Directory {
    type Result = ();

    fn handle(
        &mut self,
        Call(DeleteTopic(name), reply): Call<DeleteTopic>,
        ctx: &mut Context<Self>,
    ) {
        self.when_known(name.clone(), None, ctx, |this, known, ctx| {
            match known.and_then(|_| this.live(&name)) {
                Ok(_) => this.delete(name, reply, ctx),
                Err(error) => reply.send(Err(error)),
            }
        });
    }
}

impl Handler<Call<ListTopics>> for Directory {
    type Result = ();

    fn handle(
        &mut self,
        Call(ListTopics(after, grants), reply): Call<ListTopics>,
        _: &mut Context<Self>,
    ) {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let later = self.topics.range((start, Bound::Unbounded));
        let page = later.filter(|(name, _)| grants.shows(name)).take(NAMES_PER_PAGE);
        reply.send(Ok(page.map(|(name, _)| name.clone()).collect()));
    }
}
