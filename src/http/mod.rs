//! The HTTP listener. Each route is a translation onto the caller's own in-process
//! [`Client`](crate::Client), where the permission check and every rule already are.

mod api;
mod body;
mod console;
mod error;
mod guard;
mod health;
mod listener;
mod members;
mod metrics;
#[cfg(feature = "pulsar")]
mod pulsar;
mod session;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use actix_web::body::BoxBody;
use actix_web::dev::{Service as _, ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::uri::Authority;
use actix_web::middleware::from_fn;
use actix_web::web::{self, Data, PathConfig, QueryConfig};
use actix_web::{App, HttpRequest};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::body::Bodies;
use self::guard::Hosts;
pub use self::listener::Listener;
use self::session::{Sessions, bearer_token};
use crate::actors::Service;
use crate::entrance::{Entrance, Pass};
use crate::model::error::Result;

/// What every request shares.
struct Gateway {
    entrance: Entrance,
    /// For probes and figures alone, which change nothing and must work at the limit on connections.
    service: Service,
    sessions: Sessions,
    bodies: Bodies,
    hosts: Hosts,
    /// Counts by status.
    responses: Mutex<BTreeMap<u16, u64>>,
    max_connections: usize,
    /// Where the Pulsar listener is, if it is on.
    #[cfg_attr(not(feature = "pulsar"), expect(dead_code))]
    pulsar_port: Option<u16>,
    /// Closes when the shutdown starts.
    stopping: watch::Receiver<()>,
}

impl Gateway {
    fn new(
        entrance: Entrance,
        service: Service,
        address: SocketAddr,
        pulsar_port: Option<u16>,
        stopping: watch::Receiver<()>,
    ) -> Self {
        let config = service.config();
        // The console and lookups send people to the name that a node advertises.
        let own =
            service.standing().and_then(|standing| standing.own.name.parse::<Authority>().ok());
        let names = config.http_hosts.iter().cloned().chain(own.map(|own| own.host().into()));
        Self {
            sessions: Sessions::new(entrance.clone()),
            entrance,
            bodies: Bodies::new(config.max_message_size),
            hosts: Hosts::new(address, names.collect()),
            responses: Mutex::default(),
            max_connections: config.max_connections as usize,
            pulsar_port,
            stopping,
            service,
        }
    }

    /// For a route that needs no client.
    fn admit(&self, request: &HttpRequest) -> Result<Pass> {
        self.entrance.admit(bearer_token(request))
    }

    /// Resolves when the shutdown starts.
    fn stopping(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.clone();
        async move { _ = stopping.changed().await }
    }
}

fn app(
    gateway: Data<Gateway>,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse<BoxBody>,
        Error = actix_web::Error,
        InitError = (),
    >,
> {
    App::new()
        .app_data(gateway)
        .app_data(PathConfig::default().error_handler(|cause, _| error::unreadable(cause)))
        .app_data(QueryConfig::default().error_handler(|cause, _| error::unreadable(cause)))
        .configure(api::mount)
        .configure(console::mount)
        .default_service(web::to(error::no_route))
        .wrap(from_fn(guard::screen))
        .wrap_fn(|mut request, next| {
            body::keep_if_chunked(&mut request);
            next.call(request)
        })
}

/// Mounts a module's handlers and describes them, from one list.
macro_rules! routes {
    ($($handler:ident),+) => {
        #[derive(utoipa::OpenApi)]
        #[openapi(paths($($handler),+))]
        pub struct Description;

        pub fn mount(app: &mut actix_web::web::ServiceConfig) {
            $(app.service($handler);)+
        }
    };
}

use routes;
