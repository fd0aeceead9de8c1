//! Every request passes a gate, which gives it a deadline and can be shut.
//!
//! SlateDB tries a request again for ever, and cannot be closed meanwhile. A shut gate answers with
//! an error that it does not retry, which ends its tasks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};
use tokio::time::{Instant, timeout};

use super::error::has_status;
use crate::storage::outcome::Outcome;

/// A request may take a second more for each of these.
const BYTES_PER_SECOND: u64 = 1 << 20;
const MOST_SLACK: u32 = 16;
/// A page of a listing, or of deletions, is given the time of this many bytes.
const PAGE_BYTES: u64 = 8 << 20;
const PAGE_OBJECTS: usize = 1000;

#[derive(Debug, thiserror::Error)]
#[error("a request had no answer in {0:.1?}")]
pub struct TimedOut(Duration);

#[derive(Clone)]
pub struct Gate {
    objects: Arc<dyn ObjectStore>,
    patience: Duration,
    /// Stretches the time for bytes while they keep being late, so that a slow link gets on.
    slack: Arc<AtomicU32>,
    shut: Arc<Outcome<()>>,
}

impl Gate {
    pub fn new(objects: Arc<dyn ObjectStore>, patience: Duration) -> Self {
        Self { objects, patience, slack: Arc::new(AtomicU32::new(1)), shut: Arc::default() }
    }

    /// Fails the requests that are under way, and all later ones.
    pub fn shut(&self) {
        self.shut.set(());
    }

    /// An object that is not there counts as removed.
    pub async fn remove(&self, paths: Vec<Path>) -> Result<()> {
        let mut removed = self.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = removed.next().await {
            match outcome {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub async fn remove_under(
        &self,
        prefix: &Path,
        is_chosen: impl Fn(&ObjectMeta) -> bool,
    ) -> Result<()> {
        let mut pages = self.pages(prefix);
        while let Some(mut page) = pages.try_next().await? {
            page.retain(&is_chosen);
            self.remove(page.into_iter().map(|object| object.location).collect()).await?;
        }
        Ok(())
    }

    pub fn pages(&self, prefix: &Path) -> BoxStream<'static, Result<Vec<ObjectMeta>>> {
        self.list(Some(prefix)).try_chunks(PAGE_OBJECTS).map_err(|failure| failure.1).boxed()
    }

    async fn pass<T>(&self, bytes: u64, request: impl Future<Output = Result<T>>) -> Result<T> {
        let transfer = Duration::from_secs(bytes / BYTES_PER_SECOND);
        let (slack, started) = (self.slack.load(Relaxed), Instant::now());
        let allowed = self.patience + transfer * slack;
        let outcome = tokio::select! {
            biased;
            () = self.shut.get() => {
                return Err(Error::NotSupported { source: "the region's storage is closed".into() });
            }
            outcome = timeout(allowed, request) => outcome,
        };
        if !transfer.is_zero() {
            match outcome {
                Err(_) => self.slack.store(MOST_SLACK.min(2 * slack), Relaxed),
                Ok(_) if started.elapsed() < transfer => self.slack.store(1, Relaxed),
                Ok(_) => {}
            }
        }
        outcome.unwrap_or_else(|_| Err(passing(TimedOut(allowed))))
    }

    fn pass_each<T: Send + 'static>(
        &self,
        items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let next = |(gate, mut items): (Self, BoxStream<'static, Result<T>>)| async move {
            let item = gate.pass(PAGE_BYTES, async { Ok(items.next().await) }).await;
            match item {
                Ok(item) => Some((item?, (gate, items))),
                Err(error) => Some((Err(error), (gate, stream::empty().boxed()))),
            }
        };
        stream::unfold((self.clone(), items), next).fuse().boxed()
    }
}

/// An error after which the request is worth trying again.
fn passing(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "S3", source: cause.into() }
}

#[async_trait]
impl ObjectStore for Gate {
    async fn put_opts(&self, path: &Path, body: PutPayload, how: PutOptions) -> Result<PutResult> {
        let size = body.content_length() as u64;
        match self.pass(size, self.objects.put_opts(path, body, how)).await {
            // The put that it met may yet fail. Taken for an object, it would leave a gap in the log.
            Err(conflict) if has_status(&conflict, 409) => Err(passing(conflict.to_string())),
            outcome => outcome,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = self.pass(0, self.objects.put_multipart_opts(path, how)).await?;
        Ok(Box::new(Parts { gate: self.clone(), upload }))
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        let is_head = how.head;
        let answer = self.pass(0, self.objects.get_opts(path, how)).await?;
        if is_head {
            return Ok(answer);
        }
        let (meta, range) = (answer.meta.clone(), answer.range.clone());
        let (attributes, extensions) = (answer.attributes.clone(), answer.extensions.clone());
        let body = self.pass(range.end - range.start, answer.bytes()).await?;
        let payload = GetResultPayload::Stream(stream::iter([Ok(body)]).boxed());
        Ok(GetResult { payload, meta, range, attributes, extensions })
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.pass_each(self.objects.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.pass_each(self.objects.list(prefix))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.pass(0, self.objects.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.pass(PAGE_BYTES, self.objects.copy_opts(from, to, how)).await
    }
}

/// The upload of a table that is too large for one put.
#[derive(Debug)]
struct Parts {
    gate: Gate,
    upload: Box<dyn MultipartUpload>,
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, body: PutPayload) -> UploadPart {
        let (gate, size) = (self.gate.clone(), body.content_length() as u64);
        let part = self.upload.put_part(body);
        Box::pin(async move { gate.pass(size, part).await })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.gate.pass(PAGE_BYTES, self.upload.complete()).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.gate.pass(0, self.upload.abort()).await
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.objects, f)
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gate({self})")
    }
}
