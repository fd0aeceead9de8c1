//! The Directory of a cluster's node. It has only the topics of the regions that the node holds,
//! and asks the cluster about any other name.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::topics::CreateTopic;
use super::{Directory, NamespaceEvent, NamespaceMessage};
use crate::actors::environment::Environment;
use crate::actors::region::Site;
use crate::actors::request::{Call, Gather, Reply, Stop, ask, notices, requests};
use crate::cluster::{Cluster, Host, LONGEST_HOLD, Tenure, between_owners};
use crate::model::attributes::names_region;
use crate::model::error::{Error, Result};
use crate::model::names::{RegionName, TopicName};
use crate::model::namespaces::group_not_found;

/// A topic may be waiting for a commit to a bucket that is away, which only closing the store ends.
const LONGEST_STOP: Duration = Duration::from_secs(2);

struct Serve(Tenure);
struct Release(RegionName);
struct ClusterChanged;

requests!(Release => ());
notices!(Serve, ClusterChanged);

type Then = Box<dyn FnOnce(&mut Directory, Result<()>, &mut Context<Directory>)>;

pub struct Clustered {
    pub cluster: Arc<Cluster>,
    /// The requests for each name that is being looked up, in order. Others go on meanwhile.
    waiting: BTreeMap<TopicName, VecDeque<Waiting>>,
    /// The namespaces that watchers were last told are cut off.
    pub cut_off: BTreeSet<String>,
}

struct Waiting {
    /// Where it would create the topic.
    wanted: Option<RegionName>,
    deadline: Instant,
    then: Then,
}

struct DirectoryHost(Addr<Directory>, Arc<Environment>);

impl Host for DirectoryHost {
    fn serve(&self, tenure: Tenure) {
        self.0.do_send(Serve(tenure));
    }

    fn release(&self, region: RegionName) -> BoxFuture<'static, ()> {
        let closed = ask(&self.0, Release(region.clone()));
        let report = move |error| tracing::warn!(%region, %error, "a region did not close cleanly");
        closed.map(|closed| closed.unwrap_or_else(report)).boxed()
    }

    fn fail(&self, error: Error) {
        self.1.fail(error);
    }
}

impl Directory {
    pub fn launch_in(env: &Arc<Environment>, cluster: &Arc<Cluster>) -> Addr<Self> {
        let address = Self::start(env, None, |directory| {
            let (cluster, waiting, cut_off) =
                (Arc::clone(cluster), BTreeMap::new(), BTreeSet::new());
            directory.clustered = Some(Clustered { cluster, waiting, cut_off });
        });
        let told = address.clone();
        cluster.follow_changes(move || told.do_send(ClusterChanged));
        cluster.start(Arc::new(DirectoryHost(address.clone(), Arc::clone(env))));
        address
    }

    pub(super) fn cluster(&self) -> Option<Arc<Cluster>> {
        self.clustered.as_ref().map(|clustered| Arc::clone(&clustered.cluster))
    }

    /// Whether a request for this name has to wait for the cluster.
    pub(super) fn must_look_up(&self, name: &TopicName) -> bool {
        let is_unknown =
            |c: &Clustered| c.waiting.contains_key(name) || !self.topics.contains_key(name);
        self.clustered.as_ref().is_some_and(is_unknown)
    }

    /// Settles the region of a topic that may have to be created.
    pub(super) fn choose_region(&self, request: &mut CreateTopic) -> Result<RegionName> {
        let (attributes, defaults) =
            (&mut request.settings.attributes, &self.env.config.topic_defaults);
        if let Some(cluster) =
            self.cluster().filter(|_| !names_region(attributes) && !names_region(defaults))
        {
            attributes.push(("region".into(), cluster.auto_region(&request.name).to_string()));
        }
        Ok(self.env.default_attributes.for_new_topic(request.segments, attributes)?.0.region)
    }

    /// Calls `then` once this node has the topic or may create it, or with the reason why not.
    pub(super) fn look_up(
        &mut self,
        name: TopicName,
        wanted: Option<RegionName>,
        ctx: &mut Context<Self>,
        then: Then,
    ) {
        let Some(clustered) = &mut self.clustered else { return };
        let queue = clustered.waiting.entry(name.clone()).or_default();
        queue.push_back(Waiting { wanted, deadline: Instant::now() + LONGEST_HOLD, then });
        if queue.len() == 1 {
            self.go_on(name, ctx);
        }
    }

    /// Takes up the cluster's groups, and tells watchers what has changed for them.
    pub(super) fn follow_cluster(&mut self) {
        let Some(Clustered { cluster, cut_off, .. }) = &mut self.clustered else { return };
        self.groups = cluster.groups();
        let ended =
            self.watchers.extract_if(.., |_, watcher| !self.groups.contains_key(&watcher.group));
        for (id, watcher) in ended {
            let ended = NamespaceEvent::Ended(group_not_found(&watcher.group));
            watcher.connection.do_send(NamespaceMessage(id, ended));
        }
        let now = cluster.namespaces_cut_off();
        if std::mem::replace(cut_off, now.clone()) != now {
            self.announce_outages(&self.watchers);
        }
    }

    fn first_waiting(&self, name: &TopicName) -> Option<&Waiting> {
        self.clustered.as_ref()?.waiting.get(name)?.front()
    }

    fn answer_first(&mut self, name: &TopicName, outcome: Result<()>, ctx: &mut Context<Self>) {
        let Some(Clustered { waiting, .. }) = &mut self.clustered else { return };
        let first = waiting.get_mut(name).and_then(VecDeque::pop_front);
        if waiting.get(name).is_some_and(VecDeque::is_empty) {
            waiting.remove(name);
        }
        first.into_iter().for_each(|first| (first.then)(self, outcome.clone(), ctx));
    }

    /// Answers the requests that need nothing more, and starts on the first that does.
    fn go_on(&mut self, name: TopicName, ctx: &mut Context<Self>) {
        while self.first_waiting(&name).is_some() && self.topics.contains_key(&name) {
            self.answer_first(&name, Ok(()), ctx);
        }
        let Some((first, cluster)) = self.first_waiting(&name).zip(self.cluster()) else { return };
        let (topic, wanted, deadline) = (name.clone(), first.wanted.clone(), first.deadline);
        let locating = async move { cluster.locate(&topic, wanted.as_ref(), deadline).await };
        ctx.spawn(locating.into_actor(self).map(|located, this, ctx| {
            match located.and_then(|region| this.check_absent(&name, region)) {
                Ok(Some(region)) => return this.place(name, region, ctx),
                outcome => this.answer_first(&name, outcome.map(drop), ctx),
            }
            this.go_on(name, ctx);
        }));
    }

    /// The cluster says that `region` is this node's. Gives it back if the topic is to be created.
    fn check_absent(&self, name: &TopicName, region: RegionName) -> Result<Option<RegionName>> {
        if self.topics.contains_key(name) {
            return Ok(None);
        }
        if !self.regions.contains_key(&region) {
            return Err(between_owners(name));
        }
        self.store(&region)?;
        let wanted = self.first_waiting(name).and_then(|first| first.wanted.as_ref());
        if wanted == Some(&region) {
            return Ok(Some(region));
        }
        self.cluster().inspect(|cluster| drop(cluster.unplace(name, &region)));
        Err(if wanted.is_some() { between_owners(name) } else { name.not_found() })
    }

    fn place(&mut self, name: TopicName, region: RegionName, ctx: &mut Context<Self>) {
        let (Some(cluster), Ok(store)) = (self.cluster(), self.store(&region).cloned()) else {
            return;
        };
        let (placer, topic, target) = (Arc::clone(&cluster), name.clone(), region.clone());
        let placing = async move { placer.place(&topic, &target).await };
        ctx.spawn(placing.into_actor(self).map(move |placed, this, ctx| {
            // A recovery in between would have taken the entry for a stale one.
            let is_same = this.store(&region).is_ok_and(|now| Arc::ptr_eq(now, &store));
            let outcome = if is_same { placed } else { Err(between_owners(&name)) };
            this.follow_cluster();
            this.answer_first(&name, outcome, ctx);
            if is_same && !this.topics.contains_key(&name) {
                drop(cluster.unplace(&name, &region));
            }
            this.go_on(name, ctx);
        }));
    }
}

impl Handler<Serve> for Directory {
    type Result = ();

    fn handle(&mut self, Serve(tenure): Serve, _: &mut Context<Self>) {
        let nobody = Gather::new(Reply::ignore());
        self.start_site(tenure.region.clone(), Site::Leased(tenure), nobody);
    }
}

impl Handler<Call<Release>> for Directory {
    type Result = ();

    /// Topics hand over their last commits before the store closes.
    fn handle(&mut self, Call(Release(region), reply): Call<Release>, _: &mut Context<Self>) {
        self.follow_cluster();
        self.interrupt_watchers(&region);
        let own = self.topics.extract_if(.., |_, topic| topic.region == region);
        let live: Vec<_> = own.filter_map(|(_, topic)| topic.live).collect();
        let stopping: Vec<_> = live.iter().map(|topic| ask(&topic.address, Stop)).collect();
        let Some(entry) = self.regions.remove(&region) else { return reply.send(Ok(())) };
        self.env.spawn(async move {
            let _ = timeout(LONGEST_STOP, futures_util::future::join_all(stopping)).await;
            entry.address.do_send(Call(Stop, reply));
        });
    }
}

impl Handler<ClusterChanged> for Directory {
    type Result = ();

    fn handle(&mut self, _: ClusterChanged, _: &mut Context<Self>) {
        self.follow_cluster();
    }
}
