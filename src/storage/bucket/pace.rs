//! How long a region waits for things, and how often it does them.

use std::time::Duration;

/// Tests shorten these. No guarantee rests on them but for that of `lease`.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// What a small request may take before it is tried again.
    pub request: Duration,
    /// What one may take that has no second try, such as those of a node that starts. Two in a row
    /// fit in a client's default time for a request.
    pub sole_request: Duration,
    /// What an opening may take.
    pub open: Duration,
    /// What a closing may take.
    pub close: Duration,
    /// What a read may take. Less than `grace`, so that the tables under it stay.
    pub read: Duration,
    /// Before a request of the store's own is tried again.
    pub retry: Duration,
    /// Between two looks at the region's marker.
    pub watch: Duration,
    /// How old the last such look may be when a commit is confirmed.
    pub lease: Duration,
    /// Between SlateDB's looks at its manifest. One that fails ends an abandoned database's tasks.
    pub manifest_poll: Duration,
    /// Between the compactor's looks at its job, while there is one.
    pub compactor_poll: Duration,
    /// After this long with no heartbeat, a dead owner's compaction is taken over.
    pub compactor_silence: Duration,
    /// Between two rounds of returning space.
    pub round: Duration,
    /// How long tables and manifests stay once they are replaced.
    pub grace: Duration,
    /// The age at which a probe's objects are in use by no node.
    pub probe_litter: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            request: Duration::from_secs(3),
            sole_request: Duration::from_secs(10),
            open: Duration::from_secs(30),
            close: Duration::from_secs(5),
            read: Duration::from_secs(20),
            retry: Duration::from_millis(250),
            watch: Duration::from_secs(2),
            lease: Duration::from_secs(5),
            manifest_poll: Duration::from_secs(10),
            compactor_poll: Duration::from_millis(500),
            compactor_silence: Duration::from_secs(10),
            round: Duration::from_secs(60),
            grace: Duration::from_secs(45),
            probe_litter: Duration::from_secs(600),
        }
    }
}
