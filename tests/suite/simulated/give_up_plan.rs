//! Which pods `rescue --give-up` chooses, and what it says that they cost.

use serde_json::{Value, json};

use super::give_up::{add_owned, large, names};
use super::orders::fleet_of;
use crate::support::cri::uid_of;
use crate::support::filler;
use crate::support::sim::fleet::Fleet;
use crate::support::sim::*;

/// Static pods fill it, so that it is under the cap only once every other pod has left.
fn full_node() -> Sim {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("static", 15, Pod { source: "file", ..large() });
    sim
}

fn job(name: &str, spec: Value, failed: u32) -> Value {
    json!({"metadata": {"name": name, "namespace": "batch", "uid": name}, "spec": spec, "status": {"failed": failed}})
}

/// The plan's costs, or with `!` why each pod in the way may not be evicted.
fn costs(fleet: &Fleet) -> Vec<String> {
    let planned = fleet.plugin("rescue n1 --give-up -o json").exits(1).json();
    let each = |key: &str| planned[key].as_array().unwrap().iter().map(|pod| pod["cost"].as_str().unwrap());
    each("plan").map(str::to_owned).chain(each("in_the_way").map(|why| format!("!{why}"))).collect()
}

#[test]
fn a_job_s_pod_is_planned_only_if_the_job_is_sure_to_survive() {
    let sim = full_node();
    add_owned(&sim, "step", "Job/etl");
    sim.world().annotate("step", "batch.kubernetes.io/job-index-failure-count", "1");
    let (fleet, _daemon) = fleet_of(&sim);
    let on_eviction =
        |action| json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
    let on_codes = |action| json!({"action": action, "onExitCodes": {"operator": "NotIn", "values": [75]}});
    let policy = |rules: &[Value]| json!({"backoffLimit": 2, "podFailurePolicy": {"rules": rules}});
    let per_index =
        |limit: u32| json!({"backoffLimit": i32::MAX, "backoffLimitPerIndex": limit, "maxFailedIndexes": 0});
    let (no_retry, rule) =
        ("!its loss would fail Job etl", "!its loss may fail Job etl: a rule of its podFailurePolicy");
    for (spec, expected) in [
        (json!({"backoffLimit": 3}), "a retry of Job etl, which has 1 left"),
        (json!({"backoffLimit": 2}), no_retry),
        (
            json!({"backoffLimit": 9, "managedBy": "example.com/queue"}),
            "!its loss may fail Job etl: another controller",
        ),
        (policy(&[on_codes("FailJob")]), rule),
        (policy(&[on_codes("FailIndex"), on_eviction("Ignore")]), rule),
        (policy(&[on_eviction("Ignore"), on_codes("FailJob")]), "Job etl replaces it, and counts no failure"),
        (policy(&[on_codes("Count"), on_eviction("Ignore")]), no_retry),
        (policy(&[on_codes("Ignore")]), no_retry),
        (per_index(2), "a retry of its index of Job etl, which has 1 left"),
        (per_index(1), "!its loss may fail Job etl: its index has no retry left"),
    ] {
        fleet.objects().jobs = vec![job("etl", spec.clone(), 2)];
        let costs = costs(&fleet);
        assert!(costs.len() == 1 && costs[0].starts_with(expected), "{spec}: {costs:?}");
    }

    fleet.objects().jobs = vec![job("etl", json!({"backoffLimit": 3}), 2)];
    fleet.objects().denied = vec!["get jobs"];
    assert!(costs(&fleet)[0].contains("may fail Job etl: ") && costs(&fleet)[0].contains("the right to `get jobs`"));
    fleet.objects().denied.clear();
    sim.world().modify("step", |pod| pod["spec"]["restartPolicy"] = "OnFailure".into());
    assert!(costs(&fleet)[0].starts_with("!its loss may fail Job etl: each restart"));

    // Deleting it is the way to insist, but any other pod is a lesser loss.
    sim.world().begin_deleting("step");
    sim.world().modify("step", |pod| pod["metadata"]["finalizers"] = json!(["batch.kubernetes.io/job-tracking"]));
    assert!(costs(&fleet)[0].starts_with("it is being deleted, but giving it up may fail Job etl: each restart"));
    sim.world().sandboxes.retain(|_, it| it.labels["io.kubernetes.pod.name"] != "static-0");
    add_owned(&sim, "web", "ReplicaSet/web");
    assert_eq!(costs(&fleet), ["ReplicaSet web replaces it"]);
}

#[test]
fn a_pod_is_not_evicted_if_a_cordon_would_not_keep_its_replacement_away() {
    let sim = full_node();
    add_owned(&sim, "web", "ReplicaSet/web");
    let (fleet, _daemon) = fleet_of(&sim);
    let by_template = json!([{"manager": "kube-controller-manager", "fieldsV1": {"f:spec": {"f:nodeName": {}}}}]);
    for (toleration, fields, is_refused) in [
        (json!({"operator": "Exists", "effect": "NoExecute"}), json!([]), false),
        (json!({"operator": "Exists"}), json!([]), true),
        (json!({"key": "gpu"}), by_template, true),
    ] {
        sim.world().modify("web", |pod| {
            (pod["spec"]["tolerations"], pod["metadata"]["managedFields"]) = (json!([toleration]), fields)
        });
        assert_eq!(costs(&fleet) == ["!a cordon would not keep ReplicaSet web from putting another here"], is_refused);
    }
}

#[test]
fn a_job_s_retries_and_a_disruption_budget_are_shared_by_all_of_their_pods() {
    let sim = full_node();
    ["a", "b"].iter().for_each(|pod| drop(add_owned(&sim, pod, "Job/etl")));
    let (fleet, _daemon) = fleet_of(&sim);
    let refused = || Vec::from_iter(costs(&fleet).into_iter().filter(|cost| cost.starts_with('!'))).join(", ");
    fleet.objects().jobs = vec![job("etl", json!({"backoffLimit": 1}), 0)];
    assert_eq!(refused(), "!its loss would fail Job etl, whose backoffLimit has no retry left for it");
    fleet.objects().jobs = vec![job("etl", json!({"backoffLimit": 2}), 0)];
    assert_eq!(refused(), "");
    // One is on its way out on another node, and has not been counted.
    fleet.objects().jobs[0]["spec"]["podReplacementPolicy"] = "Failed".into();
    fleet.objects().jobs[0]["status"]["terminating"] = 1.into();
    assert!(refused().contains("no retry left"));
    fleet.objects().jobs[0]["status"]["terminating"] = 0.into();

    // Kubelet will report this one as failed when it wakes.
    let sandbox = sim.world().add("unseen", Pod { phase: Some("Running"), ..Pod::young() });
    let (container, owners) = {
        let world = sim.world();
        (world.members[&sandbox][0].clone(), world.pods["a"]["metadata"]["ownerReferences"].clone())
    };
    sim.world().containers.get_mut(&container).unwrap().exit_code = 1;
    sim.world().modify("unseen", |pod| {
        pod["metadata"]["ownerReferences"] = owners;
        pod["metadata"]["finalizers"] = json!(["batch.kubernetes.io/job-tracking"]);
    });
    assert!(refused().contains("no retry left"));

    fleet.objects().jobs = vec![job("etl", json!({"backoffLimit": 9}), 0)];
    for pod in ["a", "b"] {
        sim.world().modify(pod, |pod| {
            pod["metadata"]["labels"] = json!({"app": "etl"});
            pod["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        });
    }
    let requirement = |operator| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": ["etl"]}]});
    for (selector, allowed, expected) in [
        (json!({"matchLabels": {"app": "etl"}}), 2, ""),
        (json!({"matchLabels": {"app": "web"}}), 0, ""),
        (requirement("NotIn"), 0, ""),
        (requirement("In"), 1, "!PodDisruptionBudget few allows no more"),
        (json!({}), 1, "!PodDisruptionBudget few allows no more"),
    ] {
        let (metadata, status) = (json!({"name": "few", "namespace": "batch"}), json!({"disruptionsAllowed": allowed}));
        fleet.objects().disruption_budgets =
            vec![json!({"metadata": metadata, "spec": {"selector": selector}, "status": status})];
        assert_eq!(refused(), expected, "{selector}");
    }
}

#[test]
fn the_least_loss_comes_first_and_a_pod_in_the_way_can_be_insisted_on_as_it_says() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.rules = [{namespace = 'audit', keep = true}]");
    sim.world().add("agent-n1", Pod { namespace: "ops", ..large() });
    sim.world().add("kept", Pod { namespace: "audit", ..large() });
    sim.world().add("bare", Pod { sandbox_padding: 1100 << 10, ..large() });
    sim.world().add("gone", Pod { phase: None, ..large() });
    for (pod, owner) in
        [("leaving", "DaemonSet/log"), ("log", "DaemonSet/log"), ("db", "StatefulSet/db"), ("step", "TaskRun/ci")]
    {
        add_owned(&sim, pod, owner);
    }
    sim.world().begin_deleting("leaving");
    sim.world().modify("db", |pod| {
        pod["spec"] = json!({"terminationGracePeriodSeconds": 600, "volumes": [{"name": "cache", "emptyDir": {}}]});
    });
    sim.world().add_many("static", 8, Pod { source: "file", ..large() });
    let (fleet, _daemon) = fleet_of(&sim);
    let mut filled = 0;
    let mut with_one_more = || {
        filled += 1;
        sim.world().add(&format!("more-{filled}"), Pod { source: "file", ..large() });
        costs(&fleet)
    };
    let mut deleted = with_one_more();
    deleted.sort();
    assert_eq!(deleted, ["nothing, since it has been deleted", "nothing, since it is being deleted"]);
    assert_eq!(with_one_more()[2], "StatefulSet db replaces it; its emptyDir is lost; it may take 10m to stop");
    assert_eq!(with_one_more()[3], "it is deleted, and nothing replaces it");
    fleet.objects().guarded = vec!["bare"];
    assert_eq!(costs(&fleet)[3], "it is deleted, and TaskRun ci decides whether to try again");
    fleet.objects().guarded.clear();
    with_one_more();
    with_one_more();
    let mut in_the_way = with_one_more();
    in_the_way.sort();
    assert_eq!(in_the_way, ["!DaemonSet log would put it back", "!a keep rule covers it"]);

    let said = fleet.plugin("rescue n1 --give-up --yes").exits(1).says("nothing was changed").stdout;
    let advised = said.lines().filter_map(|line| line.strip_prefix("  kubectl delete pod --wait=false -n "));
    advised.for_each(|pod| sim.world().begin_deleting(pod.split_once(' ').unwrap().1));
    assert_eq!(costs(&fleet).len(), 7);
    // That leaves the agent and the static pods.
    assert_eq!(with_one_more(), [""; 0]);
    fleet.plugin("rescue n1 --give-up --yes").exits(1).says("would not be enough").says("it is a static pod");
    assert!(fleet.objects().evicted.is_empty() && !sim.world().was_touched());
}

#[test]
fn pods_that_wait_to_start_count_and_are_given_up_before_those_that_run() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("static", 60, Pod { source: "file", sandbox_padding: 250_000, ..Pod::live() });
    sim.world().add_many("runs", 7, Pod { sandbox_padding: 250_400, ..Pod::live() });
    for name in ["waits-0", "waits-1", "waits-2"] {
        let annotations = json!({"example.com/template": filler(250_000)});
        let metadata = json!({"name": name, "namespace": "batch", "uid": uid_of(name), "annotations": annotations});
        sim.world().announce("ADDED", json!({"metadata": metadata, "status": {"phase": "Pending"}}));
    }
    let (fleet, _daemon) = fleet_of(&sim);
    let planned = names(&fleet.plugin("rescue n1 --give-up -o json").exits(1).json()["plan"]);
    assert!(planned.len() == 4 && planned[1..] == ["waits-0", "waits-1", "waits-2"], "{planned:?}");
}
