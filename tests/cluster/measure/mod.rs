//! The cluster's figures, as Markdown tables. Nodes have their default settings.

mod requests;
mod resuming;
mod speed;

use crate::harness::Cluster;

/// Three nodes that reach the object store at `endpoint`, or else with nothing in between.
async fn start(endpoint: Option<String>) -> Cluster {
    let cluster = Cluster::prepare().await;
    cluster.set("etcd", cluster.etcd.url());
    cluster.set("s3-endpoint", endpoint.unwrap_or(format!("http://{}", cluster.bucket.address)));
    cluster.boot_three().await;
    cluster
}

fn heading(columns: &[&str]) {
    println!("\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn quantile(samples: &[f64], part: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * part).round() as usize]
}

/// Bytes that no compression shortens.
fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::fill(&mut bytes);
    bytes
}
