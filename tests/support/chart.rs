//! Rendering the chart, and running its agent on a real cluster.

use std::process::Command;

use serde_json::Value;

use super::cluster::Cluster;
use super::eventually;
use super::node::{ROOT, search_path};
use super::process::{Endpoint, Ran, product, run};

/// Three pools that overlap.
pub const POOLS: &str = "-f tests/fixtures/chart/pools.yaml";

pub const EVERYTHING: &str = "--set pin.enabled=true,pin.dockerSocket=/run/docker.sock \
                          --set monitoring.podMonitor=true,monitoring.rules=true,monitoring.dashboard=true";

pub fn tool(line: &str) -> Ran {
    run(Command::new("bash").args(["-euo", "pipefail", "-c", line]).env("PATH", search_path("1.6")).current_dir(ROOT))
}

pub fn render(flags: &str) -> Ran {
    tool(&format!("helm template bilgepump deploy/chart --namespace kube-system --skip-tests {flags}"))
}

pub fn objects(flags: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&render(flags).ok().stdout).unwrap()
}

pub fn file(path: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

/// The manifest, for an agent that takes up every edit at once.
pub fn manifest_at_once(flags: &str) -> String {
    render(&format!("--set config.gc.settle_time=0s {flags}")).ok().stdout
}

pub fn apply(cluster: &Cluster, manifest: &str) {
    cluster.try_kubectl("apply -f -", manifest).ok();
}

/// `BILGEPUMP_IMAGE` names an archive of a release's image or the Dockerfile's, to run in place of one made here.
pub fn load_image(cluster: &Cluster) {
    let tag = concat!("localhost/bilgepump:", env!("CARGO_PKG_VERSION"));
    match std::env::var("BILGEPUMP_IMAGE") {
        Ok(archive) => cluster.load(tag, &archive),
        Err(_) => cluster.import(tag, product().to_str().unwrap()),
    }
}

pub fn agent(cluster: &Cluster) -> Endpoint {
    Endpoint { address: ([10, 99, 0, 1], 20260).into(), network: Some(cluster.pid) }
}

/// The node's one agent, once it is this component and ready.
pub fn await_agent(cluster: &Cluster, component: &str) -> Value {
    eventually("the agent is ready", || {
        let pods = cluster.get("/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/name=bilgepump");
        let [pod] = &pods["items"].as_array()?[..] else { return None };
        let ready = pod["status"]["containerStatuses"][0]["ready"] == true;
        (ready && pod["metadata"]["labels"]["app.kubernetes.io/component"] == component).then(|| pod.clone())
    })
}

pub fn alerts() -> Vec<Value> {
    let rules: Value = serde_saphyr::from_str(&file("deploy/chart/files/alerts.yaml")).unwrap();
    rules["groups"][0]["rules"].as_array().unwrap().clone()
}

pub fn pod_size_policy(flags: &str) -> Vec<Value> {
    let is_policy = |it: &Value| it["metadata"]["name"] == "bilgepump-pod-size";
    objects(flags).into_iter().filter(is_policy).collect()
}
