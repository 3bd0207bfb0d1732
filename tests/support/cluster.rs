//! A real one-node cluster.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::process::Command;

use k8s_cri::v1;
use serde_json::{Value, json};

use super::cri::Shape;
use super::node::Node;
use super::pods::task;
use super::process::{Endpoint, Ran, feed, plugin, run};
use super::{CAP, TOKIO, until};

/// Those that every cluster runs beside its runtime, in the order in which they start.
pub const SERVICES: [&str; 5] = ["store", "apiserver", "controllers", "scheduler", "kubelet"];

pub struct Cluster {
    node: Node,
    /// Where objects are, unless they name another.
    pub namespace: &'static str,
}

impl Deref for Cluster {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Cluster {
    /// Starts nothing.
    pub fn on(node: Node) -> Self {
        Self { node, namespace: "default" }
    }

    pub fn up(runtime: &'static str) -> Self {
        Self::with_kubelet(runtime, "")
    }

    /// `settings` become a drop-in of kubelet's.
    pub fn with_kubelet(runtime: &'static str, settings: &str) -> Self {
        let cluster = Self::on(Node::with_runtime(runtime));
        cluster.install(settings);
        cluster
    }

    /// Starts the control plane, and kubelet with these `settings`, on a node that has a runtime.
    pub fn install(&self, settings: &str) {
        self.sh(&format!("provision cluster {}; mkdir -p /run/shared/starts", self.socket()));
        self.configure_kubelet(settings);
        self.start("store", &[]);
        self.start_apiserver();
        SERVICES[2..].iter().for_each(|name| self.start(name, &[]));
        until("the node is Ready", || self.is_ready());
        until("pods can be made", || !self.get("serviceaccounts/default").is_null());
    }

    pub fn create_namespace(&self, name: &str) {
        self.kubectl(&format!("create namespace {name}"));
        until("it can have pods", || {
            !self.get(&format!("/api/v1/namespaces/{name}/serviceaccounts/default")).is_null()
        });
    }

    pub fn configure_kubelet(&self, settings: &str) {
        let head = "kind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1";
        self.write("/etc/kubernetes/kubelet.conf.d/10-test.conf", &format!("{head}\n{settings}\n"));
    }

    pub fn start_apiserver(&self) {
        self.start_apiserver_with(&[]);
    }

    pub fn start_apiserver_with(&self, flags: &[&str]) {
        self.start("apiserver", flags);
        until("the API server is ready", || self.read_api("/readyz", "*/*").is_some());
    }

    pub fn restart_kubelet(&self) {
        self.start("kubelet", &[]);
        self.run_probe();
    }

    /// Takes the list of sandboxes well past the cap with dead pods that are made through CRI, which is far cheaper than
    /// through kubelet. Returns their numbers. Kubelet knows none of them, and may remove some for as long as it can list.
    pub fn add_ballast(&self, first: usize) -> Vec<usize> {
        let shape = Shape { containers: 0, container_padding: 0, sandbox_padding: 2 << 20 };
        let numbers = (first..).take_while(|_| self.cri().sizes()[1] < CAP + (2 << 20));
        numbers.inspect(|&number| drop(self.cri().fill(number..number + 1, shape))).collect()
    }

    /// Waits until the kubelet that runs now has had a list refused for its size.
    #[track_caller]
    pub fn await_kubelet_over_cap(&self) {
        until("kubelet cannot list", || self.service("kubelet").log().contains("larger than max"));
    }

    /// For a node whose pods each have one container, which runs.
    pub fn restart_kubelet_over_cap(&self) {
        self.await_kubelet_over_cap();
        // A start that is cut short counts as a failure of that container.
        until("kubelet has finished what it began", || {
            let running = |it: &&v1::Container| it.state() == v1::ContainerState::ContainerRunning;
            let sandboxes = self.bilgepump("list sandboxes -q").stdout.lines().count();
            self.cri().containers().unwrap().iter().filter(running).count() == sandboxes
        });
        self.start("kubelet", &[]);
        // Until then, its cAdvisor would spend three seconds on each container that exits.
        until("the new kubelet has reported", || !self.is_ready());
    }

    /// Waits until kubelet has worked through its pods: a new one has run to its end.
    pub fn run_probe(&self) {
        let name = format!("probe-{}", fastrand::u32(..));
        let mut probe = task(&name, "true");
        // The node may be cordoned.
        probe["spec"]["nodeName"] = "n1".into();
        self.create(&[probe]);
        self.await_phase(&name, "Succeeded");
        self.kubectl(&format!("delete pod {name}"));
        self.sh(&format!("rm /run/shared/starts/{name}.main"));
    }

    pub fn try_kubectl(&self, arguments: &str, input: &str) -> Ran {
        self.assert_services_run();
        feed(
            self.command("kubectl").arg("--kubeconfig=/etc/kubernetes/admin.conf").args(arguments.split_whitespace()),
            input,
        )
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> Ran {
        self.try_kubectl(arguments, "").ok()
    }

    pub fn plugin_command(&self, arguments: &str) -> Command {
        let folder = plugin().parent().unwrap().display().to_string();
        let line = format!("PATH={folder}:$PATH kubectl bilgepump {arguments} --kubeconfig /etc/kubernetes/admin.conf");
        let mut command = self.command("sh");
        command.args(["-c", &line]);
        command
    }

    /// `kubectl bilgepump`.
    pub fn plugin(&self, arguments: &str) -> Ran {
        run(&mut self.plugin_command(arguments))
    }

    /// Waits until RBAC grants this, as in `list nodes --as ann`.
    pub fn await_right(&self, right: &str) {
        until(&format!("one may {right}"), || self.try_kubectl(&format!("auth can-i {right}"), "").code == Some(0));
    }

    pub fn helm(&self, arguments: &str) -> Ran {
        run(self.command("helm").arg("--kubeconfig=/etc/kubernetes/admin.conf").args(arguments.split_whitespace()))
    }

    pub fn create(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.try_kubectl("create --validate=false -f -", &list.to_string()).ok();
    }

    /// Reads through one `kubectl proxy`, since a kubectl for each poll would take a core.
    fn read_api(&self, path: &str, accept: &str) -> Option<String> {
        let proxy = Endpoint { address: ([127, 0, 0, 1], 8001).into(), network: Some(self.pid) };
        if self.find_service("proxy").is_none() {
            self.start("proxy", &[]);
            until("the proxy listens", || proxy.connect().is_some());
        }
        self.assert_services_run();
        let path =
            if path.starts_with('/') { path.into() } else { format!("/api/v1/namespaces/{}/{path}", self.namespace) };
        let reply = proxy.get_with(&path, &format!("Host: localhost\r\nAccept: {accept}\r\n"));
        reply.filter(|(status, _)| *status == 200).map(|(_, body)| body)
    }

    /// By its path in the API, or within our namespace. Null if there is no such object.
    pub fn get(&self, path: &str) -> Value {
        self.read_api(path, "application/json").and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    /// The minor version of its Kubernetes, which is another than usual under `make test-path`.
    pub fn minor_version(&self) -> u32 {
        self.get("/version")["minor"].as_str().unwrap().parse().unwrap()
    }

    /// Whether kubelet's credentials are refused the pods of other nodes.
    pub fn confines_kubelet(&self) -> bool {
        self.minor_version() >= 32
    }

    pub fn node(&self) -> Value {
        self.get("/api/v1/nodes/n1")
    }

    /// `NAME` or `NAMESPACE/NAME`.
    pub fn pod(&self, name: &str) -> Value {
        let (namespace, name) = name.split_once('/').unwrap_or((self.namespace, name));
        self.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}"))
    }

    /// Waits until a Job is complete, and returns the name of its first pod.
    pub fn await_job(&self, job: &str) -> String {
        until(&format!("the Job {job} is complete"), || {
            has_condition(
                &self.get(&format!("/apis/batch/v1/namespaces/{}/jobs/{job}", self.namespace)),
                "Complete",
                "True",
            )
        });
        let pods = self.get(&format!("pods?labelSelector=job-name={job}&limit=1"));
        pods["items"][0]["metadata"]["name"].as_str().unwrap().to_owned()
    }

    /// Waits until the Node has an event for this reason.
    pub fn await_event(&self, reason: &str) {
        let path =
            format!("/api/v1/events?fieldSelector=involvedObject.kind=Node,involvedObject.name=n1,reason={reason}");
        until(&format!("the Node has the event {reason}"), || self.get(&path)["items"][0].is_object());
    }

    /// Our namespace's pods, by name.
    pub fn pods(&self) -> Value {
        let list = self.get("pods");
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pod| (pod["metadata"]["name"].as_str().unwrap(), pod.clone()))
            .collect()
    }

    /// By a filter, which works over the cap.
    pub fn sandboxes_of(&self, pod: &str) -> Vec<v1::PodSandbox> {
        let label_selector = [("io.kubernetes.pod.name".to_owned(), pod.to_owned())].into();
        let filter = Some(v1::PodSandboxFilter { label_selector, ..Default::default() });
        let mut client = self.cri().client();
        TOKIO.block_on(client.list_pod_sandbox(v1::ListPodSandboxRequest { filter })).unwrap().into_inner().items
    }

    pub fn has_ready_sandbox(&self, pod: &str) -> bool {
        self.sandboxes_of(pod).iter().any(|sandbox| sandbox.state() == v1::PodSandboxState::SandboxReady)
    }

    /// Whether the runtime has a running container of this pod.
    pub fn runs(&self, pod: &str) -> bool {
        let running = |container: &v1::Container| container.state() == v1::ContainerState::ContainerRunning;
        self.cri().containers().unwrap().iter().any(|c| running(c) && c.labels["io.kubernetes.pod.name"] == pod)
    }

    pub fn is_ready(&self) -> bool {
        has_condition(&self.node(), "Ready", "True")
    }

    pub fn await_phase(&self, pod: &str, phase: &str) {
        until(&format!("{pod} is {phase}"), || self.pod(pod)["status"]["phase"] == phase);
    }

    /// How many of our namespace's pods are in this phase.
    pub fn count(&self, phase: &str) -> usize {
        self.names_in(phase).len()
    }

    pub fn names_in(&self, phase: &str) -> Vec<String> {
        let path = format!("pods?fieldSelector=status.phase={phase}&includeObject=None");
        let table = self.read_api(&path, "application/json;as=Table;v=v1;g=meta.k8s.io").unwrap();
        let rows = serde_json::from_str::<Value>(&table).unwrap()["rows"].take();
        rows.as_array().into_iter().flatten().map(|row| row["cells"][0].as_str().unwrap().to_owned()).collect()
    }

    /// Waits until a pod has ended and kubelet has stopped its sandbox.
    pub fn await_dead(&self, pod: &str) {
        until(&format!("{pod} has ended"), || {
            let pod = self.pod(pod);
            has_ended(&pod) && has_condition(&pod, "PodReadyToStartContainers", "False")
        });
    }

    pub fn release(&self, cue: &str) {
        self.write(&format!("/run/shared/{cue}"), "");
    }

    /// How often each `POD.CONTAINER` has started.
    pub fn starts(&self) -> BTreeMap<String, u64> {
        let files = std::fs::read_dir(self.path("/run/shared/starts")).unwrap().map(Result::unwrap);
        files.map(|file| (file.file_name().into_string().unwrap(), file.metadata().unwrap().len())).collect()
    }
}

/// Kubelet reports a container's exit first, and keeps the old phase until it has stopped the pod. For a container that
/// it never saw running, that phase is Pending.
pub fn has_ended(pod: &Value) -> bool {
    ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase)
}

fn has_condition(object: &Value, kind: &str, status: &str) -> bool {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["type"] == kind && it["status"] == status)
}
