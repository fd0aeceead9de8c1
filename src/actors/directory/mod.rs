//! The Directory actor: knows every topic's name and region, and who follows each namespace.

mod backup;
mod census;
#[cfg(feature = "cluster")]
mod clustered;
#[cfg(feature = "pulsar")]
mod matching;
mod namespaces;
mod regions;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, ActorContext, Addr, Context, Handler};

pub use self::backup::TakeBackup;
#[cfg(feature = "http")]
pub use self::census::LiveStores;
pub use self::census::LiveTopics;
#[cfg(feature = "pulsar")]
pub use self::matching::Matching;
use self::namespaces::Watcher;
pub use self::namespaces::{
    CheckKind, DeleteGroup, NamespaceEvent, NamespaceMessage, Unwatch, Watch,
};
use self::regions::RegionEntry;
pub use self::regions::{CreateRegion, DropRegion, ListRegions};
pub use self::topics::{CreateTopic, DeleteTopic, ListTopics, Settings, UpdateTopic, WithTopic};
use super::environment::{Environment, mailbox};
use super::records::TopicRecord;
use super::request::{Call, Gather, Reply, Stop, ask};
use super::topic::{Topic, TopicStore};
use crate::model::names::{RegionName, TopicName};
use crate::model::namespaces::Groups;
use crate::storage::DataDir;

struct TopicEntry {
    region: RegionName,
    /// `None` while its region is down.
    live: Option<LiveTopic>,
}

struct LiveTopic {
    address: Addr<Topic>,
    store: Arc<TopicStore>,
    record: TopicRecord,
}

pub struct Directory {
    env: Arc<Environment>,
    address: Addr<Self>,
    /// `None` on a cluster's node.
    data_dir: Option<Arc<DataDir>>,
    #[cfg(feature = "cluster")]
    clustered: Option<clustered::Clustered>,
    regions: BTreeMap<RegionName, RegionEntry>,
    topics: BTreeMap<TopicName, TopicEntry>,
    groups: Arc<Groups>,
    watchers: BTreeMap<u64, Watcher>,
    /// By namespace: told when one of its topics comes, goes or changes.
    signals: BTreeMap<String, tokio::sync::watch::Sender<()>>,
}

impl Directory {
    /// Answers `ready` once every region has had one try at recovery. Only the default region's
    /// failure is an error.
    pub fn launch(env: &Arc<Environment>, data_dir: Arc<DataDir>, ready: Reply<()>) -> Addr<Self> {
        Self::start(env, Some(data_dir), |directory| {
            directory.start_region(RegionName::default(), None, Gather::new(ready));
        })
    }

    fn start(
        env: &Arc<Environment>,
        data_dir: Option<Arc<DataDir>>,
        set_up: impl FnOnce(&mut Self),
    ) -> Addr<Self> {
        let (address, inbox) = mailbox();
        let (regions, topics, groups, watchers, signals) = Default::default();
        let mut directory = Self {
            env: Arc::clone(env),
            address: address.clone(),
            data_dir,
            #[cfg(feature = "cluster")]
            clustered: None,
            regions,
            topics,
            groups,
            watchers,
            signals,
        };
        set_up(&mut directory);
        env.start(inbox, directory);
        address
    }

    /// Whether its default region lists the other regions, the topics in them, and the groups.
    fn keeps_catalogue(&self) -> bool {
        self.data_dir.is_some()
    }
}

impl Actor for Directory {
    type Context = Context<Self>;
}

impl Handler<Call<Stop>> for Directory {
    type Result = ();

    /// Topics hand over their last commits before the stores close.
    fn handle(&mut self, Call(Stop, reply): Call<Stop>, ctx: &mut Context<Self>) {
        let topics = self.topics.values().filter_map(|topic| topic.live.as_ref());
        let topics: Vec<_> = topics.map(|topic| ask(&topic.address, Stop)).collect();
        let regions: Vec<_> = self.regions.values().map(|region| region.address.clone()).collect();
        self.env.spawn(async move {
            futures_util::future::join_all(topics).await;
            let closed = Gather::new(reply);
            regions.iter().for_each(|region| region.do_send(Call(Stop, closed.part())));
        });
        ctx.stop();
    }
}
