//! How a test runs, and what the environment changes about it.

use tokio::task::LocalSet;

/// A number from the environment, for the long runs.
pub fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// The program under test, by a path that holds in any directory.
pub fn binary() -> String {
    let path = std::env::var("BRAIDMQ_BINARY").unwrap_or(env!("CARGO_BIN_EXE_braidmq").into());
    std::path::absolute(path).unwrap().display().to_string()
}

pub fn on_one_thread(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, test);
}
