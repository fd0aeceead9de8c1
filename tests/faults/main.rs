//! The guarantees under faults. `docs/testing.md` says how to run each part for longer.
//!
//! One workload runs against a simulated broker and against the real binary. It writes down what
//! its clients were told and what they received, and one checker judges that history.

mod checker;
mod history;
mod network;
#[cfg(target_os = "linux")]
mod processes;
mod puppet;
mod running;
mod simulation;
mod workload;
