//! Tokens and TLS on the HTTP listener.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use braidmq::Action::{Admin, Consume, Produce};
use braidmq::{Action, Config, Grants, TokenKey};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::pulling::{pull, receipts};
use crate::support::{Http, Server, exchange, soon};

const HOUR: Duration = Duration::from_secs(3600);
const RECEIPTS: &str = r#"{"receipts":["1-1"]}"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Needs {
    Nothing,
    /// It concerns only what the token may see, or has pulled.
    Token,
    AnyGrant,
    Grant(Action),
    /// Admin on all of a tenant's namespaces.
    WholeTenant,
    Everywhere(Action),
}

use Needs::{AnyGrant, Everywhere, Grant, Nothing, Token, WholeTenant};

/// `T` and `S` stand for a topic's and a subscription's path, and `N` for a namespace's.
const OPERATIONS: &[(Needs, &str, &str)] = &[
    (Nothing, "GET /healthz", ""),
    (Nothing, "GET /readyz", ""),
    (Nothing, "GET /openapi.json", ""),
    (Token, "GET /v1/topics", ""),
    (Token, "GET /v1/stats", ""),
    (AnyGrant, "GET $T", ""),
    (Grant(Produce), "POST $T/messages", "x"),
    (Grant(Produce), "POST $T/lines", "x"),
    (Grant(Produce), "POST $T/bulk", r#"{"value":"x"}"#),
    (Grant(Consume), "GET $T/messages", ""),
    (Grant(Consume), "GET $T/tail", ""),
    (Grant(Consume), "GET $T/stats", ""),
    (Grant(Consume), "GET $T/subscriptions", ""),
    (Grant(Consume), "GET $S", ""),
    (Grant(Consume), "GET $S/explain", ""),
    (Grant(Consume), "POST $S/pull?wait=0", ""),
    (Grant(Consume), "POST $N/pull?wait=0", ""),
    (Grant(Consume), "GET $S/dead-letters", ""),
    (Token, "POST /v1/receipts/ack", RECEIPTS),
    (Token, "POST /v1/receipts/reject", RECEIPTS),
    (Token, "POST /v1/receipts/extend", RECEIPTS),
    (Token, "POST /v1/receipts/give-back", RECEIPTS),
    (Token, "POST $S/leave", ""),
    (Token, "POST $N/leave", ""),
    (Grant(Admin), "POST $S/dead-letters/redrive", ""),
    (Grant(Admin), "POST $S/dead-letters/purge", ""),
    (Grant(Admin), "POST $S/pause", ""),
    (Grant(Admin), "POST $S/resume", ""),
    (Grant(Admin), "POST $S/seek", r#"{"to":"latest"}"#),
    (Grant(Admin), "DELETE $S", ""),
    (Grant(Admin), "DELETE $N", ""),
    (Grant(Admin), "PATCH $T", "{}"),
    (Grant(Admin), "POST $T/split", r#"{"segment":0}"#),
    (Grant(Admin), "POST $T/merge", r#"{"segments":[1,2]}"#),
    (Grant(Admin), "POST $T/trim", ""),
    (Grant(Admin), "DELETE $T", ""),
    (Grant(Admin), "PUT $T", ""),
    (Everywhere(Consume), "GET /metrics", ""),
    (Everywhere(Admin), "PUT /v1/regions/{region}", ""),
    (Everywhere(Admin), "POST /v1/backups", r#"{"dir":"relative"}"#),
    (Everywhere(Admin), "GET /v1/regions", ""),
    (Everywhere(Admin), "GET /v1/nodes", ""),
    (Everywhere(Admin), "DELETE /v1/regions/{region}", ""),
];

/// `P`, `C` and `X` stand for the paths of a topic, its subscription and a scalable topic, and `M`
/// for a namespace's.
const PULSAR_OPERATIONS: &[(Needs, &str, &str)] = &[
    (Nothing, "GET /admin/v2/brokers/health", ""),
    (Nothing, "GET /admin/v2/brokers/ready", ""),
    (Token, "GET /admin/v2/clusters", ""),
    (Token, "GET /admin/v2/clusters/{cluster}", ""),
    (Token, "GET /admin/v2/tenants", ""),
    (Token, "GET /admin/v2/tenants/{tenant}", ""),
    (Token, "GET /admin/v2/namespaces/{tenant}", ""),
    (Everywhere(Admin), "PUT /admin/v2/clusters/{cluster}", ""),
    (WholeTenant, "PUT /admin/v2/tenants/{tenant}", ""),
    (Grant(Admin), "PUT $M", ""),
    (AnyGrant, "GET $M", ""),
    (AnyGrant, "GET $M/topics", ""),
    (Grant(Admin), "POST $M/deduplication", "true"),
    (AnyGrant, "GET $M/deduplication", ""),
    (Grant(Admin), "DELETE $M/deduplication", ""),
    (AnyGrant, "GET /admin/v2/persistent/{tenant}/{namespace}", ""),
    (AnyGrant, "GET /admin/v2/non-persistent/{tenant}/{namespace}", ""),
    (AnyGrant, "GET /admin/v2/{domain}/{tenant}/{namespace}/partitioned", ""),
    (AnyGrant, "GET /admin/v2/scalable/{tenant}/{namespace}", ""),
    (AnyGrant, "GET /lookup/v2/topic/persistent/{tenant}/{namespace}/{topic}", ""),
    (Grant(Admin), "PUT $P/partitions", "2"),
    (Grant(Admin), "POST $P/partitions", "3"),
    (AnyGrant, "GET $P/partitions", ""),
    (Grant(Consume), "GET $P/partitioned-stats", ""),
    (Grant(Admin), "DELETE $P/partitions", ""),
    (Grant(Admin), "PUT $P", ""),
    (Grant(Admin), "POST $P/deduplicationEnabled", "true"),
    (AnyGrant, "GET $P/deduplicationEnabled", ""),
    (Grant(Admin), "DELETE $P/deduplicationEnabled", ""),
    (Grant(Consume), "GET $P/stats", ""),
    (Grant(Consume), "GET $P/subscriptions", ""),
    (Grant(Consume), "PUT $C", ""),
    (Grant(Admin), "POST $C/skip_all", ""),
    (Grant(Admin), "POST $C/resetcursor", r#"{"ledgerId":-1,"entryId":-1}"#),
    (Grant(Admin), "POST $C/resetcursor/{timestamp}", ""),
    (Grant(Admin), "DELETE $C", ""),
    (Grant(Admin), "DELETE $P", ""),
    (Grant(Admin), "PUT $X", ""),
    (AnyGrant, "GET $X", ""),
    (Grant(Admin), "POST $X/split/{segment}", ""),
    (Grant(Admin), "POST $X/merge/{segment}/{other}", ""),
    (Grant(Consume), "PUT $X/subscriptions/{subscription}", ""),
    (Grant(Admin), "DELETE $X/subscriptions/{subscription}", ""),
    (Grant(Admin), "DELETE $X", ""),
    (Grant(Admin), "DELETE $M", ""),
    (WholeTenant, "DELETE /admin/v2/tenants/{tenant}", ""),
];

fn operations() -> impl Iterator<Item = &'static (Needs, &'static str, &'static str)> {
    OPERATIONS.iter().chain(PULSAR_OPERATIONS.iter().filter(|_| cfg!(feature = "pulsar")))
}

/// As the description has it.
fn pattern(request: &str) -> String {
    (request.replace("$S", "$T/subscriptions/{subscription}"))
        .replace("$T", "/v1/topics/{topic}")
        .replace("$N", "/v1/namespaces/{namespace}/subscriptions/{subscription}")
        .replace("$C", "$P/subscription/{subscription}")
        .replace("$P", "/admin/v2/persistent/{tenant}/{namespace}/{topic}")
        .replace("$X", "/admin/v2/scalable/{tenant}/{namespace}/{topic}")
        .replace("$M", "/admin/v2/namespaces/{tenant}/{namespace}")
}

/// Only the status, since a tail has no end.
async fn status(http: &Http, request: &str, body: &str) -> u16 {
    let request = (pattern(request).replace("{tenant}/{namespace}/{topic}", "shop/eu/orders"))
        .replace("{tenant}/{namespace}", "shop/eu")
        .replace("{tenant}", "shop")
        .replace("{cluster}", "standalone")
        .replace("{domain}", "persistent")
        .replace("{segment}", "0")
        .replace("{other}", "1")
        .replace("{timestamp}", "0")
        .replace("{topic}", "shop%2Feu%2Forders")
        .replace("{namespace}", "shop%2Feu")
        .replace("{subscription}", "billing")
        .replace("{region}", "cold");
    let (mut socket, mut line) = (http.connect().await, [0; 12]);
    socket.write_all((http.head(&request, body.len()) + body).as_bytes()).await.unwrap();
    soon(socket.read_exact(&mut line)).await.unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

struct Guarded {
    server: Server,
    key: TokenKey,
}

impl Guarded {
    async fn with(configure: impl FnOnce(&mut Config)) -> Self {
        let dir = TempDir::new().unwrap();
        let key = TokenKey::create(dir.path().join("key")).unwrap();
        let server = Server::with(|config| {
            config.token_keys = vec![dir.path().join("key")];
            configure(config);
        });
        Self { server: server.await, key }
    }

    fn holding(&self, action: Action, namespaces: &str, life: Duration) -> Http {
        let grants = Grants::new().allow(action, namespaces).unwrap();
        let token = self.key.sign(&grants, SystemTime::now() + life).unwrap();
        self.server.http.header("Authorization", &format!("Bearer {token}"))
    }
}

#[tokio::test]
async fn the_table_has_every_operation() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    let (api, mut described) = (http.get("/openapi.json").await, BTreeSet::new());
    for (path, operations) in api["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        described.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    let path_only = |request: &str| pattern(request.split('?').next().unwrap());
    assert_eq!(described, operations().map(|(_, request, _)| path_only(request)).collect());
}

#[tokio::test]
async fn each_operation_needs_its_grant() {
    let guarded = Guarded::with(|_| {}).await;
    let patterns = ["shop/eu", "shop/*", "*", "shop/e", "other/*"];
    for (action, on) in [Produce, Consume, Admin].iter().flat_map(|a| patterns.map(|p| (*a, p))) {
        let (http, is_covered) = (guarded.holding(action, on, HOUR), patterns[..3].contains(&on));
        for (needs, request, body) in operations() {
            let is_allowed = match *needs {
                Nothing | Token => true,
                AnyGrant => is_covered,
                Grant(needed) => is_covered && [needed, Admin].contains(&action),
                WholeTenant => action == Admin && ["shop/*", "*"].contains(&on),
                Everywhere(needed) => on == "*" && [needed, Admin].contains(&action),
            };
            // An allowed operation may still find its object gone, or there already.
            let status = status(&http, request, body).await;
            let is_expected = match is_allowed {
                true => status < 500 && ![401, 403, 405].contains(&status),
                false => status == 403,
            };
            assert!(is_expected, "{request} with {action} on {on}: {status}");
        }
    }
}

#[tokio::test]
async fn each_operation_refuses_a_missing_foreign_or_expired_token() {
    let (guarded, mut foreign) = (Guarded::with(|_| {}).await, Guarded::with(|_| {}).await);
    foreign.server.http = guarded.server.http.clone();
    let expiring = guarded.holding(Admin, "*", Duration::ZERO);
    // An expiry is rounded up to a second.
    tokio::time::sleep(Duration::from_secs(1)).await;
    for http in [guarded.server.http.clone(), foreign.holding(Admin, "*", HOUR), expiring] {
        for (needs, request, body) in operations() {
            let expected = if *needs == Nothing { 200 } else { 401 };
            assert_eq!(status(&http, request, body).await, expected, "{request}");
        }
        assert_eq!(http.get("/healthz").await.get("regions"), None);
    }
    assert_eq!(guarded.holding(Admin, "*", HOUR).get("/v1/topics").await, json!([]));
}

#[tokio::test]
async fn listings_and_totals_show_only_granted_namespaces() {
    let guarded = Guarded::with(|_| {}).await;
    let admin = guarded.holding(Admin, "*", HOUR);
    admin.ok("POST /v1/topics/shop%2Feu%2Fa/lines", "1").await;
    admin.ok("POST /v1/topics/bank%2Feu%2Fb/lines", "1\n2").await;
    let http = guarded.holding(Consume, "shop/*", HOUR);
    assert_eq!(http.get("/v1/topics").await, json!([{"name": "shop/eu/a"}]));
    let stats = http.get("/v1/stats").await;
    assert_eq!([&stats["topics"], &stats["published"]], [1, 1]);
    assert!(!stats.to_string().contains("bank"), "{stats}");
    assert_eq!(guarded.holding(Produce, "*", HOUR).get("/v1/stats").await["topics"], 0);
}

#[tokio::test]
async fn a_member_and_its_receipts_belong_to_their_token() {
    let guarded = Guarded::with(|_| {}).await;
    let (own, other) = (guarded.holding(Admin, "*", HOUR), guarded.holding(Produce, "*", HOUR));
    own.ok("POST /v1/topics/t/messages", "x").await;
    let body = receipts(&pull(&own, "lease=1h", 1).await, json!({}));
    other.ok("POST /v1/topics/t/subscriptions/s/leave", "").await;
    other.send("POST /v1/receipts/ack", &body).await.fails(409, "another token's");
    own.ok("POST /v1/receipts/ack", &body).await;
}

#[tokio::test]
async fn a_tail_ends_when_its_token_expires() {
    let guarded = Guarded::with(|_| {}).await;
    guarded.holding(Admin, "*", HOUR).ok("PUT /v1/topics/t", "").await;
    let brief = guarded.holding(Consume, "*", Duration::from_secs(8));
    let mut events = brief.events("/v1/topics/t/tail").await;
    assert_eq!(events.data().await["error"]["kind"], "unauthenticated");
    assert_eq!(events.field("data: ").await, None);
}

#[tokio::test]
async fn with_a_certificate_it_speaks_only_tls() {
    let (dir, made) = (TempDir::new().unwrap(), rcgen::generate_simple_self_signed(["mq".into()]));
    let (made, [cert, key]) = (made.unwrap(), ["cert", "key"].map(|name| dir.path().join(name)));
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let guarded = Guarded::with(|c| (c.tls_cert, c.tls_key) = (Some(cert), Some(key))).await;
    assert!(guarded.server.broker.http_url().unwrap().starts_with("https://"));
    let http = guarded.holding(Produce, "*", HOUR).header("Host", "mq");

    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let trust = rustls::ClientConfig::builder_with_provider(provider);
    let trust = trust.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let connector = tokio_rustls::TlsConnector::from(Arc::new(trust.with_no_client_auth()));
    let socket = connector.connect("mq".try_into().unwrap(), http.connect().await).await.unwrap();
    let request = http.head("POST /v1/topics/t/lines", 200_000) + &"x\n".repeat(100_000);
    assert_eq!(exchange(socket, request).await.json()["published"], 100_000);

    let (mut plain, mut answer) = (http.connect().await, Vec::new());
    plain.write_all(http.head("POST /v1/topics/plain/lines", 0).as_bytes()).await.unwrap();
    let _ = soon(plain.read_to_end(&mut answer)).await;
    assert!(!answer.starts_with(b"HTTP"));
    assert_eq!(guarded.server.broker.client().admin().topics().await.unwrap().len(), 1);
}
