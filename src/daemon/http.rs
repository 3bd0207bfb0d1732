//! The routes of docs/metrics.md. No request reaches the runtime or the API server.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bilgepump_common::page;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::page::PageParts;
use super::thread::Threads;
use crate::errors::{self, Errors, Failing};
use crate::metrics::Metrics;

/// The port is open to the node's network. Past this the oldest connection is closed, so idle
/// clients can neither grow our memory nor lock out kubelet's probe.
const MOST_CONNECTIONS: usize = 64;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// `Err` says why the daemon is not ready.
pub type Readiness = Result<(), String>;

pub struct Endpoints {
    pub metrics: Metrics,
    pub readiness: watch::Receiver<Readiness>,
    pub page: PageParts,
    pub errors: Errors,
    pub threads: Threads,
}

pub async fn serve(listener: &TcpListener, endpoints: &Arc<Endpoints>) -> Infallible {
    let mut connections: VecDeque<AbortOnDropHandle<_>> = VecDeque::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Most likely we are out of descriptors.
            connections.clear();
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS {
            connections.pop_front();
        }
        let endpoints = endpoints.clone();
        let is_local =
            peer.ip().to_canonical().is_loopback() || stream.local_addr().is_ok_and(|it| it.ip() == peer.ip());
        let service = hyper::service::service_fn(move |request| ready(endpoints.answer(&request, is_local)));
        // One request a connection, so that a pipelining client cannot hold the daemon's thread.
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(16 << 10)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
        tokio::task::yield_now().await;
    }
}

impl Endpoints {
    fn readiness(&self) -> Readiness {
        match self.threads.stalled() {
            Some(name) => Err(format!("the {name} thread stands still, most likely on a stalled disk")),
            None => self.readiness.borrow().clone(),
        }
    }

    fn answer<B>(&self, request: &Request<B>, is_local: bool) -> http::Result<Response<Full<Bytes>>> {
        let mut kind = "text/plain; charset=utf-8";
        let mut json = |text: serde_json::Result<String>| {
            kind = "application/json";
            text.map_or_else(
                |error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
                |text| (StatusCode::OK, text),
            )
        };
        let (status, body) = match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
            }
            "/metrics" => match self.metrics.encode() {
                Ok(text) => {
                    kind = "text/plain; version=0.0.4; charset=utf-8";
                    (StatusCode::OK, text)
                }
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            },
            // An agent that was killed during an outage could not start again, so this asks for nothing.
            "/healthz" => (StatusCode::OK, "ok\n".into()),
            "/readyz" => match self.readiness() {
                Ok(()) => (StatusCode::OK, "ok\n".into()),
                Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
            },
            page::ROUTE => json(serde_json::to_string(&self.page.page())),
            // It names pods.
            errors::ROUTE if !is_local => (StatusCode::FORBIDDEN, "ask from the node itself\n".into()),
            errors::ROUTE => json(serde_json::to_string(&Failing {
                stalled: self.threads.stalled().map(Into::into),
                failures: self.errors.failing(),
            })),
            _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
        };
        Response::builder().status(status).header(header::CONTENT_TYPE, kind).body(body.into())
    }
}
