//! Reads a page over plain HTTP, from a running agent or from etcd.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_PAGE: usize = 1 << 20;

/// The body of the reply, whatever its status.
pub async fn http_get(address: &str, path: &str) -> Result<String> {
    let ask = async {
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let reply = client.get(format!("http://{address}{path}").parse()?).await?;
        let body = Limited::new(reply.into_body(), LARGEST_PAGE).collect().await.map_err(anyhow::Error::from_boxed)?;
        anyhow::Ok(String::from_utf8_lossy(&body.to_bytes()).into_owned())
    };
    let answer = tokio::time::timeout(TIMEOUT, ask).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    answer.with_context(|| format!("{address} does not answer"))
}
