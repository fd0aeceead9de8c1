//! Each way in which a bucket can be unfit, and what is said of it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use super::link::Fault;
use super::site::*;
use crate::storage::bucket::service::probe;
use crate::storage::*;

fn config(endpoint: &str) -> BucketConfig {
    BucketConfig {
        endpoint: Some(endpoint.into()),
        access_key: Some("key".into()),
        secret_key: Some("hush".into()),
        ..BucketConfig::new("s3://messages/one")
    }
}

/// A server that answers its first few requests with this S3 error.
fn refusing(status: &'static str, code: &'static str) -> BucketConfig {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = config(&format!("http://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut socket in listener.incoming().take(3).flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let body = format!("<Error><Code>{code}</Code></Error>");
            let head = format!("connection: close\r\ncontent-length: {}", body.len());
            _ = write!(socket, "HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}");
        }
    });
    config
}

fn refusal(config: &BucketConfig, environment: &[(&str, &str)]) -> Option<String> {
    let environment = environment.iter().map(|&(name, value)| (name.into(), value.into()));
    match config.client_in(environment) {
        Err(BucketError::Config(text)) => Some(text),
        other => other.map(|_| None).unwrap(),
    }
}

#[test]
fn malformed_settings_are_named_before_any_request() {
    let sound = config("http://127.0.0.1:1");
    for url in
        ["", "messages", "s3://", "s3:///a", "s3://a b", "s3://a/b//c", "s3://a/../b", "gs://a"]
    {
        let text = refusal(&BucketConfig { url: url.into(), ..sound.clone() }, &[]).unwrap();
        assert!(text.contains("write s3://bucket"), "{text}");
    }
    for endpoint in
        ["127.0.0.1:1", "ftp://a", "http://", "http://a b", "http://a:b", "http://a:99999"]
    {
        assert!(refusal(&config(endpoint), &[]).unwrap().contains("write https://host"));
    }
    let region = Some("us east".into());
    assert!(refusal(&BucketConfig { region, ..sound.clone() }, &[]).unwrap().contains("region"));
    let access_key = Some("k\ney".into());
    assert!(refusal(&BucketConfig { access_key, ..sound.clone() }, &[]).unwrap().contains("stray"));
    let typed = BucketConfig { url: " s3://a.b/c/d/\n".into(), ..config("http://[::1]:1/ ") };
    assert_eq!(refusal(&typed, &[]), None);
    assert!(!format!("{sound:?}").contains("hush"));
}

#[test]
fn an_endpoint_needs_keys_from_the_settings_or_the_environment() {
    let bare = BucketConfig::new("s3://messages");
    let own = BucketConfig { endpoint: Some("http://127.0.0.1:1".into()), ..bare.clone() };
    let (key, secret) = (("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "hush"));
    let endpoint = ("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
    for (config, environment) in
        [(&own, &[][..]), (&own, &[key]), (&own, &[key, (secret.0, "")]), (&bare, &[endpoint])]
    {
        assert!(refusal(config, environment).unwrap().contains("AWS_SECRET_ACCESS_KEY"));
    }
    assert_eq!(refusal(&own, &[key, secret]), None);
    assert_eq!(refusal(&bare, &[key, secret, endpoint]), None);
}

#[tokio::test]
async fn a_service_that_refuses_or_is_silent_gives_its_cause() {
    let connect = async |config: BucketConfig| Bucket::connect(&config).await.unwrap_err();
    let error = connect(refusing("404 Not Found", "NoSuchBucket")).await;
    assert!(matches!(error, BucketError::Missing(_)), "{error}");
    let error = connect(refusing("403 Forbidden", "SignatureDoesNotMatch")).await;
    assert!(matches!(error, BucketError::Denied(_)) && !error.to_string().contains("hush"));
    let error = connect(refusing("400 Bad Request", "AuthorizationHeaderMalformed")).await;
    assert!(matches!(error, BucketError::Refused(text) if text.contains("HeaderMalformed")));

    // Bound, so that the port is nobody else's, and at first not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let silent = config(&format!("http://{}", socket.local_addr().unwrap()));
    let error = connect(silent.clone()).await;
    assert!(matches!(error, BucketError::Unreachable(text) if text.contains("refused")));
    let _listener = socket.listen(8).unwrap();
    let error = connect(silent).await;
    assert!(matches!(error, BucketError::Unreachable(text) if text.contains("no answer")));
}

#[test]
fn a_conflict_is_not_taken_for_an_object() {
    let mut site = InBucket::in_memory();
    site.objects = refusing("409 Conflict", "ConditionalRequestConflict").client().unwrap();
    let gate = site.next_node().gate();
    let outcome = site.run(gate.put_opts(&"log".into(), "".into(), PutMode::Create.into()));
    assert!(matches!(outcome, Err(object_store::Error::Generic { .. })), "{outcome:?}");
}

#[test]
fn a_service_that_ignores_conditions_is_refused_and_no_probe_is_left() {
    let site = InBucket::in_memory();
    for (fault, how) in [(Fault::Unconditional, "only to create"), (Fault::Racy, "at once")] {
        site.link.set(fault);
        let error = site.run(probe::run(&site.bucket().gate(), NEVER)).unwrap_err();
        assert!(matches!(error, BucketError::Unconditional(text) if text.contains(how)), "{error}");
        assert_eq!(site.list("").len(), 0);
    }
    site.link.set(Fault::None);
    assert_eq!(site.run(probe::run(&site.bucket().gate(), NEVER)), Ok(()));
    assert_eq!(site.list("").len(), 0);
}

#[test]
fn a_probe_removes_what_earlier_ones_left_once_that_is_old() {
    let site = InBucket::in_memory();
    site.run(site.objects.put(&"probe/0-1".into(), "late".into())).unwrap();
    for (litter_age, left) in [(NEVER, 1), (Duration::ZERO, 0)] {
        site.run(probe::run(&site.bucket().gate(), litter_age)).unwrap();
        assert_eq!(site.list("").len(), left);
    }
}

#[test]
#[ignore = "needs an object store; tests/cluster/run runs it"]
fn a_real_bucket_takes_only_its_own_name_and_keys() {
    let (mut site, sound) = (InBucket::in_memory(), real_config());
    site.objects = site.run(Bucket::connect(&sound)).unwrap().objects;
    // The loser of a race may put its object at any time.
    let left = site.list("");
    assert!(left.iter().all(|object| object.location.as_ref().starts_with("probe/")), "{left:?}");
    let connect = |config| site.run(Bucket::connect(&config)).unwrap_err();
    let wrong = Some("wrong".to_owned());
    for config in [
        BucketConfig { secret_key: wrong.clone(), ..sound.clone() },
        BucketConfig { access_key: wrong, ..sound.clone() },
    ] {
        let error = connect(config);
        assert!(matches!(error, BucketError::Denied(_)), "{error}");
    }
    let error =
        connect(BucketConfig { url: format!("s3://none-{:x}", fastrand::u64(..)), ..sound });
    assert!(matches!(error, BucketError::Missing(_)), "{error}");
}
