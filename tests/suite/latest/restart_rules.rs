//! A pod whose `restartPolicy` is `Never` may still restart its containers, by their own rules.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::until;

/// It ends with 42 on cue, twice, and then succeeds.
fn restarting(name: &str, action: &str) -> Value {
    let script = format!(
        "{}; [ $(wc -l </host/starts/$POD.main) = 3 ] || exit 42",
        wait_for("$POD-$(wc -l </host/starts/$POD.main)")
    );
    let mut main = container("main", &script);
    main["restartPolicy"] = "Never".into();
    main["restartPolicyRules"] = json!([{"action": action, "exitCodes": {"operator": "In", "values": [42]}}]);
    let mut pod = pod(name, "Never", &[container("done", "true"), main]);
    pod["spec"]["initContainers"] = json!([container("init", "true")]);
    pod
}

#[test]
#[ignore = "real node"]
fn pods_that_restart_by_their_rules_start_as_often_and_end_as_their_twins_that_are_left_alone() {
    let cluster = Cluster::up("2");
    let names = ["one", "one-twin", "all", "all-twin"];
    let action = |name: &str| if name.starts_with("one") { "Restart" } else { "RestartAllContainers" };
    cluster.create(&names.map(|name| restarting(name, action(name))));
    let uid = |name: &str| cluster.pod(name)["metadata"]["uid"].as_str().unwrap().to_owned();
    let _left_alone = ["one-twin", "all-twin"].map(|name| cluster.lock_pod(&uid(name)));
    let daemon = cluster.daemon("--retention 0s --set gc.interval=200ms");
    for start in 1..=3 {
        for name in names {
            let reported = || cluster.pod(name)["status"]["containerStatuses"].take();
            until(&format!("{name} has begun its run {start}"), || {
                cluster.starts().get(&format!("{name}.main")) == Some(&start)
                    && reported()[0]["state"]["terminated"].is_object()
                    && reported()[1]["state"]["running"].is_object()
            });
        }
        // The second time, every container of each pod has exited, and kubelet is not there to restart any.
        if start == 2 {
            cluster.stop("kubelet");
        }
        names.iter().for_each(|name| cluster.release(&format!("{name}-{start}")));
        if start == 2 {
            until("they have exited", || names.iter().all(|name| !cluster.runs(name)));
            daemon.http.await_pass();
            assert!(names.iter().all(|name| cluster.has_ready_sandbox(name)));
            cluster.start("kubelet", &[]);
        }
    }
    names.iter().for_each(|name| cluster.await_dead(name));
    until("they are collected", || ["one", "all"].iter().all(|name| cluster.cri().records_of(name).is_empty()));
    cluster.restart_kubelet();
    let (starts, phase) = (cluster.starts(), |name: &str| cluster.pod(name)["status"]["phase"].take());
    let outcome = |name: &str| (phase(name), ["init", "done", "main"].map(|it| starts[&format!("{name}.{it}")]));
    assert_eq!(names.map(outcome), [[1, 1, 3], [1, 1, 3], [3, 3, 3], [3, 3, 3]].map(|it| (json!("Succeeded"), it)));
}
