//! One node with every kind of owner, on which a worried operator tries `rescue --give-up`. Sandboxes that are made
//! through CRI hold most of the list, so few pods are needed. `long/give_up.rs` has nodes that their pods have sunk.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::simulated::give_up::names;
use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::process::{Process, plugin};
use crate::support::{CAP, filler, until};

/// About what a fat pod takes.
const POD: usize = 250_700;
/// It takes twelve seconds to end, of the thirty that it may take.
const SLOW_TO_END: &str = "trap '[ -e /host/ended ] || sleep 12; touch /host/ended; exit' TERM; sleep 9999 & wait";

fn start_pods(cluster: &Cluster) {
    let runs = |name: &str| fat(task(name, "exec sleep 9999"));
    let (mut web, mut leaving) = (runs("web"), fat(task("leaving", SLOW_TO_END)));
    // As many bytes of annotations as the API allows, and one that once gave a pod up.
    web["metadata"]["annotations"] = json!({"bilgepump/give-up": "true", "example.com/all": filler((256 << 10) - 36)});
    leaving["spec"]["terminationGracePeriodSeconds"] = 30.into();
    let rules = [json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [75]}})];
    let indexed =
        json!({"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 0, "maxFailedIndexes": 0});
    cluster.create(&[
        leaving,
        controller("Deployment", web, json!({"replicas": 2})),
        controller("Deployment", runs("guarded"), json!({})),
        controller("DaemonSet", runs("daemon"), json!({})),
        controller("Job", runs("strict"), json!({"podFailurePolicy": {"rules": rules}})),
        controller("Job", runs("indexed"), indexed),
    ]);
    cluster.kubectl("create poddisruptionbudget guarded --selector app=guarded --min-available 1");
    until("they run", || cluster.count("Running") == 7 && cluster.starts().len() == 7);
}

fn being_deleted(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.pods();
    let pods = pods.as_object().unwrap().iter().filter(|(_, pod)| pod["metadata"]["deletionTimestamp"].is_string());
    pods.map(|(name, _)| name.clone()).collect()
}

fn owners(pods: &Value) -> Vec<String> {
    names(pods).iter().map(|name| name.split('-').next().unwrap().to_owned()).collect()
}

/// Restarts kubelet over the cap, with what `fill` adds.
fn sink(cluster: &Cluster, fill: impl FnOnce()) {
    cluster.stop("kubelet");
    fill();
    cluster.start("kubelet", &[]);
    cluster.await_kubelet_over_cap();
    until("the node is NotReady", || !cluster.is_ready());
}

#[test]
#[ignore = "real node"]
fn it_takes_no_pod_for_nothing_none_that_is_protected_and_after_ctrl_c_no_further_one() {
    let cluster = Cluster::up("1.7");
    cluster.write("/etc/bilgepump/config.toml", "gc.dry_run = true");
    load_image(&cluster);
    apply(&cluster, &manifest_at_once("--set config.gc.interval=1s"));
    start_pods(&cluster);
    await_agent(&cluster, "agent");
    let (starts, rescue) = (cluster.starts(), |flags: &str| cluster.plugin(&format!("rescue n1 {flags}")));
    let is_cordoned = || cluster.node()["spec"]["unschedulable"] == true;
    let is_untouched = || cluster.starts() == starts && !is_cordoned() && cluster.runs("leaving");

    cluster.stop("kubelet");
    rescue("--wait 2s").exits(1).says("kubelet has not been heard from");
    sink(&cluster, || drop(cluster.add_ballast(0)));
    rescue("--give-up --yes").ok().says("finished pods are enough").says("n1 is Ready");
    assert!(is_untouched() && being_deleted(&cluster).is_empty());

    // Three pods have to go, and with the last of these four more.
    let mut last = String::new();
    sink(&cluster, || {
        let room = CAP + POD * 5 / 2 - cluster.cri().sizes()[1];
        (0..8).for_each(|number| drop(cluster.cri().add_static_sandbox(&format!("static-{number}"), room / 8)));
        last = cluster.cri().add_static_sandbox("static-last", 4 * POD);
    });
    cluster.kubectl("delete pod leaving --wait=false");
    cluster.write("/etc/bilgepump/config.toml", "");
    agent(&cluster).await_metric("collecting", |collecting| collecting == 1.0);
    agent(&cluster).await_pass();
    rescue("").exits(1).says("Removed 0 pods").says("--give-up").says("`crictl rmp --force`");
    let refused = rescue("--give-up --yes -o json").exits(1).json()["in_the_way"].take();
    assert_eq!(owners(&refused), ["daemon", "guarded", "indexed", "strict"]);
    for why in
        ["DaemonSet daemon", "PodDisruptionBudget guarded allows none", "backoffLimitPerIndex", "podFailurePolicy"]
    {
        assert!(refused.to_string().contains(why), "no {why} in {refused}");
    }
    cluster.cri().remove_sandbox(&last);
    let plan = rescue("--give-up -o json").exits(1).json()["plan"].take();
    assert_eq!(owners(&plan), ["leaving", "web", "web"]);

    cluster.sh("mv /etc/cni/net.d/10-pods.conflist /run");
    agent(&cluster).await_metric("network_ready", |ready| ready == 0.0);
    rescue("--give-up --yes").exits(1).says("would free nothing").says("mend the CNI first");
    assert!(is_untouched() && being_deleted(&cluster) == ["leaving"]);
    cluster.sh("mv /run/10-pods.conflist /etc/cni/net.d");
    agent(&cluster).await_metric("network_ready", |ready| ready == 1.0);

    let (cni, mut command) = (cluster.hold_the_cni(), cluster.command(plugin()));
    let mut first =
        Process::spawn(command.args(["--kubeconfig=/etc/kubernetes/admin.conf", "rescue", "n1", "--give-up", "--yes"]));
    let stopped = || names(&plan).iter().any(|pod| !cluster.runs(pod));
    until("the agent is at work", || stopped() || !first.is_running());
    first.signal(Signal::SIGINT);
    assert!(first.wait() == Some(1) && first.log().contains("So far: n1 is cordoned"), "{}", first.log());
    assert_eq!(being_deleted(&cluster), ["leaving"], "no pod is evicted until one has been seen to go");
    drop(cni);
    rescue("--give-up --yes").ok().says("n1 is Ready");

    let (pods, journal) = (cluster.pods(), cluster.bilgepump("history -o json").ok().json()["entries"].take());
    let given_up =
        Value::from_iter(journal.as_array().unwrap().iter().filter(|it| it["reason"] == "given_up").cloned());
    let mut given_up = names(&given_up);
    given_up.dedup();
    assert!(given_up == names(&plan) && given_up.iter().all(|pod| pods[pod].is_null()), "{given_up:?}");
    assert!(cluster.path("/run/shared/ended").exists(), "it did not get its grace period");
    cluster.run_probe();
    for (container, _) in starts.iter().filter(|(name, _)| !name.starts_with("web") && !name.starts_with("leaving")) {
        assert!(cluster.starts()[container] == 1 && cluster.runs(container.trim_end_matches(".main")), "{container}");
    }
    assert!(being_deleted(&cluster).is_empty() && cluster.cri().sandboxes().is_ok());
}
