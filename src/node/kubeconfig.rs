//! Reading a kubeconfig as kubelet does, which is more leniently than kube's own loader.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::ExposeSecret;

use crate::cluster::ClientCertificate;
use crate::file;
use crate::host::yaml;

/// For a kubeconfig, and for each file that it names.
const SIZE_LIMIT: u64 = 4 << 20;

/// The cluster and the user of the current context.
pub struct Credentials {
    cluster: Cluster,
    user: AuthInfo,
}

impl Credentials {
    /// Of several files, the first to set something wins.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut all = Kubeconfig::default();
        for path in paths.iter().filter(|path| !path.as_os_str().is_empty()) {
            // A parse error quotes the file, and the file holds credentials.
            let documents = parse(&read(path)?)
                .with_context(|| format!("cannot read {}: it is not a valid kubeconfig", path.display()))?;
            for document in documents {
                all = all.merge(normalized(document, path.parent().unwrap_or(path)))?;
            }
        }
        Self::current(all).with_context(|| format!("cannot use the kubeconfig {paths:?}"))
    }

    fn current(all: Kubeconfig) -> Result<Self> {
        let name = all.current_context.unwrap_or_default();
        let context = all.contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
        let context = context.with_context(|| format!("its current-context, {name:?}, is none of its contexts"))?;
        let cluster = all.clusters.into_iter().find(|named| named.name == context.cluster);
        let user = all.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
        Ok(Self {
            cluster: cluster.and_then(|named| named.cluster).context("its current context has no cluster")?,
            user: user.and_then(|named| named.auth_info).unwrap_or_default(),
        })
    }

    /// Takes the certificate and its key from this file instead.
    pub fn use_certificate(&mut self, path: &Path) {
        let path = Some(path.to_string_lossy().into_owned());
        (self.user.client_certificate, self.user.client_key) = (path.clone(), path);
        (self.user.client_certificate_data, self.user.client_key_data) = (None, None);
    }

    pub fn certificate(&self) -> Result<Option<ClientCertificate>> {
        let user = &self.user;
        let Some(chain) = load(user.client_certificate_data.as_deref(), user.client_certificate.as_deref())? else {
            return Ok(None);
        };
        let key = load(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.as_deref())?;
        ClientCertificate::from_pem(&chain, &key.context("the client certificate has no key")?).map(Some)
    }

    /// `None` if the kubeconfig itself holds the certificate.
    pub fn certificate_file(&self) -> Option<&str> {
        self.user.client_certificate.as_deref().filter(|_| self.user.client_certificate_data.is_none())
    }

    /// All but the client certificate. The environment has no say: a proxy there is for pulling images.
    pub fn into_config(self) -> Result<kube::Config> {
        let Self { mut cluster, mut user } = self;
        let authority = load(cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref())?;
        (user.client_certificate, user.client_certificate_data) = (None, None);
        (user.client_key, user.client_key_data) = (None, None);

        let server = cluster.server.as_deref().context("the kubeconfig names no server")?;
        let mut config = kube::Config::new(server.parse().context("the kubeconfig's server is not a URL")?);
        config.proxy_url = cluster.proxy_url.as_deref().map(str::parse).transpose().context("bad proxy-url")?;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
        config.tls_server_name.clone_from(&cluster.tls_server_name);
        config.root_cert = authority
            .as_ref()
            .map(|pem| CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()).collect());

        // The file is what gets renewed, so it wins over a token beside it.
        match user.token_file.as_deref().map(read) {
            // kube would send the file's last newline too. The next `open` reads a renewed token.
            Some(Ok(token)) if token.trim_ascii() != token => {
                user.token = Some(String::from_utf8_lossy(token.trim_ascii()).into_owned().into());
            }
            Some(Ok(_)) => user.token = None,
            Some(Err(error)) if user.token.is_none() => return Err(error),
            _ => {}
        }
        if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            cluster.certificate_authority_data = authority.map(|pem| BASE64_STANDARD.encode(pem));
            exec.cluster = Some((&cluster).try_into()?);
        }
        config.auth_info = user;
        Ok(config)
    }
}

/// Only kube's own types read a name such as `1` as text, and only plain values take a key twice.
fn parse(text: &[u8]) -> Option<Vec<Kubeconfig>> {
    yaml::documents(text, usize::MAX).ok().or_else(|| {
        let documents = yaml::documents(text, usize::MAX).ok()?;
        documents.into_iter().map(|document| serde_json::from_value(document).ok()).collect()
    })
}

/// To Go an empty string is no value. A relative path starts at the file's folder.
fn normalized(mut file: Kubeconfig, folder: &Path) -> Kubeconfig {
    let text = |text: &mut Option<String>| drop(text.take_if(|text| text.is_empty()));
    let path = |path: &mut Option<String>| {
        *path = path.take().filter(|path| !path.is_empty()).map(|path| folder.join(path).to_string_lossy().into());
    };
    text(&mut file.current_context);
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        path(&mut cluster.certificate_authority);
        [&mut cluster.certificate_authority_data, &mut cluster.proxy_url, &mut cluster.tls_server_name]
            .into_iter()
            .for_each(text);
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().for_each(path);
        [&mut user.client_certificate_data, &mut user.username, &mut user.impersonate, &mut user.impersonate_uid]
            .into_iter()
            .for_each(text);
        for secret in [&mut user.client_key_data, &mut user.token] {
            secret.take_if(|secret| secret.expose_secret().is_empty());
        }
        // A bare command is looked for in PATH.
        if let Some(exec) = user.exec.as_mut().filter(|exec| exec.command.as_ref().is_some_and(|c| c.contains('/'))) {
            path(&mut exec.command);
        }
    }
    file
}

/// What is given in base64, which may be wrapped, or else by the name of a file.
fn load(data: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>> {
    let Some(data) = data else { return file.map(read).transpose() };
    let decoded = BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""));
    decoded.map(Some).map_err(|_| anyhow!("a certificate or key in the kubeconfig is not base64"))
}

fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    file::read(path.as_ref(), SIZE_LIMIT).with_context(|| format!("cannot read {}", path.as_ref().display()))
}
