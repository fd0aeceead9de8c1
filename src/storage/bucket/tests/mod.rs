//! Tests of the whole store. Most run twice: in memory, and on a real service.

mod connecting;
mod costs;
mod faults;
mod link;
mod regions;
mod site;
mod space;

use crate::storage::conformance::{cases, suite};
use site::InBucket;

macro_rules! all_cases {
    ($site:expr, $attributes:tt) => {
        suite!($site, $attributes);
        cases!($site, $attributes, super::faults:
            a_fenced_owner_confirms_nothing
            an_owner_that_was_paused_past_every_collection_confirms_nothing
            a_paused_owner_of_a_destroyed_region_confirms_nothing
            an_idle_owner_notices_its_successor
            of_racing_owners_none_loses_what_it_confirmed
            commits_wait_out_an_outage
            no_commit_gets_ahead_of_a_pack
            a_lost_answer_is_no_failure
            a_lost_answer_before_a_takeover_is_an_unknown_outcome
            an_outage_leaves_no_opening_closing_or_read_hanging
        );
        cases!($site, $attributes, super::space:
            trimmed_and_dropped_batches_leave_an_idle_bucket
            a_pack_is_rid_of_its_dead_batches_however_few
            small_runs_are_gathered_into_packs
            the_next_owner_removes_orphans_and_finishes_trims
            readers_see_every_batch_while_space_is_returned
            damage_to_a_pack_spoils_only_its_own_batches
        );
        cases!($site, $attributes, super::regions:
            the_first_claim_stands_and_a_newer_format_is_refused
            regions_are_created_listed_and_destroyed
            a_region_that_lost_its_database_is_not_an_empty_one
            a_loaded_region_is_its_source_with_holes_and_stamps
            a_load_that_fails_leaves_no_region
        );
    };
}

mod in_memory {
    use super::*;

    all_cases!(InBucket::in_memory(), []);
}

mod real_bucket {
    use super::*;

    all_cases!(InBucket::real(), [#[ignore = "needs an object store; tests/cluster/run runs it"]]);
}
