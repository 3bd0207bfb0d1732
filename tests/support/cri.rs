//! A CRI client of the tests' own, which plays kubelet: it makes pods, and asks for the whole lists.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use futures_util::{StreamExt, stream};
use k8s_cri::v1::image_service_client::ImageServiceClient;
use k8s_cri::v1::runtime_service_client::RuntimeServiceClient;
use k8s_cri::v1::{self};
use prost::Message;
use tonic::transport::{Channel, Endpoint};

use super::node::{BUSYBOX, on_cri_o};
use super::{CAP, TOKIO, filler};

#[derive(Clone)]
pub struct Cri(pub Channel);

/// What kubelet puts on everything of a pod.
pub fn pod_labels(namespace: &str, name: &str, uid: &str) -> HashMap<String, String> {
    [("namespace", namespace), ("name", name), ("uid", uid)]
        .map(|(key, value)| (format!("io.kubernetes.pod.{key}"), value.into()))
        .into()
}

/// What kubelet puts on a container, and `padding` bytes more.
pub fn container_annotations(padding: usize) -> HashMap<String, String> {
    let usual = [
        ("io.kubernetes.container.hash", "5f1c3a9e"),
        ("io.kubernetes.container.restartCount", "0"),
        ("io.kubernetes.container.terminationMessagePath", "/dev/termination-log"),
        ("io.kubernetes.container.terminationMessagePolicy", "File"),
        ("io.kubernetes.pod.terminationGracePeriod", "30"),
    ];
    let mut annotations: HashMap<String, String> = usual.map(|(key, value)| (key.into(), value.into())).into();
    annotations.extend((padding > 0).then(|| ("example.com/template".into(), filler(padding))));
    annotations
}

pub fn uid_of(name: &str) -> String {
    use std::hash::{Hash, Hasher};
    let mut hasher = std::hash::DefaultHasher::new();
    name.hash(&mut hasher);
    format!("{:08x}-0000-4000-8000-{:012x}", hasher.finish() >> 48, hasher.finish() & 0xffff_ffff_ffff)
}

/// A dead pod to make.
#[derive(Clone, Copy)]
pub struct Shape {
    pub containers: usize,
    pub container_padding: usize,
    pub sandbox_padding: usize,
}

#[derive(Default)]
pub struct Made {
    pub containers: Vec<String>,
    pub sandboxes: Vec<String>,
}

impl Cri {
    pub fn at(socket: &Path) -> Self {
        let _context = TOKIO.enter();
        Self(Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap().connect_lazy())
    }

    /// With kubelet's limit on the size of a reply.
    pub fn client(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.0.clone()).max_decoding_message_size(CAP)
    }

    pub fn version(&self) -> Option<String> {
        Some(TOKIO.block_on(self.client().version(v1::VersionRequest::default())).ok()?.into_inner().runtime_version)
    }

    pub fn has_image(&self, tag: &str) -> bool {
        let image = Some(v1::ImageSpec { image: tag.into(), ..Default::default() });
        let mut client = ImageServiceClient::new(self.0.clone());
        let reply = TOKIO.block_on(client.image_status(v1::ImageStatusRequest { image, verbose: false }));
        reply.is_ok_and(|reply| reply.into_inner().image.is_some())
    }

    /// Kubelet's own call.
    pub fn containers(&self) -> tonic::Result<Vec<v1::Container>> {
        Ok(TOKIO.block_on(self.client().list_containers(v1::ListContainersRequest::default()))?.into_inner().containers)
    }

    /// Kubelet's own call.
    pub fn sandboxes(&self) -> tonic::Result<Vec<v1::PodSandbox>> {
        Ok(TOKIO.block_on(self.client().list_pod_sandbox(v1::ListPodSandboxRequest::default()))?.into_inner().items)
    }

    /// How many containers the first batch of a stream has.
    pub fn batch(&self) -> Option<usize> {
        let mut client = tonic::client::Grpc::new(self.0.clone()).max_decoding_message_size(CAP);
        let codec = tonic_prost::ProstCodec::<(), v1::ListContainersResponse>::default();
        TOKIO.block_on(async {
            client.ready().await.ok()?;
            let path = "/runtime.v1.RuntimeService/StreamContainers".parse().unwrap();
            let mut batches = client.server_streaming(tonic::Request::new(()), path, codec).await.ok()?.into_inner();
            Some(batches.message().await.ok()??.containers.len())
        })
    }

    /// The true sizes of the container list and the sandbox list, on either side of the cap.
    pub fn sizes(&self) -> [usize; 2] {
        let refused = |status: tonic::Status| {
            let (_, rest) = ["larger than max (", "found "]
                .iter()
                .find_map(|words| status.message().split_once(words))
                .unwrap_or_else(|| panic!("{status}"));
            rest.split(' ').next().unwrap().parse().unwrap()
        };
        [
            self.containers()
                .map_or_else(refused, |containers| v1::ListContainersResponse { containers }.encoded_len()),
            self.sandboxes().map_or_else(refused, |items| v1::ListPodSandboxResponse { items }.encoded_len()),
        ]
    }

    /// The ids of a pod's containers and sandboxes, by its name.
    pub fn records_of(&self, pod: &str) -> Vec<String> {
        let label_selector = HashMap::from([("io.kubernetes.pod.name".to_owned(), pod.to_owned())]);
        let filter = Some(v1::ContainerFilter { label_selector: label_selector.clone(), ..Default::default() });
        let containers = TOKIO.block_on(self.client().list_containers(v1::ListContainersRequest { filter })).unwrap();
        let filter = Some(v1::PodSandboxFilter { label_selector, ..Default::default() });
        let sandboxes = TOKIO.block_on(self.client().list_pod_sandbox(v1::ListPodSandboxRequest { filter })).unwrap();
        let containers = containers.into_inner().containers.into_iter().map(|container| container.id);
        let mut ids: Vec<String> =
            containers.chain(sandboxes.into_inner().items.into_iter().map(|sandbox| sandbox.id)).collect();
        ids.sort();
        ids
    }

    /// How many records it holds of each pod, by name.
    pub fn records_by_pod(&self) -> BTreeMap<String, usize> {
        let containers = self.containers().unwrap().into_iter().map(|container| container.labels);
        let mut records = BTreeMap::new();
        for labels in containers.chain(self.sandboxes().unwrap().into_iter().map(|sandbox| sandbox.labels)) {
            *records.entry(labels["io.kubernetes.pod.name"].clone()).or_default() += 1;
        }
        records
    }

    pub fn stop_sandbox(&self, id: &str) {
        TOKIO
            .block_on(self.client().stop_pod_sandbox(v1::StopPodSandboxRequest { pod_sandbox_id: id.into() }))
            .unwrap();
    }

    /// Makes the dead pods `batch/job-N`. The ids come back sorted.
    pub fn fill(&self, numbers: std::ops::Range<usize>, shape: Shape) -> Made {
        self.fill_on(v1::NamespaceMode::Node, numbers, shape)
    }

    /// A pod with a `network` of its own needs the CNI, and is slower to make.
    pub fn fill_on(&self, network: v1::NamespaceMode, numbers: std::ops::Range<usize>, shape: Shape) -> Made {
        let config = |number| sandbox_config("batch", &format!("job-{number}"), "api", network);
        let pods = stream::iter(numbers).map(|number| self.dead_pod(config(number), shape)).buffer_unordered(4);
        let mut made = Made::default();
        for (sandbox, containers) in TOKIO.block_on(pods.collect::<Vec<_>>()) {
            made.sandboxes.push(sandbox);
            made.containers.extend(containers);
        }
        made.containers.sort();
        made.sandboxes.sort();
        made
    }

    /// Makes the records of the pod `default/NAME`, which the API server has under this UID.
    pub fn fill_as(&self, name: &str, uid: &str, shape: Shape) {
        let mut config = sandbox_config("default", name, "api", v1::NamespaceMode::Node);
        config.labels = pod_labels("default", name, uid);
        config.metadata.as_mut().unwrap().uid = uid.into();
        TOKIO.block_on(self.dead_pod(config, shape));
    }

    async fn dead_pod(&self, mut config: v1::PodSandboxConfig, shape: Shape) -> (String, Vec<String>) {
        if on_cri_o() {
            return self.run_and_stop(config, shape).await;
        }
        // A log that cannot be opened makes containerd's container EXITED at its start, without runc's help.
        config.log_directory = "/etc/passwd".into();
        config.annotations.insert("example.com/template".into(), filler(shape.sandbox_padding));
        let sandbox = self.run_sandbox(&config).await;
        config.annotations.clear();
        let mut containers = Vec::new();
        for step in 0..shape.containers {
            let container = container_config(&config, &format!("step-{step}"), BUSYBOX, shape.container_padding);
            containers.push(self.start(&sandbox, &config, container).await.unwrap_err());
        }
        self.client().stop_pod_sandbox(v1::StopPodSandboxRequest { pod_sandbox_id: sandbox.clone() }).await.unwrap();
        (sandbox, containers)
    }

    /// Makes a stopped sandbox of about this size that the agent takes for a static pod's, and so never removes.
    pub fn add_static_sandbox(&self, name: &str, bytes: usize) -> String {
        let config = sandbox_config("kube-system", name, "file", v1::NamespaceMode::Node);
        TOKIO.block_on(self.dead_pod(config, Shape { containers: 0, container_padding: 0, sandbox_padding: bytes })).0
    }

    /// The call that `crictl rmp` makes.
    pub fn remove_sandbox(&self, id: &str) {
        let request = v1::RemovePodSandboxRequest { pod_sandbox_id: id.into() };
        TOKIO.block_on(self.client().remove_pod_sandbox(request)).unwrap();
    }

    /// Runs a pod of one container, as kubelet would from this `source`. Returns its sandbox's id.
    pub fn run_pod(&self, source: &str, [namespace, pod, name]: [&str; 3], image: &str, script: &str) -> String {
        let config = sandbox_config(namespace, pod, source, v1::NamespaceMode::Node);
        let container = container_config(&config, name, image, 0);
        let container = v1::ContainerConfig { command: ["sh", "-c", script].map(Into::into).into(), ..container };
        let sandbox = TOKIO.block_on(self.run_sandbox(&config));
        TOKIO.block_on(self.start(&sandbox, &config, container)).unwrap();
        sandbox
    }

    /// Makes the dead pod `batch/NAME`, whose containers really run. Far slower than `fill`.
    pub fn run_to_end(&self, name: &str, shape: Shape) {
        TOKIO.block_on(self.run_and_stop(sandbox_config("batch", name, "api", v1::NamespaceMode::Node), shape));
    }

    async fn run_and_stop(&self, mut config: v1::PodSandboxConfig, shape: Shape) -> (String, Vec<String>) {
        config.annotations.insert("example.com/template".into(), filler(shape.sandbox_padding));
        let (sandbox, mut containers) = (self.run_sandbox(&config).await, Vec::new());
        for step in 0..shape.containers {
            let container = container_config(&config, &format!("step-{step}"), BUSYBOX, shape.container_padding);
            let command = ["sh", "-c", "echo done"].map(Into::into).into();
            let started = self.start(&sandbox, &config, v1::ContainerConfig { command, ..container }).await;
            // On rare occasions containerd 1.6 does not find its shim's socket. That too leaves a dead record.
            containers
                .push(started.inspect_err(|id| eprintln!("container {id} did not start")).unwrap_or_else(|id| id));
        }
        // Stopping a container just as it exits can fail.
        for id in &containers {
            let request = v1::ContainerStatusRequest { container_id: id.clone(), verbose: false };
            let state = async || self.client().container_status(request.clone()).await.unwrap().into_inner().status;
            while state().await.unwrap().state() != v1::ContainerState::ContainerExited {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        }
        self.client().stop_pod_sandbox(v1::StopPodSandboxRequest { pod_sandbox_id: sandbox.clone() }).await.unwrap();
        (sandbox, containers)
    }

    async fn run_sandbox(&self, config: &v1::PodSandboxConfig) -> String {
        let request = v1::RunPodSandboxRequest { config: Some(config.clone()), ..Default::default() };
        self.client().run_pod_sandbox(request).await.unwrap().into_inner().pod_sandbox_id
    }

    /// The container's id, as an error if it did not start.
    async fn start(
        &self,
        sandbox: &str,
        pod: &v1::PodSandboxConfig,
        config: v1::ContainerConfig,
    ) -> Result<String, String> {
        let request = v1::CreateContainerRequest {
            pod_sandbox_id: sandbox.into(),
            config: Some(config),
            sandbox_config: Some(pod.clone()),
        };
        let id = self.client().create_container(request).await.unwrap().into_inner().container_id;
        let started = self.client().start_container(v1::StartContainerRequest { container_id: id.clone() }).await;
        if started.is_ok() { Ok(id) } else { Err(id) }
    }
}

/// As kubelet asks by default. CRI-O then runs no pause container.
fn own_processes() -> v1::NamespaceOption {
    v1::NamespaceOption { pid: v1::NamespaceMode::Container.into(), ..Default::default() }
}

fn sandbox_config(namespace: &str, name: &str, source: &str, network: v1::NamespaceMode) -> v1::PodSandboxConfig {
    let uid = uid_of(name);
    let namespace_options = Some(v1::NamespaceOption { network: network.into(), ..own_processes() });
    let security_context = Some(v1::LinuxSandboxSecurityContext { namespace_options, ..Default::default() });
    v1::PodSandboxConfig {
        labels: pod_labels(namespace, name, &uid),
        annotations: [("kubernetes.io/config.source".into(), source.into())].into(),
        log_directory: format!("/var/log/pods/{namespace}_{name}_{uid}"),
        linux: Some(v1::LinuxPodSandboxConfig {
            security_context,
            cgroup_parent: "/kubepods".into(),
            ..Default::default()
        }),
        metadata: Some(v1::PodSandboxMetadata { name: name.into(), uid, namespace: namespace.into(), attempt: 0 }),
        ..Default::default()
    }
}

fn container_config(pod: &v1::PodSandboxConfig, name: &str, image: &str, padding: usize) -> v1::ContainerConfig {
    let mut labels = pod.labels.clone();
    labels.insert("io.kubernetes.container.name".into(), name.into());
    let security = v1::LinuxContainerSecurityContext { namespace_options: Some(own_processes()), ..Default::default() };
    v1::ContainerConfig {
        linux: Some(v1::LinuxContainerConfig { security_context: Some(security), ..Default::default() }),
        metadata: Some(v1::ContainerMetadata { name: name.into(), attempt: 0 }),
        image: Some(v1::ImageSpec { image: image.into(), ..Default::default() }),
        log_path: "0.log".into(),
        labels,
        annotations: container_annotations(padding),
        ..Default::default()
    }
}
