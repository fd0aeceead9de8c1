//! A connection's publish credit: a small window of its own, and a loan from the server's budget.
//!
//! A producer with no credit waits in the client, so the socket is never paused for it and acks
//! and closes go on.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, watch};

use crate::actors::budget::{Budget, Lease};
use crate::model::batch::{BATCH_ALLOWANCE, too_large};
use crate::model::error::{Error, Result};
use crate::protocol::native::{BATCH_COST, Outbox, ServerCommand};

/// Small enough that every connection can have it.
pub const WINDOW: usize = 16 << 10;
const USUAL_MAX_LOAN: usize = 8 << 20;
/// A client that keeps a recalled loan for longer is disconnected.
const REPAY_WITHIN: Duration = Duration::from_secs(5);

pub struct Intake {
    max_batch_size: usize,
    used: Arc<AtomicUsize>,
    loan: RefCell<Option<Arc<Lease>>>,
    wanted: watch::Sender<usize>,
}

/// An unanswered publish. A repaid loan returns to the budget when its last charge does.
pub struct Charge {
    cost: usize,
    used: Arc<AtomicUsize>,
    _loan: Option<Arc<Lease>>,
}

impl Intake {
    pub fn new(max_message_size: usize) -> Self {
        let (used, loan, wanted) = Default::default();
        Self { max_batch_size: max_message_size + BATCH_ALLOWANCE, used, loan, wanted }
    }

    pub fn max_loan(&self) -> usize {
        USUAL_MAX_LOAN.max(self.max_batch_size + BATCH_COST)
    }

    /// Takes credit for a batch whose bytes are not read yet.
    pub fn charge(&self, size: usize) -> Result<Charge> {
        if size > self.max_batch_size {
            return Err(too_large("batch", size, self.max_batch_size));
        }
        let (cost, loan) = (size + BATCH_COST, self.loan.borrow().clone());
        let credit = WINDOW + loan.as_ref().map_or(0, |loan| loan.bytes());
        let used = self.used.fetch_add(cost, Ordering::Relaxed) + cost;
        let charge = Charge { cost, used: Arc::clone(&self.used), _loan: loan };
        if used > credit {
            return Err(Error::protocol(format!(
                "{used} bytes of publishes are unanswered, and the credit is {credit}; borrow first"
            )));
        }
        Ok(charge)
    }

    /// Ends the present loan, and asks for one of `bytes` unless that is zero.
    pub fn borrow(&self, bytes: usize) {
        self.loan.take();
        self.wanted.send_replace(bytes.min(self.max_loan()));
    }

    /// Grants and recalls loans. It returns only if the client fails to repay.
    pub async fn lend(&self, budget: &Budget, outbox: &Outbox) -> Error {
        let mut wanted = self.wanted.subscribe();
        // A grant waits for the last to be written, or a client that does not read could pile them up.
        let unwritten = Arc::new(Mutex::new(()));
        loop {
            let bytes = *wanted.borrow_and_update();
            let lend_and_recall = async {
                let turn = Arc::clone(&unwritten).lock_owned().await;
                let loan = budget.take(bytes).await;
                self.loan.replace(Some(Arc::new(loan)));
                outbox.send_with(&ServerCommand::Lend { bytes }, &[], Some(Box::new(turn)));
                budget.contended().await;
                outbox.send(&ServerCommand::Recall {});
                tokio::time::sleep(REPAY_WITHIN).await;
            };
            tokio::select! {
                biased;
                _ = wanted.changed() => {}
                () = lend_and_recall, if bytes > 0 => {
                    return Error::protocol(format!("a recalled loan was not repaid in {REPAY_WITHIN:?}"));
                }
            }
        }
    }
}

impl Charge {
    /// Whether its connection has no other publish unanswered.
    pub fn is_alone(&self) -> bool {
        self.used.load(Ordering::Relaxed) == self.cost
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.cost, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn grants_do_not_pile_up_for_a_client_that_does_not_read() {
        let (intake, budget, outbox) = (Intake::new(1), Budget::new(1000), Outbox::default());
        let mut lending = pin!(intake.lend(&budget, &outbox));
        for bytes in 1..20 {
            intake.borrow(bytes);
            assert!(lending.as_mut().now_or_never().is_none());
        }
        outbox.send_last(&ServerCommand::Pong {});
        let ((ours, mut theirs), mut written) = (tokio::io::duplex(1000), Vec::new());
        outbox.write_to(Box::new(ours), |_| true).await.unwrap();
        theirs.read_to_end(&mut written).await.unwrap();
        assert_eq!(written.windows(4).filter(|bytes| bytes == b"lend").count(), 1);
    }
}
