//! The simulated runtimes answer as the real ones do.

use k8s_cri::v1;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Request};
use tonic_prost::ProstCodec;

use crate::support::TOKIO;
use crate::support::cri::{Cri, Shape};
use crate::support::node::{Node, runtimes};
use crate::support::sim::*;

/// Enough that two ids begin with the same digit.
const PODS: usize = 17;

fn code<T>(call: impl Future<Output = tonic::Result<T>>) -> String {
    match TOKIO.block_on(call) {
        Err(status) if status.message().contains("Multiple IDs") => format!("{:?}, ambiguous", status.code()),
        answer => format!("{:?}", answer.map_or_else(|status| status.code(), |_| Code::Ok)),
    }
}

async fn stream(cri: &Cri, path: &'static str) -> tonic::Result<Option<()>> {
    let (mut client, mut request) = (tonic::client::Grpc::new(cri.0.clone()), Request::new(()));
    request.metadata_mut().insert("containerd-namespace", "k8s.io".parse().unwrap());
    client.ready().await.unwrap();
    let codec = ProstCodec::<(), ()>::default();
    client.server_streaming(request, path.parse().unwrap(), codec).await?.into_inner().message().await
}

/// What a runtime with dead pods does on each call in which runtimes differ.
fn habits(cri: &Cri) -> Vec<(&'static str, String)> {
    let (sandboxes, container) = (cri.sandboxes().unwrap(), cri.containers().unwrap().remove(0).id);
    let shares_a_digit = |id: &&str| sandboxes.iter().filter(|other| other.id[..1] == id[..1]).count() > 1;
    let prefix = &sandboxes.iter().map(|sandbox| &*sandbox.id).find(shares_a_digit).unwrap()[..1];
    let of_sandbox = |id: &str| v1::PodSandboxStatusRequest { pod_sandbox_id: id.into(), verbose: false };
    let of_container = |id: &str| v1::ContainerStatusRequest { container_id: id.into(), verbose: false };
    let ended = || TOKIO.block_on(cri.client().container_status(of_container(&container))).unwrap().into_inner().status;
    let (gone, before, mut client) = (|| "f".repeat(64), ended().unwrap().finished_at, cri.client());
    let stop = v1::StopContainerRequest { container_id: container.clone(), timeout: 1 };
    let mut compressing =
        cri.client().send_compressed(CompressionEncoding::Gzip).accept_compressed(CompressionEncoding::Gzip);
    vec![
        ("name", TOKIO.block_on(client.version(v1::VersionRequest::default())).unwrap().into_inner().runtime_name),
        ("a sandbox's container label", format!("{:?}", sandboxes[0].labels.get("io.kubernetes.container.name"))),
        ("gzip", code(compressing.list_containers(v1::ListContainersRequest::default()))),
        ("the Stream calls", code(stream(cri, "/runtime.v1.RuntimeService/StreamContainers"))),
        ("those of sandboxes", code(stream(cri, "/runtime.v1.RuntimeService/StreamPodSandboxes"))),
        ("the store", code(stream(cri, "/containerd.services.containers.v1.Containers/ListStream"))),
        ("a prefix of several ids", code(client.pod_sandbox_status(of_sandbox(prefix)))),
        ("a missing sandbox's status", code(client.pod_sandbox_status(of_sandbox(&gone())))),
        ("a missing container's status", code(client.container_status(of_container(&gone())))),
        ("its stop", code(client.stop_container(v1::StopContainerRequest { container_id: gone(), timeout: 1 }))),
        ("its removal", code(client.remove_container(v1::RemoveContainerRequest { container_id: gone() }))),
        (
            "a missing sandbox's stop",
            code(client.stop_pod_sandbox(v1::StopPodSandboxRequest { pod_sandbox_id: gone() })),
        ),
        ("its removal", code(client.remove_pod_sandbox(v1::RemovePodSandboxRequest { pod_sandbox_id: gone() }))),
        ("an exited container's stop", code(client.stop_container(stop))),
        ("which moves its exit", (ended().unwrap().finished_at != before).to_string()),
    ]
}

#[test]
#[ignore = "real node"]
fn each_simulated_runtime_has_the_habits_of_the_real_one() {
    let mut differences = Vec::new();
    for &runtime in runtimes() {
        let node = Node::with_runtime(runtime);
        let sim = Sim::new(match (runtime, node.has_stream_calls()) {
            ("1.6", _) => CONTAINERD_1_6,
            ("crio", false) => CRI_O,
            ("crio", true) => CRI_O_1_36,
            (_, false) => CONTAINERD_2,
            (_, true) => CONTAINERD_2_4,
        });
        sim.world().add_many("job", PODS, Pod::old());
        node.cri().fill(0..PODS, Shape { containers: 1, container_padding: 0, sandbox_padding: 0 });
        let pairs = habits(&sim.cri()).into_iter().zip(habits(&node.cri()));
        differences.extend(pairs.filter(|(simulated, real)| simulated != real).map(|pair| (runtime, pair)));

        sim.world().add_many("fat", PODS, Pod { sandbox_padding: 1 << 20, containers: 0, ..Pod::old() });
        node.cri().fill(PODS..2 * PODS, Shape { containers: 0, container_padding: 0, sandbox_padding: 1 << 20 });
        let refusal = |cri: &Cri| code(stream(cri, "/runtime.v1.RuntimeService/StreamPodSandboxes"));
        assert_eq!(refusal(&sim.cri()), refusal(&node.cri()), "a batch over the cap on {runtime}");
    }
    assert!(differences.is_empty(), "simulated and real: {differences:?}");
}
