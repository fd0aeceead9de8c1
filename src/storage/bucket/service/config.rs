//! Where a bucket is, and the client for it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use super::BucketError;

/// A cluster's bucket, on S3 or a service that is compatible with it.
///
/// A field that is not set comes from its usual environment variable. With no endpoint and no
/// keys, the credentials are those of the machine's or the pod's AWS role.
#[derive(Clone, Default)]
pub struct BucketConfig {
    /// `s3://bucket`, or `s3://bucket/prefix` for a part of one.
    pub url: String,
    /// The service's `https://` or `http://` address, if it is not AWS. `AWS_ENDPOINT_URL`.
    pub endpoint: Option<String>,
    /// The service's region, by default `us-east-1`. `AWS_REGION`.
    pub region: Option<String>,
    /// The access key's id. `AWS_ACCESS_KEY_ID`.
    pub access_key: Option<String>,
    /// Its secret. `AWS_SECRET_ACCESS_KEY`.
    pub secret_key: Option<String>,
}

impl BucketConfig {
    /// The bucket at `url`, with all else from the environment.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// Makes no request.
    pub(in crate::storage::bucket) fn client(&self) -> Result<Arc<dyn ObjectStore>, BucketError> {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        self.client_in(environment)
    }

    pub(in crate::storage::bucket) fn client_in(
        &self,
        environment: impl Iterator<Item = (String, String)>,
    ) -> Result<Arc<dyn ObjectStore>, BucketError> {
        let (bucket, prefix) = self.place()?;
        // The gate times each request, by its size.
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        let mut builder = AmazonS3Builder::new().with_client_options(options);
        for (key, value) in self.settings(environment) {
            builder = builder.with_config(key, value);
        }
        check(&builder)?;
        // Only for a connection that had gone stale. Callers wait out an outage themselves.
        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(20),
            max_backoff: Duration::from_millis(100),
            base: 2.0,
        };
        let retry = RetryConfig { backoff, max_retries: 2, ..RetryConfig::default() };
        let client = builder.with_bucket_name(bucket).with_retry(retry).build();
        let client = client.map_err(|cause| {
            BucketError::Config(format!("the bucket's settings are not valid: {cause}"))
        })?;
        Ok(Arc::new(PrefixStore::new(client, prefix)))
    }

    fn place(&self) -> Result<(&str, Path), BucketError> {
        let place = self.url.trim().strip_prefix("s3://").and_then(|rest| {
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            Some((bucket, Path::parse(prefix).ok()?)).filter(|_| is_name(bucket))
        });
        place.ok_or_else(|| {
            let url = &self.url;
            BucketError::Config(format!(
                "{url:?} is not a bucket's URL; write s3://bucket or s3://bucket/prefix"
            ))
        })
    }

    /// Later ones replace earlier ones.
    fn settings(&self, environment: impl Iterator<Item = (String, String)>) -> Vec<(Key, String)> {
        let inherited = environment.filter_map(|(name, value)| {
            let key =
                name.starts_with("AWS_").then(|| name.to_ascii_lowercase().parse().ok())??;
            // A session token belongs to the environment's key alone.
            (key != Key::Token || self.access_key.is_none()).then_some((key, value))
        });
        let own = [
            (Key::S3Endpoint, &self.endpoint),
            (Key::Region, &self.region),
            (Key::AccessKeyId, &self.access_key),
            (Key::SecretAccessKey, &self.secret_key),
        ];
        let own = own.into_iter().filter_map(|(key, value)| Some((key, value.clone()?)));
        let trimmed = inherited.chain(own).map(|(key, value)| (key, value.trim().to_owned()));
        trimmed.filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// The client panics at a value that cannot be part of a request.
fn check(builder: &AmazonS3Builder) -> Result<(), BucketError> {
    let get = |key| builder.get_config_value(&key);
    let refuse = |text: String| Err(BucketError::Config(text));
    let endpoint = get(Key::S3Endpoint).or(get(Key::Endpoint));
    if let Some(endpoint) = endpoint.as_ref().filter(|endpoint| !is_endpoint(endpoint)) {
        return refuse(format!(
            "{endpoint:?} is not an object store's endpoint; write https://host or http://host:port"
        ));
    }
    if let Some(region) = get(Key::Region).filter(|region| !is_name(region)) {
        return refuse(format!("{region:?} is not an S3 region; write one such as us-east-1"));
    }
    let in_headers = [get(Key::AccessKeyId), get(Key::Token)];
    if in_headers.iter().flatten().any(|text| !text.bytes().all(|byte| byte.is_ascii_graphic())) {
        return refuse("the access key or its session token has a stray character".into());
    }
    match (get(Key::AccessKeyId), get(Key::SecretAccessKey), endpoint) {
        (Some(_), Some(_), _) | (None, None, None) => Ok(()),
        _ => refuse(
            "the object store needs both an access key and a secret key; give them, or set \
             AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                .into(),
        ),
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn is_endpoint(text: &str) -> bool {
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    let Ok(uri) = text.parse() else { return false };
    *request.uri_mut() = uri;
    let uri = request.uri();
    let is_sound = |host: &str| {
        let is_numeric = host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
            None if is_numeric => host.parse::<std::net::Ipv4Addr>().is_ok(),
            None => is_name(host),
        };
        is_host && (uri.port().is_some() || uri.authority().is_some_and(|all| all == host))
    };
    matches!(uri.scheme_str(), Some("http" | "https"))
        && uri.host().is_some_and(is_sound)
        && !text.contains(['?', '#', '@'])
}

impl fmt::Debug for BucketConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BucketConfig")
            .field("url", &self.url)
            .field("endpoint", &self.endpoint)
            .field("region", &self.region)
            .field("access_key", &self.access_key)
            .field("secret_key", &self.secret_key.as_ref().map(|_| "<hidden>"))
            .finish()
    }
}
