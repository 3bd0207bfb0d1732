//! The simulated API server: it has node n1, lists and watches its pods, and takes events.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::Shared;
use crate::support::TOKIO;

pub struct Server {
    address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    pub fn start(world: Shared) -> Self {
        let listener = TOKIO.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let task = TOKIO.spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let world = world.clone();
                let service = hyper::service::service_fn(move |request| receive(world.clone(), request));
                connections
                    .spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { address, _task: AbortOnDropHandle::new(task) }
    }

    pub fn kubeconfig(&self) -> String {
        let config = json!({
            "current-context": "sim",
            "contexts": [{"name": "sim", "context": {"cluster": "sim"}}],
            "clusters": [{"name": "sim", "cluster": {"server": format!("http://{}", self.address)}}],
        });
        config.to_string()
    }
}

fn status(code: u16, message: &str) -> serde_json::Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": message})
}

type Reply = http::Result<http::Response<UnsyncBoxBody<Bytes, Infallible>>>;

async fn receive(shared: Shared, request: http::Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    while head.uri.path().ends_with("/pods") && shared.lock().unwrap().holds_lists {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    answer(shared, &http::Request::from_parts(head, body))
}

fn answer(shared: Shared, request: &http::Request<Bytes>) -> Reply {
    let reply = |code: u16, body: String| http::Response::builder().status(code).body(Full::from(body).boxed_unsync());
    let query = request.uri().query().unwrap_or_default();
    let mut world = shared.lock().unwrap();
    world.api_requests.push(format!("{} {}", request.method(), request.uri()));
    if let Some(code) = world.api_refusal.or(world.watch_refusal.filter(|_| query.contains("watch=true"))) {
        return reply(code, status(code, "refused").to_string());
    }
    if request.method() == http::Method::PATCH {
        let patch: serde_json::Value = serde_json::from_slice(request.body()).unwrap();
        world.conditions.push(patch["status"]["conditions"][0].clone());
    }
    if request.method() == http::Method::POST {
        let path = request.uri().path();
        if let Some(namespace) = path.strip_prefix("/api/v1/namespaces/").and_then(|rest| rest.strip_suffix("/events"))
        {
            if let Some(&code) = world.event_refusals.get(namespace) {
                return reply(code, status(code, "refused").to_string());
            }
            let mut event: serde_json::Value = serde_json::from_slice(request.body()).unwrap();
            if event["metadata"]["name"].as_str().and_then(|name| world.posted_event(name)).is_some() {
                return reply(409, status(409, "already exists").to_string());
            }
            event["metadata"]["creationTimestamp"] = json!(jiff::Timestamp::now());
            world.posted_events.push((namespace.to_owned(), event.clone()));
            return reply(201, event.to_string());
        }
        return reply(201, "{}".into());
    }
    if request.uri().path().starts_with("/api/v1/nodes/") {
        let addresses = [json!({"type": "InternalIP", "address": "192.0.2.1"})];
        let endpoints = json!({"kubeletEndpoint": {"Port": world.kubelet_port}});
        let status = json!({"allocatable": {"pods": "110"}, "addresses": addresses, "daemonEndpoints": endpoints});
        return reply(200, json!({"status": status}).to_string());
    }
    let ours = query.split('&').any(|term| term == "fieldSelector=spec.nodeName%3Dn1");
    let number = |key: &str| query.split('&').find_map(|term| term.strip_prefix(key)?.parse::<usize>().ok());
    if !query.contains("watch=true") {
        if number("resourceVersion=") > Some(world.events.len()) {
            return reply(504, status(504, "Too large resource version").to_string());
        }
        let items: Vec<String> = world.pods.values().filter(|_| ours).map(|pod| pod.to_string()).collect();
        let (version, items) = (world.events.len(), items.join(","));
        return reply(
            200,
            format!(r#"{{"kind":"PodList","metadata":{{"resourceVersion":"{version}"}},"items":[{items}]}}"#),
        );
    }

    let (seen, generation) = (number("resourceVersion=").unwrap(), world.watch_generation);
    if seen < world.compacted {
        return reply(
            200,
            format!("{}\n", json!({"type": "ERROR", "object": status(410, "too old resource version")})),
        );
    }
    drop(world);
    let end = Instant::now() + Duration::from_secs(number("timeoutSeconds=").unwrap() as u64);
    let events = stream::unfold((shared, seen), move |(shared, seen)| async move {
        loop {
            let next = {
                let world = shared.lock().unwrap();
                let open = world.api_refusal.is_none() && world.watch_generation == generation && Instant::now() < end;
                open.then(|| world.events.get(seen).filter(|_| ours).map(|event| format!("{event}\n")))?
            };
            match next {
                Some(line) => {
                    shared.lock().unwrap().watched = seen + 1;
                    return Some((Ok(Frame::data(line.into())), (shared, seen + 1)));
                }
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    });
    Ok(http::Response::new(StreamBody::new(events).boxed_unsync()))
}
