//! Listing through containerd's own store, which streams one record a message.
//!
//! The store has ids but no run state, and may hold records that CRI does not know, so each id is
//! then put to a CRI status call.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::uri::PathAndQuery;
use serde::Deserialize;
use tonic::metadata::MetadataValue;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use super::decode;
use super::error::{Error, ErrorKind};
use super::known::Known;
use super::record::Filter;
use super::runtime::{Runtime, STATUS_CALLS_AT_ONCE};
use crate::model::{CAP, Container, ContainerId, ContainerState, Sandbox, SandboxId, SandboxState};

mod wire {
    include!(concat!(env!("OUT_DIR"), "/containerd.services.containers.v1.rs"));
}

const CALL: &str = "Containers/ListStream";

impl Runtime {
    /// Every container. Those that are EXITED in `known` cost no status call: that state is final.
    pub async fn stored_containers(&self, known: &Known<'_, Container>) -> Result<Vec<Arc<Container>>, Error> {
        let (mut containers, mut new) = (Vec::new(), Vec::new());
        self.each_stored("container", |stored| {
            let id = ContainerId::from(stored.id.as_str());
            match known.get(&id) {
                Some(dead) if dead.state == ContainerState::Exited => containers.push(dead.clone()),
                _ => new.push((id, sandbox_of(&stored))),
            }
        })
        .await?;

        let mut statuses = stream::iter(new)
            .map(|(id, sandbox)| async move { Ok((self.wire_container_status(&id, false).await?, sandbox)) })
            .buffer_unordered(STATUS_CALLS_AT_ONCE);
        while let Some(answer) = statuses.try_next().await? {
            match answer {
                (None, _) => {}
                (Some((status, _)), Some(sandbox)) => {
                    containers.push(Arc::new(decode::container_from_status(status, &sandbox)))
                }
                (Some(_), None) => {
                    return Err(self.error(ErrorKind::Other, CALL, "a container's record names no sandbox"));
                }
            }
        }
        Ok(containers)
    }

    /// The stored sandboxes and the READY ones. Those that are NOTREADY in `known` cost no status call.
    pub async fn stored_sandboxes(&self, known: &Known<'_, Sandbox>) -> Result<Vec<Arc<Sandbox>>, Error> {
        let (mut sandboxes, mut new) = (Vec::new(), Vec::new());
        self.each_stored("sandbox", |stored| {
            let id = SandboxId::from(stored.id.as_str());
            match known.get(&id) {
                Some(dead) if dead.state == SandboxState::NotReady => sandboxes.push(dead.clone()),
                _ => new.push(id),
            }
        })
        .await?;

        sandboxes.extend(self.sandboxes_by_id(new).await?);
        // A sandbox with no pause container, as some sandboxers make them, is not in the store.
        match self.list(Filter::state(SandboxState::Ready)).await {
            Ok(ready) => sandboxes.extend(ready),
            Err(error) if error.is_too_large() => {}
            Err(error) => return Err(error),
        }
        Ok(sandboxes)
    }

    async fn each_stored(&self, kind: &str, mut visit: impl FnMut(wire::Container)) -> Result<(), Error> {
        let filters = vec![format!(r#"labels."io.cri-containerd.kind"=={kind}"#)];
        let mut request = Request::new(wire::ListContainersRequest { filters });
        request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static("k8s.io"));
        let mut grpc = self.grpc(CAP);
        let call = async {
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            let path = PathAndQuery::from_static("/containerd.services.containers.v1.Containers/ListStream");
            grpc.server_streaming::<_, wire::ListContainerMessage, _>(request, path, ProstCodec::default()).await
        };
        let deadline = self.deadline();
        let mut messages = self.until(deadline, CALL, call).await?.into_inner();
        let mut count = 0;
        while let Some(message) = self.until(deadline, CALL, messages.message()).await? {
            count += 1;
            self.check_count(CALL, count, None)?;
            message.container.map(&mut visit);
        }
        Ok(())
    }
}

/// A status has no sandbox id, and containerd 1.6 keeps it nowhere but in CRI's own metadata.
fn sandbox_of(stored: &wire::Container) -> Option<SandboxId> {
    #[derive(Deserialize)]
    struct Versioned {
        #[serde(rename = "Metadata")]
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "SandboxID")]
        sandbox: SandboxId,
    }
    let json = &stored.extensions.get("io.cri-containerd.container.metadata")?.value;
    Some(serde_json::from_slice::<Versioned>(json).ok()?.metadata.sandbox)
}
