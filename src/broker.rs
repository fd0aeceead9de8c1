//! Starting, embedding and shutting down a broker.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use actix_rt::{Arbiter, System};
use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{mpsc, oneshot, watch};

pub use crate::actors::Config;
use crate::actors::{Arrival, Connections, Environment, Failure, Service};
use crate::client::Client;
use crate::entrance::Entrance;
use crate::model::attributes::Attributes;
use crate::model::error::{Error, ErrorKind, Result};
use crate::sockets::accept;

const LISTEN_BACKLOG: u32 = 4096;
/// After a panic, a dead actor may never answer the request to stop.
const STOP_AFTER_PANIC: Duration = Duration::from_secs(5);

/// A running broker, on threads of its own. A process can have several.
///
/// Dropping it starts the same shutdown as [`Broker::shutdown`], without waiting. Signals are left
/// to the host program.
pub struct Broker {
    addresses: Addresses,
    /// The broker runs for as long as this lives.
    running: oneshot::Sender<()>,
    entrance: Entrance,
    outcome: watch::Receiver<Option<Result<()>>>,
}

/// Where the listeners are, with the ports that the system picked.
#[derive(Debug, Default)]
struct Addresses {
    native: Option<SocketAddr>,
    #[cfg(feature = "http")]
    http: Option<SocketAddr>,
    #[cfg(feature = "pulsar")]
    pulsar: Option<SocketAddr>,
}

#[cfg(feature = "http")]
impl Addresses {
    fn pulsar_port(&self) -> Option<u16> {
        cfg_select! {
            feature = "pulsar" => self.pulsar.map(|address| address.port()),
            _ => None,
        }
    }
}

#[cfg(feature = "cluster")]
impl Addresses {
    fn advertise(&self, config: &crate::ClusterConfig, is_tls: bool) -> Result<crate::NodeInfo> {
        let native = self.native.ok_or_else(|| startup("a cluster's node needs listen".into()))?;
        let name = config.authority(native, true)?;
        let url = |schemes: [&str; 2], listener: Option<SocketAddr>| {
            let authority = listener.map(|address| config.authority(address, false)).transpose();
            let scheme = schemes[usize::from(is_tls)];
            authority.map(|authority| authority.map(|authority| format!("{scheme}://{authority}")))
        };
        let pulsar = cfg_select! { feature = "pulsar" => self.pulsar, _ => None };
        let http = cfg_select! { feature = "http" => self.http, _ => None };
        Ok(crate::NodeInfo {
            url: format!("{}://{name}", if is_tls { "braids" } else { "braid" }),
            name,
            pulsar_url: url(["pulsar", "pulsar+ssl"], pulsar)?,
            http_url: url(["http", "https"], http)?,
            fault: None,
        })
    }
}

impl Broker {
    /// Locks and recovers the data directory, or joins the cluster, and starts serving. Any async
    /// runtime can call it.
    pub async fn start(config: Config) -> Result<Self> {
        config.check()?;
        let defaults = config.default_attributes()?;
        let (running, stop) = oneshot::channel();
        let (pipes, incoming_pipes) = mpsc::unbounded_channel();
        let (ready, started) = oneshot::channel();
        let (finished, outcome) = watch::channel(None);
        let entrance = Entrance::new(pipes, &config)?;
        let server = Server { stop, pipes: incoming_pipes, entrance: entrance.clone(), ready };
        std::thread::Builder::new()
            .name("braidmq".into())
            .spawn(move || finished.send(Some(server.run_on_this_thread(config, defaults))))
            .map_err(|cause| startup(format!("cannot start a thread: {cause}")))?;

        let mut broker = Self { addresses: Addresses::default(), running, entrance, outcome };
        match started.await {
            Ok(addresses) => broker.addresses = addresses,
            Err(_) => return Err(broker.failed().await),
        }
        Ok(broker)
    }

    /// Where the native protocol listens, if [`Config::listen`] was set.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.addresses.native
    }

    /// The same as a URL for [`Client::connect`], like `braid://127.0.0.1:7650`.
    pub fn url(&self) -> Option<String> {
        let scheme = if self.entrance.tls().is_some() { "braids" } else { "braid" };
        self.addresses.native.map(|address| format!("{scheme}://{address}"))
    }

    /// Where HTTP is served, like `http://127.0.0.1:7680`, if [`Config::http_listen`] was set.
    #[cfg(feature = "http")]
    pub fn http_url(&self) -> Option<String> {
        let scheme = if self.entrance.tls().is_some() { "https" } else { "http" };
        self.addresses.http.map(|address| format!("{scheme}://{address}"))
    }

    /// Where Pulsar clients connect, like `pulsar://127.0.0.1:6650`, if [`Config::pulsar_listen`]
    /// was set.
    #[cfg(feature = "pulsar")]
    pub fn pulsar_url(&self) -> Option<String> {
        self.addresses.pulsar.map(|address| crate::pulsar::url(&self.entrance, address))
    }

    /// A new client, connected in memory, that needs no token and may do everything. Call it
    /// within a Tokio runtime, which will drive it.
    pub fn client(&self) -> Client {
        self.entrance.owner()
    }

    /// Resolves only if the broker stops by itself, which it does rather than run on after a panic.
    pub async fn failed(&self) -> Error {
        let stopped = || Error::new(ErrorKind::Closed, "the broker has stopped");
        wait(self.outcome.clone()).await.err().unwrap_or_else(stopped)
    }

    /// Finishes the work that it has taken in, closes every connection, and unlocks the directory.
    /// A cluster's node first hands its regions to the others.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.running);
        wait(self.outcome).await
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

/// The broker's own thread's ends of the channels.
struct Server {
    stop: oneshot::Receiver<()>,
    pipes: mpsc::UnboundedReceiver<Arrival>,
    entrance: Entrance,
    ready: oneshot::Sender<Addresses>,
}

impl Server {
    /// Returns once every thread has ended and every file is closed.
    fn run_on_this_thread(self, config: Config, defaults: Attributes) -> Result<()> {
        let system = System::new();
        let workers: Vec<_> =
            system.block_on(async { (1..config.threads).map(|_| Arbiter::new()).collect() });
        let arbiters =
            workers.iter().map(Arbiter::handle).chain([System::current().arbiter().clone()]);
        let failure = Failure::new(None);
        let env = Environment::new(config, defaults, arbiters.collect(), failure.clone());
        let outcome = system.block_on(self.serve(env, &failure));
        for worker in workers {
            worker.stop();
            let _ = worker.join();
        }
        failure.borrow().clone().map_or(outcome, Err)
    }

    async fn serve(self, env: Arc<Environment>, failure: &Failure) -> Result<()> {
        let Self { stop, mut pipes, entrance, ready } = self;
        let listener = env.config.listen.map(listen).transpose()?;
        #[cfg(feature = "http")]
        let http = env.config.http_listen.map(listen).transpose()?;
        #[cfg(feature = "pulsar")]
        let pulsar = env.config.pulsar_listen.map(listen).transpose()?;
        let address = |listener: &Option<TcpListener>| listener.as_ref()?.local_addr().ok();
        let addresses = Addresses {
            native: address(&listener),
            #[cfg(feature = "http")]
            http: address(&http),
            #[cfg(feature = "pulsar")]
            pulsar: address(&pulsar),
        };
        // Its clients wait in `pipes` until the actors are up.
        #[cfg(feature = "pulsar")]
        let pulsar = pulsar
            .map(|socket| crate::pulsar::Listener::start(socket, &entrance, &env.config))
            .transpose()?;
        let meters = Arc::clone(&env.meters);
        let service = start_service(env, &addresses, &entrance).await?;
        #[cfg(feature = "pulsar")]
        pulsar.iter().for_each(|pulsar| pulsar.attach(&service));
        let connections = Connections::new(service.clone(), Arc::clone(&entrance.security));
        #[cfg(feature = "http")]
        let http = crate::http::Listener::start(http, &entrance, &service, addresses.pulsar_port())
            .await?;
        let _ = ready.send(addresses);

        // Requests in progress still need the actors, and perhaps a new pipe.
        let mut stop = Box::pin(async {
            let _ = stop.await;
            service.hand_over().await;
            #[cfg(feature = "pulsar")]
            if let Some(pulsar) = pulsar {
                pulsar.stop().await;
            }
            #[cfg(feature = "http")]
            if let Some(http) = http {
                http.stop().await;
            }
        });
        let mut failure = failure.subscribe();
        let mut panicked = std::pin::pin!(failure.wait_for(Option::is_some).map(drop).fuse());
        let mut has_panicked = false;
        while !has_panicked {
            tokio::select! {
                () = &mut stop => break,
                () = &mut panicked => has_panicked = true,
                Some(pipe) = pipes.recv() => connections.accept(pipe),
                Some(socket) = accept(listener.as_ref()) => connections.accept(Arrival::Socket(socket, Arc::clone(&meters))),
            }
        }

        drop((stop, listener, pipes, entrance));
        let patience = if has_panicked { STOP_AFTER_PANIC } else { Duration::MAX };
        let stopped = tokio::time::timeout(patience, service.stop()).await;
        connections.close().await;
        stopped.unwrap_or(Ok(()))
    }
}

#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
async fn start_service(
    env: Arc<Environment>,
    addresses: &Addresses,
    entrance: &Entrance,
) -> Result<Service> {
    #[cfg(feature = "cluster")]
    if env.config.cluster.is_on() {
        let own = addresses.advertise(&env.config.cluster, entrance.tls().is_some())?;
        let joined = Service::join(env, own, entrance.owner()).await;
        return joined.map_err(|cause| startup(cause.to_string()));
    }
    Service::start(env).await
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Lets a restarted server have its port while old connections time out.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    bind().map_err(|cause| {
        let advice = match cause.kind() {
            std::io::ErrorKind::AddrInUse => {
                "; stop the program that has the port, or listen on another"
            }
            _ => "",
        };
        startup(format!("cannot listen on {address}: {cause}{advice}"))
    })
}

async fn wait(mut outcome: watch::Receiver<Option<Result<()>>>) -> Result<()> {
    let finished = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    finished.unwrap_or_else(|| Err(Error::new(ErrorKind::Internal, "the broker's thread panicked")))
}

fn startup(message: String) -> Error {
    Error::new(ErrorKind::Startup, message)
}
