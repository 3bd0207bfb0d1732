//! `doctor` on a node that is full, or has lost its network or its API server.

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::doctor::*;
use crate::support::pods::*;
use crate::support::process::{product, run};
use crate::support::until;

#[test]
#[ignore = "real node"]
fn it_tells_slots_from_memory_and_sees_the_cni_and_the_api_server_go_and_come_back() {
    let cluster = Cluster::with_kubelet("2", "maxPods: 3");
    let daemon = cluster.daemon("--set gc.interval=200ms");
    cluster.create(&[task("done", "true")]);
    cluster.await_dead("done");
    cluster.create(&["a", "b", "c"].map(|name| task(name, &wait_for("go"))));
    let full =
        expect(&cluster, "", &["pod_slots_full", "api_ok", "runtime_ok", "runtime_memory_ok", "list_ok", "node_ready"]);
    assert!(full.contains("3 of 3 slots") && full.contains("Collecting frees no slot"), "{full}");
    daemon.http.await_metric("pod_slots_used", |used| used == 3.0);
    assert_eq!(daemon.http.metric("pod_slots"), 3.0);
    cluster.release("go");

    let mut greedy = task("greedy", &wait_for("never"));
    greedy["spec"]["containers"][0]["resources"] =
        json!({"requests": {"memory": cluster.node()["status"]["allocatable"]["memory"]}});
    let mut killed = task("killed", "tail /dev/zero");
    killed["spec"]["containers"][0]["resources"] = json!({"requests": {"memory": "0"}, "limits": {"memory": "32Mi"}});
    let kills = daemon.http.metric("node_oom_kills_total");
    cluster.create(&[greedy, killed]);
    daemon.http.await_metric("node_oom_kills_total", |now| now > kills);
    // The node has no kernel log at first, like the agent's pod. A clock of its own puts the kill weeks back.
    let weeks_later = || {
        let mut unshare = cluster.command("unshare");
        run(unshare.args(["--time", "--fork", "--monotonic=2000000"]).arg(product()).arg("doctor"))
    };
    weeks_later().says("oom_kills_unknown").says("/dev/kmsg is empty");
    cluster.sh("umount --lazy /dev/kmsg");
    until("the kill is named", || {
        expect(&cluster, "", &["pod_slots_ok", "pod_memory_full", "oom_kills"]).contains("Killed process")
    });
    weeks_later().says("oom_kills_old").says("the last was 23d ago");
    cluster.sh("mount --bind /dev/null /dev/kmsg");

    let set_conditions = |status: &str| {
        let condition = |kind| json!({"type": kind, "status": status, "reason": "Test", "message": "a\u{1b}[2J\nb"});
        let patch = json!({"status": {"conditions": (["ContainerListPressure", "NetworkUnavailable"].map(condition))}});
        cluster.kubectl(&format!("patch node n1 --subresource=status -p {patch}"));
    };
    set_conditions("True");
    expect(&cluster, "", &["container_list_pressure", "node_network_unavailable"]);
    cluster.bilgepump("doctor").says(r"True: Test: a\u{1b}[2J\nb");
    set_conditions("False");
    until("both have cleared", || !cluster.bilgepump("doctor").stdout.contains("Test: a"));

    cluster.sh("mv /etc/cni/net.d/10-pods.conflist /run");
    assert!(expect(&cluster, "", &["network_not_ready"]).contains("cni plugin not initialized"));
    assert!(expect(&cluster, "", &["node_not_ready"]).contains("KubeletNotReady: container runtime network not ready"));
    daemon.http.await_metric("network_ready", |ready| ready == 0.0);
    cluster.sh("mv /run/10-pods.conflist /etc/cni/net.d");
    expect(&cluster, "--kubeconfig /etc/kubernetes/nobody.conf", &["network_ready", "api_forbidden"]);
    expect(&cluster, "--kubeconfig /etc/kubernetes/admin.conf --node-name n2", &["node_not_in_cluster"]);

    cluster.stop("apiserver");
    let blind = ["api_unreachable", "node_conditions_unknown", "control_plane_down kube-apiserver", "pod_slots_ok"];
    until("the runtime gives the count of slots", || expect(&cluster, "", &blind).contains("1 of 3 slots"));
    cluster.start_apiserver();
    expect(&cluster, "", &["api_ok", "control_plane_ok kube-apiserver"]);

    cluster.configure_kubelet("evictionHard: {pid.available: '99.999%'}");
    cluster.start("kubelet", &[]);
    assert!(expect(&cluster, "", &["node_under_pressure PIDPressure"]).contains("KubeletHasInsufficientPID"));
}
