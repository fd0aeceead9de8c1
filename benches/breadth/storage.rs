//! Memory, disk use and start-up with much stored.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use braidmq::Message;

use crate::cases::{BASE, Case, Timing};
use crate::interface::{Host, http};
use crate::load::{Load, topic};
use crate::milliseconds;
use crate::server::Server;
use crate::table::{Figures, figures};
use crate::trial::{self, fixed, open_all, publish};

/// Five gigabytes are published, survive a kill, and are consumed from the disk.
pub async fn backlog() -> Result<Figures> {
    trial::run(Case { segments: 4, messages: 50_000_000, timing: Timing::Cold, ..BASE }).await
}

/// Ten gigabytes pass through a 256 MiB window, while a neighbour's idle subscription holds a
/// trickle of messages in every file.
pub async fn window() -> Result<Figures> {
    let case = Case { segments: 4, size: 1024, messages: 10_000_000, ..BASE };
    let usual = {
        let (load, host) = (Load::new(Case { messages: 3_000_000, ..case }), Host::start(&case));
        let host = host.await?;
        trial::create_topics(&host, &case).await?;
        load.tally.count as f64 / publish(host.producers(&load).await?).await?
    };

    let (load, host) = (Load::new(case), Host::start(&case).await?);
    let Host::Process(server) = &host else { bail!("the directory is a process's") };
    let (client, settings) =
        (host.client().await?, fixed().attribute("retention.bytes", 256 << 20));
    client.admin().create_topic(&topic(0), case.segments, settings).await?;
    client.stream_consumer("neighbour", "idle").await?.close().await?;
    let (neighbour, mut trickled, mut peak) = (client.producer("neighbour").await?, 0, 0f64);
    let mut filling = std::pin::pin!(publish(host.producers(&load).await?));
    let took = loop {
        tokio::select! {
            took = &mut filling => break took?,
            () = tokio::time::sleep(Duration::from_millis(20)) => {
                neighbour.enqueue(Message::new("held")).await?;
                (trickled, peak) = (trickled + 1, peak.max(server.disk_mib()));
            }
        }
    };
    let mut held = client.stream_consumer("neighbour", "idle").await?;
    for _ in 0..trickled {
        ensure!(held.receive().await?.value() == b"held" && held.missed() == 0);
    }
    Ok(figures([
        ("Nothing deleted, k/s", usual),
        ("With the window, k/s", load.tally.count as f64 / took),
        ("Peak on disk, MiB", peak),
        ("Peak, MiB", server.usage()?.memory_mib("VmHWM")?),
    ]))
}

/// Topics with a message and a subscription each, after a kill.
pub async fn topics(count: usize) -> Result<Figures> {
    /// By then each topic has had its first look at what retention could delete.
    const SETTLING: Duration = Duration::from_secs(4);
    const IDLE: Duration = Duration::from_secs(2);
    let mut server = Server::start()?;
    let client = server.client().await?;
    let set_up = async |index| {
        client.stream_consumer(topic(index), "s").await?.close().await?;
        let producer = client.producer(topic(index)).await?;
        producer.send(Message::new("x")).await?;
        Ok(producer.close().await?)
    };
    open_all(0..count, set_up).await?;
    drop(client);

    server.kill();
    let started = Instant::now();
    server.restart()?;
    ensure!(
        server.client().await?.admin().subscription(&topic(count - 1), "s").await?.backlog == 1
    );
    let (start_ms, usage) = (milliseconds(started), server.usage()?);
    tokio::time::sleep(SETTLING).await;
    let before = usage.cpu_seconds()?;
    tokio::time::sleep(IDLE).await;
    let (idle_cpu, memory) = (usage.cpu_seconds()? - before, usage.memory_mib("VmRSS")?);
    let started = Instant::now();
    http::get(&server, "/metrics")?;
    Ok(figures([
        ("Start to first answer, ms", start_ms),
        ("CPU in 2 s, s", idle_cpu),
        ("Memory, MiB", memory),
        ("`/metrics`, ms", milliseconds(started)),
        ("Peak, MiB", usage.memory_mib("VmHWM")?),
    ]))
}
