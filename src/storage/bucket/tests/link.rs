//! One node's way to the object store, which counts its requests and can fail.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    /// Every request fails.
    Down,
    /// Requests that come meanwhile are never answered.
    Hung,
    /// The puts whose paths have this in them wait until it is over.
    HeldPuts(&'static str),
    /// Such puts are stored, and their answers never come.
    Unanswered(&'static str),
    /// Every other put is stored, and answered with an error.
    LostAnswers,
    /// Puts are stored whatever their conditions.
    Unconditional,
    /// A condition is checked some time before the put is stored.
    Racy,
}

#[derive(Clone, Debug)]
pub struct Link {
    objects: Arc<dyn ObjectStore>,
    fault: watch::Sender<Fault>,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// By method.
    pub requests: BTreeMap<&'static str, usize>,
    pub bytes_put: usize,
}

impl Tally {
    pub fn total(&self) -> usize {
        self.requests.values().sum()
    }
}

impl Link {
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, fault: watch::Sender::default(), tally: Arc::default() }
    }

    pub fn set(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }

    /// The requests since the last call.
    pub fn take_tally(&self) -> Tally {
        std::mem::take(&mut self.tally.lock())
    }

    async fn admit(&self, method: &'static str, path: &Path) -> Result<Fault> {
        *self.tally.lock().requests.entry(method).or_default() += 1;
        let goes_on = |fault: &Fault| match fault {
            Fault::HeldPuts(part) => method != "put" || !path.as_ref().contains(part),
            _ => true,
        };
        let fault = *self.fault.subscribe().wait_for(goes_on).await.unwrap();
        match fault {
            Fault::Down => Err(failure()),
            Fault::Hung => std::future::pending().await,
            _ => Ok(fault),
        }
    }

    fn admit_stream<T: Send + 'static>(
        &self,
        method: &'static str,
        items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let link = self.clone();
        let admitted = async move { link.admit(method, &Path::default()).await.map(|_| items) };
        stream::once(admitted).try_flatten().boxed()
    }
}

fn failure() -> Error {
    Error::Generic { store: "link", source: "the connection was reset".into() }
}

#[async_trait]
impl ObjectStore for Link {
    async fn put_opts(&self, path: &Path, body: PutPayload, how: PutOptions) -> Result<PutResult> {
        let fault = self.admit("put", path).await?;
        self.tally.lock().bytes_put += body.content_length();
        let mode = match fault {
            Fault::Unconditional => PutMode::Overwrite,
            Fault::Racy if self.objects.head(path).await.is_err() => {
                tokio::task::yield_now().await;
                PutMode::Overwrite
            }
            _ => how.mode,
        };
        let stored = self.objects.put_opts(path, body, PutOptions { mode, ..how }).await;
        let puts = self.tally.lock().requests.get("put").copied().unwrap_or(0);
        match fault {
            Fault::Unanswered(part) if path.as_ref().contains(part) => std::future::pending().await,
            Fault::LostAnswers if puts % 2 == 1 => Err(failure()),
            _ => stored,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.admit("put", path).await?;
        self.objects.put_multipart_opts(path, how).await
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        self.admit("get", path).await?;
        self.objects.get_opts(path, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.admit_stream("delete", self.objects.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (objects, prefix) = (Arc::clone(&self.objects), prefix.cloned());
        // Not before it is admitted: a store in memory lists as it is asked.
        let listing = stream::once(async move { objects.list(prefix.as_ref()) }).flatten();
        self.admit_stream("list", listing.boxed())
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.admit("list", &Path::default()).await?;
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.admit("put", to).await?;
        self.objects.copy_opts(from, to, how).await
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Link")
    }
}
