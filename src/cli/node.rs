//! `braidmq node`.

use anyhow::Result;
use braidmq::NodeInfo;
use clap::Subcommand;

use super::Globals;
use super::output::print;

#[derive(Subcommand)]
pub enum NodeCommand {
    /// List the nodes, with their regions and addresses
    List,
}

impl NodeCommand {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let admin = globals.connect().await?.admin();
        let (nodes, regions) = tokio::try_join!(admin.nodes(), admin.regions())?;
        if nodes.is_empty() {
            print::notice("This is a single server, and no node of a cluster.");
        }
        let row = |node: &NodeInfo| {
            let own = regions.iter().filter(|region| region.node.as_ref() == Some(&node.name));
            let address = |url: &Option<String>| url.clone().unwrap_or_else(|| "off".into());
            [
                node.name.clone(),
                node.fault.clone().unwrap_or_else(|| "healthy".into()),
                own.clone().count().to_string(),
                own.map(|region| region.topics).sum::<u64>().to_string(),
                address(&node.pulsar_url),
                address(&node.http_url),
            ]
        };
        let headings = ["NODE", "HEALTH", "REGIONS", "TOPICS", "PULSAR", "HTTP"];
        globals.show(&nodes, |nodes| print::table(headings, nodes.iter().map(row)))
    }
}
