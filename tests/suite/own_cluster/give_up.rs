//! A Job's pods sink a real node and exit unseen, and a person gives some up.

use serde_json::json;

use crate::simulated::give_up::names;
use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::until;

/// A Job of heavy pods sinks a node, and its pods exit unseen.
pub fn a_job_survives_its_rescue(containerd: &'static str, values: &str, restart_kubelet: bool) {
    const PODS: u64 = HEAVY_UNDER_CAP as u64 + 2;
    let cluster = Cluster::up(containerd);
    load_image(&cluster);
    apply(&cluster, &manifest_at_once(values));
    await_agent(&cluster, "agent");
    cluster.sh("mkfifo /run/shared/gate");
    let pod = heavy(task("etl", "[ -e /host/open ] || cat /host/gate"));
    let metadata = json!({"labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"]});
    let template = json!({"metadata": metadata, "spec": pod["spec"]});
    // Kubelet starts no container once it cannot list, so the last few come later.
    let spec = json!({"completions": PODS, "parallelism": HEAVY_UNDER_CAP, "template": template});
    // With no label of its own a Job takes its template's, and would be too large for etcd.
    let metadata = json!({"name": "etl", "labels": {"team": "etl"}});
    cluster.create(&[json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})]);
    until("the pods run", || cluster.count("Running") == HEAVY_UNDER_CAP && cluster.starts().len() == HEAVY_UNDER_CAP);
    cluster.kubectl(&format!(r#"patch job etl -p {{"spec":{{"parallelism":{PODS}}}}}"#));
    cluster.await_kubelet_over_cap();
    if restart_kubelet {
        cluster.restart_kubelet_over_cap();
    }
    cluster.release("open");
    let running = |it: &k8s_cri::v1::Container| it.state() == k8s_cri::v1::ContainerState::ContainerRunning;
    until("only the agent runs", || {
        cluster.sh(": <>/run/shared/gate");
        cluster.cri().containers().unwrap().iter().filter(|it| running(it)).count() == 1
    });

    let rescue = |flags: &str| cluster.plugin(&format!("rescue n1 {flags}"));
    rescue("").exits(1).says("Removed 0 pods").says("--give-up");
    rescue("--give-up").exits(1).says("a retry of Job etl, which has 6 left");
    assert!(cluster.cri().sandboxes().is_err());
    let rescued = rescue("--give-up --yes -o json").ok().json();
    let given_up = names(&rescued["given_up"]);
    assert!(cluster.is_ready() && (1..=2).contains(&given_up.len()), "{given_up:?}");
    cluster.await_job("etl");
    let starts: u64 = cluster.starts().values().sum();
    assert!((PODS..=PODS + given_up.len() as u64).contains(&starts), "{starts} starts");
    let (journal, events) =
        (cluster.bilgepump("history").ok(), cluster.kubectl("get events --field-selector reason=PodGivenUp"));
    for pod in given_up {
        assert!(journal.stdout.lines().any(|line| line.contains(pod) && line.contains("given_up")), "{journal:?}");
        assert!(events.stdout.contains(pod), "{events:?}");
    }
}

#[test]
#[ignore = "real node"]
fn a_job_that_sank_a_collecting_node_completes_after_one_command() {
    a_job_survives_its_rescue("1.7", "", false);
}
