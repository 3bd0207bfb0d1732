//! The simulated kubelet's port, which has only its metrics.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use super::Shared;
use crate::support::TOKIO;

/// What it says of itself.
#[derive(Clone, Copy)]
pub struct Kubelet {
    pub has_gate: bool,
    pub started_at: i64,
    /// How many seconds ago it last listed the runtime.
    pub listed_ago: i64,
}

impl Kubelet {
    pub const STREAMING: Self = Self { has_gate: true, started_at: 1, listed_ago: 0 };

    fn reply(self) -> String {
        let (gate, listed_at) = (u8::from(self.has_gate), jiff::Timestamp::now().as_second() - self.listed_ago);
        format!(
            "HTTP/1.1 200 OK\r\n\r\nkubelet_pleg_last_seen_seconds {listed_at:e}\n\
             kubernetes_feature_enabled{{name=\"CRIListStreaming\",stage=\"ALPHA\"}} {gate}\n\
             process_start_time_seconds {}\n",
            self.started_at
        )
    }
}

/// While the world has no kubelet, it refuses every request.
pub fn start(world: Shared) -> AbortOnDropHandle<()> {
    let listener = TOKIO.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    world.lock().unwrap().kubelet_port = listener.local_addr().unwrap().port();
    let own = rcgen::generate_simple_self_signed(["n1".into()]).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    #[allow(deprecated, reason = "it takes ring, as the product does")]
    let tls =
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![own.cert.into()], key).unwrap();
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
    AbortOnDropHandle::new(TOKIO.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let kubelet = {
                let mut world = world.lock().unwrap();
                world.kubelet_requests += 1;
                world.kubelet
            };
            let reply = kubelet.map_or("HTTP/1.1 403 Forbidden\r\n\r\n".into(), Kubelet::reply);
            let exchange = async {
                let mut stream = tls.accept(stream).await?;
                stream.read_buf(&mut Vec::with_capacity(4096)).await?;
                stream.write_all(reply.as_bytes()).await?;
                stream.shutdown().await
            };
            exchange.await.ok();
        }
    }))
}
