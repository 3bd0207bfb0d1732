//! What `make test-openshift` runs: MicroShift, which has OpenShift's own API server, SCCs and kubelet, on CRI-O.

use serde_json::{Value, json};

use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::node::{BUSYBOX, Node, ROOT};
use crate::support::pods::*;
use crate::support::process::row;
use crate::support::{doctor, until};

const NAMESPACE: &str = "tenant";

fn microshift() -> Cluster {
    let mut cluster = Cluster::on(Node::with_runtime("crio"));
    cluster.sh("provision microshift; mkdir -p /run/shared/starts");
    cluster.start("microshift", &[]);
    until("its API server is ready", || cluster.try_kubectl("get --raw /readyz", "").code == Some(0));
    until("the node is Ready", || cluster.is_ready());
    cluster.create_namespace(NAMESPACE);
    cluster.namespace = NAMESPACE;
    load_image(&cluster);
    cluster
}

/// A Job of pods that ask for nothing which the restricted SCC forbids.
fn job(name: &str, pods: usize, shape: fn(Value) -> Value) -> Value {
    let mut pod = pod(name, "Never", &[json!({"name": "main", "image": BUSYBOX, "command": ["echo", "it ran"]})]);
    pod["spec"]["volumes"] = json!([]);
    controller("Job", shape(pod), json!({"completions": pods, "parallelism": pods.min(4), "backoffLimit": 0}))
}

fn create_as_a_tenant(cluster: &Cluster, job: &Value) {
    cluster.try_kubectl(&format!("create -n {NAMESPACE} --as ann -f -"), &job.to_string()).ok();
}

#[test]
#[ignore = "real node"]
fn on_openshift_the_chart_collects_a_tenant_s_pods_rescues_the_node_and_pins_etcd() {
    let cluster = microshift();
    let chart = format!("bilgepump {ROOT}/deploy/chart -n bilgepump");
    cluster.helm(&format!("install {chart} --create-namespace")).ok();
    let shows =
        |words: &str| until(&format!("`nodes` says {words}"), || cluster.plugin("nodes").stdout.contains(words));
    shows("collecting");
    cluster.helm("test bilgepump -n bilgepump --logs").ok();

    pins_etcd(&cluster, &chart);
    shows(" pinned");

    cluster.kubectl(&format!("create role tenant -n {NAMESPACE} --verb get,list,create --resource jobs,pods,pods/log"));
    cluster.kubectl(&format!("create rolebinding tenant -n {NAMESPACE} --role tenant --user ann"));
    cluster.await_right(&format!("create jobs -n {NAMESPACE} --as ann"));
    create_as_a_tenant(&cluster, &job("report", 1, |pod| pod));
    let report = cluster.await_job("report");
    cluster.await_dead(&report);
    assert!(cluster.pod(&report)["metadata"]["annotations"]["openshift.io/scc"].to_string().contains("restricted"));
    // On the host, it has to find kubelet's credentials by itself.
    cluster.bilgepump("sweep --retention 0s").ok().says("Removed");
    assert!(cluster.cri().records_of(&report).is_empty());
    assert_eq!(cluster.plugin(&format!("logs -n {NAMESPACE} {report}")).ok().stdout, "it ran\n");
    doctor::expect(&cluster, "", &["api_ok", "log_disk_ok", "control_plane_ok microshift", "pod_slots_ok"]);
    let said = cluster.bilgepump("doctor").stdout;
    assert!(!said.contains("on the host"), "{said}");

    cluster.helm(&format!("upgrade {chart} --reset-then-reuse-values --set config.gc.dry_run=true")).ok();
    shows("dry run");
    create_as_a_tenant(&cluster, &job("flood", HEAVY_UNDER_CAP + 6, heavy));
    until("the node is NotReady", || !cluster.is_ready());
    assert!(row(&cluster.plugin("nodes").ok(), "n1").contains("over the cap"));
    cluster.helm(&format!("upgrade {chart} --reset-then-reuse-values --set config.gc.dry_run=false")).ok();
    cluster.plugin("rescue n1").ok().says("n1 is Ready").says("systemctl restart crio");
    cluster.await_job("flood");
    assert_eq!((cluster.count("Succeeded"), cluster.count("Failed")), (HEAVY_UNDER_CAP + 7, 0));
}

fn pins_etcd(cluster: &Cluster, chart: &str) {
    let etcd = cluster.sh("pgrep -x microshift-etcd").trim().to_owned();
    // Where there is a systemd, MicroShift has it make this scope.
    let scope = "$root/system.slice/microshift-etcd.scope";
    cluster.sh(&format!("for root in /sys/fs/cgroup/*; do mkdir -p {scope}; echo {etcd} >{scope}/cgroup.procs; done"));
    cluster.helm(&format!("upgrade {chart} --set pin.enabled=true --set-string config.pin.cpus=0")).ok();
    let cpus = || cluster.sh(&format!("grep -h Cpus_allowed_list /proc/{etcd}/task/*/status | cut -f2 | sort -u"));
    until("etcd is on CPU 0", || cpus() == "0\n");
}
