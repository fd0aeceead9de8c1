//! Pulsar clients are sent to a topic's node, and on from there when the topic moves.

#[allow(dead_code)]
#[path = "../broker/pulsar/peer.rs"]
mod peer;
#[allow(dead_code)]
#[path = "../broker/pulsar/wire.rs"]
mod wire;

use std::cell::Cell;
use std::collections::BTreeSet;

use braidmq::TopicSettings;
use futures_util::future::join_all;
use tokio::net::TcpStream;

use self::peer::*;
use self::wire::{Proto, open_entry, pair};
use crate::cli::{assert_has, numbers};
use crate::harness::{Cluster, Node, PATIENCE, publish, read, scenario};
use crate::puppet::{Puppet, Report};

const PARTITIONS: u64 = 21;
const COUNTED: u64 = 22;
const LOOKUP: u64 = 23;
const FOUND: u64 = 24;
const ACTIVE_CONSUMER: u64 = 31;
const ADD_SCHEMA: u64 = 39;
const SCHEMA_ADDED: u64 = 40;
const WATCH_LAYOUT: u64 = 70;
const LAYOUT: u64 = 71;
const REGISTER: u64 = 73;
const REGISTERED: u64 = 74;
const WATCH_NAMESPACE: u64 = 76;
const TOPICS: u64 = 77;

const METADATA_ERROR: Option<u64> = Some(1);
const SERVICE_NOT_READY: Option<u64> = Some(6);
const NOT_ALLOWED: Option<u64> = Some(22);

const PUBLIC: &str = "public/default/";

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it did not happen in time")
}

async fn connect(node: &Node) -> Peer {
    Peer(TcpStream::connect(&node.pulsar_address).await.unwrap()).greet("").await
}

fn url(node: &Node) -> String {
    format!("pulsar://{}", node.pulsar_address)
}

fn about(topic: &str) -> Proto {
    Proto::new().bytes(1, topic).number(2, 1)
}

async fn look_up(node: &Node, topic: &str) -> Proto {
    connect(node).await.call(LOOKUP, about(topic), FOUND).await
}

/// Connects to where `asked` sends it, with no second try.
async fn follow(cluster: &Cluster, asked: &Node, topic: &str) -> Peer {
    let found = look_up(asked, topic).await;
    assert_eq!(found.get_number(8), Some(0), "the client must not stay on its service URL");
    let named = cluster.live().find(|node| url(node) == text(&found, 1));
    connect(named.unwrap_or_else(|| panic!("{}", found.0.escape_ascii()))).await
}

fn reader(topic: &str) -> Proto {
    wire::subscribe(topic, 0, 1).number(8, 0)
}

fn register(topic: &str) -> Proto {
    let place = Proto::new().number(1, 1).bytes(2, topic).bytes(3, "scalable");
    place.bytes(4, "member").number(5, 1).number(6, 0)
}

/// Two nodes with a topic in each region.
async fn two_nodes() -> (Cluster, Vec<String>) {
    let cluster = Cluster::prepare().await;
    cluster.set("lease", "10m");
    join_all(cluster.nodes[..2].iter().map(|node| cluster.boot(node))).await;
    let topics = cluster.fill(PUBLIC).await;
    (cluster, topics)
}

/// Starts a third with these flags, and gives the index of a topic that it takes.
async fn grow(cluster: &Cluster, flags: &str) -> usize {
    let third = &cluster.nodes[2];
    third.boot(cluster.serve(third, flags)).await;
    cluster.balanced().await.values().position(|owner| *owner == third.name).unwrap()
}

#[test]
fn a_lookup_names_the_one_node_that_takes_the_topics_clients() {
    scenario(async {
        let (cluster, topics) = two_nodes().await;
        let (topic, admin) = (&topics[0], cluster.client().await.admin());
        let owner = cluster.owner(topic).await;
        for node in cluster.live() {
            assert_eq!(text(&look_up(node, topic).await, 1), url(owner));
            let request = format!("GET /lookup/v2/topic/persistent/{topic}");
            assert_eq!(cluster.http(node, &request, "").await.1["brokerUrl"], url(owner));
        }

        let mut astray = connect(cluster.other_than(owner)).await;
        let requests = [wire::subscribe(topic, 2, 1), reader(topic)].map(|body| (SUBSCRIBE, body));
        for (kind, body) in [(PRODUCER, wire::producer(topic, 1))].into_iter().chain(requests) {
            assert_eq!(astray.call(kind, body, ERROR).await.get_number(2), SERVICE_NOT_READY);
        }
        let refusal = astray.call(REGISTER, register(topic), REGISTERED).await;
        assert_eq!(refusal.get_number(2), SERVICE_NOT_READY);

        for new in (0..6).map(|number| format!("{PUBLIC}new-{number}")) {
            let mut peer = follow(&cluster, owner, &new).await;
            assert!(!admin.topics().await.unwrap().contains(&new));
            peer.call(PRODUCER, wire::producer(&new, 1), PRODUCER_SUCCESS).await;
        }

        let refusal = look_up(owner, &topics[grow(&cluster, "--pulsar-listen off").await]).await;
        assert_eq!(refusal.get_number(6), NOT_ALLOWED);
        assert_has(&text(&refusal, 7), &[&cluster.nodes[2].name, "Pulsar listener is off"]);
    });
}

#[test]
fn a_lookup_waits_through_a_failover() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        cluster.boot_three().await;
        cluster.create("orders", "default", TopicSettings::new()).await;
        let owner = cluster.owner("orders").await;
        owner.kill();
        let asked = cluster.other_than(owner);
        let mut peer = follow(&cluster, asked, "orders").await;
        peer.call(PRODUCER, wire::producer("orders", 1), PRODUCER_SUCCESS).await;

        // One that cannot tell gives the code that clients retry on the same connection.
        asked.to_etcd.freeze();
        assert_eq!(look_up(asked, "unknown").await.get_number(6), METADATA_ERROR);
        let refusal = connect(asked).await.call(PARTITIONS, about("unknown"), COUNTED).await;
        assert_eq!(refusal.get_number(4), METADATA_ERROR);
    });
}

/// One of each kind on a topic, each on its own connection.
struct Crowd {
    holder: Peer,
    epoch: u64,
    waiter: Peer,
    active: Peer,
    standby: Peer,
    worker: Peer,
    reader: Peer,
    registered: Peer,
}

fn exclusive(topic: &str) -> Proto {
    wire::producer(topic, 1).bytes(4, "holder").number(10, 1)
}

fn keyed(topic: &str) -> Proto {
    Proto::new()
        .bytes(1, topic)
        .bytes(2, "keyed")
        .number(3, 3)
        .number(4, 1)
        .number(5, 1)
        .number(13, 1)
}

/// Takes the topic's one message, and does not acknowledge it.
async fn take_first(peer: &mut Peer) {
    peer.send(FLOW, pair(1, 10)).await;
    let (kind, _, entry) = peer.answer().await;
    assert_eq!((kind, open_entry(&entry).1), (MESSAGE, &b"first"[..]));
}

impl Crowd {
    async fn gather(cluster: &Cluster, topic: &str) -> Self {
        let open = async |kind, body, answer| {
            let mut peer = follow(cluster, &cluster.nodes[0], topic).await;
            let answer = peer.call(kind, body, answer).await;
            (peer, answer)
        };
        let (mut holder, opened) = open(PRODUCER, exclusive(topic), PRODUCER_SUCCESS).await;
        holder.publish(0, b"first").await;
        holder.expect(SEND_RECEIPT).await;
        let waiting = wire::producer(topic, 1).number(10, 2);
        let mut crowd = Self {
            holder,
            epoch: opened.get_number(5).unwrap(),
            waiter: open(PRODUCER, waiting, PRODUCER_SUCCESS).await.0,
            active: open(SUBSCRIBE, wire::subscribe(topic, 2, 1), SUCCESS).await.0,
            standby: open(SUBSCRIBE, wire::subscribe(topic, 2, 1), SUCCESS).await.0,
            worker: open(SUBSCRIBE, keyed(topic), SUCCESS).await.0,
            reader: open(SUBSCRIBE, reader(topic), SUCCESS).await.0,
            registered: open(REGISTER, register(topic), REGISTERED).await.0,
        };
        crowd.active.expect(ACTIVE_CONSUMER).await;
        crowd.standby.expect(ACTIVE_CONSUMER).await;
        take_first(&mut crowd.active).await;
        take_first(&mut crowd.worker).await;
        crowd
    }
}

#[test]
fn all_that_is_on_a_topic_that_moves_is_sent_after_it() {
    scenario(async {
        let (cluster, topics) = two_nodes().await;
        let mut crowds = join_all(topics.iter().map(|topic| Crowd::gather(&cluster, topic))).await;
        let moved = grow(&cluster, "").await;
        let (topic, crowd) = (&topics[moved], &mut crowds[moved]);
        crowd.holder.expect(CLOSE_PRODUCER).await;
        assert_eq!(crowd.waiter.expect(ERROR).await.get_number(2), SERVICE_NOT_READY);
        for peer in [&mut crowd.active, &mut crowd.standby, &mut crowd.worker, &mut crowd.reader] {
            peer.expect(CLOSE_CONSUMER).await;
        }
        crowd.registered.until_closed().await;

        let again = async || follow(&cluster, &cluster.nodes[0], topic).await;
        let returning = exclusive(topic).number(11, crowd.epoch);
        let opened = again().await.call(PRODUCER, returning, PRODUCER_SUCCESS).await;
        assert_eq!(opened.get_number(5), Some(crowd.epoch));
        for request in [wire::subscribe(topic, 0, 1), keyed(topic)] {
            let mut consumer = again().await;
            consumer.call(SUBSCRIBE, request, SUCCESS).await;
            take_first(&mut consumer).await;
        }
        let registered = again().await.call(REGISTER, register(topic), REGISTERED).await;
        assert_eq!(registered.get_bytes(4).unwrap().get_all(2).len(), 1);

        let third = &cluster.nodes[2].name;
        let stayed = cluster.balanced().await.values().position(|owner| owner != third).unwrap();
        crowds[stayed].holder.publish(1, b"second").await;
        crowds[stayed].holder.expect(SEND_RECEIPT).await;
    });
}

#[test]
fn a_stock_client_stores_each_message_once_through_a_join_and_a_stop() {
    scenario(async {
        let (cluster, topics) = two_nodes().await;
        let groups: Vec<_> = topics.iter().map(|topic| (&**topic, "failover")).collect();
        let (puppet, mut reports) = Puppet::start(&cluster.pulsar_url(), &groups, &[]).await;
        let is_over = Cell::new(false);
        let changes = async {
            grow(&cluster, "").await;
            cluster.nodes[0].stop().await;
            is_over.set(true);
        };
        // Each confirmation lets another message go, so some are always on their way.
        let traffic = async {
            let (mut counts, mut unconfirmed) = (vec![0_u32; topics.len()], 0);
            let mut undelivered = BTreeSet::new();
            let mut due: Vec<_> = (0..topics.len()).cycle().take(5 * topics.len()).collect();
            loop {
                for index in due.drain(..) {
                    puppet.send(index, &topics[index], "key", &counts[index].to_string());
                    undelivered.insert((index, counts[index].to_string()));
                    (counts[index], unconfirmed) = (counts[index] + 1, unconfirmed + 1);
                }
                if unconfirmed == 0 && undelivered.is_empty() {
                    return counts;
                }
                match reports.next().await.unwrap() {
                    Report::Sent { sent, is_confirmed } => {
                        assert!(is_confirmed);
                        unconfirmed -= 1;
                        due.extend((!is_over.get()).then_some(sent));
                    }
                    Report::Received { received, consumer, value } => {
                        puppet.settle(received, true);
                        undelivered.remove(&(consumer, value));
                    }
                }
            }
        };
        let ((), counts) = tokio::join!(changes, traffic);
        let client = cluster.client().await;
        for (topic, count) in topics.iter().zip(counts) {
            assert_eq!(read(&client, topic).await, numbers(0..count), "{topic}");
        }
    });
}

#[test]
fn schemas_that_two_nodes_add_at_once_get_versions_of_their_own() {
    scenario(async {
        let (cluster, _) = two_nodes().await;
        let anything =
            TopicSettings::new().property("pulsar.schema.compatibility", "ALWAYS_COMPATIBLE");
        cluster.create("orders", "default", anything).await;
        let add = async |number: usize| {
            let schema = Proto::new().bytes(1, "").bytes(3, number.to_string()).number(4, 1);
            let request = Proto::new().number(1, 1).bytes(2, "orders").bytes(3, schema);
            let mut peer = connect(&cluster.nodes[number % 2]).await;
            peer.call(ADD_SCHEMA, request, SCHEMA_ADDED).await.get_bytes(4).unwrap().0
        };
        let versions = join_all((0..8).map(add)).await;
        assert_eq!(BTreeSet::from_iter(&versions).len(), 8);
        assert_eq!(join_all((0..8).map(add)).await, versions);
    });
}

#[test]
fn watches_see_the_topics_of_other_nodes() {
    scenario(async {
        let (cluster, topics) = two_nodes().await;
        let (topic, client) = (&topics[0], cluster.client().await);
        let (owner, admin) = (cluster.owner(topic).await, client.admin());
        let watch = async |node, kind, request, answer| {
            let mut peer = connect(node).await;
            let first = peer.call(kind, request, answer).await.get_bytes(2).unwrap();
            (peer, first)
        };
        let names = |list: Proto, field| -> Vec<_> {
            let full =
                list.get_all(field).into_iter().map(|name| String::from_utf8(name.0).unwrap());
            full.map(|name| name.replace("topic://", "")).collect()
        };
        let (other, named) =
            (cluster.other_than(owner), |name: &str| Proto::new().number(1, 1).bytes(2, name));

        let (mut layouts, dag) = watch(other, WATCH_LAYOUT, named(topic), LAYOUT).await;
        assert_eq!([text(&dag, 4), text(&dag.get_all(3)[0], 2)], [url(owner), url(owner)]);
        publish(&client, topic, 0..1).await;
        admin.split(topic, 0).await.unwrap();
        assert_eq!(layouts.expect(LAYOUT).await.get_bytes(2).unwrap().get_all(2).len(), 3);

        let (mut all, snapshot) =
            watch(other, WATCH_NAMESPACE, named("public/default"), TOPICS).await;
        assert_eq!(names(snapshot, 1), topics);
        let request = named("public/default").bytes(3, Proto::new().bytes(1, "team").bytes(2, "x"));
        let (mut some, snapshot) = watch(other, WATCH_NAMESPACE, request, TOPICS).await;
        assert!(names(snapshot, 1).is_empty());
        admin.update_topic(topic, TopicSettings::new().property("team", "x")).await.unwrap();
        assert_eq!(names(some.expect(TOPICS).await.get_bytes(3).unwrap(), 1), [&**topic]);

        // A move is no news to any of them.
        owner.stop().await;
        admin.split(topic, 1).await.unwrap();
        assert_eq!(text(&layouts.expect(LAYOUT).await.get_bytes(2).unwrap(), 4), url(other));
        admin.delete_topic(topic).await.unwrap();
        for peer in [&mut all, &mut some] {
            assert_eq!(names(peer.expect(TOPICS).await.get_bytes(3).unwrap(), 2), [&**topic]);
        }
        assert_eq!(layouts.expect(LAYOUT).await.get_number(3), Some(11));
    });
}
