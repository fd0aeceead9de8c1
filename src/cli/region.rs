//! `braidmq region`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use braidmq::RegionInfo;
use clap::Subcommand;

use super::Globals;
use super::confirm::Confirm;
use super::output::print;

#[derive(Subcommand)]
pub enum RegionCommand {
    /// Create a region; place topics in it with `--set region=NAME`
    Create {
        name: String,
        /// An empty or missing directory for its files, such as one on another disk
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// List the regions and their health
    List,
    /// Delete a region with all its topics
    Drop {
        name: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

impl RegionCommand {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        match self {
            Self::Create { name, dir } => {
                let dir = dir.as_deref().map(absolute).transpose()?;
                globals.connect().await?.admin().create_region(&name, dir.as_deref()).await?;
                globals.done(&format!("Created region {name}."))
            }
            Self::List => {
                let regions = globals.connect().await?.admin().regions().await?;
                let is_cluster = regions.iter().any(|region| region.node.is_some());
                let headings =
                    ["REGION", "TOPICS", "HEALTH", if is_cluster { "NODE" } else { "DIRECTORY" }];
                let row = |region: &RegionInfo| row(region, is_cluster);
                globals.show(&regions, |regions| print::table(headings, regions.iter().map(row)))
            }
            Self::Drop { name, confirm } => {
                confirm.ask(&format!("delete region {name} with all its topics"))?;
                globals.connect().await?.admin().drop_region(&name).await?;
                globals.done(&format!("Dropped region {name}."))
            }
        }
    }
}

/// The server has its own working directory.
fn absolute(dir: &Path) -> Result<String> {
    let dir = std::path::absolute(dir).context("cannot resolve --dir")?;
    dir.to_str().map(String::from).context("--dir must be valid UTF-8")
}

fn row(region: &RegionInfo, is_cluster: bool) -> [String; 4] {
    let health = match &region.fault {
        Some(fault) => format!("failed: {fault}"),
        None if region.disk_full => "disk full".into(),
        None => "healthy".into(),
    };
    let place =
        if is_cluster { region.node.clone().unwrap_or_default() } else { region.dir.clone() };
    [region.name.clone(), region.topics.to_string(), health, place]
}
