//! The simulated runtime's gRPC server.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_cri::v1::{self, ContainerState, PodSandboxState};
use prost::Message;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Code, Request, Response, Status};

use super::flavor::CONTAINERD_1_6;
use super::world::{Call, Fault, World, now};
use super::{NO_PAUSE, Shared};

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
            let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default())
                .max_encoding_message_size(flavor.send_limit);
            if flavor.gzip && compressed {
                grpc = grpc.accept_compressed(Gzip).send_compressed(Gzip);
            }
            let prefix = if name.contains("Stream") { "" } else { "grpc: " };
            let reply = grpc.server_streaming(Rpc { world, name, id: $id, answer: $answer }, request).await;
            reply.map(|body| tonic::body::Body::new(body.map_frame(move |frame| refuse_as_go(frame, prefix))))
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
        ("StopContainer", _) => rpc!(|r: &v1::StopContainerRequest| r.container_id.clone(), stop_container),
        ("RemoveContainer", _) => rpc!(|r: &v1::RemoveContainerRequest| r.container_id.clone(), remove_container),
        ("RemovePodSandbox", _) => rpc!(|r: &v1::RemovePodSandboxRequest| r.pod_sandbox_id.clone(), remove_sandbox),
        _ => Status::unimplemented(format!("unknown method {name}")).into_http(),
    })
}

/// Rewords tonic's refusal to send a message as Go's.
fn refuse_as_go<T>(mut frame: Frame<T>, prefix: &str) -> Frame<T> {
    if let Some(trailers) = frame.trailers_mut()
        && let Some(status) = Status::from_header_map(trailers).filter(|status| status.code() == Code::OutOfRange)
        && let [size, limit] = status.message().split(' ').flat_map(str::parse).collect::<Vec<usize>>()[..]
    {
        let text = format!("{prefix}trying to send message larger than max ({size} vs. {limit})");
        Status::resource_exhausted(text).add_header(trailers).unwrap();
    }
    frame
}

fn nothing<T>(_: &T) -> String {
    String::new()
}

/// On the wire, a plain call is a stream of one message.
struct Rpc<I, A> {
    world: Shared,
    name: String,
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

        let answer = || (self.answer)(world, request.into_inner());
        let replies = match fault {
            None => answer().map(|replies| stream::iter(replies).map(Ok).boxed()),
            Some(Fault::Fail(status)) => Err(status),
            Some(Fault::Hang) => Ok(stream::pending().boxed()),
            Some(Fault::Slow(time)) => answer().map(|replies| {
                stream::iter(replies).then(move |reply| tokio::time::sleep(time).map(|()| Ok(reply))).boxed()
            }),
            Some(Fault::HangAfter) => answer().map(|_| stream::pending().boxed()),
            Some(Fault::Break) => answer().map(|mut replies| {
                replies.truncate(replies.len() / 2);
                stream::iter(replies).map(Ok).chain(stream::iter([Err(Status::internal("the stream broke"))])).boxed()
            }),
        };
        std::future::ready(replies.map(Response::new))
    }
}

fn selects(selector: &HashMap<String, String>, labels: &HashMap<String, String>) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

fn pages(items: impl Iterator<Item = Arc<impl Message>>, batch: usize) -> Answer<lists::Page> {
    let items: Vec<bytes::Bytes> = items.map(|item| item.encode_to_vec().into()).collect();
    let pages: Vec<_> = items.chunks(batch).map(|items| lists::Page { items: items.to_vec() }).collect();
    Ok(if pages.is_empty() { vec![lists::Page::default()] } else { pages })
}

fn list_containers(world: &mut World, request: lists::ListRequest, batch: usize) -> Answer<lists::Page> {
    let filter = v1::ContainerFilter::decode(request.filter).unwrap();
    let unknown = filter.state.is_some_and(|wanted| wanted.state() == ContainerState::ContainerUnknown);
    if unknown && world.flavor.is_docker() {
        return Err(Status::unknown("Error response from daemon: invalid filter 'status=unknown'"));
    }
    let candidates: Vec<_> = match world.members.get(&filter.pod_sandbox_id) {
        Some(ids) => ids.iter().filter_map(|id| world.containers.get(id)).collect(),
        None => world.containers.values().collect(),
    };
    let containers = candidates.into_iter().map(|container| &container.listed).filter(|container| {
        filter.state.is_none_or(|wanted| wanted.state == container.state)
            && (filter.pod_sandbox_id.is_empty() || filter.pod_sandbox_id == container.pod_sandbox_id)
            && selects(&filter.label_selector, &container.labels)
    });
    pages(containers.cloned(), batch)
}

fn list_sandboxes(world: &mut World, request: lists::ListRequest, batch: usize) -> Answer<lists::Page> {
    let filter = v1::PodSandboxFilter::decode(request.filter).unwrap();
    // Narrowed first, since CRI-O's form of a sandbox is a copy.
    let uid = filter.label_selector.get("io.kubernetes.pod.uid");
    let sandboxes = world.sandboxes.values().filter(|sandbox| {
        filter.state.is_none_or(|wanted| wanted.state == sandbox.state)
            && (filter.id.is_empty() || filter.id == sandbox.id)
            && uid.is_none_or(|uid| sandbox.labels.get("io.kubernetes.pod.uid") == Some(uid))
    });
    let sandboxes = sandboxes.map(|sandbox| as_reported(world, sandbox));
    pages(sandboxes.filter(|sandbox| selects(&filter.label_selector, &sandbox.labels)), batch)
}

fn as_reported(world: &World, sandbox: &Arc<v1::PodSandbox>) -> Arc<v1::PodSandbox> {
    let mut sandbox = sandbox.clone();
    if world.flavor.is_cri_o() {
        Arc::make_mut(&mut sandbox).labels.insert("io.kubernetes.container.name".into(), "POD".into());
    }
    sandbox
}

fn list_store(world: &mut World, request: store::ListContainersRequest) -> Answer<store::ListContainerMessage> {
    let record = |id: &String, sandbox: &str| {
        let value = format!(r#"{{"Metadata":{{"SandboxID":"{sandbox}"}}}}"#).into();
        let extensions = [("io.cri-containerd.container.metadata".to_owned(), store::Extension { value })].into();
        store::ListContainerMessage { container: Some(store::Container { id: id.clone(), extensions }) }
    };
    Ok(if request.filters.iter().any(|filter| filter.ends_with("==sandbox")) {
        world
            .sandboxes
            .values()
            .filter(|sandbox| sandbox.runtime_handler != NO_PAUSE)
            .map(|s| record(&s.id, &s.id))
            .collect()
    } else {
        world.containers.iter().map(|(id, container)| record(id, &container.listed.pod_sandbox_id)).collect()
    })
}

fn gone(world: &World, id: &str) -> Status {
    match world.flavor.is_docker() {
        true => Status::unknown(format!("Error: No such container: {id}")),
        false => Status::not_found(format!("could not find {id}")),
    }
}

fn stopped(world: &World, id: &str, existed: bool) -> Answer<()> {
    if existed || !(world.flavor.is_docker() || world.flavor == CONTAINERD_1_6) {
        Ok(vec![()])
    } else {
        Err(gone(world, id))
    }
}

fn removed(world: &World, id: &str, existed: bool) -> Answer<()> {
    if existed || !world.flavor.is_docker() { Ok(vec![()]) } else { Err(gone(world, id)) }
}

fn by_prefix<'a, T>(world: &World, records: &'a BTreeMap<String, T>, prefix: &str) -> Result<&'a T, Status> {
    let mut matches = records.range(prefix.to_owned()..).take_while(|(id, _)| id.starts_with(prefix));
    match (matches.next(), matches.next()) {
        (Some((_, record)), None) => Ok(record),
        (None, _) => Err(gone(world, prefix)),
        _ => {
            let code = if world.flavor.is_cri_o() { Code::NotFound } else { Code::Unknown };
            Err(Status::new(code, format!("Multiple IDs found with provided prefix: {prefix}")))
        }
    }
}

fn container_status(world: &mut World, request: v1::ContainerStatusRequest) -> Answer<v1::ContainerStatusResponse> {
    let container = by_prefix(world, &world.containers, &request.container_id)?;
    let mut listed = v1::Container::clone(&container.listed);
    if world.flavor.is_cri_o() {
        // Its status has the OCI runtime's time of creation, and the image's name in place of its id.
        listed.created_at = listed.created_at.saturating_add(40_000_000 * i64::from(listed.created_at > 0));
        listed.image = Some(v1::ImageSpec { image: "test.invalid/step:1".into(), ..Default::default() });
    }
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
    let sandbox = as_reported(world, by_prefix(world, &world.sandboxes, &request.pod_sandbox_id)?);
    let v1::PodSandbox { id, metadata, state, created_at, labels, annotations, runtime_handler } =
        Arc::unwrap_or_clone(sandbox);
    let status = v1::PodSandboxStatus {
        id,
        metadata,
        state,
        created_at,
        labels,
        annotations,
        runtime_handler,
        ..Default::default()
    };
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
    let sandbox = world.sandboxes.get_mut(&id);
    let existed = sandbox.map(|sandbox| Arc::make_mut(sandbox).set_state(PodSandboxState::SandboxNotready)).is_some();
    stopped(world, &id, existed)
}

fn stop_container(world: &mut World, request: v1::StopContainerRequest) -> Answer<()> {
    let id = request.container_id;
    let Some(container) = world.containers.get_mut(&id) else { return stopped(world, &id, false) };
    // CRI-O dates the exit anew even if the container had exited before.
    if world.flavor.is_cri_o() || container.listed.state() == ContainerState::ContainerRunning {
        container.finished_at = now();
    }
    kill(world, &id);
    Ok(vec![()])
}

fn remove_container(world: &mut World, request: v1::RemoveContainerRequest) -> Answer<()> {
    kill(world, &request.container_id);
    let existed = world.containers.remove(&request.container_id).is_some();
    removed(world, &request.container_id, existed)
}

fn remove_sandbox(world: &mut World, request: v1::RemovePodSandboxRequest) -> Answer<()> {
    for container_id in world.members.remove(&request.pod_sandbox_id).unwrap_or_default() {
        remove_container(world, v1::RemoveContainerRequest { container_id }).ok();
    }
    let existed = world.sandboxes.remove(&request.pod_sandbox_id).is_some();
    removed(world, &request.pod_sandbox_id, existed)
}
