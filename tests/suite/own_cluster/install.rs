//! `helm install` with no values either works, or says in one line what to change.

use serde_json::{Value, json};

use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::node::{ROOT, SOCKET};
use crate::support::pods::*;
use crate::support::process::row;
use crate::support::until;

/// `BILGEPUMP_CHART` names a packaged one.
fn chart() -> String {
    std::env::var("BILGEPUMP_CHART").unwrap_or(format!("{ROOT}/deploy/chart"))
}

#[test]
#[ignore = "real node"]
fn with_no_values_the_agent_finds_kubelet_s_runtime_beside_an_idle_one_and_collects() {
    let cluster = Cluster::up("k3s");
    cluster.start_a_second_containerd(SOCKET);
    load_image(&cluster);
    // Helm reads the log of its test's pod after that has ended, so only the tenant's pods are due at once.
    let settings = "[gc]\nrules = [{namespace = 'default', retention = '0s'}]\ninterval = '1s'\nsettle_time = '0s'";
    cluster.write("/etc/bilgepump/config.toml", settings);
    cluster.helm(&format!("install bilgepump {} -n kube-system", chart())).ok();
    let collects = |pod: &str| {
        cluster.create(&[task(pod, "echo it ran")]);
        cluster.await_phase(pod, "Succeeded");
        until("the pod is collected", || cluster.cri().records_of(pod).is_empty());
        assert_eq!(cluster.plugin(&format!("logs {pod}")).ok().stdout, "it ran\n");
    };
    let before = await_agent(&cluster, "agent");
    collects("first");
    let test = || cluster.helm("test bilgepump -n kube-system --logs");
    let tested = test().ok();
    assert!(row(&tested, "n1") == "n1 ready" && tested.stdout.matches("AGENT").count() == 1, "{tested:?}");
    cluster.write("/run/bad.yaml", "config: {gc: {rules: [{selector: tier in gold, keep: true}]}}");
    cluster.helm(&format!("upgrade bilgepump {} -n kube-system -f /run/bad.yaml", chart())).ok();
    test().exits(1).says("the agents refuse these settings").says("gc.rules.selector");
    agent(&cluster).await_metric("config_valid", |valid| valid == 0.0);
    cluster.helm("rollback bilgepump -n kube-system").ok();
    agent(&cluster).await_metric("config_valid", |valid| valid == 1.0);

    cluster.stop_runtime();
    let why = || agent(&cluster).get("/readyz").unwrap().1;
    until("it passes over the other one", || why().contains("is stopped") && why().contains("does not run this pod"));
    cluster.start_runtime("k3s");
    collects("second");
    let status = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
    assert_eq!(status(&await_agent(&cluster, "agent")), status(&before));
    assert!(cluster.starts().values().all(|&starts| starts == 1));
}

/// Has the API server ask for a quota as GKE's does.
fn limit_system_priorities(cluster: &Cluster) {
    let scopes = [json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]})];
    let api = "apiserver.config.k8s.io/v1";
    let limited = [json!({"resource": "pods", "matchScopes": scopes})];
    let quota = json!({"apiVersion": api, "kind": "ResourceQuotaConfiguration", "limitedResources": limited});
    let plugins = [json!({"name": "ResourceQuota", "configuration": quota})];
    let admission = json!({"apiVersion": api, "kind": "AdmissionConfiguration", "plugins": plugins});
    cluster.write("/etc/kubernetes/admission.json", &admission.to_string());
    cluster.start_apiserver_with(&["--admission-control-config-file=/etc/kubernetes/admission.json"]);
}

fn serve_group(cluster: &Cluster, group: &str, kind: &str, plural: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = [json!({"name": "v1", "served": true, "storage": true, "schema": schema})];
    let spec =
        json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions});
    let metadata = json!({"name": format!("{plural}.{group}")});
    let api = "apiextensions.k8s.io/v1";
    cluster
        .create(&[json!({"apiVersion": api, "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})]);
    until("it is served", || cluster.kubectl("api-versions").stdout.contains(group));
}

#[test]
#[ignore = "real node"]
fn each_obstacle_to_an_install_is_named_with_its_remedy_and_a_closed_port_is_none() {
    let cluster = Cluster::up("1.7");
    limit_system_priorities(&cluster);
    load_image(&cluster);
    cluster.kubectl("create namespace ops");
    cluster.kubectl("label namespace ops pod-security.kubernetes.io/enforce=restricted");
    let install = |flags: &str| {
        // A new DaemonSet does not wait out the last one's back-off.
        cluster.try_kubectl("delete daemonset bilgepump -n ops --cascade=foreground", "");
        cluster.helm(&format!("upgrade --install bilgepump {} -n ops --reset-values {flags}", chart())).ok()
    };
    let nodes = |flags: &str| cluster.plugin(&format!("nodes {flags}"));
    let is_named = |words: &str| until(&format!("`nodes` says {words}"), || nodes("").stdout.contains(words));

    let label = "label --overwrite namespace ops pod-security.kubernetes.io/enforce=privileged";
    install("").says(label);
    is_named(label);
    assert!(row(&cluster.helm("test bilgepump -n ops --logs").exits(1), "n1").contains(label));
    cluster.kubectl(label);
    install("");
    is_named("needs a quota outside kube-system; set the chart's gke=true");
    serve_group(&cluster, "networking.gke.io", "Network", "networks");
    install("--set image.repository=localhost/absent,image.pullPolicy=Never");
    is_named("image localhost/absent:");
    install("--set host.runtimeSocket=/run/crio/crio.sock");
    is_named("/run/crio is not a directory; correct the chart's host.runtimeSocket");
    install("--set metrics.port=2379");
    is_named("something on the host has the agent's port 2379; set the chart's metrics.port");
    let mut holder = task("holder", "exec sleep 9999");
    holder["spec"]["hostNetwork"] = true.into();
    holder["spec"]["containers"][0]["ports"] = json!([{"containerPort": 9100}]);
    cluster.create(&[holder]);
    cluster.await_phase("holder", "Running");
    install("--set metrics.port=9100,priorityClassName=");
    is_named("another pod has the agent's port 9100");

    // The API server asks the node's address, at which this agent does not listen.
    serve_group(&cluster, "security.openshift.io", "SecurityContextConstraints", "securitycontextconstraints");
    install("--set metrics.address=127.0.0.1").says("9000 to 9999");
    cluster.kubectl("get securitycontextconstraints bilgepump");
    is_named("collecting");
    nodes("").ok().says("cannot reach port 20260").says("metrics.port");
    cluster.kubectl("create clusterrolebinding viewers --clusterrole bilgepump-viewer --user ann");
    cluster.kubectl("create rolebinding viewers -n ops --role bilgepump-viewer --user ann");
    until("the bindings count", || nodes("--as ann").stdout.contains("silent"));
    nodes("--as ann").exits(1).says("`create pods/exec`").says("cannot reach port 20260").says("metrics.port");

    install("--set openshift=false");
    cluster.kubectl("delete clusterrolebinding bilgepump");
    cluster.kubectl("rollout restart daemonset bilgepump -n ops");
    until("the agent has no proof", || agent(&cluster).get("/readyz").is_some_and(|(_, why)| why.contains("403")));
    let tested = row(&cluster.helm("test bilgepump -n ops --logs").exits(1), "n1");
    assert!(tested.starts_with("n1 not ready: ") && tested.contains("403"), "{tested}");
}
