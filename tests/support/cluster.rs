//! A real one-node cluster, whose containers count their own starts.

use std::collections::BTreeMap;
use std::ops::Deref;

use k8s_cri::v1;
use serde_json::{Value, json};

use super::node::{BUSYBOX, Node};
use super::process::{Ran, feed, run};
use super::{TOKIO, filler, until};

pub struct Cluster(pub Node);

impl Deref for Cluster {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

/// A container that notes each of its starts on the host, and then runs `script`.
pub fn container(name: &str, script: &str) -> Value {
    json!({
        "name": name,
        "image": BUSYBOX,
        "command": ["sh", "-c", format!("echo >>/host/starts/$POD.{name}; {script}")],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    })
}

/// A script that goes on until the test calls [`Cluster::release`] with this cue.
pub fn wait_for(cue: &str) -> String {
    format!("until [ -e /host/{cue} ]; do sleep 0.2; done")
}

pub fn pod(name: &str, restart: &str, containers: &[Value]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "restartPolicy": restart,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "containers": containers,
            "volumes": [{"name": "host", "hostPath": {"path": "/run/shared"}}],
        },
    })
}

/// A pod that runs `script` once.
pub fn task(name: &str, script: &str) -> Value {
    pod(name, "Never", &[container("main", script)])
}

/// With as many annotations as the API allows, so that 68 of them pass the cap.
pub fn fat(mut pod: Value) -> Value {
    pod["metadata"]["annotations"] = json!({"example.com/template": filler(250_000)});
    pod
}

impl Cluster {
    pub fn up(runtime: &'static str) -> Self {
        Self::with_kubelet(runtime, "")
    }

    /// `settings` become a drop-in of kubelet's.
    pub fn with_kubelet(runtime: &'static str, settings: &str) -> Self {
        let cluster = Self(Node::with_runtime(runtime));
        cluster.sh(&format!("provision cluster {}; mkdir -p /run/shared/starts", cluster.socket()));
        cluster.configure_kubelet(settings);
        cluster.start("store", &[]);
        cluster.start_apiserver();
        ["controllers", "scheduler", "kubelet"].iter().for_each(|name| cluster.start(name, &[]));
        until("the node is Ready", || cluster.is_ready());
        until("pods can be made", || cluster.try_kubectl("get serviceaccount default", "").code == Some(0));
        cluster
    }

    pub fn configure_kubelet(&self, settings: &str) {
        let head = "kind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1";
        self.write("/etc/kubernetes/kubelet.conf.d/10-test.conf", &format!("{head}\n{settings}\n"));
    }

    pub fn start_apiserver(&self) {
        self.start("apiserver", &[]);
        until("the API server is ready", || self.try_kubectl("get --raw /readyz", "").code == Some(0));
    }

    pub fn restart_kubelet(&self) {
        self.start("kubelet", &[]);
        self.run_probe();
    }

    /// Waits until the kubelet that runs now has had a list refused for its size.
    #[track_caller]
    pub fn await_kubelet_over_cap(&self) {
        until("kubelet cannot list", || self.service("kubelet", |kubelet| kubelet.log()).contains("larger than max"));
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
        self.create(&[task(&name, "true")]);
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

    pub fn helm(&self, arguments: &str) -> Ran {
        run(self.command("helm").arg("--kubeconfig=/etc/kubernetes/admin.conf").args(arguments.split_whitespace()))
    }

    pub fn create(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.try_kubectl("create --validate=false -f -", &list.to_string()).ok();
    }

    /// Null if there is no such object.
    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.try_kubectl(&format!("get {object} -o json"), "").stdout).unwrap_or_default()
    }

    /// The default namespace's pods, by name.
    pub fn pods(&self) -> Value {
        let list = self.kubectl("get pods -o json").json();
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
        let node = self.get("node n1");
        node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|c| c["type"] == "Ready" && c["status"] == "True")
    }

    pub fn await_phase(&self, pod: &str, phase: &str) {
        until(&format!("{pod} is {phase}"), || self.get(&format!("pod {pod}"))["status"]["phase"] == phase);
    }

    /// How many of the default namespace's pods are in this phase.
    pub fn count(&self, phase: &str) -> usize {
        self.kubectl(&format!("get pods --no-headers --field-selector status.phase={phase}")).stdout.lines().count()
    }

    /// Waits until a pod has ended and kubelet has stopped its sandbox.
    pub fn await_dead(&self, pod: &str) {
        until(&format!("{pod} has ended"), || {
            let status = &self.get(&format!("pod {pod}"))["status"];
            let stopped = |c: &Value| c["type"] == "PodReadyToStartContainers" && c["status"] == "False";
            ["Succeeded", "Failed"].iter().any(|phase| status["phase"] == *phase)
                && status["conditions"].as_array().into_iter().flatten().any(stopped)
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
