//! Tokens and TLS hold on every node, whichever one a client asks.

use braidmq::{ErrorKind, Message};

use crate::harness::{Cluster, finish, read, scenario};
use crate::serving::pulsar_round_trip;

#[test]
fn grants_and_tls_hold_across_nodes_and_a_failover() {
    scenario(async {
        let mut cluster = Cluster::prepare().await;
        let made = rcgen::generate_simple_self_signed([cluster.host.to_string()]).unwrap();
        std::fs::write(cluster.path("cert.pem"), made.cert.pem()).unwrap();
        std::fs::write(cluster.path("key.pem"), made.signing_key.serialize_pem()).unwrap();
        finish(cluster.command("token key token.key"), "").await.ok();
        let token = async |grants: &str| {
            let command = cluster.command(&format!("token create --key token.key {grants}"));
            finish(command, "").await.ok().trim().to_owned()
        };
        let user = token("--produce public/default --consume public/default").await;
        let stranger = token("--produce other/place --consume other/place").await;
        let operator = token("--admin * --produce * --consume *").await;
        cluster.token = Some(operator.clone());
        cluster.set("token-key", "token.key");
        cluster.set("tls-cert", "cert.pem");
        cluster.set("tls-key", "key.pem");
        cluster.set("cluster-ca", "cert.pem");
        cluster.boot_three().await;
        let topics = cluster.fill("public/default/").await;

        // Most of the topics are on other nodes than this one.
        let node = &cluster.nodes[0];
        cluster.run(node, "topic list", "").await.fails_with(&["requires a token"]);
        let refused = cluster.dial(cluster.url(node)).token(&stranger).await.unwrap();
        let allowed = cluster.dial(cluster.url(node)).token(&user).await.unwrap();
        assert_eq!(refused.admin().topics().await.unwrap(), [""; 0]);
        assert_eq!(allowed.admin().topics().await.unwrap(), topics);
        let mut producers = Vec::new();
        for topic in &topics {
            assert_eq!(refused.producer(topic).await.unwrap_err().kind(), ErrorKind::Forbidden);
            assert_eq!(refused.reader(topic).await.unwrap_err().kind(), ErrorKind::Forbidden);
            assert_eq!(
                allowed.admin().delete_topic(topic).await.unwrap_err().kind(),
                ErrorKind::Forbidden
            );
            producers.push(allowed.producer(topic).await.unwrap());

            let post = format!("POST /v1/topics/{}/messages", topic.replace('/', "%2F"));
            assert_eq!(cluster.http(node, &post, "anonymous").await.0, 401);
            let bearing = |token| format!("{post} --oauth2-bearer {token}");
            assert_eq!(cluster.http(node, &bearing(&stranger), "refused").await.0, 403);
            assert_eq!(cluster.http(node, &bearing(&user), "http").await.0, 200);
        }
        let (url, ca_file) =
            (format!("pulsar+ssl://{}", node.pulsar_address), cluster.path("cert.pem"));
        pulsar_round_trip(&url, &topics, &[&user, ca_file.to_str().unwrap()]).await;

        node.kill();
        for (topic, producer) in topics.iter().zip(producers) {
            producer.send(Message::new("after")).await.unwrap();
            assert_eq!(read(&allowed, topic).await, format!("http\n{url}\nafter\n"));
            assert_eq!(refused.producer(topic).await.unwrap_err().kind(), ErrorKind::Forbidden);
        }
        let log = cluster.log();
        for secret in [&user, &stranger, &operator, &cluster.bucket.secret_key] {
            assert!(!log.contains(secret), "{log}");
        }
    });
}
