//! Finding credentials and this node's name.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;

use super::resolve::resolve;
use crate::config;
use crate::host::{Host, Kubelet};
use crate::text::printable;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// What the command line says about reaching the API server. The rest is found on the host.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// One path, or several joined by `:`.
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<String>,
}

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    pub node: String,
    pub server: String,
}

impl Access {
    /// Reads the credentials afresh, since kubelet rotates its certificate. Makes no request.
    pub async fn open(&self, overrides: &config::Kubelet) -> Result<Api> {
        let kubelet = Kubelet::find(&Host::real(), overrides);
        let in_cluster = || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let mut config = match self.kubeconfig.clone() {
            Some(paths) => from_files(std::env::split_paths(&paths).collect()).await?,
            None if in_cluster() => kube::Config::incluster().context("cannot use the pod's service account")?,
            None => match kubelet.kubeconfig() {
                Some(path) => from_files(vec![path]).await?,
                None => bail!("found no kubeconfig of kubelet's; name one with --kubeconfig"),
            },
        };
        config.connect_timeout = Some(Duration::from_secs(10));
        // Retries are ours, with jitter, and each request has a deadline of its own.
        config.default_retry = false;
        config.read_timeout = None;
        // A proxy in a node's environment is there for pulling images.
        config.proxy_url = None;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        // This blocks while a name is resolved, and while the kubeconfig's credential plugin runs.
        let client = tokio::task::spawn_blocking(move || -> Result<kube::Client> {
            resolve(&mut config)?;
            Ok(config.try_into()?)
        });
        let client = tokio::time::timeout(ANSWER_TIMEOUT, client).await;
        let client = client
            .map_err(|_| anyhow!("DNS or the credential plugin for {server} gave no answer in {ANSWER_TIMEOUT:?}"))??;
        let client = client.with_context(|| format!("cannot make a client for {server}"))?;
        Ok(Api { client, node: self.node_name(&kubelet)?, server })
    }

    pub fn node_name(&self, kubelet: &Kubelet) -> Result<String> {
        let given = self.node_name.as_deref().or(kubelet.flag("hostname-override")).filter(|name| !name.is_empty());
        let name = match given {
            Some(name) => name.to_owned(),
            None => nix::unistd::gethostname().context("cannot read the host name")?.to_string_lossy().into_owned(),
        };
        // Kubelet registers in lower case. The name goes into a field selector, where a comma has meaning.
        let name = name.trim().to_lowercase();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            bail!("{name:?} cannot be a node's name; give the right one with --node-name");
        }
        Ok(name)
    }
}

impl Api {
    pub(super) async fn post<T: DeserializeOwned>(&self, path: &str, body: &serde_json::Value) -> Result<T> {
        let request = http::Request::post(path).header(http::header::CONTENT_TYPE, "application/json");
        answered(self.client.request(request.body(body.to_string().into())?)).await
    }
}

/// Gives a request its deadline.
pub async fn answered<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let reply = tokio::time::timeout(ANSWER_TIMEOUT, request).await;
    reply.map_err(|_| anyhow!("no answer in {ANSWER_TIMEOUT:?}"))?.map_err(plain)
}

async fn from_files(paths: Vec<PathBuf>) -> Result<kube::Config> {
    let mut merged = Kubeconfig::default();
    for path in paths.iter().filter(|path| !path.as_os_str().is_empty()) {
        // A parse error quotes the file, and the file holds credentials.
        let file = Kubeconfig::read_from(path).map_err(|error| match error {
            kube::config::KubeconfigError::ReadConfig(cause, _) => anyhow!(cause),
            _ => anyhow!("it is not a valid kubeconfig"),
        });
        merged = merged.merge(file.with_context(|| format!("cannot read {}", path.display()))?)?;
    }
    kube::Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default())
        .await
        .with_context(|| format!("cannot use the kubeconfig {paths:?}"))
}

#[derive(Debug, thiserror::Error)]
#[error("{code} {text}")]
struct Refusal {
    code: u16,
    text: String,
}

/// The HTTP status behind an error, if the API server sent one.
pub fn refused_with(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

/// kube's own text for a refusal dumps the whole status object.
pub fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => Refusal {
            code: status.code,
            text: printable(&format!("{}: {}", status.reason, status.message)).into_owned(),
        }
        .into(),
        kube::Error::Service(cause) => anyhow::Error::from_boxed(cause),
        other => other.into(),
    }
}
