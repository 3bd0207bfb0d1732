//! Collection against a real kubelet, API server and etcd.

use prost::Message;
use serde_json::{Value, json};

use crate::support::cluster::*;
use crate::support::process::{product, run};
use crate::support::{CAP, until};

fn with_init(mut pod: Value, init: Value) -> Value {
    pod["spec"]["initContainers"] = json!([init]);
    pod
}

/// What a user sees of each pod: its phase, and each container's restarts and exit code.
fn statuses(cluster: &Cluster, pods: &[&str]) -> Vec<Value> {
    let status = |pod: &&str| {
        let status = &cluster.get(&format!("pod {pod}"))["status"];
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
    let exited = |pod: &str| {
        cluster.get(&format!("pod {pod}"))["status"]["containerStatuses"][0]["state"]["terminated"].is_object()
    };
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
        let statuses = cluster.get(&format!("pod {pod}"))["status"]["containerStatuses"].take();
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

/// Takes the sandbox list past the cap with finished pods. The last few are what tips it.
fn sink(cluster: &Cluster) {
    cluster.create(&(0..64).map(|number| fat(task(&format!("job-{number}"), "true"))).collect::<Vec<_>>());
    until("the pods have succeeded", || cluster.count("Succeeded") == 64);
    cluster.create(&(64..70).map(|number| fat(task(&format!("job-{number}"), "true"))).collect::<Vec<_>>());
    until("kubelet's call fails", || cluster.cri().sandboxes().is_err());
    // A container fails with 128 if kubelet is stopped in the middle of starting it.
    until("the last have started", || cluster.starts().keys().filter(|name| name.starts_with("job-")).count() == 70);
}

#[test]
#[ignore = "real node"]
fn one_sweep_brings_back_a_node_that_is_not_ready() {
    let cluster = Cluster::up("2");
    sink(&cluster);
    // A kubelet that has never listed the runtime reports it at once, and not after three minutes.
    cluster.start("kubelet", &[]);
    until("the node is NotReady", || !cluster.is_ready());
    assert!(cluster.service("kubelet", |kubelet| kubelet.log()).contains("message larger than max"));

    cluster.bilgepump("sweep").ok();
    let left: usize = cluster.cri().sandboxes().unwrap().iter().map(Message::encoded_len).sum();
    assert!(left < CAP * 2 / 5, "{left} bytes are over the low watermark");
    until("the node is Ready", || cluster.is_ready());
    until("the rest have ended", || cluster.count("Succeeded") + cluster.count("Failed") == 70);
    for (name, pod) in cluster.pods().as_object().unwrap() {
        let exit = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
        assert_eq!((&pod["status"]["phase"], &exit["exitCode"]), (&json!("Succeeded"), &json!(0)), "{name}");
    }
    assert!(cluster.starts().values().all(|&starts| starts == 1), "{:?}", cluster.starts());
}

#[test]
#[ignore = "real node"]
fn one_sweep_brings_back_a_node_whose_pods_were_deleted_first() {
    let cluster = Cluster::up("1.6");
    let mut bystander = task("bystander", &wait_for("never"));
    bystander["metadata"]["labels"] = json!({"stay": "yes"});
    cluster.create(&[bystander]);
    sink(&cluster);
    cluster.kubectl("delete pods -l !stay --force --wait=false");
    assert!(cluster.cri().sandboxes().is_err());

    let swept = cluster.bilgepump("sweep -o json").ok().json();
    assert!(swept["removed"]["pods_by_reason"]["deleted"].as_u64() > Some(0), "{swept}");
    cluster.create(&[task("after", "true")]);
    cluster.await_phase("after", "Succeeded");
    assert!(cluster.is_ready() && cluster.starts().values().all(|&starts| starts == 1));
}

#[test]
#[ignore = "real node"]
fn a_wrong_node_name_a_403_or_a_dead_api_server_removes_no_pod() {
    let cluster = Cluster::up("1.6");
    cluster.create(&[task("done", "true")]);
    cluster.await_dead("done");
    let records = cluster.cri().records_of("done");
    let sweep = |flags: &str| cluster.bilgepump(&format!("sweep --retention 0s {flags}")).exits(1);

    sweep("--node-name n2 --kubeconfig /etc/kubernetes/admin.conf").says("shares no pod with this runtime");
    sweep("--node-name n2").says("403");
    sweep("--kubeconfig /etc/kubernetes/nobody.conf").says("403");
    cluster.stop("apiserver");
    sweep("").says("no pod can be proven finished");
    let daemon = cluster.daemon("--retention 0s --set gc.interval=200ms");
    daemon.http.await_metric(r#"kept_pods{reason="no_proof"}"#, |kept| kept == 1.0);
    assert_eq!(cluster.cri().records_of("done"), records);

    cluster.start_apiserver();
    until("the daemon has its proof", || cluster.cri().records_of("done").is_empty());
}

#[test]
#[ignore = "real node"]
fn a_tenant_s_process_named_kubelet_is_not_believed() {
    let cluster = Cluster::up("1.6");
    let mut impostor = task(
        "impostor",
        "printf '#!/bin/sh\\nsleep 9999\\n' >/kubelet; chmod +x /kubelet; /kubelet --kubeconfig=/absent",
    );
    impostor["spec"]["hostPID"] = true.into();
    cluster.create(&[impostor]);
    until("it runs", || cluster.sh("cat /proc/[0-9]*/comm 2>/dev/null | grep -c kubelet || true").trim() == "2");
    cluster.stop("kubelet");
    cluster.bilgepump("sweep").ok();
}

#[test]
#[ignore = "real node"]
fn an_api_server_is_reached_by_name_past_a_dead_address_and_a_proxy_and_its_certificate_is_checked() {
    let cluster = Cluster::up("1.6");
    cluster.sh(
        "printf '10.99.0.2 api.test\\n10.99.0.1 api.test other.test\\n' >/etc/hosts; echo 'multi on' >/etc/host.conf",
    );
    let sweep = |name: &str| {
        let kubeconfig = cluster.read("/etc/kubernetes/kubelet.conf").replace("10.99.0.1", name);
        cluster.write("/etc/kubernetes/named.conf", &kubeconfig);
        let mut command = cluster.command(product());
        run(command.env("HTTPS_PROXY", "http://127.0.0.1:1").args(["sweep", "--kubeconfig=/etc/kubernetes/named.conf"]))
    };
    sweep("api.test").ok();
    sweep("other.test").exits(1).says("certificate");
    sweep("absent.test").exits(1).says("cannot resolve absent.test");
}
