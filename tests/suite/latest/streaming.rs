//! A real kubelet with `CRIListStreaming`, and the chart's agent, whose watermarks are above the cap.

use serde_json::{Value, json};

use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::cri::Shape;
use crate::support::node::{BUSYBOX, Node};
use crate::support::process::row;
use crate::support::sim::CONTAINERD_2_4;
use crate::support::{CAP, doctor, until};

/// A hundred of these take 84% of the cap, in two batches.
const THIN: Shape = Shape { containers: 100, container_padding: 620, sandbox_padding: 0 };
const FAT: Shape = Shape { containers: 1, container_padding: 500_000, sandbox_padding: 0 };

fn kubelet(has_gate: bool) -> String {
    let webhook = "authentication: {webhook: {enabled: true}}\nauthorization: {mode: Webhook}";
    format!("featureGates: {{CRIListStreaming: {has_gate}}}\n{webhook}")
}

/// Pods that have failed, with their records. Each is bound to the node only then, so kubelet never runs it.
fn add_finished(cluster: &Cluster, pods: usize, shape: Shape) {
    let steps = (0..shape.containers).map(|step| json!({"name": format!("step-{step}"), "image": BUSYBOX}));
    let spec = json!({"restartPolicy": "Never", "schedulerName": "none", "containers": Value::from_iter(steps)});
    for _ in 0..pods {
        let name = format!("job-{}", fastrand::u32(..));
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        let uid = cluster
            .try_kubectl("create --validate=false -o jsonpath={.metadata.uid} -f -", &pod.to_string())
            .ok()
            .stdout;
        cluster.kubectl(&format!(r#"patch pod {name} --subresource status -p {{"status":{{"phase":"Failed"}}}}"#));
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "n1"}});
        cluster.create(&[binding]);
        cluster.cri().fill_as(&name, &uid, shape);
    }
}

fn percent(cluster: &Cluster) -> usize {
    cluster.cri().sizes()[0] * 100 / CAP
}

fn pass_the_cap(cluster: &Cluster) {
    add_finished(cluster, (112 - percent(cluster)) / 3, FAT);
    assert!(percent(cluster) > 100, "the agent has taken pods though kubelet streams");
}

fn await_belief(cluster: &Cluster) {
    agent(cluster).await_metric(r#"message_bytes{list="containers"}"#, |bytes| bytes > 0.0 && bytes < 0.7 * CAP as f64);
}

fn await_rescue(cluster: &Cluster) {
    until("the list is under 90% of the cap", || percent(cluster) < 90);
    until("the node is Ready", || cluster.is_ready());
    cluster.run_probe();
}

#[test]
#[ignore = "real node"]
fn a_node_that_streams_is_left_alone_over_the_cap_and_brought_back_when_it_does_not() {
    // Kubelet's first call is answered Unimplemented, and then the runtime is upgraded under it.
    let cluster = Cluster::on(Node::with_runtime("1.6"));
    cluster.install(&kubelet(true));
    for _ in 0..4 {
        add_finished(&cluster, 25, THIN);
        // containerd leaks two descriptors for each container that fails to start.
        cluster.start_runtime("1.6");
    }
    cluster.start_runtime("2");
    assert!(cluster.has_stream_calls() && (80..90).contains(&percent(&cluster)), "{}%", percent(&cluster));
    assert_eq!(cluster.cri().batch(), CONTAINERD_2_4.batch);
    load_image(&cluster);
    let watermarks = "config.gc.high_watermark=300%,config.gc.low_watermark=200%";
    apply(&cluster, &manifest_at_once(&format!("--set {watermarks},config.node_condition.enabled=true")));
    await_agent(&cluster, "agent");
    await_belief(&cluster);
    pass_the_cap(&cluster);
    cluster.await_kubelet_over_cap();
    await_rescue(&cluster);

    cluster.restart_kubelet();
    await_belief(&cluster);
    pass_the_cap(&cluster);
    let early = || agent(&cluster).metric(r#"removed_pods_total{reason="pressure"}"#);
    let before = early();
    cluster.run_probe();
    cluster.restart_kubelet();
    agent(&cluster).await_pass();
    let shown = row(&cluster.plugin("nodes").ok(), "n1");
    assert!(shown.starts_with("n1 Ready") && shown.ends_with("kubelet streams"), "{shown}");
    assert!(cluster.node()["status"]["conditions"].to_string().contains("ListsHaveRoom"));
    cluster.plugin("rescue n1 --give-up --yes").ok().says("n1 is Ready");
    // On the host, kubelet's own credentials may not read its metrics.
    assert!(doctor::expect(&cluster, "", &["list_over_cap"]).contains("get nodes/metrics"));
    let as_admin = doctor::expect(&cluster, "--kubeconfig /etc/kubernetes/admin.conf", &["list_ok containers"]);
    assert!(as_admin.contains("in the worst batch"), "{as_admin}");
    assert!(percent(&cluster) > 100 && early() == before);

    cluster.configure_kubelet(&kubelet(false));
    cluster.start("kubelet", &[]);
    await_rescue(&cluster);
}
