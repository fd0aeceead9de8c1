//! A backup shows one instant of a broker that goes on working.

use std::cell::Cell;
use std::path::Path;

use braidmq::simulation::Disk;
use braidmq::{Broker, ErrorKind, RegionCheck, TopicSettings};
use tempfile::tempdir;

use super::config_in;
use crate::support::*;

/// Each number is confirmed in these topics in turn. Their regions' names sort in neither this
/// order nor its reverse, so snapshots that were taken one after another would show.
const STAGES: [(&str, &str); 3] = [("first", "default"), ("second", "hot"), ("third", "cold")];
const BACKUPS: usize = 6;
const MOST_ROUNDS: u64 = 200_000;

fn in_region(region: &str) -> TopicSettings {
    TopicSettings::new().attribute("region", region)
}

async fn restore(dir: &Path) -> Broker {
    let config = config_in(dir);
    let checks = config.check_data().unwrap();
    assert!(checks.iter().all(RegionCheck::is_sound), "{checks:?}");
    Broker::start(config).await.unwrap()
}

#[tokio::test]
async fn a_backup_under_load_shows_one_instant_of_every_region() {
    let server = Server::start().await;
    let (admin, client) = (server.admin(), server.broker().client());
    admin.create_region("hot", None).await.unwrap();
    admin.create_region("cold", Some("/other-disk/cold")).await.unwrap();
    let mut producers = Vec::new();
    for (topic, region) in STAGES {
        admin.create_topic(topic, 2, in_region(region)).await.unwrap();
        producers.push(client.producer(topic).await.unwrap());
    }
    // Its data dies at once, so the stages' batches are moved out of the files that they share.
    let no_window = in_region("default").attribute("retention.bytes", 1);
    admin.create_topic("passing", 1, no_window).await.unwrap();
    let passing = client.producer("passing").await.unwrap();
    let mut consumer = client.stream_consumer("first", "billing").await.unwrap();

    let (done, is_over) = (Cell::new(0), Cell::new(false));
    let load = async {
        for round in (0..MOST_ROUNDS).take_while(|_| !is_over.get()) {
            for producer in &producers {
                producer.send(numbered(round, 8)).await.unwrap();
            }
            let message = consumer.receive().await.unwrap();
            consumer.ack_cumulative(&message).await.unwrap();
            passing.send(numbered(round, 1).header("padding", "x".repeat(60_000))).await.unwrap();
            done.set(round + 1);
            if round == 50 {
                admin.split("first", 0).await.unwrap();
            }
        }
    };
    let (dir, remote) = (tempdir().unwrap(), server.client().await.admin());
    let backups = async {
        let mut confirmed = Vec::new();
        for number in 0..BACKUPS {
            let due = done.get() + 25;
            eventually("the load goes on", async || done.get() >= due).await;
            if number == BACKUPS - 1 {
                let files = || server.disk.list(Path::new("/data/regions/default")).unwrap();
                let has_pack = async || files().iter().any(|name| name.ends_with(".pack.index"));
                eventually("the load has made a move", has_pack).await;
            }
            confirmed.push(done.get());
            remote.backup(dir.path().join(number.to_string()), drop).await.unwrap();
        }
        is_over.set(true);
        confirmed
    };
    let ((), confirmed) = tokio::join!(load, backups);

    let mut has_packs = false;
    for (number, confirmed) in confirmed.into_iter().enumerate() {
        let dir = dir.path().join(number.to_string());
        let mut files = std::fs::read_dir(dir.join("regions/default")).unwrap();
        has_packs |= files.any(|file| file.unwrap().path().extension() == Some("pack".as_ref()));
        let restored = restore(&dir).await;
        let client = restored.client();
        let mut counts = Vec::new();
        for (topic, _) in STAGES {
            let messages = read_all(&client, topic).await;
            assert_complete_in_key_order(&messages, 0..messages.len() as u64);
            counts.push(messages.len() as u64);
        }
        let backlog = client.admin().subscription("first", "billing").await.unwrap().backlog;
        counts.push(counts[0] - backlog);
        assert!(counts.is_sorted_by(|a, b| a >= b) && counts[0] <= counts[3] + 1, "{counts:?}");
        assert!(counts[3] >= confirmed, "{counts:?} lacks some of {confirmed}");

        let regions = client.admin().regions().await.unwrap();
        assert!(regions.iter().all(|region| Path::new(&region.dir).starts_with(&dir)));
        client.producer("third").await.unwrap().send(numbered(0, 1)).await.unwrap();
        restored.shutdown().await.unwrap();
    }
    assert!(has_packs, "the load made no move");
}

#[tokio::test]
async fn an_interrupted_backup_is_never_taken_for_data_and_keeps_no_space() {
    let server = Server::start().await;
    let producer = server.broker().client().producer("orders").await.unwrap();
    for number in 0..40 {
        producer.send(numbered(number, 1).header("padding", "x".repeat(300_000))).await.unwrap();
    }
    let (dir, admin) = (tempdir().unwrap(), server.client().await.admin());
    let error = admin.backup(&dir, |_| server.proxy.cut()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");

    let config = config_in(dir.path());
    for error in [config.check_data().unwrap_err(), Broker::start(config).await.unwrap_err()] {
        assert!(error.to_string().contains("backup that was interrupted"), "{error}");
    }
    let error = admin.backup(&dir, drop).await.unwrap_err();
    assert!(error.to_string().contains("not empty"), "{error}");

    server.admin().delete_topic("orders").await.unwrap();
    eventually("the space returns", async || server.disk.used() < 5 << 20).await;
}

#[tokio::test]
async fn a_backup_is_refused_while_a_region_is_down() {
    let dir = tempdir().unwrap();
    let config = config_in(&dir.path().join("data"));
    let broker = Broker::start(config.clone()).await.unwrap();
    broker.client().admin().create_region("cold", None).await.unwrap();
    broker.shutdown().await.unwrap();
    std::fs::remove_dir_all(dir.path().join("data/regions/cold")).unwrap();
    let fault = config.check_data().unwrap().remove(1).fault.unwrap();
    assert!(fault.contains("mounted"), "{fault}");

    let broker = Broker::start(config).await.unwrap();
    let error = broker.client().admin().backup(dir.path().join("copy"), drop).await.unwrap_err();
    assert!(error.to_string().contains("region cold is not available"), "{error}");
    assert!(!dir.path().join("copy").exists());
    broker.shutdown().await.unwrap();
}
