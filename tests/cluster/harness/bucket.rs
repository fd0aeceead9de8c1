//! A prefix in the bucket of the SeaweedFS that `tests/cluster/run` has started.

use std::net::SocketAddr;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

pub struct Bucket {
    pub address: SocketAddr,
    pub access_key: String,
    pub secret_key: String,
    pub prefix: String,
    pub store: AmazonS3,
    root: String,
}

impl Bucket {
    pub fn from_environment(prefix: String) -> Self {
        let [root, endpoint, access_key, secret_key] =
            ["BUCKET", "S3_ENDPOINT", "S3_ACCESS_KEY", "S3_SECRET_KEY"].map(|name| {
                std::env::var(format!("BRAIDMQ_{name}"))
                    .expect("run these tests with tests/cluster/run, which starts an object store")
            });
        let address: SocketAddr = endpoint.trim_start_matches("http://").parse().unwrap();
        assert!(address.ip().is_loopback(), "{endpoint} is not a test's own object store");
        let builder = AmazonS3Builder::new().with_url(&root).with_endpoint(endpoint);
        let builder = builder.with_access_key_id(&access_key).with_secret_access_key(&secret_key);
        // Hashing each body would lower the put rate that the cluster is measured against.
        let store = builder.with_allow_http(true).with_unsigned_payload(true).build().unwrap();
        Self { address, access_key, secret_key, prefix, store, root }
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.root, self.prefix)
    }

    pub async fn objects(&self) -> Vec<ObjectMeta> {
        self.store.list(Some(&self.prefix.as_str().into())).try_collect().await.unwrap()
    }

    /// Whether any object has these bytes in it.
    pub async fn holds(&self, text: &str) -> bool {
        for object in self.objects().await {
            let bytes = match async { self.store.get(&object.location).await?.bytes().await }.await
            {
                Ok(bytes) => bytes,
                Err(object_store::Error::NotFound { .. }) => continue,
                Err(error) => panic!("{error}"),
            };
            if memchr::memmem::find(&bytes, text.as_bytes()).is_some() {
                return true;
            }
        }
        false
    }
}
