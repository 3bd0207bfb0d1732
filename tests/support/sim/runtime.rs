//! The simulated runtime's gRPC server.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_cri::v1::{self, ContainerState, PodSandboxState};
use prost::Message;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Request, Response, Status};

use super::Shared;
use super::world::{Call, Fault, World};

mod lists {
    include!(concat!(env!("OUT_DIR"), "/runtime.v1.rs"));
}
mod store {
    include!(concat!(env!("OUT_DIR"), "/containerd.services.containers.v1.rs"));
}

type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
type Answer<T> = Result<Vec<T>, Status>;

pub async fn serve(listener: tokio::net::UnixListener, world: Shared) {
    let mut connections = tokio::task::JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let world = world.clone();
        let service = hyper::service::service_fn(move |request| route(world.clone(), request));
        connections.spawn(
            hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn route(
    world: Shared,
    request: http::Request<Incoming>,
) -> Result<http::Response<tonic::body::Body>, Infallible> {
    let name = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let flavor = world.lock().unwrap().flavor;
    let compressed = request.headers().contains_key("grpc-encoding");
    let batch = if name.starts_with("Stream") { flavor.batch } else { Some(usize::MAX) };
    macro_rules! rpc {
        ($id:expr, $answer:expr) => {{
            let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default());
            if flavor.gzip && compressed {
                grpc = grpc.accept_compressed(Gzip).send_compressed(Gzip);
            }
            // Go measures a message after it is compressed, and the tests' text shrinks about six times.
            let limit = flavor.send_limit * if compressed { 6 } else { 1 };
            grpc.server_streaming(Rpc { world, name, limit, id: $id, answer: $answer }, request).await
        }};
    }
    Ok(match (name.clone().as_str(), batch) {
        ("Version", _) => rpc!(nothing::<v1::VersionRequest>, |world: &mut World, _| {
            Ok(vec![v1::VersionResponse {
                runtime_name: world.flavor.name.into(),
                runtime_version: "simulated".into(),
                ..Default::default()
            }])
        }),
        ("ListContainers" | "StreamContainers", Some(batch)) => {
            rpc!(nothing, |world: &mut World, r| list_containers(world, r, batch))
        }
        ("ListPodSandbox" | "StreamPodSandboxes", Some(batch)) => {
            rpc!(nothing, |world: &mut World, r| list_sandboxes(world, r, batch))
        }
        ("ListStream", _) if flavor.store => rpc!(nothing, list_store),
        ("ContainerStatus", _) => rpc!(|r: &v1::ContainerStatusRequest| r.container_id.clone(), container_status),
        ("PodSandboxStatus", _) => rpc!(|r: &v1::PodSandboxStatusRequest| r.pod_sandbox_id.clone(), sandbox_status),
        ("StopPodSandbox", _) => rpc!(|r: &v1::StopPodSandboxRequest| r.pod_sandbox_id.clone(), stop_sandbox),
        ("RemoveContainer", _) => rpc!(|r: &v1::RemoveContainerRequest| r.container_id.clone(), remove_container),
        ("RemovePodSandbox", _) => rpc!(|r: &v1::RemovePodSandboxRequest| r.pod_sandbox_id.clone(), remove_sandbox),
        _ => Status::unimplemented(format!("unknown method {name}")).into_http(),
    })
}

fn nothing<T>(_: &T) -> String {
    String::new()
}

/// On the wire, a plain call is a stream of one message.
struct Rpc<I, A> {
    world: Shared,
    name: String,
    limit: usize,
    id: I,
    answer: A,
}

impl<Q, R, I, A> tonic::server::ServerStreamingService<Q> for Rpc<I, A>
where
    R: Message + 'static,
    I: Fn(&Q) -> String,
    A: Fn(&mut World, Q) -> Answer<R>,
{
    type Response = R;
    type ResponseStream = Replies<R>;
    type Future = std::future::Ready<Result<Response<Replies<R>>, Status>>;

    fn call(&mut self, request: Request<Q>) -> Self::Future {
        let world = &mut *self.world.lock().unwrap();
        let call = Call { name: self.name.clone(), id: (self.id)(request.get_ref()) };
        let mut hook = world.hook.take();
        let fault = hook.as_mut().and_then(|hook| hook(world, &call));
        world.hook = hook;
        world.calls.push(call);

        let limit = self.limit;
        let sendable = move |reply: R| match reply.encoded_len() {
            size if size <= limit => Ok(reply),
            size => Err(Status::resource_exhausted(format!(
                "grpc: trying to send message larger than max ({size} vs. {limit})"
            ))),
        };
        let answer = || (self.answer)(world, request.into_inner());
        let replies = match fault {
            None => answer().map(|replies| stream::iter(replies).map(sendable).boxed()),
            Some(Fault::Fail(status)) => Err(status),
            Some(Fault::Hang) => Ok(stream::pending().boxed()),
            Some(Fault::HangAfter) => answer().map(|_| stream::pending().boxed()),
            Some(Fault::Break) => answer().map(|mut replies| {
                replies.truncate(replies.len() / 2);
                stream::iter(replies)
                    .map(sendable)
                    .chain(stream::iter([Err(Status::internal("the stream broke"))]))
                    .boxed()
            }),
        };
        std::future::ready(replies.map(Response::new))
    }
}

fn selects(selector: &HashMap<String, String>, labels: &HashMap<String, String>) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

fn pages<'a>(items: impl Iterator<Item = &'a Arc<impl Message + 'a>>, batch: usize) -> Answer<lists::Page> {
    let items: Vec<bytes::Bytes> = items.map(|item| item.encode_to_vec().into()).collect();
    let pages: Vec<_> = items.chunks(batch).map(|items| lists::Page { items: items.to_vec() }).collect();
    Ok(if pages.is_empty() { vec![lists::Page::default()] } else { pages })
}

fn list_containers(world: &mut World, request: lists::ListRequest, batch: usize) -> Answer<lists::Page> {
    let filter = v1::ContainerFilter::decode(request.filter).unwrap();
    let candidates: Vec<_> = match world.members.get(&filter.pod_sandbox_id) {
        Some(ids) => ids.iter().filter_map(|id| world.containers.get(id)).collect(),
        None => world.containers.values().collect(),
    };
    let containers = candidates.into_iter().map(|container| &container.listed).filter(|container| {
        filter.state.is_none_or(|wanted| wanted.state == container.state)
            && (filter.pod_sandbox_id.is_empty() || filter.pod_sandbox_id == container.pod_sandbox_id)
            && selects(&filter.label_selector, &container.labels)
    });
    pages(containers, batch)
}

fn list_sandboxes(world: &mut World, request: lists::ListRequest, batch: usize) -> Answer<lists::Page> {
    let filter = v1::PodSandboxFilter::decode(request.filter).unwrap();
    let sandboxes = world.sandboxes.values().filter(|sandbox| {
        filter.state.is_none_or(|wanted| wanted.state == sandbox.state)
            && selects(&filter.label_selector, &sandbox.labels)
    });
    pages(sandboxes, batch)
}

fn list_store(world: &mut World, request: store::ListContainersRequest) -> Answer<store::ListContainerMessage> {
    let record = |id: &String, sandbox: &str| {
        let value = format!(r#"{{"Metadata":{{"SandboxID":"{sandbox}"}}}}"#).into();
        let extensions = [("io.cri-containerd.container.metadata".to_owned(), store::Extension { value })].into();
        store::ListContainerMessage { container: Some(store::Container { id: id.clone(), extensions }) }
    };
    Ok(if request.filters[0].ends_with("==sandbox") {
        world.sandboxes.keys().map(|id| record(id, id)).collect()
    } else {
        world.containers.iter().map(|(id, container)| record(id, &container.listed.pod_sandbox_id)).collect()
    })
}

fn gone(world: &World, id: &str) -> Status {
    match world.flavor.name {
        "docker" => Status::unknown(format!("Error: No such container: {id}")),
        _ => Status::not_found(format!("could not find {id}")),
    }
}

fn container_status(world: &mut World, request: v1::ContainerStatusRequest) -> Answer<v1::ContainerStatusResponse> {
    let container = world.containers.get(&request.container_id).ok_or_else(|| gone(world, &request.container_id))?;
    let listed = v1::Container::clone(&container.listed);
    let status = v1::ContainerStatus {
        log_path: format!("/var/log/pods/{}/0.log", listed.id),
        id: listed.id,
        metadata: listed.metadata,
        state: listed.state,
        created_at: listed.created_at,
        started_at: listed.created_at,
        finished_at: container.finished_at,
        exit_code: container.exit_code,
        image: listed.image,
        image_ref: listed.image_ref,
        labels: listed.labels,
        annotations: listed.annotations,
        ..Default::default()
    };
    Ok(vec![v1::ContainerStatusResponse { status: Some(status), ..Default::default() }])
}

fn sandbox_status(world: &mut World, request: v1::PodSandboxStatusRequest) -> Answer<v1::PodSandboxStatusResponse> {
    let sandbox = world.sandboxes.get(&request.pod_sandbox_id).ok_or_else(|| gone(world, &request.pod_sandbox_id))?;
    let v1::PodSandbox { id, metadata, state, created_at, labels, annotations, .. } = v1::PodSandbox::clone(sandbox);
    let status = v1::PodSandboxStatus { id, metadata, state, created_at, labels, annotations, ..Default::default() };
    Ok(vec![v1::PodSandboxStatusResponse { status: Some(status), ..Default::default() }])
}

fn kill(world: &mut World, id: &str) {
    if world.containers.get(id).is_some_and(|container| container.listed.state() == ContainerState::ContainerRunning) {
        world.set_state(id, ContainerState::ContainerExited);
        world.killed.push(id.to_owned());
    }
}

fn stop_sandbox(world: &mut World, request: v1::StopPodSandboxRequest) -> Answer<()> {
    let id = request.pod_sandbox_id;
    world.members.get(&id).cloned().unwrap_or_default().iter().for_each(|container| kill(world, container));
    let missing = gone(world, &id);
    Arc::make_mut(world.sandboxes.get_mut(&id).ok_or(missing)?).state = PodSandboxState::SandboxNotready.into();
    Ok(vec![()])
}

fn remove_container(world: &mut World, request: v1::RemoveContainerRequest) -> Answer<()> {
    kill(world, &request.container_id);
    world.containers.remove(&request.container_id).map(|_| vec![()]).ok_or_else(|| gone(world, &request.container_id))
}

fn remove_sandbox(world: &mut World, request: v1::RemovePodSandboxRequest) -> Answer<()> {
    for container_id in world.members.remove(&request.pod_sandbox_id).unwrap_or_default() {
        remove_container(world, v1::RemoveContainerRequest { container_id }).ok();
    }
    world
        .sandboxes
        .remove(&request.pod_sandbox_id)
        .map(|_| vec![()])
        .ok_or_else(|| gone(world, &request.pod_sandbox_id))
}
