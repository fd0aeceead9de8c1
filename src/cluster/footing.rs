//! Reaching etcd and the bucket, and making sure that they are one cluster's.

use tokio::runtime::{Builder, Handle, Runtime};

use super::ClusterConfig;
use super::etcd::{Edit, Etcd, Guard, decode, encode};
use super::records::{CLUSTER, ClusterRecord, VERSION};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::random_id;
use crate::storage::Bucket;

/// The threads that talk to etcd and the bucket. They end when this is dropped.
pub struct Threads(Option<Runtime>);

impl Threads {
    /// With at least two, work on a large commit cannot cost the node its lease.
    pub fn start(count: usize) -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let built =
            builder.worker_threads(count.max(2)).thread_name("cluster").enable_all().build();
        let runtime = built.map_err(|cause| startup(format!("cannot start a thread: {cause}")))?;
        Ok(Self(Some(runtime)))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        run_on(self.0.as_ref().expect("only a drop takes it").handle(), work).await
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub async fn run_on<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match runtime.spawn(work).await.map_err(|cause| cause.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(Error::unavailable("the node is stopping")),
    }
}

/// A bucket and an etcd, and what each said when it was first reached.
pub struct Footing {
    pub etcd: Etcd,
    pub bucket: Bucket,
    pub identity: Option<ClusterRecord>,
    /// The paths of the regions in the bucket.
    pub regions: Vec<String>,
}

impl Footing {
    pub async fn reach(config: &ClusterConfig) -> Result<Self> {
        config.check()?;
        let bucket = Bucket::connect(&config.bucket).await.map_err(startup)?;
        // In this order, a node that founds the cluster meanwhile cannot look like a loss of etcd.
        let regions = bucket.regions().await?;
        let unreachable = |cause: Error| match cause.is_transient() {
            true => startup(format!(
                "{cause}; check that etcd runs at {}, with that scheme, and whether it needs \
                 etcd-ca, etcd-cert or etcd-user",
                config.etcd.join(",")
            )),
            false => cause,
        };
        let etcd = Etcd::connect(config).await.map_err(unreachable)?;
        let identity = etcd.get(CLUSTER).await.map_err(unreachable)?;
        let footing =
            Self { etcd, bucket, identity: identity.as_ref().map(decode).transpose()?, regions };
        footing.check_match().await?;
        Ok(footing)
    }

    /// The cluster that a node joins, which is founded if neither has one.
    pub async fn found(&mut self) -> Result<ClusterRecord> {
        if self.identity.is_none() {
            self.check_bucket_is_unused()?;
            let id = self.bucket.claim(random_id()).await.map_err(startup)?;
            let record = encode(&ClusterRecord { version: VERSION, id, loading: None });
            self.etcd
                .edit(&[Guard::Revision(CLUSTER, 0)], vec![Edit::Put(CLUSTER.into(), record)])
                .await?;
            self.identity = self.etcd.get(CLUSTER).await?.as_ref().map(decode).transpose()?;
            self.check_match().await?;
        }
        self.identity.filter(|identity| identity.loading.is_none()).ok_or_else(|| {
            startup("an import or a rebuild of this cluster has not finished; wait for it, or run it again")
        })
    }

    pub fn check_bucket_is_unused(&self) -> Result<()> {
        self.regions.is_empty().then_some(()).ok_or_else(|| {
            startup(
                "the bucket holds a cluster that etcd does not know; check etcd and etcd-prefix. If \
                 etcd's data is lost, stop every node and run `braidmq cluster rebuild`",
            )
        })
    }

    async fn check_match(&self) -> Result<()> {
        let Some(ClusterRecord { version, id, .. }) = self.identity else { return Ok(()) };
        if version > VERSION {
            return Err(startup(format!(
                "the cluster has format version {version}, and this BraidMQ reads only version \
                 {VERSION}; run the newer BraidMQ that wrote it"
            )));
        }
        let holds = match self.bucket.cluster_id().await.map_err(startup)? {
            Some(found) if found == id => return Ok(()),
            Some(_) => "a different cluster",
            None => "no cluster",
        };
        Err(startup(format!(
            "etcd knows a cluster, but the bucket holds {holds}; check bucket and etcd-prefix"
        )))
    }
}

pub fn startup(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Startup, cause.to_string())
}
