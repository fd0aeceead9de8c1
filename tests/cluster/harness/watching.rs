//! Who owns which region, as the nodes tell it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Cluster, Node, PATIENCE, insist};

/// Each region's node, by their names.
pub type Owners = BTreeMap<String, String>;

impl Cluster {
    /// Waits until the live nodes serve every region, and none has two more than another.
    pub async fn balanced(&self) -> Owners {
        self.owned("the regions are even", self.live().next().unwrap(), |owners| {
            let count = |node: &Node| owners.values().filter(|name| **name == node.name).count();
            let counts: Vec<_> = self.live().map(count).collect();
            counts.iter().sum::<usize>() == owners.len()
                && counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1
        })
        .await
    }

    /// Waits until others serve every region.
    pub async fn taken_from(&self, node: &Node) -> Owners {
        let what = format!("{} has no region", node.name);
        self.owned(&what, self.other_than(node), |owners| {
            owners.values().all(|name| *name != node.name)
        })
        .await
    }

    /// Waits until live nodes serve every region, and gives the one with `topic`.
    pub async fn owner(&self, topic: &str) -> &Node {
        let admin = self.client().await.admin();
        let region = &insist(async || admin.topic(topic).await).await.attributes["region"];
        let live = |name: &String| self.live().find(|node| node.name == *name);
        let all_live = |owners: &Owners| owners.values().all(|name| live(name).is_some());
        let owners = self.owned("all is served", self.live().next().unwrap(), all_live).await;
        live(&owners[region]).unwrap()
    }

    /// Kills the node that has `topic`, and waits for the takeover.
    pub async fn fail_over(&self, topic: &str) -> &Node {
        let owner = self.owner(topic).await;
        owner.kill();
        self.taken_from(owner).await;
        owner
    }

    async fn owned(&self, what: &str, asked: &Node, holds: impl Fn(&Owners) -> bool) -> Owners {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.live().for_each(Node::assert_runs);
            // An answer may wait on a frozen node, when the next one would not.
            let dialling = self.dial(self.url(asked)).request_timeout(Duration::from_secs(2));
            let regions = async { dialling.await?.admin().regions().await }.await;
            let owners = regions.iter().flatten().map(|region| {
                Some((region.name.clone(), region.node.clone().filter(|_| region.fault.is_none())?))
            });
            match owners.collect::<Option<Owners>>() {
                Some(owners) if !owners.is_empty() && holds(&owners) => return owners,
                _ => assert!(
                    Instant::now() < deadline,
                    "timed out waiting until {what}: {regions:#?}"
                ),
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}
