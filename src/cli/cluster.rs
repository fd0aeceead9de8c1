//! `braidmq cluster`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use braidmq::{ClusterConfig, LoadedRegion};
use clap::Subcommand;

use super::Globals;
use super::output::print;
use super::serve::Serve;

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Load a single server's backup into a cluster that has never been started
    Import {
        /// The backup, or a stopped server's data directory
        dir: PathBuf,
        #[command(flatten, next_help_heading = "The settings of the cluster's nodes")]
        node: Serve,
    },
    /// Enter a cluster in an etcd that has lost it, from its bucket; stop every node first
    Rebuild {
        #[command(flatten, next_help_heading = "The settings of the cluster's nodes")]
        node: Serve,
    },
}

impl ClusterCommand {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let loaded = match self {
            Self::Import { dir, node } => cluster_of(&node)?.import(dir).await?,
            Self::Rebuild { node } => cluster_of(&node)?.rebuild().await?,
        };
        let row = |loaded: &LoadedRegion| [loaded.region.clone(), loaded.topics.to_string()];
        globals
            .show(&loaded, |loaded| print::table(["REGION", "TOPICS"], loaded.iter().map(row)))?;
        print::notice("The cluster is ready. Start its nodes with the same settings.");
        Ok(())
    }
}

fn cluster_of(node: &Serve) -> Result<ClusterConfig> {
    let cluster = node.settings()?.config.cluster;
    ensure!(cluster.is_on(), "name the cluster with --etcd and --bucket, or with --config");
    Ok(cluster)
}
