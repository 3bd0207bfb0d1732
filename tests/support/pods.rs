//! Manifests of pods whose containers count their own starts.

use serde_json::{Value, json};

use super::filler;
use super::node::BUSYBOX;

/// How many [`heavy`] pods leave the list of sandboxes just under the cap. One more takes it over.
pub const HEAVY_UNDER_CAP: usize = 26;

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

/// A script that goes on until the test calls [`super::cluster::Cluster::release`] with this cue.
pub fn wait_for(cue: &str) -> String {
    format!("until [ -e /host/{cue} ]; do sleep 0.2; done")
}

pub fn pod(name: &str, restart: &str, containers: &[Value]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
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

/// Fat, and with a thousand of the longest labels, so that it takes 3.7% of the cap.
pub fn heavy(pod: Value) -> Value {
    let mut pod = fat(pod);
    let prefix = ["p".repeat(62).as_str(); 4].join(".");
    pod["metadata"]["labels"] = (0..1000).map(|number| (format!("{prefix}/{number:060}"), "v".repeat(63))).collect();
    pod
}

pub fn job(name: &str, script: &str) -> Value {
    let spec = json!({"template": {"spec": task(name, script)["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

/// A Deployment, a DaemonSet or a Job of this pod, with more in its `spec`.
pub fn controller(kind: &str, mut pod: Value, mut spec: Value) -> Value {
    let name = pod["metadata"].as_object_mut().unwrap().remove("name").unwrap();
    pod["metadata"]["labels"]["app"] = name.clone();
    if kind != "Job" {
        pod["spec"]["restartPolicy"] = "Always".into();
        spec["selector"] = json!({"matchLabels": {"app": name}});
    }
    spec["template"] = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
    // With no label of its own a Job takes its template's, and a heavy one would be too large for etcd.
    let (group, metadata) =
        (if kind == "Job" { "batch" } else { "apps" }, json!({"name": name, "labels": {"app": name}}));
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "spec": spec})
}
