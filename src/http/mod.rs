//! Metrics, health, the API and the dashboard. docs/reference/api.md describes each route.

mod auth;
mod clients;
mod dashboard;
mod events;
mod file;
mod fleet;
mod listener;
mod messages;
mod metrics;
mod openapi;
mod probes;
mod routes;
mod streams;
mod throttle;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

use self::listener::Port;
use crate::camera::CameraView;
use crate::engine::Engine;
use crate::evidence::EvidenceStore;
use crate::fleet::Fleet;
use crate::metrics::Metrics;
use crate::publish::Bus;
use crate::spec::{Access, Config};
use crate::store::EventStore;

/// What the daemon has running, as far as the API shows it.
#[derive(Clone, Default)]
pub struct DaemonView {
    /// There once the back end and the models are loaded.
    pub engine: Option<Engine>,
    pub fleet: Option<Fleet>,
    /// In the order of their names.
    pub streams: Vec<CameraView>,
}

/// What the API answers from, for as long as the daemon runs.
pub struct Dependencies {
    pub metrics: Arc<Metrics>,
    pub bus: Bus,
    pub store: EventStore,
    pub evidence_store: EvidenceStore,
}

struct Api {
    sources: Dependencies,
    view: watch::Receiver<DaemonView>,
    access: watch::Receiver<Access>,
    subscribers: messages::Subscribers,
    renderings: Arc<Mutex<metrics::Renderings>>,
    throttle: throttle::Throttle,
}

type ApiState = State<Arc<Api>>;

/// A request that is not served, and one line that says why.
struct ApiError(StatusCode, String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}

impl ApiError {
    fn internal(error: impl std::fmt::Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

/// Dropping it closes the ports, without waiting.
pub struct Server {
    address: SocketAddr,
    view: watch::Sender<DaemonView>,
    access: watch::Sender<Access>,
    closing: DropGuard,
    ports: JoinSet<()>,
}

impl Server {
    pub async fn start(config: &Config, sources: Dependencies) -> Result<Self> {
        let (settings, is_local) = (&config.server, config.server.listen.ip().is_loopback());
        ensure!(
            is_local || config.access.token.is_some(),
            "{} needs a token",
            settings.listen
        );
        let closing = CancellationToken::new();
        let view = watch::Sender::new(DaemonView::default());
        let access = watch::Sender::new(config.access.clone());
        let bus = sources.bus.clone();
        let api = Arc::new(Api {
            subscribers: messages::Subscribers::new(bus, &sources.metrics, closing.clone()),
            renderings: Arc::default(),
            throttle: throttle::Throttle::default(),
            view: view.subscribe(),
            access: access.subscribe(),
            sources,
        });

        let mut ports = JoinSet::new();
        let (listener, address) = bind(settings.listen, "listen").await?;
        let port = Port {
            router: routes::all(api.clone()),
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
            address,
            view,
            access,
            closing: closing.drop_guard(),
            ports,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn view(&self) -> &watch::Sender<DaemonView> {
        &self.view
    }

    /// Holds for requests and connections from now on.
    pub fn set_access(&self, access: Access) {
        self.access.send_replace(access);
    }

    /// Lets subscribers read what is queued for them, for at most `patience`.
    pub async fn close(self, patience: Duration) {
        drop(self.closing);
        let _ = tokio::time::timeout(patience, self.ports.join_all()).await;
    }
}

async fn bind(address: SocketAddr, key: &str) -> Result<(TcpListener, SocketAddr)> {
    let listener = (TcpListener::bind(address).await)
        .with_context(|| format!("cannot listen on {address} (`{key}` in [server])"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
