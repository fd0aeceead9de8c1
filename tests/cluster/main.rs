//! Clusters of the real binary, on real etcd and SeaweedFS. Run them with `tests/cluster/run`.

#![cfg(target_os = "linux")]

mod failover;
mod fencing;
mod harness;
mod http;
mod import;
mod measure;
mod members;
mod namespaces;
mod outages;
mod pulsar;
mod rounds;
mod security;
mod serving;
mod starting;

// These belong to other tests, which use more of them.
#[path = "../faults/checker/mod.rs"]
mod checker;
#[allow(dead_code)]
#[path = "../cli/support.rs"]
mod cli;
#[path = "../faults/history.rs"]
mod history;
#[allow(dead_code)]
#[path = "../faults/network.rs"]
mod network;
#[path = "../broker/support/proxy.rs"]
mod proxy;
#[path = "../faults/puppet.rs"]
mod puppet;
#[path = "../faults/running.rs"]
mod running;
#[allow(dead_code)]
#[path = "../faults/workload/mod.rs"]
mod workload;
