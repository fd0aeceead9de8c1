//! Clients that take all they can, against a server with little memory and few descriptors. A
//! well-behaved client must be served throughout.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use braidmq::{Client, Message, Position, TopicSettings};
use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::server::{Port, Server};
use crate::running::on_one_thread;

/// The heap and stacks, in KiB. Past it an allocation fails, and the server with it.
const MEMORY_CAP: &str = "-d 327680";
const FLAGS: &str = "--threads 2 --wal-file-size 1MiB";
/// Above the sum of the budgets in `docs/limits.md`, with the program and the allocator's waste.
const MOST_RESIDENT_KIB: u64 = 200 << 10;
const PATIENCE: Duration = Duration::from_secs(120);
const MIB: usize = 1 << 20;

struct Bystander {
    server: Rc<Server>,
    client: Client,
    address: SocketAddr,
}

impl Bystander {
    async fn start(limits: &'static [&'static str]) -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let server = Server::start(FLAGS, limits).await;
        let address = server.address(Port::Native).unwrap();
        Self { server, client: Client::connect(address.to_string()).await.unwrap(), address }
    }

    /// Publishes, receives and acknowledges enough to need a new log file.
    async fn is_served(&self) {
        let round_trips = async {
            let producer = self.client.producer("bystander").await.unwrap();
            let mut consumer = self.client.stream_consumer("bystander", "s").await.unwrap();
            for number in 0..6 {
                producer.send(Message::new(vec![number; MIB / 4])).await.unwrap();
                let message = consumer.receive().await.unwrap();
                assert_eq!(message.value()[0], number);
                consumer.ack_cumulative(&message).await.unwrap();
            }
        };
        let outcome = timeout(PATIENCE, round_trips).await;
        let (usage, log) = (self.server.usage(), self.server.log());
        eprintln!("{usage:?}");
        assert!(outcome.is_ok(), "it was not served:\n{log}");
        assert!(!log.contains("storage failed"), "{log}");
        assert!(usage.peak_memory_kib < MOST_RESIDENT_KIB, "{usage:?}");
    }

    /// Waits until the topic `flood` has this many subscriptions.
    async fn sees_subscriptions(&self, count: usize) {
        let admin = self.client.admin();
        until("every subscribe is served", async || {
            admin.subscriptions("flood").await.is_ok_and(|names| names.len() == count)
        })
        .await;
    }

    /// A socket that has sent these bytes, and will read nothing. The server may not have accepted
    /// it yet.
    async fn dial(&self, port: Port, bytes: &[u8]) -> TcpStream {
        let mut socket = TcpStream::connect(self.server.address(port).unwrap()).await.unwrap();
        // The server may have refused it already.
        let _ = socket.write_all(bytes).await;
        socket
    }
}

async fn until(expected: &str, holds: impl AsyncFn() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("waited in vain until {expected}"));
}

fn frames(commands: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let hello = json!({"hello": {"min_version": 1, "max_version": 1}});
    let encode = |command| {
        let command = rmp_serde::to_vec(&command).unwrap();
        [&(command.len() as u32).to_be_bytes()[..], &[0; 4], &command].concat()
    };
    [hello].into_iter().chain(commands).flat_map(encode).collect()
}

fn subscribe(id: u64, subscription: String, kind: &str) -> [Value; 2] {
    let subscribe = json!({"subscribe": {
        "request_id": id, "consumer_id": id, "source": {"topic": "flood"}, "kind": kind,
        "subscription": subscription, "member": format!("m{id}"), "instance": id, "credit": u32::MAX,
    }});
    [subscribe, json!({"flow": {"consumer_id": id, "bytes": 0, "messages": i32::MAX}})]
}

#[test]
fn consumers_that_never_read() {
    on_one_thread(async {
        let bystander = Bystander::start(&[MEMORY_CAP]).await;
        let producer = bystander.client.producer("flood").await.unwrap();
        producer.send_all(vec![Message::new(vec![7; MIB / 4]); 160]).await.unwrap();
        // Together they ask for six times the cap.
        let mut sockets = Vec::new();
        for id in 0..48 {
            let kind = ["stream", "queue", "keyed"][id as usize % 3];
            sockets.push(
                bystander.dial(Port::Native, &frames(subscribe(id, id.to_string(), kind))).await,
            );
        }
        bystander.sees_subscriptions(48).await;
        bystander.is_served().await;
    });
}

#[test]
fn producers_that_never_stop() {
    on_one_thread(async {
        let bystander = Bystander::start(&[MEMORY_CAP]).await;
        let (admin, mut floods) = (bystander.client.admin(), JoinSet::new());
        let forgetful = TopicSettings::new().attribute("retention.bytes", MIB);
        admin.create_topic("flood", 4, forgetful).await.unwrap();
        for _ in 0..8 {
            let client = Client::connect(bystander.address.to_string()).await.unwrap();
            let producer = client.producer("flood").await.unwrap();
            // Far more than is sent before the test ends.
            floods.spawn_local(async move {
                let message = Message::new(vec![7; MIB / 2]);
                for _ in 0..2_000 {
                    drop(producer.enqueue(message.clone()).await.unwrap());
                }
            });
        }
        let start = admin.locate("flood", Position::Latest).await.unwrap();
        let has_grown = async || admin.locate("flood", Position::Latest).await.unwrap() != start;
        until("the flood begins", has_grown).await;
        bystander.is_served().await;
        assert!(floods.try_join_next().is_none(), "a producer was refused, or had finished");
    });
}

async fn crowd(bystander: &Bystander, count: usize) -> Vec<TcpStream> {
    let greeting = frames([json!({"ping": {}})]);
    let openings: [(Port, &[u8]); 6] = [
        (Port::Native, &[]),
        (Port::Native, &greeting),
        (Port::Native, &greeting[..greeting.len() - 3]),
        (Port::Native, &greeting[..10]),
        (Port::Pulsar, &[0, 0, 1]),
        (Port::Http, b"GET /healthz HTTP/1.1\r\n"),
    ];
    let mut sockets = Vec::new();
    for (port, bytes) in openings.into_iter().cycle().take(count) {
        sockets.push(bystander.dial(port, bytes).await);
    }
    sockets
}

#[test]
fn thousands_of_idle_and_half_open_connections() {
    on_one_thread(async {
        let bystander = Bystander::start(&[MEMORY_CAP, "-n 4096"]).await;
        let _crowd = crowd(&bystander, 3_000).await;
        bystander.is_served().await;
        Client::connect(bystander.address.to_string()).await.unwrap();
    });
}

#[test]
fn more_connections_than_descriptors_leave_storage_its_files() {
    on_one_thread(async {
        let bystander = Bystander::start(&[MEMORY_CAP, "-n 256"]).await;
        let crowd = crowd(&bystander, 1_000).await;
        until("sockets are refused", async || bystander.server.log().contains("open files")).await;
        bystander.is_served().await;
        drop(crowd);
        let connects = async || Client::connect(bystander.address.to_string()).await.is_ok();
        until("a new client comes in", connects).await;
    });
}

#[test]
fn storms_of_subscribes() {
    on_one_thread(async {
        let bystander = Bystander::start(&[MEMORY_CAP]).await;
        let storm = async |connection: u64| {
            let join_and_leave = |id: u64| {
                let kind = ["stream", "queue", "keyed"][id as usize % 3];
                let [join, _] = subscribe(id, format!("{kind}-{}", id % 30), kind);
                let leave = json!({"unsubscribe": {"request_id": id, "consumer_id": id, "scope": "member"}});
                [join, leave]
            };
            let ids = connection * 1_000..connection * 1_000 + 200;
            bystander.dial(Port::Native, &frames(ids.flat_map(join_and_leave))).await
        };
        let _sockets = tokio::join!(join_all((0..20).map(storm)), bystander.is_served());
        bystander.sees_subscriptions(30).await;
        bystander.is_served().await;
        let admin = bystander.client.admin();
        for name in admin.subscriptions("flood").await.unwrap() {
            let members = async || admin.subscription("flood", &name).await.unwrap().members;
            until("every member has left", async || members().await.is_empty()).await;
        }
    });
}
