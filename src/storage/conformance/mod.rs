//! What every [`Store`] must do, as one suite that each store's tests run.

pub mod commits;
pub mod harness;
pub mod model;
pub mod reads;

use std::sync::Arc;

use crate::storage::{Clock, StateRecords, Store};
use harness::Modelled;
use model::Model;

/// The memory for recent batches that a site gives its stores: so little that most reads miss it.
pub const CACHE_SIZE: usize = 32 << 10;

/// Where one region is kept. It starts empty.
pub trait Site {
    type Store: Store;

    fn open_with(&mut self, clock: Clock) -> (Arc<Self::Store>, StateRecords);

    /// Cuts the last store off at once, losing what it had not made durable.
    fn kill(&mut self);

    /// Lets nothing become durable until [`Self::release`].
    fn hold(&self);

    fn release(&self);

    /// Opens the region, which must hold exactly what the model does.
    #[track_caller]
    fn open(&mut self, model: &Model) -> Modelled<Self::Store> {
        Modelled::recovered(self.open_with(Clock::default()), model, model.commits())
    }

    /// The region, having just confirmed its first append.
    fn start(&mut self) -> Modelled<Self::Store> {
        let mut region = self.open(&Model::default());
        region.append(1, 100);
        region
    }
}

/// Makes a test of each of a module's cases, on a new `site`.
macro_rules! cases {
    ($site:expr, $attributes:tt, $module:path: $($case:ident)*) => {
        $($crate::storage::conformance::cases!(@one $site, $attributes, $module, $case);)*
    };
    (@one $site:expr, [$(#[$attribute:meta])*], $module:path, $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            use $module as module;
            module::$case($site);
        }
    };
}

macro_rules! suite {
    ($site:expr, $attributes:tt) => {
        $crate::storage::conformance::cases!($site, $attributes, crate::storage::conformance::commits:
            nothing_is_confirmed_or_shown_until_it_is_durable
            a_callback_sees_its_own_commit_and_its_sequence
            stamps_rise_through_a_falling_clock_trims_and_openings
            state_changes_apply_in_order
            a_change_that_breaks_its_contract_fails_the_store_and_spoils_nothing
            close_finishes_queued_commits_and_fences_later_ones_in_order
            usage_counts_what_was_written
            the_store_agrees_with_its_model_through_restarts_and_kills
        );
        $crate::storage::conformance::cases!($site, $attributes, crate::storage::conformance::reads:
            recent_batches_are_ready_at_once_and_are_not_copies
            trimmed_and_dropped_batches_are_gone_even_from_memory
            large_batches_and_many_segments_last
            a_backlog_that_is_read_in_slices_between_publishes_is_whole
            reading_ahead_changes_no_answer_through_jumps_and_trims
        );
    };
}

pub(crate) use {cases, suite};
