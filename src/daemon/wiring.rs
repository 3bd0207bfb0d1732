//! `bilgepump run`: the wiring. Each loop has a file and a thread, so that a stalled disk holds up only
//! the loop that touched it. The main thread serves HTTP and takes signals, and opens no file on a disk.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::{error, info, warn};

use super::collect::{Collection, DRAIN};
use super::events::Events;
use super::http::Endpoints;
use super::node_metrics::NodeMetrics;
use super::orders::Orders;
use super::page::PageParts;
use super::pinning::Pinning;
use super::process_metrics::register_process;
use super::reload::{Reloader, Settings};
use super::reporter::Reporter;
use super::thread::Threads;
use super::{http, node_checks, node_condition};
use crate::config::Sources;
use crate::errors::Errors;
use crate::gc::EventQueue;
use crate::gc::logs::LogDeleter;
use crate::interrupt::Interrupt;
use crate::metrics::Metrics;
use crate::node::Access;

/// How long the collection loop gets to wind up. One that a disk has stalled never does.
const STOP: Duration = DRAIN.saturating_add(Duration::from_secs(2));

pub async fn run(sources: Sources, access: Access) -> Result<()> {
    let mut interrupt = Interrupt::catch()?;
    let mut metrics = Metrics::default();
    register_process(&mut metrics);
    let errors = Errors::register(&mut metrics);
    let (mut reloader, settings) = Reloader::start(&sources, &mut metrics, errors.clone())?;
    info!(version = env!("CARGO_PKG_VERSION"), "starting");
    // The port keeps a second daemon off the node, so nothing is written and no loop starts without it.
    let address = settings.borrow().metrics.listen;
    let listener = bind(address).await?;
    reloader.share();

    let node = NodeMetrics::register(&mut metrics);
    let tenants = EventQueue::default();
    let last_pass = watch::Sender::default();
    let mut log_deleter = LogDeleter::new(&mut metrics, errors.clone(), tenants.clone(), last_pass.subscribe());
    let report = Reporter::new(&mut metrics, node.clone(), errors.clone(), Events::new(access.clone()), tenants);
    let (readiness, condition) = (report.ready.subscribe(), report.condition.subscribe());
    let node_condition = node_condition::run(access.clone(), settings.clone(), condition, errors.clone());
    let mut pinning = Pinning::new(settings.clone(), &mut metrics, Events::new(access.clone()));
    let page = PageParts {
        of_the_last_pass: report.page.page.subscribe(),
        settings: settings.clone(),
        config_valid: reloader.valid.clone(),
        log_disk_short: log_deleter.metrics.short.clone(),
        pin: pinning.metrics.clone(),
    };
    let mut collection = Collection::new(access.clone(), settings.clone(), report, last_pass);
    let (turns, next_turn) = mpsc::channel(1);
    let orders =
        Orders { sources, settings: settings.clone(), access: access.clone(), turns }.run(collection.own_pod());
    let node_checks = node_checks::run(access.clone(), settings.clone(), node);

    let ((stop, stopping), mut threads, log_settings) = (oneshot::channel(), Threads::default(), settings.clone());
    let reloader = threads.spawn("reload", async move || reloader.run().await)?;
    let pinning = threads.spawn("pin", async move || pinning.run().await)?;
    let log_disk = threads.spawn("log-disk", async move || log_deleter.run(access, log_settings).await)?;
    let mut collection = pin!(threads.spawn("collect", async move || {
        tokio::select! {
            never = collection.run(next_turn) => match never {},
            never = orders => match never {},
            never = node_checks => match never {},
            never = node_condition => match never {},
            _ = stopping => {}
        }
        collection.finish().await;
    })?);

    let endpoints = Arc::new(Endpoints { metrics, readiness, page, errors, threads: threads.clone() });
    let ended = tokio::select! {
        Err(error) = serve(address, listener, endpoints, settings) => Err(error),
        never = threads.count_beats() => match never {},
        Err(error) = reloader => Err(error),
        Err(error) = pinning => Err(error),
        Err(error) = log_disk => Err(error),
        Err(error) = &mut collection => return Err(error),
        () = interrupt.next() => Ok(()),
    };
    stop.send(()).ok();
    if tokio::time::timeout(STOP, collection).await.is_err() {
        warn!("collection is stalled, most likely on a disk; the next sweep resumes its removals");
    }
    info!("stopped");
    ended
}

/// Serves on `metrics.listen`, and moves when that does.
async fn serve(
    mut address: SocketAddr,
    mut listener: TcpListener,
    endpoints: Arc<Endpoints>,
    mut settings: Settings,
) -> Result<Infallible> {
    loop {
        announce(&listener)?;
        // Leaving this drops the requests in progress, so no other change of settings does.
        let wanted = tokio::select! {
            never = http::serve(&listener, &endpoints) => match never {},
            wanted = another_address(&mut settings, address) => wanted?,
        };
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

async fn another_address(settings: &mut Settings, address: SocketAddr) -> Result<SocketAddr> {
    loop {
        settings.changed().await?;
        let wanted = settings.borrow_and_update().metrics.listen;
        if wanted != address {
            return Ok(wanted);
        }
    }
}

async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot listen on {address}; free the port, or set metrics.listen"))
}

fn announce(listener: &TcpListener) -> Result<()> {
    info!(address = %listener.local_addr()?, "serving /metrics, /healthz and /readyz");
    Ok(())
}
