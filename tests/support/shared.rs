//! The one cluster that tests share. They take turns, each in a namespace of its own.
//!
//! The first to ask starts it. It ends with the process that `BILGEPUMP_RUN` names, or else with that first one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, Write};
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use k8s_cri::v1::RemovePodSandboxRequest;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cluster::{Cluster, SERVICES};
use super::node::{Node, ROOT};
use super::{TOKIO, until};

const RUNTIME: &str = "2";
/// What a case may change on the node, beside what the agent stores.
const FILES: &str = "/etc/kubernetes /etc/hosts /etc/host.conf /var/lib/kubelet/config.yaml";
const CHART_KINDS: &str = "daemonsets,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";

/// One test's turn. It may change kubelet, the runtime and [`FILES`], and install the chart. All that is then undone.
pub struct Case {
    cluster: Cluster,
    services: BTreeMap<String, i32>,
    /// It is locked for the turn, and holds the node's id only while the node is fit for the next.
    turn: File,
}

impl Case {
    pub fn begin(namespace: &'static str) -> Self {
        let run = std::env::var("BILGEPUMP_RUN").unwrap_or(std::process::id().to_string());
        let path = format!("/run/bilgepump-tests-{run}");
        let mut turn = File::options().create(true).truncate(false).read(true).write(true).open(&path).unwrap();
        turn.lock().unwrap();
        let pid = std::io::read_to_string(&turn).unwrap().parse().ok();
        turn.set_len(0).and_then(|()| turn.rewind()).unwrap();
        let mut cluster = pid.map_or_else(|| start(&run, &path), |pid| Cluster::on(Node::join(pid, RUNTIME)));
        cluster.create_namespace(namespace);
        cluster.kubectl(&format!("config set-context test --namespace {namespace}"));
        cluster.namespace = namespace;
        Self { services: service_ids(&cluster), cluster, turn }
    }

    fn clean_up(&self) {
        self.sh(&format!("rm -rf {FILES} /etc/bilgepump; tar -C / -xf /run/rig/files.tar; hostname n1"));
        let now = service_ids(self);
        now.keys().filter(|name| !self.services.contains_key(*name)).for_each(|name| self.stop(name));
        let has_changed = |name: &str| now.get(name) != self.services.get(name);
        assert!(!SERVICES[..4].iter().any(|name| has_changed(name)), "a test of the control plane needs its own");
        if has_changed(Node::runtime_service()) {
            self.start_runtime(RUNTIME);
        }
        if has_changed("kubelet") {
            self.start("kubelet", &[]);
        }
        let chart = format!("{CHART_KINDS} -n kube-system -l app.kubernetes.io/name=bilgepump");
        for objects in [&chart, "cronjobs,jobs,pods,events --all --all-namespaces"] {
            self.kubectl(&format!("delete --wait=false {objects}"));
        }
        // Kubectl 1.30 fails on an empty list of these.
        for kind in ["validatingadmissionpolicies", "validatingadmissionpolicybindings"] {
            self.kubectl(&format!("delete --raw /apis/admissionregistration.k8s.io/v1/{kind}"));
        }
        until("kubelet has ended every pod", || {
            self.get("/api/v1/pods")["items"] == serde_json::json!([]) && self.is_ready()
        });
        // Kubelet would take a minute over these.
        until("the runtime is empty", || {
            let sandboxes = self.cri().sandboxes().unwrap();
            for sandbox in &sandboxes {
                let request = RemovePodSandboxRequest { pod_sandbox_id: sandbox.id.clone() };
                TOKIO.block_on(self.cri().client().remove_pod_sandbox(request)).ok();
            }
            sandboxes.is_empty()
        });
        self.sh("rm -rf /var/lib/bilgepump /var/log/pods/* /run/shared/*; mkdir /run/shared/starts");
    }
}

fn start(run: &str, turn: &str) -> Cluster {
    let script = r#"tail --pid="$1" -s 0.2 -f /dev/null | "$0"; kill -0 "$1" || rm -f "$2""#;
    let mut keeper = Command::new("bash");
    keeper.args(["-c", script, &format!("{ROOT}/tests/rig/node"), run, turn]);
    let mut node = Node::boot_by(keeper.process_group(0).stdin(Stdio::null()).stderr(Stdio::null()));
    node.detach();
    node.install_runtime(RUNTIME);
    let cluster = Cluster::on(node);
    cluster.install("");
    cluster.sh(&format!("tar --ignore-failed-read -cf /run/rig/files.tar {FILES}"));
    cluster
}

fn service_ids(node: &Node) -> BTreeMap<String, i32> {
    node.services().into_iter().map(|(name, service)| (name, service.pid)).collect()
}

impl Deref for Case {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        // After a failure nobody knows what state it is in, so the next case starts another.
        if std::thread::panicking() {
            self.services().iter().for_each(|(name, service)| service.show_the_end_of_its_log(name));
            kill(Pid::from_raw(self.pid), Signal::SIGKILL).ok();
        } else {
            self.clean_up();
            write!(self.turn, "{}", self.cluster.pid).unwrap();
        }
    }
}
