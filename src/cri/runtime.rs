//! The connection to a runtime, and the deadline on every call.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use k8s_cri::v1::{self, runtime_service_client::RuntimeServiceClient};
use serde::Serialize;
use tokio::time::Instant;
use tonic::transport::{Channel, Endpoint};

use super::error::{Error, ErrorKind, Limit};
use crate::config::Limits;
use crate::model::{CAP, LabelKeys};
use crate::text::{causes, printable};

pub const STATUS_CALLS_AT_ONCE: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of a reply the runtime may send ahead of our reading.
const WINDOW: u32 = 256 << 10;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Identity {
    pub name: String,
    pub version: String,
    pub socket: String,
}

impl Identity {
    pub fn is_cri_o(&self) -> bool {
        self.name.eq_ignore_ascii_case("cri-o")
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} at {}", self.name, self.version, self.socket)
    }
}

/// A runtime that has answered `Version`. Clones share one connection.
#[derive(Clone)]
pub struct Runtime {
    pub(super) channel: Channel,
    pub(super) identity: Arc<Identity>,
    pid: Option<i32>,
    pub(super) limits: Limits,
    pub(super) label_keys: LabelKeys,
}

impl Runtime {
    pub async fn connect(socket: &Path, limits: Limits) -> Result<Self, Error> {
        Self::connect_within(CONNECT_TIMEOUT, socket, limits).await
    }

    /// To a socket that has answered before. A runtime that is busy can be slow to answer anything.
    pub async fn reconnect(socket: &Path, limits: Limits) -> Result<Self, Error> {
        Self::connect_within(limits.timeout.min(RECONNECT_TIMEOUT).max(CONNECT_TIMEOUT), socket, limits).await
    }

    async fn connect_within(time: Duration, socket: &Path, limits: Limits) -> Result<Self, Error> {
        let unreachable = |why: &str| Error::new(ErrorKind::Unreachable, "connecting to the runtime", socket, why);
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))
            .map_err(|error| unreachable(&causes(&error)))?;
        // tonic's own error would hide the system's reason behind "transport error".
        let pid = match tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::UnixStream::connect(socket)).await {
            Ok(Ok(stream)) => stream.peer_cred().ok().and_then(|peer| peer.pid()).filter(|&pid| pid > 0),
            Ok(Err(error)) => return Err(unreachable(&explain(socket, &error))),
            Err(_) => return Err(unreachable("it accepts no connection")),
        };

        let mut identity = Identity { socket: socket.display().to_string(), ..Identity::default() };
        let channel = endpoint.initial_stream_window_size(WINDOW).connect_lazy();
        let runtime =
            Self { channel, identity: identity.clone().into(), pid, limits, label_keys: LabelKeys::default() };
        let mut client = runtime.client();
        let version = match tokio::time::timeout(time, client.version(v1::VersionRequest::default())).await {
            Ok(Ok(reply)) => reply.into_inner(),
            Ok(Err(status)) if status.code() == tonic::Code::Unimplemented => {
                return Err(unreachable(
                    "it does not serve CRI v1; under Docker, containerd's socket has CRI turned off",
                ));
            }
            Ok(Err(status)) => {
                return Err(unreachable(&format!("it is not a working CRI socket: {}", status.message())));
            }
            Err(_) => {
                return Err(unreachable(&format!(
                    "no answer to Version in {time:?}; it is not a CRI socket, or the runtime is stuck"
                )));
            }
        };
        identity.name = printable(&version.runtime_name).into_owned();
        identity.version = printable(&version.runtime_version).into_owned();
        Ok(Self { identity: identity.into(), ..runtime })
    }

    /// The sandboxes that it lists have these of their labels, and no others.
    pub fn keeping_labels(self, label_keys: LabelKeys) -> Self {
        Self { label_keys, ..self }
    }

    pub fn label_keys(&self) -> &LabelKeys {
        &self.label_keys
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The id of the process that made the socket, unless that is outside our PID namespace.
    pub fn pid(&self) -> Option<i32> {
        self.pid
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Docker deletes a container's log with it. The others leave the files to kubelet.
    pub fn removal_deletes_logs(&self) -> bool {
        self.is_docker()
    }

    pub(super) fn is_docker(&self) -> bool {
        self.identity.name.to_lowercase().contains("docker")
    }

    pub(super) fn client(&self) -> RuntimeServiceClient<Channel> {
        // A record that only a larger message could list needs one for its status too.
        let limit = self.limits.message_size.max(CAP).try_into().unwrap_or(usize::MAX);
        RuntimeServiceClient::new(self.channel.clone()).max_decoding_message_size(limit)
    }

    pub(super) fn grpc(&self, limit: u64) -> tonic::client::Grpc<Channel> {
        tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(limit.try_into().unwrap_or(usize::MAX))
    }

    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.limits.timeout
    }

    pub(super) async fn within<T>(
        &self,
        time: Duration,
        name: &'static str,
        call: impl Future<Output = tonic::Result<T>>,
    ) -> Result<T, Error> {
        self.until(Instant::now() + time, name, call).await
    }

    /// Every call goes through here, so every call has a deadline.
    pub(super) async fn until<T>(
        &self,
        deadline: Instant,
        name: &'static str,
        call: impl Future<Output = tonic::Result<T>>,
    ) -> Result<T, Error> {
        match tokio::time::timeout_at(deadline, call).await {
            Ok(reply) => reply.map_err(|status| Error::from_status(name, self.identity.socket.as_ref(), &status)),
            Err(_) => Err(self.error(ErrorKind::Timeout, name, "no answer in time; the limit is runtime.timeout")),
        }
    }

    /// A list can be too long for us and still be far below the cap.
    pub(super) fn check_count(&self, call: &'static str, count: usize, size: Option<u64>) -> Result<(), Error> {
        if count <= self.limits.records {
            return Ok(());
        }
        let message = format!("more than runtime.max_records ({}) in one list", self.limits.records);
        Err(self.error(ErrorKind::TooLarge { size, limit: Limit::Records }, call, &message))
    }

    pub(super) fn error(&self, kind: ErrorKind, call: &'static str, message: &str) -> Error {
        Error::new(kind, call, self.identity.socket.as_ref(), message)
    }
}

/// Why connecting failed, in words that say what to do.
fn explain(socket: &Path, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "no such socket; is the runtime running?".into(),
        io::ErrorKind::PermissionDenied if nix::unistd::geteuid().is_root() => {
            "permission denied, though this is root; under SELinux, set the chart's seLinuxType=spc_t".into()
        }
        io::ErrorKind::PermissionDenied => "permission denied; run as root".into(),
        _ if socket.metadata().is_ok_and(|file| !file.file_type().is_socket()) => "it is not a socket".into(),
        io::ErrorKind::ConnectionRefused => "nothing listens there; is the runtime running?".into(),
        _ => error.to_string(),
    }
}
