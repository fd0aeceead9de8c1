//! A broker with no thread or socket of its own, for the project's fault tests. It is not a stable
//! interface.
//!
//! On one thread with Tokio's time paused, a seed then decides all that it and its clients do.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::io::DuplexStream;

use crate::actors::{Arrival, Connections, Environment, Failure, Service};
use crate::client::{Reach, TokenSource, Ways};
pub use crate::model::batch::Batch;
use crate::model::error::Result;
pub use crate::model::ids::seed_thread;
use crate::protocol::native::split_transport;
pub use crate::storage::{Disk, DiskFile, OpenMode};
use crate::storage::{Store, Wal, WalOptions};
use crate::{Client, Config, SimulatedDisk};

/// A broker whose actors and storage are tasks of the `LocalSet` that started it. Dropping that
/// set kills it.
pub struct Node {
    #[cfg(feature = "pulsar")]
    env: Arc<Environment>,
    service: Service,
    connections: Connections,
}

impl Node {
    /// Recovers the data directory. The listeners and the thread count in `config` are not used.
    pub async fn start(config: Config) -> Result<Self> {
        config.check()?;
        let (defaults, security) = (config.default_attributes()?, config.security()?);

        let env = Environment::new(config, defaults, Vec::new(), Failure::new(None));
        let service = Service::start(Arc::clone(&env)).await?;
        let connections = Connections::new(service.clone(), Arc::new(security));
        Ok(Self {
            #[cfg(feature = "pulsar")]
            env,
            service,
            connections,
        })
    }

    /// Serves a client. Call it within the node's `LocalSet`.
    pub fn accept(&self, stream: DuplexStream) {
        self.connections.accept(Arrival::Guest(split_transport(stream)));
    }

    /// The same for a Pulsar client.
    #[cfg(feature = "pulsar")]
    pub fn accept_pulsar(&self, stream: DuplexStream) {
        let (pipes, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
        let (env, connections) = (&self.env, self.connections.clone());
        env.spawn(async move {
            while let Some(arrival) = arrivals.recv().await {
                connections.accept(arrival);
            }
        });
        let entrance = crate::entrance::Entrance::new(pipes, &env.config);
        let entrance = entrance.expect("the node has loaded its keys before");
        env.spawn(crate::pulsar::serve_alone(entrance, &env.config, split_transport(stream)));
    }

    /// Commits what it has taken in, and closes its storage.
    pub async fn stop(&self) -> Result<()> {
        self.service.stop().await
    }
}

/// A client that calls `dial` for each connection.
pub fn client(dial: impl Fn() -> DuplexStream + Send + Sync + 'static) -> Client {
    let dial = move || std::future::ready(Ok(split_transport(dial()))).boxed();
    let ways = Ways { seeds: vec![Arc::new(dial)], network: None, reach: Reach::Embedded };
    Client::embedded(ways, TokenSource::None)
}

/// Recovers a region's storage, with no actor on it, and closes it again.
pub async fn open_and_close_region(disk: SimulatedDisk, dir: &str) -> Result<()> {
    let options = WalOptions { file_size: WalOptions::MIN_FILE_SIZE, ..WalOptions::default() };
    let (wal, _, steps) = Wal::open_stepped(Arc::new(disk), dir.as_ref(), options)?;
    Ok(futures_util::future::join(wal.close(), steps).await.0?)
}
