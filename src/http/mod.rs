//! The HTTP server: metrics, health probes, the API and the dashboard. docs/reference/api.md
//! describes each route.

mod auth;
mod clients;
mod config;
mod connection_test;
mod counts;
mod dashboard;
mod event_pages;
mod events;
mod evidence;
mod file;
mod fleet;
mod fleet_messages;
mod links;
mod listener;
mod messages;
mod metrics;
mod openapi;
mod peers;
mod probes;
mod refusal;
mod reload;
mod routes;
mod search;
mod session;
mod stream_list;
mod streams;
mod throttle;
mod times;
mod writes;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

pub use self::config::{Choices, ClassifierChoice, DetectorChoice};
use self::listener::Port;
pub use self::reload::ReloadResult;
pub use self::writes::{WriteRequest, Written};
use crate::camera::CameraView;
use crate::engine::Engine;
use crate::evidence::EvidenceStore;
use crate::fleet::Fleet;
use crate::metrics::Metrics;
use crate::publish::Bus;
use crate::search::Search;
use crate::spec::{Access, Config};
use crate::store::EventStore;

/// The parts of the running daemon that the API reads, and that a reload can change.
#[derive(Clone, Default)]
pub struct DaemonView {
    /// Set once the back end and the models are loaded.
    pub engine: Option<Engine>,
    pub fleet: Option<Fleet>,
    pub config: Arc<Config>,
    pub choices: Arc<Choices>,
    /// Set once the daemon takes writes.
    pub writes: Option<mpsc::Sender<WriteRequest>>,
    /// Sorted by name.
    pub streams: Vec<CameraView>,
    /// The latest reload, if there has been one.
    pub reload: Option<ReloadResult>,
}

/// The services that the API reads, which last as long as the daemon.
pub struct Dependencies {
    pub metrics: Arc<Metrics>,
    pub bus: Bus,
    pub store: EventStore,
    pub evidence_store: EvidenceStore,
    pub search: Search,
}

struct Api {
    deps: Dependencies,
    view: watch::Receiver<DaemonView>,
    access: watch::Receiver<Access>,
    subscribers: messages::Subscribers,
    renderings: Arc<Mutex<metrics::Renderings>>,
    throttle: throttle::TokenThrottle,
    peers: peers::Peers,
}

type ApiState = State<Arc<Api>>;

/// An error response: a status, and one line of text that gives the reason.
struct ApiError(StatusCode, String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}

impl ApiError {
    fn bad_request(reason: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, reason.into())
    }

    fn internal(error: impl std::fmt::Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

/// Dropping it closes the ports, without waiting.
pub struct Server {
    view: watch::Sender<DaemonView>,
    access: watch::Sender<Access>,
    router: Router,
    closing: DropGuard,
    ports: JoinSet<()>,
}

impl Server {
    pub async fn start(config: &Config, deps: Dependencies) -> Result<Self> {
        let settings = &config.server;
        let is_local = settings.listen.ip().is_loopback();
        ensure!(
            is_local || config.access.needs_token,
            "{} needs a token",
            settings.listen
        );
        let closing = CancellationToken::new();
        let view = watch::Sender::new(DaemonView::default());
        let access = watch::Sender::new(config.access.clone());
        let bus = deps.bus.clone();
        let api = Arc::new(Api {
            subscribers: messages::Subscribers::new(bus, &deps.metrics, closing.clone()),
            renderings: Arc::default(),
            throttle: throttle::TokenThrottle::default(),
            peers: peers::Peers::new(config),
            view: view.subscribe(),
            access: access.subscribe(),
            deps,
        });

        let mut ports = JoinSet::new();
        let answering = closing
            .clone()
            .run_until_cancelled_owned(peers::serve(api.clone()));
        ports.spawn(async { answering.await.unwrap_or_default() });
        let (listener, address) = bind(settings.listen, "listen").await?;
        let router = routes::all(api.clone());
        let port = Port {
            router: router.clone(),
            tls: settings.has_tls.then(|| access.subscribe()),
            closing: closing.clone(),
        };
        ports.spawn(port.serve(listener));
        if settings.has_tls {
            info!("listening on https://{address}");
        } else {
            info!("listening on http://{address}");
            if !is_local {
                warn!("without `tls_certificate`, the token and the pictures travel unencrypted");
            }
        }
        if let Some(address) = settings.metrics_listen {
            let (listener, address) = bind(address, "metrics_listen").await?;
            let port = Port {
                router: routes::probes(api),
                tls: None,
                closing: closing.clone(),
            };
            ports.spawn(port.serve(listener));
            info!("metrics are also on http://{address}");
        }
        Ok(Self {
            view,
            access,
            router,
            closing: closing.drop_guard(),
            ports,
        })
    }

    pub fn view(&self) -> &watch::Sender<DaemonView> {
        &self.view
    }

    /// Returns the API's requests to write. Until this is called, they are refused.
    pub fn accept_writes(&self) -> mpsc::Receiver<WriteRequest> {
        let (sender, requests) = mpsc::channel(writes::QUEUE_LEN);
        self.view.send_modify(|view| view.writes = Some(sender));
        requests
    }

    /// The API for the control socket, whose clients count as coming from loopback.
    pub fn local_router(&self) -> Router {
        let client = clients::Client::new(Ipv4Addr::LOCALHOST.into());
        self.router.clone().layer(Extension(client))
    }

    /// Replaces the tokens and the certificate, for new requests and connections.
    pub fn set_access(&self, access: Access) {
        self.access.send_replace(access);
    }

    /// Stops listening, and lets subscribers read their queued messages for at most `timeout`.
    pub async fn close(self, timeout: Duration) {
        drop(self.closing);
        let _ = tokio::time::timeout(timeout, self.ports.join_all()).await;
    }
}

async fn bind(address: SocketAddr, key: &str) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (`{key}` in [server])"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
