//! The library's client, on a socket or embedded. All of its tasks share one thread.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use braidmq::{Client, Event, Message, Producer, Reader, StreamConsumer, WorkConsumer};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use tokio::sync::watch;

use super::{Consuming, Host, Publishing};
use crate::LONGEST_ROW;
use crate::cases::{Case, Kind};
use crate::load::{Load, NAMESPACE, Tally, subscription, to_messages, topic};
use crate::trial::open_all;

/// A stream's member acknowledges after this many, or when it has no more at hand.
const ACK_EVERY: usize = 1000;

pub async fn producers(host: &Host, load: &Load) -> Result<Vec<Publishing>> {
    let Case { producers, shares_client, enqueues, .. } = load.case;
    let connections = if shares_client { 1 } else { producers };
    let clients = open_all(0..connections, |_| host.client()).await?;
    let places = |producer| load.topics(producer).map(move |at| (producer % connections, at));
    let wanted: BTreeSet<_> = (0..producers).flat_map(places).collect();
    let open = async |(client, at): (usize, usize)| {
        Ok(((client, at), clients[client].producer(topic(at)).await?))
    };
    let opened = BTreeMap::from_iter(open_all(wanted, open).await?);

    let batches = Arc::new(load.encode(to_messages));
    let prepare = |producer| {
        let handles: Vec<_> = places(producer).map(|place| opened[&place].clone()).collect();
        let (batches, turns) = (Arc::clone(&batches), load.turns(producer));
        in_a_task(async move {
            for (nth, turn) in turns.enumerate() {
                send(&handles[nth % handles.len()], &batches[turn], enqueues).await?;
            }
            try_join_all(handles.iter().filter(|_| enqueues).map(Producer::flush)).await?;
            Ok(())
        })
    };
    Ok((0..producers).map(prepare).collect())
}

async fn send(producer: &Producer, batch: &[Message], enqueues: bool) -> Result<()> {
    match batch {
        _ if enqueues => {
            for message in batch {
                drop(producer.enqueue(message.clone()).await?);
            }
        }
        [message] => drop(producer.send(message.clone()).await?),
        _ => producer.send_all(batch).await?,
    }
    Ok(())
}

pub async fn consumers(host: &Host, load: &Load) -> Result<Vec<Consuming>> {
    let Case { subscriptions, members, kind, .. } = load.case;
    let groups: Vec<_> = (0..subscriptions).map(|_| Group::new(load.tally.count)).collect();
    let open = async |nth: usize| {
        let (name, group) = (subscription(nth / members), groups[nth / members].clone());
        let member = join(host.client().await?, kind, name, group).await?;
        // At once, as an application would: a member that is not polled holds up handovers.
        Ok(tokio::spawn(member))
    };
    let mut joined = open_all(0..subscriptions * members, open).await?.into_iter();
    let gather = |group: &Group| {
        let (tasks, group) = (Vec::from_iter(joined.by_ref().take(members)), group.clone());
        async move {
            let ends = try_join_all(tasks.into_iter().map(async |task| task.await?)).await?;
            let (finished, leaving): (Vec<_>, Vec<_>) = ends.into_iter().unzip();
            try_join_all(leaving).await?;
            let tally = *group.tally.borrow();
            Ok((tally, finished.into_iter().max().unwrap_or_else(Instant::now)))
        }
        .boxed()
    };
    Ok(groups.iter().map(gather).collect())
}

/// When a member's last acknowledgement was confirmed, and its close.
type Finished = (Instant, BoxFuture<'static, braidmq::Result<()>>);

async fn join(
    client: Client,
    kind: Kind,
    name: String,
    group: Group,
) -> Result<BoxFuture<'static, Result<Finished>>> {
    let stream = async |builder: braidmq::ConsumerBuilder, group| {
        anyhow::Ok(follow(builder.close_timeout(LONGEST_ROW).await?, group).boxed())
    };
    let jobs = async |builder: braidmq::WorkConsumerBuilder, group| {
        anyhow::Ok(work(builder.close_timeout(LONGEST_ROW).await?, group).boxed())
    };
    match kind {
        Kind::Stream => stream(client.stream_consumer(topic(0), name), group).await,
        Kind::Namespace => stream(client.namespace_consumer(NAMESPACE, name), group).await,
        Kind::Keyed => jobs(client.keyed_consumer(topic(0), name), group).await,
        Kind::Queue => jobs(client.queue_consumer(topic(0), name), group).await,
        Kind::Reader => Ok(read(client.reader(topic(0)).await?, group).boxed()),
    }
}

/// What a subscription's members have received together.
#[derive(Clone)]
struct Group {
    tally: watch::Sender<Tally>,
    expected: usize,
}

impl Group {
    fn new(expected: usize) -> Self {
        Self { tally: watch::Sender::default(), expected }
    }

    fn add(&self, more: Tally) {
        self.tally.send_if_modified(|tally| {
            *tally += more;
            tally.count >= self.expected
        });
    }

    /// What `next` gives, or `None` once the group has all.
    async fn unless_done<T>(&self, next: impl Future<Output = T>) -> Option<T> {
        let mut tally = self.tally.subscribe();
        tokio::select! {
            biased;
            next = next => Some(next),
            _ = tally.wait_for(|tally| tally.count >= self.expected) => None,
        }
    }
}

async fn follow(mut consumer: StreamConsumer, group: Group) -> Result<Finished> {
    let mut ack = None;
    while let Some(first) = group.unless_done(consumer.receive()).await {
        let (mut last, mut tally) = (first?, Tally::default());
        tally.add(last.value());
        while tally.count < ACK_EVERY
            && let Some(event) = consumer.try_receive_event()?
        {
            last = message(event)?;
            tally.add(last.value());
        }
        ack = Some(consumer.ack_cumulative(&last));
        group.add(tally);
    }
    try_join_all(ack).await?;
    Ok((Instant::now(), consumer.close().boxed()))
}

async fn work(mut consumer: WorkConsumer, group: Group) -> Result<Finished> {
    let mut ack = None;
    while let Some(first) = group.unless_done(consumer.receive()).await {
        let (mut next, mut tally) = (Some(first?), Tally::default());
        while let Some(job) = next.take() {
            tally.add(job.value());
            ack = Some(job.ack());
            if tally.count < ACK_EVERY {
                next = consumer.try_receive_event()?.map(message).transpose()?;
            }
        }
        group.add(tally);
    }
    try_join_all(ack).await?;
    Ok((Instant::now(), consumer.close().boxed()))
}

async fn read(mut reader: Reader, group: Group) -> Result<Finished> {
    let mut tally = Tally::default();
    while let Some(message) = reader.receive().await? {
        tally.add(message.value());
    }
    group.add(tally);
    Ok((Instant::now(), async { Ok(()) }.boxed()))
}

fn message<M>(event: Event<M>) -> Result<M> {
    match event {
        Event::Message(message) => Ok(message),
        Event::Gap(gap) => bail!("messages were deleted unread: {gap:?}"),
    }
}

fn in_a_task(work: impl Future<Output = Result<()>> + Send + 'static) -> Publishing {
    async { tokio::spawn(work).await? }.boxed()
}
