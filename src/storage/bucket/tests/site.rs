//! A region in a bucket of its own, and the nodes that open it one after another.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

use super::link::{Fault, Link};
use crate::storage::bucket::pace::Pace;
use crate::storage::conformance::harness::{Modelled, PATIENCE};
use crate::storage::conformance::{CACHE_SIZE, Site};
use crate::storage::*;

pub const REGION: &str = "default.9f3a";
/// Longer than any test.
pub const NEVER: Duration = Duration::from_secs(6 * 3600);

pub type Region = Modelled<BucketStore>;

pub struct InBucket {
    /// With no faults.
    pub objects: Arc<dyn ObjectStore>,
    /// That of the last node.
    pub link: Link,
    /// For the next node. At first upkeep is so busy that it meets whatever a test does.
    pub pace: Pace,
    pub runtime: Runtime,
    owner: Weak<BucketStore>,
}

pub fn real_config() -> BucketConfig {
    let [url, endpoint, access_key, secret_key] =
        ["BUCKET", "S3_ENDPOINT", "S3_ACCESS_KEY", "S3_SECRET_KEY"].map(|name| {
            let name = format!("BRAIDMQ_{name}");
            std::env::var(&name).unwrap_or_else(|_| panic!("{name} is not set"))
        });
    BucketConfig {
        url: format!("{}/store-{:x}", url.trim_end_matches('/'), fastrand::u64(..)),
        endpoint: Some(endpoint),
        region: None,
        access_key: Some(access_key),
        secret_key: Some(secret_key),
    }
}

pub fn options(clock: Clock) -> BucketOptions {
    BucketOptions { cache_size: CACHE_SIZE, clock }
}

impl InBucket {
    pub fn in_memory() -> Self {
        Self::new(Arc::new(InMemory::new()))
    }

    pub fn real() -> Self {
        Self::new(real_config().client().unwrap())
    }

    fn new(objects: Arc<dyn ObjectStore>) -> Self {
        let millis = Duration::from_millis;
        let pace = Pace {
            request: PATIENCE,
            sole_request: PATIENCE,
            close: PATIENCE,
            retry: millis(10),
            watch: millis(100),
            manifest_poll: millis(500),
            compactor_poll: millis(40),
            compactor_silence: millis(1_500),
            round: millis(250),
            grace: millis(600),
            ..Pace::default()
        };
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
        Self { link: Link::new(Arc::clone(&objects)), objects, pace, runtime, owner: Weak::new() }
    }

    /// Later nodes make no request of their own accord, and so learn of a successor only by writing.
    pub fn keep_still(&mut self) {
        self.pace =
            Pace { watch: NEVER, lease: NEVER, manifest_poll: NEVER, round: NEVER, ..self.pace };
    }

    /// As the last node sees it.
    pub fn bucket(&self) -> Bucket {
        Bucket { objects: Arc::new(self.link.clone()), pace: self.pace }
    }

    pub fn next_node(&mut self) -> Bucket {
        self.link = Link::new(Arc::clone(&self.objects));
        self.bucket()
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await.unwrap() })
    }

    /// The objects whose paths have `part` in them.
    pub fn list(&self, part: &str) -> Vec<ObjectMeta> {
        let mut all: Vec<_> = self.run(self.objects.list(None).try_collect()).unwrap();
        all.retain(|object| object.location.as_ref().contains(part));
        all
    }

    pub fn size(&self, part: &str) -> u64 {
        self.list(part).iter().map(|object| object.size).sum()
    }

    /// Whether any object holds the batch that `change` appends.
    pub fn holds(&self, change: &Change) -> bool {
        let Change::Append { batch, .. } = change else { unreachable!() };
        let finder = memchr::memmem::Finder::new(&batch.bytes()[..64]);
        self.list("").iter().any(|object| {
            let read = self.run(async { self.objects.get(&object.location).await?.bytes().await });
            // One that has gone since the listing may have been copied to one that came.
            read.map_or(true, |bytes| finder.find(&bytes).is_some())
        })
    }

    /// For conditions that cost requests.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds() {
            assert!(Instant::now() < deadline, "not so: {what}, with {:#?}", self.list(""));
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Site for InBucket {
    type Store = BucketStore;

    fn open_with(&mut self, clock: Clock) -> (Arc<BucketStore>, StateRecords) {
        let bucket = self.next_node();
        self.run(bucket.create(REGION)).unwrap();
        let opened = self.run(bucket.open(REGION, options(clock))).unwrap();
        self.owner = Arc::downgrade(&opened.0);
        opened
    }

    fn kill(&mut self) {
        self.link.set(Fault::Down);
        self.owner.upgrade().unwrap().shared.database.gate.shut();
    }

    fn hold(&self) {
        self.link.set(Fault::HeldPuts(""));
    }

    fn release(&self) {
        self.link.set(Fault::None);
    }
}
