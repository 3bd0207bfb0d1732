//! Reaches the API server through one `kubectl proxy`, so that a thousand requests cost one process and one login.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bilgepump_common::objects::{Metadata, list_in_pages};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr};

use super::kubectl::Kubectl;
use super::refusal::missing_right;

/// Long enough for a login in a browser, which the first request sets off.
const PATIENCE: Duration = Duration::from_mins(3);
pub const FIELD_MANAGER: &str = "kubectl-bilgepump";
const PAGE: &str = "500";
const LARGEST_PAGE: usize = 256 << 20;
const LARGEST_ERROR: usize = 64 << 10;

pub struct ApiProxy {
    socket: PathBuf,
    _proxy: Child,
    _folder: TempDir,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Other(String),
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ApiError::Forbidden(_)))
}

impl ApiProxy {
    /// The proxy lets nothing through but reads, and these `writes`.
    pub async fn connect(kubectl: &Kubectl, writes: &[Method]) -> Result<Self> {
        // Whoever reaches the socket acts with the user's credentials.
        let folder = tempfile::Builder::new().prefix("bilgepump").permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = folder.context("cannot make a folder for kubectl's socket; see TMPDIR")?;
        let socket = folder.path().join("api");
        let listen = format!("--unix-socket={}", socket.display());
        let rejected = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        let rejected = Vec::from_iter(rejected.iter().filter(|it| !writes.contains(it)).map(Method::as_str));
        let rejected = format!("--reject-methods={}", rejected.join(","));
        // Behind Rancher and the like, the server's URL has a path.
        let arguments = ["proxy", &listen, "--append-server-path", &rejected];
        let (proxy, stdout, stderr) = kubectl.start(&arguments)?;
        let relay = tokio::spawn(relay(stderr));
        let mut lines = BufReader::new(stdout).lines();
        while let Some(line) = lines.next_line().await? {
            if line.starts_with("Starting to serve") {
                tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
                return Ok(Self { socket, _proxy: proxy, _folder: folder });
            }
        }
        relay.await?;
        bail!("`kubectl proxy` did not start")
    }

    /// The body of a successful reply, as it comes.
    pub async fn stream(&self, path: &str, query: &[(&str, &str)]) -> Result<Incoming> {
        let terms = query.iter().filter(|(_, value)| !value.is_empty());
        let terms = terms.map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        let query = terms.collect::<Vec<_>>().join("&");
        Ok(self.send(Method::GET, path, &query, String::new()).await?.into_body())
    }

    /// A `path` that does not begin with `/` is in the core API.
    async fn send(&self, method: Method, path: &str, query: &str, body: String) -> Result<Response<Incoming>> {
        let uri = format!("{}{path}?{query}", if path.starts_with('/') { "" } else { "/api/v1/" });
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(uri.trim_end_matches('?'));
        let request = request.header(header::HOST, "localhost").header(header::CONTENT_TYPE, kind);
        let socket = UnixStream::connect(&self.socket).await.context("cannot reach `kubectl proxy`")?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let reply = sender.send_request(request.body(Full::<Bytes>::from(body))?).await?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        let (head, body) = reply.into_parts();
        let body = collect(body, LARGEST_ERROR).await.unwrap_or_default();
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = status["message"].as_str().map_or(String::from_utf8_lossy(&body), Into::into);
        let said = format!("{}: {}", head.status, message.trim());
        bail!(match head.status {
            StatusCode::FORBIDDEN => ApiError::Forbidden(
                missing_right(&message).unwrap_or_else(|| format!("a right to {path} is missing: {said}"))
            ),
            StatusCode::UNAUTHORIZED => ApiError::Other(format!("log in to the cluster again: {said}")),
            StatusCode::NOT_FOUND => ApiError::NotFound(said),
            _ => ApiError::Other(said),
        })
    }

    pub async fn bytes(&self, path: &str, query: &[(&str, &str)], limit: usize) -> Result<Bytes> {
        collect(self.stream(path, query).await?, limit).await
    }

    /// `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.read(path, &[]).await {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::NotFound(_))) => Ok(None),
            object => object.map(Some),
        }
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str, labels: &str, fields: &str) -> Result<Vec<T>> {
        self.list_where(path, labels, fields, |_| true).await
    }

    /// Holds only a page of those that are not `wanted`.
    pub async fn list_where<T: DeserializeOwned>(
        &self,
        path: &str,
        labels: &str,
        fields: &str,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let page = async |token: &str| {
            let query = [("labelSelector", labels), ("fieldSelector", fields), ("limit", PAGE), ("continue", token)];
            self.read(path, &query).await
        };
        list_in_pages(page, wanted).await
    }

    /// Sets annotations, and takes away those that are null. The UID keeps them off a later pod of the same name.
    pub async fn annotate(&self, pod: &Metadata, annotations: Value) -> Result<()> {
        self.patch(pod, json!({"uid": pod.uid, "annotations": annotations})).await
    }

    /// The same, unless the pod has changed since it was read.
    pub async fn annotate_unless_changed(&self, pod: &Metadata, annotations: Value) -> Result<()> {
        self.patch(pod, json!({"uid": pod.uid, "resourceVersion": pod.resource_version, "annotations": annotations}))
            .await
    }

    async fn patch(&self, pod: &Metadata, metadata: Value) -> Result<()> {
        let patched =
            in_time(self.send(Method::PATCH, &pod.pod_path(), "", json!({"metadata": metadata}).to_string())).await;
        patched.map(drop).with_context(|| format!("cannot annotate the pod {}/{}", pod.namespace, pod.name))
    }

    /// The Node's `managedFields` then show [`FIELD_MANAGER`] as the owner of the cordon.
    pub async fn set_cordon(&self, node: &str, is_cordoned: bool) -> Result<()> {
        let (path, query) = (format!("nodes/{node}"), format!("fieldManager={FIELD_MANAGER}"));
        let patch = json!({"spec": {"unschedulable": is_cordoned.then_some(true)}});
        in_time(self.send(Method::PATCH, &path, &query, patch.to_string())).await.map(drop)
    }

    /// As `kubectl drain` does, so that budgets hold. The UID spares a later pod of the same name.
    pub async fn evict(&self, pod: &Metadata, is_dry_run: bool) -> Result<()> {
        // Webhooks see only the dry run of the query.
        let query = if is_dry_run { "dryRun=All" } else { "" };
        let options = json!({"preconditions": {"uid": pod.uid}, "dryRun": is_dry_run.then_some(["All"])});
        let metadata = json!({"name": pod.name, "namespace": pod.namespace});
        let body =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
        match in_time(self.send(Method::POST, &format!("{}/eviction", pod.pod_path()), query, body.to_string())).await {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::NotFound(_))) => Ok(()),
            evicted => evicted.map(drop),
        }
    }

    /// By the API server's clock.
    pub async fn now(&self) -> Result<Timestamp> {
        let reply = in_time(self.send(Method::GET, "/version", "", String::new())).await?;
        let date = reply.headers().get(header::DATE).context("the API server's reply has no date")?;
        Ok(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date.as_bytes())?)
    }

    async fn read<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        let read =
            async { anyhow::Ok(serde_json::from_slice(&in_time(self.bytes(path, query, LARGEST_PAGE)).await?)?) };
        read.await.with_context(|| format!("cannot read {path}"))
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, request).await.context("the API server does not answer")?
}

async fn collect(body: Incoming, limit: usize) -> Result<Bytes> {
    Ok(Limited::new(body, limit).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}

/// Shows a login's prompts, which need not end in a newline. The proxy also logs each request that failed or was
/// given up, and those are reported where they were made.
async fn relay(mut stderr: ChildStderr) {
    let mut buffer = vec![0; 128 << 10];
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        let text = String::from_utf8_lossy(&buffer[..read]);
        let noise = |line: &&str| {
            ["Error while proxying", "http: proxy error", "ReverseProxy"].iter().any(|it| line.contains(it))
        };
        let kept: String = text.split_inclusive('\n').filter(|line| !noise(line)).collect();
        io::stderr().write_all(kept.as_bytes()).unwrap_or_default();
    }
}
