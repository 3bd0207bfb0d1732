//! `bilgepump run`: the wiring. Each loop has a file, and they share one thread.

mod collect;
mod lookout;
mod pinning;
mod reload;
mod report;
mod vitals;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{error, info};

use crate::cluster::{Access, Events};
use crate::config::{Config, Sources};
use crate::telemetry::http::{self, Site};
use crate::telemetry::node::NodeMetrics;
use crate::telemetry::{Errors, Metrics};

/// The last good settings.
type Settings = watch::Receiver<Arc<Config>>;

pub async fn run(sources: Sources, access: Access) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut metrics = Metrics::default();
    let errors = Errors::register(&mut metrics);
    let (mut reloader, settings) = reload::Reloader::start(sources, &mut metrics, errors.clone())?;
    let (ready, readiness) = watch::channel(Err("the first pass has not finished".to_owned()));
    let node = NodeMetrics::register(&mut metrics);
    let report = report::Report::new(&mut metrics, node.clone(), errors, ready, Events::new(access.clone()));
    let mut collection = collect::Collection::new(access.clone(), settings.clone(), report);
    let mut pinning = pinning::Pinning::new(settings.clone(), &mut metrics, Events::new(access.clone()));

    info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let site = Arc::new(Site { metrics, readiness });
    tokio::select! {
        served = serve(site, settings.clone()) => served.map(|never| match never {})?,
        never = reloader.run() => match never {},
        never = collection.run() => match never {},
        never = pinning.run() => match never {},
        never = vitals::run(access, settings, node) => match never {},
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    collection.finish().await;
    info!("stopped");
    Ok(())
}

/// Serves on `metrics.listen`, and moves when that does.
async fn serve(site: Arc<Site>, mut settings: Settings) -> Result<Infallible> {
    let mut address = settings.borrow().metrics.listen;
    let mut listener = bind(address).await?;
    loop {
        tokio::select! {
            never = http::serve(&listener, &site) => match never {},
            changed = settings.changed() => changed?,
        }
        let wanted = settings.borrow().metrics.listen;
        if wanted != address {
            // The two may share a port, so the old one has to go first.
            drop(listener);
            (address, listener) = match bind(wanted).await {
                Ok(listener) => (wanted, listener),
                Err(problem) => {
                    error!(error = format!("{problem:#}"), "staying on {address}");
                    (address, bind(address).await?)
                }
            };
        }
    }
}

async fn bind(address: std::net::SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; free the port, or set metrics.listen"))?;
    info!(address = %listener.local_addr()?, "serving /metrics, /healthz and /readyz");
    Ok(listener)
}
