//! The broker's operations as plain calls. Every protocol translates to these.

#[cfg(feature = "cluster")]
mod clustered;
mod dead_letters;
mod describe;
mod explain;
mod fetch;
#[cfg(feature = "http")]
pub mod probes;
pub mod survey;
#[cfg(feature = "pulsar")]
pub mod watching;

use std::sync::Arc;

use actix::{Addr, Handler};
use tokio::sync::watch;

use super::coordinator::{Disposal, SubscriptionCall};
use super::directory::{
    CheckKind, CreateRegion, CreateTopic, DeleteGroup, DeleteTopic, Directory, DropRegion,
    ListRegions, ListTopics, Settings, UpdateTopic, WithTopic,
};
use super::environment::Environment;
use super::request::{Call, Reply, Request, Stop, ask};
use super::retention::{Subscriptions, Trim, resolve};
use super::topic::{ToSubscription, Topic, TopicView, View};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::grants::Grants;
use crate::model::info::RegionInfo;
use crate::model::layout::Reshape;
use crate::model::names::{Label, Namespace, RegionName, SubscriptionName, TopicName};
use crate::model::namespaces::Follower;
use crate::protocol::native::{AdminAnswer, AdminRequest, ClusterWelcome, NAMES_PER_PAGE, Nodes};
use crate::storage::{DataDir, Wal};

#[derive(Clone)]
pub struct Service {
    pub(super) env: Arc<Environment>,
    pub(super) directory: Addr<Directory>,
    ground: Arc<Ground>,
    survey: Arc<survey::Kept>,
}

/// What the stores need, held until the last of their users is gone.
enum Ground {
    Disk {
        _lock: Arc<DataDir>,
    },
    #[cfg(feature = "cluster")]
    Cluster {
        cluster: Arc<crate::cluster::Cluster>,
        _threads: crate::cluster::Threads,
    },
}

impl Service {
    /// Locks the data directory and recovers its regions.
    pub async fn start(env: Arc<Environment>) -> Result<Self> {
        let (disk, path) = (Arc::clone(&env.config.disk), env.config.data_dir.clone());
        let failed =
            |cause: &dyn std::fmt::Display| Error::new(ErrorKind::Startup, cause.to_string());
        let data_dir = DataDir::open(Arc::clone(&disk), &path).map_err(|cause| failed(&cause))?;
        let default = data_dir.region_path(RegionName::default().as_str());
        Wal::create(disk, &default, env.config.wal_options()).map_err(|cause| failed(&cause))?;

        let (reply, ready) = Reply::channel();
        let data_dir = Arc::new(data_dir);
        let directory = Directory::launch(&env, Arc::clone(&data_dir), reply);
        let ground = Arc::new(Ground::Disk { _lock: data_dir });
        let service = Self { env, directory, ground, survey: Arc::default() };
        match ready.await {
            Ok(()) => Ok(service),
            Err(cause) => {
                let _ = service.stop().await;
                Err(failed(&cause))
            }
        }
    }

    /// Gives a node's regions to the others, and goes on sending clients there.
    pub async fn hand_over(&self) {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster() {
            cluster.leave().await;
        }
    }

    /// Commits what the actors have taken in, and closes the stores.
    pub async fn stop(&self) -> Result<()> {
        self.hand_over().await;
        ask(&self.directory, Stop).await
    }

    #[cfg(feature = "http")]
    pub fn config(&self) -> &super::Config {
        &self.env.config
    }

    /// Those that this server has, which in a cluster are not all.
    pub async fn regions(&self) -> Result<Vec<RegionInfo>> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster() {
            let is_own = |region: &RegionInfo| region.node.as_ref() == Some(&cluster.own().name);
            return Ok(cluster.regions().into_iter().filter(is_own).collect());
        }
        ask(&self.directory, ListRegions).await
    }

    /// The request is already permitted. `grants` only narrow listings.
    pub async fn administer(
        &self,
        request: AdminRequest,
        grants: Arc<Grants>,
    ) -> Result<AdminAnswer> {
        use AdminRequest as R;
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster()
            && let Some(answer) = clustered::administer(cluster, &request, &grants).await?
        {
            return Ok(answer);
        }
        let (directory, topic_name) = (&self.directory, TopicName::parse);
        match request {
            R::ListTopics { after } => {
                let after = after.as_deref().map(topic_name).transpose()?;
                let names = ask(directory, ListTopics(after, grants)).await?;
                return Ok(AdminAnswer::Names(names.iter().map(ToString::to_string).collect()));
            }
            R::DescribeTopic { topic } => {
                let topic = topic_name(&topic)?;
                let (record, view) =
                    (ask(directory, Settings(topic.clone())).await?, self.view(topic).await?);
                return describe::topic(record, &view, self.node_name())
                    .await
                    .map(AdminAnswer::Topic);
            }
            R::Locate { topic, position } => {
                let view = self.view(topic_name(&topic)?).await?;
                return resolve(&view.store, &view.layout(), position)
                    .await
                    .map(AdminAnswer::Checkpoint);
            }
            R::ListNotes { topic, prefix } => {
                let view = self.view(topic_name(&topic)?).await?;
                return view.store.notes(&prefix).await.map(AdminAnswer::Notes);
            }
            R::GetSerials { topic, producer } => {
                let view = self.view(topic_name(&topic)?).await?;
                let serials = view.store.serials(&Label::parse(&producer)?).await;
                return serials.map(AdminAnswer::Serials);
            }
            R::ListSubscriptions { topic, after } => {
                let names =
                    ask(&self.view(topic_name(&topic)?).await?.retention, Subscriptions).await?;
                let later = names
                    .iter()
                    .map(ToString::to_string)
                    .filter(|name| Some(name) > after.as_ref());
                return Ok(AdminAnswer::Names(later.take(NAMES_PER_PAGE).collect()));
            }
            R::DescribeSubscription { topic, subscription } => {
                let view = self
                    .ask_subscription(&topic, &subscription, SubscriptionCall::Describe)
                    .await?;
                return describe::subscription(subscription, view, &self.env)
                    .await
                    .map(AdminAnswer::Subscription);
            }
            R::GetOldestUnackedSegment { topic, subscription } => {
                let view = self
                    .ask_subscription(&topic, &subscription, SubscriptionCall::Describe)
                    .await?;
                return Ok(AdminAnswer::Segment(describe::oldest_unacked_segment(&view)));
            }
            R::ExplainSubscription { topic, subscription } => {
                return self.explain(&topic, subscription).await.map(AdminAnswer::Explanation);
            }
            R::RedriveDeadLetters { topic, subscription } => {
                return self.dispose(&topic, &subscription, Disposal::Redrive).await;
            }
            R::PurgeDeadLetters { topic, subscription } => {
                return self.dispose(&topic, &subscription, Disposal::Purge).await;
            }
            R::Survey(selection) => {
                return self.overview(&selection, &grants).await.map(AdminAnswer::Overview);
            }
            R::MeasureTopic { topic } => {
                return self.topic_stats(topic_name(&topic)?).await.map(AdminAnswer::TopicStats);
            }
            R::ListNodes {} => return Ok(AdminAnswer::Nodes(Vec::new())),
            R::ListRegions {} => {
                return self.regions().await.map(AdminAnswer::Regions);
            }

            R::CreateTopic { topic, segments, settings } => {
                ask(directory, CreateTopic { name: topic_name(&topic)?, segments, settings }).await
            }
            R::EnsureTopic { topic } => {
                let (reply, opened) = Reply::channel();
                self.open_topic(topic_name(&topic)?, true, reply);
                opened.await.map(drop)
            }
            R::SetSerials { topic, producer, until, may_lower } => {
                let (view, now_ms) =
                    (self.view(topic_name(&topic)?).await?, self.env.config.clock.now_ms());
                let serials = (Label::parse(&producer)?, until);
                // One segment's batches raise every floor, so its producers wait for no second sync.
                let is_whole =
                    view.layout().active().len() == 1 && view.store.has_serials(&serials);
                match is_whole && !may_lower {
                    true => Ok(()),
                    false => view.store.set_serials(serials, may_lower, now_ms).await,
                }
            }
            R::PutNote { topic, name, value, replaces } => {
                let view = self.view(topic_name(&topic)?).await?;
                view.store.put_note(Label::parse(&name)?, value, replaces).await
            }
            R::UpdateTopic { topic, settings } => {
                ask(directory, UpdateTopic(topic_name(&topic)?, settings)).await
            }
            R::Split { topic, segment } => {
                self.ask_topic(topic_name(&topic)?, Reshape::Split(segment)).await
            }
            R::Merge { topic, segments: (a, b) } => {
                self.ask_topic(topic_name(&topic)?, Reshape::Merge(a, b)).await
            }
            R::TrimTopic { topic } => {
                ask(&self.view(topic_name(&topic)?).await?.retention, Trim).await
            }
            R::DeleteTopic { topic } => ask(directory, DeleteTopic(topic_name(&topic)?)).await,
            R::SeekSubscription { topic, subscription, to } => {
                self.ask_subscription(&topic, &subscription, |reply| {
                    SubscriptionCall::Seek(to, reply)
                })
                .await
            }
            R::PauseSubscription { topic, subscription, paused } => {
                self.ask_subscription(&topic, &subscription, |reply| {
                    SubscriptionCall::Pause(paused, reply)
                })
                .await
            }
            R::DeleteSubscription { topic, subscription } => {
                self.ask_subscription(&topic, &subscription, SubscriptionCall::Delete).await
            }
            R::DeleteNamespaceSubscription { namespace, subscription } => {
                let group =
                    (Namespace::parse(&namespace)?, SubscriptionName::parse(&subscription)?);
                ask(directory, DeleteGroup(group)).await
            }
            R::CreateRegion { region, dir } => {
                ask(directory, CreateRegion(RegionName::parse(&region)?, dir.map(Into::into))).await
            }
            R::DropRegion { region } => {
                ask(directory, DropRegion(RegionName::parse(&region)?)).await
            }
        }
        .map(|()| AdminAnswer::Done {})
    }

    /// What a cluster's node tells a new client, and the later lists of nodes.
    pub(super) fn welcome(&self) -> Option<(ClusterWelcome, watch::Receiver<Nodes>)> {
        cfg_select! {
            feature = "cluster" => self.cluster().map(|cluster| cluster.welcome()),
            _ => None,
        }
    }

    fn node_name(&self) -> Option<String> {
        cfg_select! {
            feature = "cluster" => self.cluster().map(|cluster| cluster.own().name.clone()),
            _ => None,
        }
    }

    /// What comes before a namespace consumer's watch. Its kind is checked first, so that a
    /// consumer of the wrong one leaves no subscription on other topics.
    pub(super) fn admit_follower(
        &self,
        follower: Follower,
    ) -> impl Future<Output = Result<()>> + use<> {
        let this = self.clone();
        async move {
            if follower.may_create {
                ask(&this.directory, CheckKind(follower.clone())).await?;
            }
            #[cfg(feature = "cluster")]
            if let Some(cluster) = this.cluster() {
                cluster.join_group(&follower).await?;
            }
            Ok(())
        }
    }

    /// A topic for a producer, answered only once the topic is durable.
    pub(super) fn open_topic(&self, name: TopicName, create: bool, reply: Reply<TopicView>) {
        let confirm = |view: Result<TopicView>| match view {
            Ok(view) => Arc::clone(&view.store).commit(Vec::new(), reply.with(view)),
            Err(error) => reply.send(Err(error)),
        };
        self.to_topic(name, create, Call(View, Reply::new(confirm)));
    }

    pub(super) fn to_subscription(
        &self,
        (topic, create): (TopicName, bool),
        subscription: SubscriptionName,
        call: SubscriptionCall,
    ) {
        let is_node = self.is_node();
        let then = Reply::new(move |topic: Result<Addr<Topic>>| match topic {
            // While this waited for the region, its consumer may have come and gone on another node.
            Ok(_) if is_node && call.has_lost_its_client() => {
                call.refuse(Error::unavailable("the connection was lost"));
            }
            Ok(topic) => topic.do_send(ToSubscription(subscription, call)),
            Err(error) => call.refuse(error),
        });
        self.directory.do_send(WithTopic { name: topic, create, then });
    }

    /// Whether this server is one of a cluster.
    pub fn is_node(&self) -> bool {
        !matches!(*self.ground, Ground::Disk { .. })
    }

    async fn view(&self, name: TopicName) -> Result<TopicView> {
        self.ask_topic(name, View).await
    }

    async fn ask_topic<R: Request>(&self, name: TopicName, request: R) -> Result<R::Answer>
    where
        Topic: Handler<Call<R>>,
    {
        let (reply, answer) = Reply::channel();
        self.to_topic(name, false, Call(request, reply));
        answer.await
    }

    fn to_topic<R: Request>(&self, name: TopicName, create: bool, call: Call<R>)
    where
        Topic: Handler<Call<R>>,
    {
        let then = Reply::new(|topic: Result<Addr<Topic>>| match topic {
            Ok(topic) => topic.do_send(call),
            Err(error) => call.1.send(Err(error)),
        });
        self.directory.do_send(WithTopic { name, create, then });
    }

    async fn ask_subscription<T: Send + 'static>(
        &self,
        topic: &str,
        subscription: &str,
        call: impl FnOnce(Reply<T>) -> SubscriptionCall,
    ) -> Result<T> {
        let (topic, subscription) =
            (TopicName::parse(topic)?, SubscriptionName::parse(subscription)?);
        let (reply, answer) = Reply::channel();
        self.to_subscription((topic, false), subscription, call(reply));
        answer.await
    }
}
