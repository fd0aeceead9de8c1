//! What all of a broker's actors share, and how they are started.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use actix::dev::channel::{self, AddressReceiver};
use actix::{Actor, Addr, Context};
use actix_rt::ArbiterHandle;
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::budget::Budget;
use super::config::Config;
use super::meters::Meters;
use crate::model::attributes::Attributes;
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::random_id;

/// Publish credit that connections can borrow, on top of their own small windows.
const LOAN_BUDGET: usize = 24 << 20;
/// Batches that are read and not yet written to a socket.
const DELIVERY_BUDGET: usize = 24 << 20;

/// Why the broker must stop, as when an actor or task has panicked.
pub type Failure = watch::Sender<Option<Error>>;

pub struct Environment {
    pub config: Config,
    pub default_attributes: Attributes,
    pub loans: Budget,
    pub deliveries: Budget,
    pub meters: Arc<Meters>,
    arbiters: Vec<ArbiterHandle>,
    next_arbiter: AtomicUsize,
    next_id: AtomicU64,
    failure: Failure,
}

/// The receiving end of an address whose actor is not started, so that actors can be given each
/// other's addresses.
pub struct Mailbox<A: Actor>(AddressReceiver<A>);

pub fn mailbox<A: Actor>() -> (Addr<A>, Mailbox<A>) {
    // `do_send` ignores the capacity; budgets bound what is sent.
    let (sender, receiver) = channel::channel(16);
    (Addr::new(sender), Mailbox(receiver))
}

/// A task that ends when this is dropped.
pub struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One of the broker's threads.
pub struct Worker<'a> {
    arbiter: Option<&'a ArbiterHandle>,
    env: &'a Environment,
}

impl Worker<'_> {
    /// Runs `work` there. A panic in it stops the broker, as one in an actor does.
    pub fn spawn_fn(&self, work: impl FnOnce() + Send + 'static) {
        match self.arbiter {
            Some(arbiter) => _ = arbiter.spawn(self.env.guarded(async { work() })),
            None => self.env.spawn(async { work() }),
        }
    }
}

impl Environment {
    pub fn new(
        config: Config,
        default_attributes: Attributes,
        arbiters: Vec<ArbiterHandle>,
        failure: Failure,
    ) -> Arc<Self> {
        // A client must not take another run's generation, or another node's, for one of these.
        let next_id = AtomicU64::new(random_id() >> 2);
        Arc::new(Self {
            config,
            default_attributes,
            loans: Budget::new(LOAN_BUDGET),
            deliveries: Budget::new(DELIVERY_BUDGET),
            meters: Arc::default(),
            arbiters,
            next_arbiter: AtomicUsize::new(0),
            next_id,
            failure,
        })
    }

    /// With no threads of its own, a broker does everything on the one that started it.
    pub fn is_simulated(&self) -> bool {
        self.arbiters.is_empty()
    }

    pub fn has_one_thread(&self) -> bool {
        self.arbiters.len() <= 1
    }

    /// A number above all that it gave before.
    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// The threads take turns.
    pub fn next_arbiter(&self) -> Worker<'_> {
        let turn = self.next_arbiter.fetch_add(1, Ordering::Relaxed);
        Worker { arbiter: self.arbiters.get(turn % self.arbiters.len().max(1)), env: self }
    }

    /// Starts an actor on this thread.
    pub fn start<A: Actor<Context = Context<A>>>(&self, mailbox: Mailbox<A>, actor: A) {
        self.spawn(Context::with_receiver(mailbox.0).into_future(actor));
    }

    /// Runs `work` on this thread to its end.
    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        actix_rt::spawn(self.guarded(work));
    }

    /// Runs `work` on this thread for as long as the task is kept.
    pub fn task(&self, work: impl Future<Output = ()> + 'static) -> Task {
        Task(actix_rt::spawn(self.guarded(work)).abort_handle())
    }

    /// Runs file work on another thread.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if self.is_simulated() {
            return work();
        }
        match actix_rt::task::spawn_blocking(work).await.map_err(|cause| cause.try_into_panic()) {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => Err(fail(&self.failure, &*panic)),
            Err(Err(_)) => Err(super::request::stopped()),
        }
    }

    /// Stops the broker.
    #[cfg(feature = "cluster")]
    pub fn fail(&self, error: Error) {
        self.failure.send_modify(|first| _ = first.get_or_insert(error));
    }

    /// Tokio would swallow a panic and leave the other actors waiting on a dead one.
    fn guarded<F: Future<Output = ()>>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let failure = self.failure.clone();
        AssertUnwindSafe(work).catch_unwind().map(move |outcome| {
            if let Err(panic) = outcome {
                fail(&failure, &*panic);
            }
        })
    }
}

fn fail(failure: &Failure, panic: &(dyn Any + Send)) -> Error {
    let cause = panic.downcast_ref::<String>().map(String::as_str);
    let cause = cause.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
    let error = Error::new(
        ErrorKind::Internal,
        format!(
            "the broker stopped after a panic ({cause}); confirmed data is safe, so start it again"
        ),
    );
    failure.send_modify(|first| *first = first.take().or(Some(error.clone())));
    error
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use actix_rt::{Arbiter, System};

    use super::*;

    #[test]
    fn a_panic_while_actors_are_being_set_up_fails_the_broker() {
        System::new().block_on(async {
            let (failure, mut failed) = watch::channel(None);
            let (config, arbiters) = (Config::new("unused"), vec![Arbiter::current()]);
            let env = Environment::new(config, Attributes::default(), arbiters, failure);
            env.next_arbiter().spawn_fn(|| panic!("bad state"));
            let failed = failed.wait_for(Option::is_some);
            let error = tokio::time::timeout(Duration::from_secs(10), failed).await.unwrap();
            assert!(error.unwrap().as_ref().unwrap().to_string().contains("bad state"));
        });
    }
}
