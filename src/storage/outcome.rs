//! How a store tells of its ending.

use futures_util::future::BoxFuture;
use tokio::sync::watch;

/// A value that is set once, and that futures on any runtime can wait for.
pub struct Outcome<T>(watch::Sender<Option<T>>);

impl<T> Default for Outcome<T> {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static> Outcome<T> {
    /// Only the first value counts.
    pub fn set(&self, value: T) {
        self.0.send_modify(|slot| _ = slot.get_or_insert(value));
    }

    pub fn get(&self) -> BoxFuture<'static, T> {
        let sender = self.0.clone();
        Box::pin(async move {
            let mut receiver = sender.subscribe();
            let value = receiver.wait_for(Option::is_some).await.ok().and_then(|set| set.clone());
            value.expect("the future keeps a sender, so the wait ends only with a value")
        })
    }
}
