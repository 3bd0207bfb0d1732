//! A client of the API server, and its errors.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bilgepump_common::objects::list_in_pages;
use futures_util::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::certificate::ClientCertificate;
use super::transport;
use crate::model::PodUid;
use crate::text::printable;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    pub node: String,
    pub server: String,
    pub own_pod: Option<PodUid>,
}

/// Makes a client, from credentials that are read afresh each time.
pub type Connector = Arc<dyn Fn() -> BoxFuture<'static, Result<Api>> + Send + Sync>;

impl Api {
    /// Blocks while a name is resolved, and while a credential plugin runs. Makes no request.
    pub fn new(
        config: &kube::Config,
        certificate: Option<ClientCertificate>,
        node: String,
        own_pod: Option<PodUid>,
    ) -> Result<Self> {
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = transport::client(config, certificate);
        Ok(Self {
            client: client.with_context(|| format!("cannot make a client for {server}"))?,
            node,
            server,
            own_pod,
        })
    }

    /// Every object at `path` that matches the `selector`, such as `labelSelector=a=b`.
    pub async fn list<T: DeserializeOwned>(&self, path: &str, selector: &str) -> Result<Vec<T>> {
        let page = async |token: &str| {
            let token = utf8_percent_encode(token, NON_ALPHANUMERIC);
            let request = http::Request::get(format!("{path}?limit=500&{selector}&continue={token}"));
            answered(self.client.request(request.body(Vec::new())?)).await
        };
        list_in_pages(page, |_| true).await.with_context(|| format!("cannot list {path}"))
    }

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

#[derive(Debug, thiserror::Error)]
#[error("{code} {text}")]
struct HttpError {
    code: u16,
    text: String,
}

/// The HTTP status behind an error, if the API server sent one.
pub fn refused_with(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<HttpError>().map(|error| error.code)
}

/// kube's own text for a refusal dumps the whole status object.
pub fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => HttpError {
            code: status.code,
            text: printable(&format!("{}: {}", status.reason, status.message)).into_owned(),
        }
        .into(),
        kube::Error::Service(cause) => anyhow::Error::from_boxed(cause),
        other => other.into(),
    }
}
