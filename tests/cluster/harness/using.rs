//! Using a cluster: by the library, the command line and HTTP.

use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::Duration;

use braidmq::{
    Admin, Client, ClientBuilder, ErrorKind, Message, ReceivedMessage, Result, StreamConsumer,
    TopicSettings,
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{Cluster, Node, PATIENCE};
use crate::cli::{Finished, Process};

impl Cluster {
    /// Of that node alone.
    pub fn url(&self, node: &Node) -> String {
        format!("{}://{}", self.scheme("braid", "braids"), node.name)
    }

    /// Of all that are live.
    pub fn pulsar_url(&self) -> String {
        let addresses: Vec<_> = self.live().map(|node| &*node.pulsar_address).collect();
        format!("{}://{}", self.scheme("pulsar", "pulsar+ssl"), addresses.join(","))
    }

    pub fn dial(&self, url: String) -> ClientBuilder {
        match &self.token {
            Some(token) => Client::connect(url).token(token).ca_file(self.path("cert.pem")),
            None => Client::connect(url),
        }
    }

    /// A client that is told of all that are live.
    pub async fn client(&self) -> Client {
        let names: Vec<_> = self.live().map(|node| &*node.name).collect();
        let url = format!("{}://{}", self.scheme("braid", "braids"), names.join(","));
        insist(async || self.dial(url.clone()).await).await
    }

    /// A client that is told only of `node`.
    pub async fn client_of(&self, node: &Node) -> Client {
        insist(async || self.dial(self.url(node)).await).await
    }

    pub async fn run(&self, node: &Node, words: &str, input: &str) -> Finished {
        finish(self.against(node, words), input).await
    }

    pub fn spawn(&self, node: &Node, words: &str) -> Process {
        Process::start(self.against(node, words).stdout(Stdio::piped()))
    }

    fn against(&self, node: &Node, words: &str) -> Command {
        let mut command = self.command(words);
        command.env("BRAIDMQ_URL", self.url(node));
        if self.token.is_some() {
            command.env("BRAIDMQ_CA_FILE", "cert.pem");
        }
        command
    }

    pub async fn ok(&self, node: &Node, words: &str) -> String {
        self.run(node, words, "").await.ok()
    }

    pub async fn json(&self, node: &Node, words: &str) -> Value {
        serde_json::from_str(&self.ok(node, &format!("{words} --json")).await).unwrap()
    }

    /// `request` is a method and a path, and then any options for curl. Gives the status and body.
    pub async fn http(&self, node: &Node, request: &str, body: &str) -> (u16, Value) {
        let mut words = request.split_whitespace();
        let (method, path) = (words.next().unwrap(), words.next().unwrap());
        let url = format!("{}://{}{path}", self.scheme("http", "https"), node.http_address);
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-w", "%{http_code}", "-X", method, &url]).args(words);
        if self.token.is_some() {
            curl.arg("--cacert").arg(self.path("cert.pem"));
        }
        if !body.is_empty() {
            curl.args(["--data-binary", "@-"]);
        }
        let output = finish(curl, body).await.ok();
        let (body, status) = output.split_at(output.len() - 3);
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
    }

    /// Creates `topic` in `region`, with one segment so that it has one order.
    pub async fn create(&self, topic: &str, region: &str, settings: TopicSettings) {
        let admin = self.client().await.admin();
        let settings = settings.attribute("region", region).attribute("autoscale", false);
        insist(async || match admin.create_topic(topic, 1, settings.clone()).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => created,
        })
        .await;
    }

    /// Creates a topic in each region, named by `prefix` and the region's name.
    pub async fn fill(&self, prefix: &str) -> Vec<String> {
        let mut topics = Vec::new();
        for region in self.balanced().await.keys() {
            topics.push(format!("{prefix}{region}"));
            self.create(topics.last().unwrap(), region, TopicSettings::new()).await;
        }
        topics
    }

    fn scheme<'a>(&self, plain: &'a str, secure: &'a str) -> &'a str {
        if self.token.is_some() { secure } else { plain }
    }
}

/// Runs a command to its end, while the test's tasks go on.
pub async fn finish(mut command: Command, input: &str) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let input = input.to_owned();
    tokio::task::spawn_blocking(move || Process::start(&mut command).finish(input)).await.unwrap()
}

/// Tries again after each failure that says it may pass.
pub async fn insist<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(error) if error.is_transient() && Instant::now() < deadline => {}
            outcome => return outcome.unwrap(),
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// Each member's name, and whether it is connected.
pub async fn members(admin: &Admin, topic: &str, subscription: &str) -> Vec<(String, bool)> {
    let info = insist(async || admin.subscription(topic, subscription).await).await;
    info.members.into_iter().map(|member| (member.name, member.connected)).collect()
}

/// Publishes each number as text.
pub async fn publish(client: &Client, topic: &str, numbers: Range<u32>) {
    let messages: Vec<_> = numbers.map(|number| Message::new(number.to_string())).collect();
    client.producer(topic).await.unwrap().send_all(messages).await.unwrap();
}

/// Every stored value, each on a line.
pub async fn read(client: &Client, topic: &str) -> String {
    insist(async || {
        let (mut reader, mut lines) = (client.reader(topic).await?, String::new());
        while let Some(message) = reader.receive().await? {
            lines += &format!("{}\n", text(&message));
        }
        Ok(lines)
    })
    .await
}

/// The next `count` values, each on a line, once their acknowledgement is confirmed.
pub async fn receive(consumer: &mut StreamConsumer, count: usize) -> String {
    let mut messages = Vec::new();
    while messages.len() < count {
        messages.push(consumer.receive().await.unwrap());
    }
    consumer.ack_cumulative(messages.last().unwrap()).await.unwrap();
    messages.iter().map(|message| format!("{}\n", text(message))).collect()
}

pub fn text(message: &ReceivedMessage) -> &str {
    str::from_utf8(message.value()).unwrap()
}
