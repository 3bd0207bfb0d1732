//! `kubectl bilgepump keep` promises only what will hold. `shared_cluster/runs.rs` has it on a real cluster.

use serde_json::{Value, json};

use crate::support::process::row;
use crate::support::sim::fleet::{Fleet, page_of};
use crate::support::sim::{CRI_O, Sim};

fn object(name: &str, owner: &str, spec: Value, status: Value) -> Value {
    let owners = Vec::from_iter(owner.split_once('/').map(|(kind, name)| json!({"kind": kind, "name": name})));
    json!({"metadata": {"name": name, "namespace": "batch", "ownerReferences": owners}, "spec": spec, "status": status})
}

/// Its pod `step` failed as the year 2100 began, and has its log.
fn fleet(owner: &str, settings: &str) -> Fleet {
    let fleet = Fleet::new();
    fleet.add_agent("n1", Some(&page_of(&Sim::new(CRI_O), settings)));
    let containers = [json!({"name": "main", "state": {"terminated": {"finishedAt": "2100-01-01T00:00:00Z"}}})];
    let status = json!({"phase": "Failed", "containerStatuses": containers});
    fleet.objects().pods.push(object(
        "step",
        owner,
        json!({"nodeName": "n1", "containers": [{"name": "main"}]}),
        status,
    ));
    fleet.objects().logs.insert("step/main".into(), String::new());
    fleet
}

#[test]
fn its_date_is_one_that_the_node_allows_and_it_fails_where_it_cannot_promise_one() {
    let bounded = fleet("", "--set gc.max_pod_retention=10d");
    let kept = |flags: &str| row(&bounded.plugin(&format!("keep step {flags}")).ok(), "step");
    assert_eq!(kept("--for 3d"), "step kept 3d 2100-01-04T00:00:00Z");
    assert_eq!(kept("--for never"), "step kept never 2100-01-11T00:00:00Z");
    bounded.objects().denied = vec!["list pods"];
    assert_eq!(kept("--for 30d"), "step kept 30d 2100-01-08T00:00:00Z");

    bounded.objects().denied = vec!["get pods/log"];
    assert_eq!(row(&bounded.plugin("keep step").exits(1).says("is annotated, but"), "step"), "step unconfirmed 7d -");
    let ignoring = fleet("", "--set gc.max_pod_retention=0s").plugin("keep step").exits(1).says("has no effect on n1");
    assert_eq!(row(&ignoring, "step"), "step ignored - -");
}

#[test]
fn it_says_when_the_pod_s_owner_deletes_it_sooner() {
    let failed = || json!({"phase": "Failed", "conditions": [{"type": "Failed", "status": "True"}]});
    let ttl = json!({"ttlStrategy": {"secondsAfterSuccess": 60, "secondsAfterCompletion": 86400}});
    let stored = json!({"phase": "Running", "storedWorkflowTemplateSpec": ttl});
    let pod_gc = |strategy: &str| json!({"podGC": {"strategy": strategy}});
    let (whole, unsure) = ("kept 3d 2100-01-04T00:00:00Z", "kept unless deleted 3d 2100-01-04T00:00:00Z");
    let (of_a_job, of_a_workflow) = (fleet("Job/run", ""), fleet("Workflow/run", ""));
    for (fleet, owner, spec, status, expected, words) in [
        (&of_a_job, "", json!({}), failed(), whole, ""),
        (&of_a_job, "", json!({"ttlSecondsAfterFinished": 999_999}), failed(), whole, ""),
        (
            &of_a_job,
            "",
            json!({"ttlSecondsAfterFinished": 3600}),
            failed(),
            "kept 3d 2100-01-01T01:00:00Z",
            "60m after",
        ),
        (&of_a_job, "CronJob/nightly", json!({}), failed(), unsure, "nightly keeps only its last 2 failed Jobs ("),
        (&of_a_job, "CronJob/unread", json!({}), json!({}), unsure, "(successfulJobsHistoryLimit) by default"),
        (&of_a_workflow, "", ttl.clone(), failed(), "kept 3d 2100-01-02T00:00:00Z", "ttlStrategy deletes"),
        (&of_a_workflow, "", json!({}), stored, "kept 3d 2100-01-01T00:01:00Z", "60s after"),
        (&of_a_workflow, "", pod_gc("OnPodSuccess"), json!({}), whole, ""),
        (&of_a_workflow, "", pod_gc("OnWorkflowSuccess"), failed(), whole, ""),
        (&of_a_workflow, "", pod_gc("OnWorkflowCompletion"), json!({}), unsure, "podGC deletes"),
    ] {
        let nightly = object("nightly", "", json!({"failedJobsHistoryLimit": 2}), json!({}));
        fleet.objects().jobs = vec![object("run", owner, spec, status), nightly];
        let kept = fleet.plugin("keep step --for 3d").ok().says(words);
        assert_eq!(row(&kept, "step"), format!("step {expected}"));
        assert_eq!(kept.stdout.lines().count() == 2, words.is_empty(), "{kept:?}");
    }
    of_a_workflow.objects().denied = vec!["get workflows"];
    of_a_workflow.plugin("keep step").ok().says("Workflow run cannot be read, and may delete its pods sooner");
}
