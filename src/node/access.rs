//! This node's credentials for the API server, and its name there.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bilgepump_common::order::POD_UID_VARIABLE;
use jiff::Timestamp;

use super::kubeconfig::Credentials;
use super::kubelet::find_kubelet;
use crate::cluster::{Api, ClientCertificate, Connector, KubeletPort, NodeInfo};
use crate::config;
use crate::host::{Host, Kubelet};
use crate::model::PodUid;

const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
const NODE_TIMEOUT: Duration = Duration::from_secs(2);

/// What the command line says about reaching the API server. The rest is found on the host.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// One path, or several joined by `:`.
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<String>,
}

impl Access {
    /// Reads the credentials afresh, since kubelet rotates its certificate. Makes no request.
    pub async fn open(&self, overrides: &config::Kubelet) -> Result<Api> {
        let access = self.clone();
        self.with_credentials(overrides, move |config, certificate, kubelet| {
            Api::new(&config, certificate, access.node_name(kubelet)?, OWN_POD.clone())
        })
        .await
    }

    /// The same for kubelet's own port, which the Node names.
    pub async fn open_kubelet(&self, overrides: &config::Kubelet) -> Result<KubeletPort> {
        let port = self.node_info(overrides).await.and_then(|node| node.kubelet_port);
        let are_given = self.kubeconfig.is_some();
        self.with_credentials(overrides, move |mut config, certificate, kubelet| {
            // A person's token may be worth the cluster, and while kubelet is stopped a pod can take its port.
            if are_given && !kubelet.is_running() {
                config.auth_info = Default::default();
            }
            KubeletPort::new(config, certificate, Host::real().trusted_listener(port.unwrap_or(kubelet.port()))?)
        })
        .await
    }

    /// For a caller that can do without it, and cannot wait.
    pub async fn node_info(&self, overrides: &config::Kubelet) -> Option<NodeInfo> {
        let ask = async { self.open(overrides).await.ok()?.node_info().await.ok() };
        tokio::time::timeout(NODE_TIMEOUT, ask).await.ok()?
    }

    pub fn connector(&self, overrides: &config::Kubelet) -> Connector {
        let (access, overrides) = (self.clone(), overrides.clone());
        Arc::new(move || {
            let (access, overrides) = (access.clone(), overrides.clone());
            Box::pin(async move { access.open(&overrides).await })
        })
    }

    async fn with_credentials<T: Send + 'static>(
        &self,
        overrides: &config::Kubelet,
        client: impl FnOnce(kube::Config, Option<ClientCertificate>, &Kubelet) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (access, overrides) = (self.clone(), overrides.clone());
        let client = tokio::task::spawn_blocking(move || {
            let kubelet = find_kubelet(&Host::real(), &overrides);
            if access.kubeconfig.is_none() && in_a_pod() {
                let config = kube::Config::incluster().context("cannot use the pod's service account")?;
                return client(config, None, &kubelet);
            }
            let credentials = access.given_credentials().unwrap_or_else(|| kubelet_credentials(&kubelet))?;
            let certificate = credentials.certificate()?;
            client(credentials.into_config()?, certificate, &kubelet)
        });
        tokio::time::timeout(OPEN_TIMEOUT, client).await.map_err(|_| {
            anyhow!("DNS, the kubeconfig's files or its credential plugin gave no answer in {OPEN_TIMEOUT:?}")
        })??
    }

    fn given_credentials(&self) -> Option<Result<Credentials>> {
        Some(Credentials::read(&std::env::split_paths(self.kubeconfig.as_ref()?).collect::<Vec<_>>()))
    }

    /// The file of each client certificate that we or kubelet use, and when that expires.
    pub fn certificates(&self, kubelet: &Kubelet) -> BTreeMap<PathBuf, Timestamp> {
        let all = [
            (self.given_credentials(), self.kubeconfig.clone()),
            (Some(kubelet_credentials(kubelet)), kubelet.kubeconfig()),
        ];
        let expiry = |(credentials, kubeconfig): (Option<Result<Credentials>>, Option<PathBuf>)| {
            let credentials = credentials?.ok()?;
            let file = credentials.certificate_file().map(PathBuf::from).or(kubeconfig)?;
            Some((file, credentials.certificate().ok()??.expires_at()?))
        };
        all.into_iter().filter_map(expiry).collect()
    }

    pub fn node_name(&self, kubelet: &Kubelet) -> Result<String> {
        let given =
            self.node_name.as_deref().or(kubelet.flags.get("hostname-override")).filter(|name| !name.is_empty());
        let certified = || {
            let name = |credentials: Result<Credentials>| credentials.ok()?.certificate().ok()??.node_name();
            self.given_credentials().and_then(name).or_else(|| name(kubelet_credentials(kubelet)))
        };
        let name = match given.map(str::to_owned).or_else(|| (!kubelet.uses_host_name()).then(certified)?) {
            Some(name) => name,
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

/// The pod in which this process runs, if it has been told.
pub static OWN_POD: LazyLock<Option<PodUid>> =
    LazyLock::new(|| std::env::var(POD_UID_VARIABLE).ok().filter(|uid| !uid.is_empty()).map(Into::into));

/// Kubelet gives every pod this variable.
pub fn in_a_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

fn kubelet_credentials(kubelet: &Kubelet) -> Result<Credentials> {
    let path = kubelet.kubeconfig().context("found no kubeconfig of kubelet's; name one with --kubeconfig")?;
    let mut credentials = Credentials::read(&[path])?;
    // The kubeconfig may still hold the first certificate, long expired.
    if let Some(current) = kubelet.rotated_certificate() {
        credentials.use_certificate(&current);
    }
    Ok(credentials)
}
