//! Collection against a real kubelet, API server and etcd.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::until;

fn with_init(mut pod: Value, init: Value) -> Value {
    pod["spec"]["initContainers"] = json!([init]);
    pod
}

/// What a user sees of each pod: its phase, and each container's restarts and exit code.
fn statuses(cluster: &Cluster, pods: &[&str]) -> Vec<Value> {
    let status = |pod: &&str| {
        let status = &cluster.pod(pod)["status"];
        let containers =
            ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|key| status[key].as_array()).flatten();
        let containers: Vec<_> =
            containers.map(|c| json!([c["name"], c["restartCount"], c["state"]["terminated"]["exitCode"]])).collect();
        json!([pod, status["phase"], containers])
    };
    pods.iter().map(status).collect()
}

/// One pod for each removal that makes kubelet run work again, and the two that do not.
#[test]
#[ignore = "real node"]
fn after_a_sweep_with_no_retention_and_a_kubelet_restart_nothing_has_run_twice() {
    let cluster = Cluster::up("1.7");
    let forever = wait_for("never");
    // Ends once on cue, and stays up after its restart.
    let once = |cue: &str| {
        format!("[ -e /host/{cue}.done ] && {{ {forever}; }}; {}; touch /host/{cue}.done; exit 1", wait_for(cue))
    };
    cluster.create(&[
        task("succeeded", "true"),
        task("failed", "exit 3"),
        with_init(pod("initialised", "Always", &[container("main", &once("restart"))]), container("init", "true")),
        pod("half-done", "Never", &[container("done", "true"), container("main", &forever)]),
        pod("crashed", "Always", &[container("main", &format!("echo last words; {}", once("starts")))]),
        task("unreported", &wait_for("outage")),
        pod("resandboxed", "OnFailure", &[container("done", "true"), container("main", &forever)]),
    ]);
    cluster.write("/etc/kubernetes/manifests/static.json", &task("static", "true").to_string());
    ["succeeded", "failed"].iter().for_each(|pod| cluster.await_dead(pod));
    cluster.await_phase("static-n1", "Succeeded");
    let started = |container: &str, times: u64| {
        until(&format!("{container} starts"), || cluster.starts().get(container) == Some(&times))
    };
    let exited = |pod: &str| cluster.pod(pod)["status"]["containerStatuses"][0]["state"]["terminated"].is_object();
    until("the first containers have ended", || exited("half-done") && exited("resandboxed"));
    ["initialised", "half-done", "unreported", "resandboxed"].iter().for_each(|pod| started(&format!("{pod}.main"), 1));
    started("crashed.main", 2);
    let sandboxes = cluster.cri().sandboxes().unwrap();
    cluster
        .cri()
        .stop_sandbox(&sandboxes.iter().find(|s| s.metadata.as_ref().unwrap().name == "resandboxed").unwrap().id);
    started("resandboxed.main", 2);
    let steady = ["succeeded", "failed", "half-done", "crashed", "resandboxed", "static-n1"];
    // Kubelet may first try the stopped sandbox, and report that attempt before the one that runs.
    let runs_as_reported = |pod: &str| {
        let statuses = cluster.pod(pod)["status"]["containerStatuses"].take();
        let main = statuses.as_array().unwrap().iter().find(|status| status["name"] == "main").unwrap();
        let mut running = cluster.cri().containers().unwrap();
        running.retain(|container| container.state() == k8s_cri::v1::ContainerState::ContainerRunning);
        main["state"]["running"].is_object()
            && running.iter().any(|container| main["containerID"].to_string().contains(&container.id))
    };
    until("the restarts are reported", || runs_as_reported("crashed") && runs_as_reported("resandboxed"));

    // This pod ends while kubelet is away, so that the API still has it Running.
    cluster.stop("kubelet");
    cluster.release("outage");
    until("it has exited", || cluster.bilgepump("list containers --state exited").ok().stdout.contains("unreported"));
    let (before, mut starts) = (statuses(&cluster, &steady), cluster.starts());
    let kept = ["initialised", "half-done", "crashed", "unreported", "resandboxed", "static-n1"];
    let records = kept.map(|pod| cluster.cri().records_of(pod));

    cluster.bilgepump("sweep --retention 0s").ok().says("Removed 2 pods");
    assert!(["succeeded", "failed"].iter().all(|pod| cluster.cri().records_of(pod).is_empty()));
    assert_eq!(kept.map(|pod| cluster.cri().records_of(pod)), records);

    cluster.restart_kubelet();
    cluster.await_phase("unreported", "Succeeded");
    cluster.release("restart");
    started("initialised.main", 2);
    starts.insert("initialised.main".into(), 2);
    assert_eq!(cluster.starts(), starts);
    assert_eq!(statuses(&cluster, &steady), before);
    cluster.kubectl("logs crashed --previous").says("last words");
    assert!(cluster.sh("ls /var/log/pods/default_succeeded_*/main").contains("0.log"));
}

#[test]
#[ignore = "real node"]
fn a_wrong_node_name_a_403_or_a_dead_api_server_removes_no_pod_and_logs_outlive_a_wipe() {
    let cluster = Cluster::up("1.7");
    cluster.create(&[task("done", "true")]);
    cluster.await_dead("done");
    let records = cluster.cri().records_of("done");
    let sweep = |flags: &str| cluster.bilgepump(&format!("sweep --retention 0s {flags}")).exits(1);

    sweep("--node-name n2 --kubeconfig /etc/kubernetes/admin.conf").says("shares no pod with this runtime");
    sweep("--node-name n2").says(if cluster.confines_kubelet() { "403" } else { "shares no pod" });
    sweep("--kubeconfig /etc/kubernetes/nobody.conf").says("403");
    cluster.stop("apiserver");
    sweep("").says("no pod can be proven finished");
    let daemon = cluster.daemon("--retention 0s --set gc.interval=200ms");
    daemon.http.await_metric(r#"kept_pods{reason="no_proof"}"#, |kept| kept == 1.0);
    assert_eq!(cluster.cri().records_of("done"), records);

    cluster.start_apiserver();
    until("the daemon has its proof", || cluster.cri().records_of("done").is_empty());
    drop(daemon);
    logs_outlive_a_runtime_that_has_lost_all_its_records(&cluster);
}

fn logs_outlive_a_runtime_that_has_lost_all_its_records(cluster: &Cluster) {
    cluster.create(&[task("job", "echo it ran")]);
    cluster.await_dead("job");
    cluster.stop("kubelet");
    cluster.stop_runtime();
    // CRI-O wipes its records when it finds its file in /run gone, as at every boot.
    cluster.sh("rm -rf /run/crio/version /var/lib/containerd/io.containerd.metadata.v1.bolt");
    cluster.start_runtime("1.7");
    until("the records have gone", || cluster.cri().records_of("job").is_empty());
    assert_eq!(cluster.bilgepump("logs default/job").ok().stdout, "it ran\n");
}
