//! A Deployment's or a Job's pods sink a real node, and one command brings it back for good.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::simulated::give_up::names;
use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::outage::await_kubelet_sunk;
use crate::support::pods::*;
use crate::support::process::Process;
use crate::support::until;

const PODS: usize = HEAVY_UNDER_CAP + 2;

fn with_an_agent(runtime: &'static str, values: &str) -> Cluster {
    let cluster = Cluster::up(runtime);
    load_image(&cluster);
    apply(&cluster, &manifest_at_once(values));
    await_agent(&cluster, "agent");
    cluster
}

/// Kubelet starts no container once it cannot list, so the last few pods come later. `field` is how many there are.
fn sink(cluster: &Cluster, controller: Value, field: &str) {
    let name = format!("{} {}", controller["kind"].as_str().unwrap(), controller["metadata"]["name"].as_str().unwrap());
    cluster.create(&[controller]);
    until("the pods run", || cluster.count("Running") == HEAVY_UNDER_CAP && cluster.starts().len() == HEAVY_UNDER_CAP);
    cluster.kubectl(&format!(r#"patch {name} -p {{"spec":{{"{field}":{PODS}}}}}"#));
    cluster.await_kubelet_over_cap();
}

/// Returns the command's JSON, and checks that what it gave up is gone and in the open.
fn rescue(cluster: &Cluster) -> Value {
    let rescued = cluster.plugin("rescue n1 --give-up --yes -o json").ok().json();
    println!("removed {}, and gave up {:?}", rescued["removed"], names(&rescued["given_up"]));
    // Once kubelet has deleted a pod, its Job's finalizer may keep it for a moment.
    let is_gone = |pod: Value| pod.is_null() || pod["metadata"]["deletionGracePeriodSeconds"] == 0;
    assert!(cluster.is_ready() && names(&rescued["evicted"]).iter().all(|pod| is_gone(cluster.pod(pod))));
    let (journal, events) =
        (cluster.bilgepump("history").ok(), cluster.kubectl("get events --field-selector reason=PodGivenUp"));
    for pod in names(&rescued["given_up"]) {
        assert!(journal.stdout.lines().any(|line| line.contains(&pod) && line.contains("given_up")), "{journal:?}");
        assert!(events.stdout.contains(&pod) && names(&rescued["evicted"]).contains(&pod), "{events:?}");
    }
    rescued
}

/// For a minute by kubelet's own lease, which it renews every ten seconds, it has no list refused.
pub fn assert_it_stays_back(cluster: &Cluster) {
    let refusals = || cluster.service("kubelet").log().matches("larger than max").count();
    let (before, mut renewals) = (refusals(), BTreeSet::new());
    until("a minute has passed", || {
        let lease = cluster.get("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1");
        renewals.insert(lease["spec"]["renewTime"].to_string());
        renewals.len() > 6
    });
    assert!(refusals() == before && cluster.is_ready(), "the node has sunk again");
}

fn deployment() -> Value {
    controller("Deployment", heavy(task("web", "exec sleep 9999")), json!({"replicas": HEAVY_UNDER_CAP}))
}

fn a_deployment_loses_only_what_was_evicted(cluster: &Cluster, most: usize) {
    let rescued = rescue(cluster);
    let evicted = names(&rescued["evicted"]);
    assert!((1..=most).contains(&evicted.len()) && rescued["cordoned"] == true, "{rescued}");
    assert!(rescued["next_steps"].to_string().contains("n1 stays cordoned, since with what was given up"));
    assert_it_stays_back(cluster);
    let mut others = cluster.starts();
    others.retain(|container, _| !evicted.iter().any(|pod| container.starts_with(pod)));
    assert!(others.len() == HEAVY_UNDER_CAP && others.values().all(|&starts| starts == 1), "{others:?}");
    cluster.plugin("rescue n1 --give-up --yes").ok().says("No pod has to be given up");
    assert_eq!(cluster.count("Running"), HEAVY_UNDER_CAP);
}

#[test]
#[ignore = "real node"]
fn under_a_sunk_kubelet_a_deployment_s_node_stays_back_though_a_second_user_looks_at_the_plan() {
    let cluster = with_an_agent("2", "");
    sink(&cluster, deployment(), "replicas");
    await_kubelet_sunk(&cluster);
    std::thread::scope(|scope| {
        let first = scope.spawn(|| a_deployment_loses_only_what_was_evicted(&cluster, 2));
        let is_at_work = || cluster.read("/var/lib/bilgepump/journal.jsonl").contains("given_up");
        until("the agent is at work", || is_at_work() || first.is_finished());
        let mut second = Process::spawn(&mut cluster.plugin_command("rescue n1 --give-up"));
        assert!(second.wait() == Some(1) && second.log().contains("nothing was changed"), "{}", second.log());
    });
}

#[test]
#[ignore = "real node"]
fn under_a_restarted_kubelet_a_deployment_s_node_stays_back_though_more_pods_wait_to_start() {
    let cluster = with_an_agent("1.7", "");
    sink(&cluster, deployment(), "replicas");
    cluster.kubectl(&format!("scale deployment web --replicas {}", PODS + 3));
    let bound = || cluster.get("pods?fieldSelector=spec.nodeName=n1")["items"].as_array().map(Vec::len);
    until("they are bound", || bound() == Some(PODS + 3));
    cluster.restart_kubelet_over_cap();
    a_deployment_loses_only_what_was_evicted(&cluster, 5);
    // The step that the rescue has left to the user.
    cluster.kubectl("scale deployment web --replicas 1");
    cluster.kubectl("uncordon n1");
    cluster.create(&[task("later", "true")]);
    cluster.await_phase("later", "Succeeded");
}

/// Its pods exit unseen.
fn a_job_survives_its_rescue(cluster: &Cluster, spec: Value, cost: &str, go_down: fn(&Cluster)) {
    cluster.sh("mkfifo /run/shared/gate");
    let mut job = controller("Job", heavy(task("etl", "[ -e /host/open ] || cat /host/gate")), spec);
    (job["spec"]["completions"], job["spec"]["parallelism"]) = (PODS.into(), HEAVY_UNDER_CAP.into());
    sink(cluster, job, "parallelism");
    go_down(cluster);
    cluster.release("open");
    let running = |it: &k8s_cri::v1::Container| it.state() == k8s_cri::v1::ContainerState::ContainerRunning;
    until("only the agent runs", || {
        cluster.sh(": <>/run/shared/gate");
        cluster.cri().containers().unwrap().iter().filter(|it| running(it)).count() == 1
    });

    cluster.plugin("rescue n1").exits(1).says("Removed 0 pods").says("--give-up");
    cluster.plugin("rescue n1 --give-up").exits(1).says(cost);
    assert!(cluster.cri().sandboxes().is_err());
    let rescued = rescue(cluster);
    assert!(names(&rescued["evicted"]).len() == 2 && rescued["cordoned"] == false, "{rescued}");
    cluster.await_job("etl");
    assert_it_stays_back(cluster);
    let mut others = cluster.starts();
    others.retain(|container, _| !names(&rescued["evicted"]).iter().any(|pod| container.starts_with(pod)));
    // An evicted pod that the waking kubelet starts again may succeed, and then needs no replacement.
    assert!((PODS - 2..=PODS).contains(&others.len()) && others.values().all(|&starts| starts == 1), "{others:?}");
}

#[test]
#[ignore = "real node"]
fn under_a_sunk_kubelet_a_job_with_two_retries_left_completes_after_one_command() {
    let (cluster, spec) = (with_an_agent("1.7", ""), json!({"backoffLimit": 2}));
    a_job_survives_its_rescue(&cluster, spec, "a retry of Job etl, which has 2 left", await_kubelet_sunk);
}

#[test]
#[ignore = "real node"]
fn under_a_restarted_kubelet_and_in_a_dry_run_a_job_that_ignores_evictions_completes_with_no_retry() {
    let rules = json!([
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [75]}},
    ]);
    let spec = json!({"backoffLimit": 0, "podFailurePolicy": {"rules": rules}});
    let cluster = with_an_agent("1.6", "--set config.gc.dry_run=true");
    a_job_survives_its_rescue(&cluster, spec, "counts no failure", Cluster::restart_kubelet_over_cap);
}

#[test]
#[ignore = "real node"]
fn a_node_that_a_keep_rule_has_sunk_comes_back_once_a_kept_pod_is_deleted_as_the_rescue_says() {
    let cluster = with_an_agent("2", r#"--set-json 'config.gc.rules=[{"namespace":"default","keep":true}]'"#);
    cluster.create(&[heavy(task("kept", "true"))]);
    cluster.await_dead("kept");
    cluster.stop("kubelet");
    let room = crate::support::CAP + 300_000 - cluster.cri().sizes()[1];
    (0..8).for_each(|number| drop(cluster.cri().add_static_sandbox(&format!("static-{number}"), room / 8)));
    cluster.start("kubelet", &[]);
    until("the node is NotReady", || !cluster.is_ready());
    cluster.plugin("rescue n1").exits(1).says("`kubectl delete` the pod, and run this again");
    cluster.kubectl("delete pod kept");
    cluster.plugin("rescue n1").ok().says("n1 is Ready");
}
