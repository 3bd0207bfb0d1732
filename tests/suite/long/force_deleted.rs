//! Pods that were force-deleted under a sunk kubelet hold the node over the cap.

use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn when_force_deleted_pods_hold_the_bytes_the_runbook_s_steps_bring_the_node_back() {
    const PODS: usize = HEAVY_UNDER_CAP + 2;
    let cluster = Cluster::up("1.6");
    cluster.sh("mkfifo /run/shared/gate");
    let job = |number| heavy(pod(&format!("job-{number}"), "OnFailure", &[container("main", "cat /host/gate")]));
    let bystander = task("bystander", "exec sleep 9999");
    cluster.create(&(0..HEAVY_UNDER_CAP).map(job).chain([bystander]).collect::<Vec<_>>());
    until("the pods run", || cluster.starts().len() == HEAVY_UNDER_CAP + 1);
    cluster.create(&(HEAVY_UNDER_CAP..PODS).map(job).collect::<Vec<_>>());
    // For three minutes kubelet may still stop a deleted pod by its last list. One that starts over the cap has none.
    cluster.restart_kubelet_over_cap();
    until("the first pods have exited 0", || {
        cluster.sh(": <>/run/shared/gate");
        (0..HEAVY_UNDER_CAP).all(|number| !cluster.runs(&format!("job-{number}")))
    });
    cluster.bilgepump("sweep").exits(1).says("Removed nothing").says("--give-up");

    let given_up: Vec<String> = (0..5).map(|number| format!("job-{number}")).collect();
    cluster.kubectl(&format!("delete pod --force --wait=false {}", given_up.join(" ")));
    cluster.bilgepump("sweep").exits(1).says("Removed nothing").says("5 pods (sandbox_ready)");
    cluster.stop("kubelet");
    // The call that `crictl stopp` makes.
    given_up
        .iter()
        .flat_map(|pod| cluster.sandboxes_of(pod))
        .for_each(|sandbox| cluster.cri().stop_sandbox(&sandbox.id));
    cluster.bilgepump("sweep").ok().says("Removed 5 pods");
    cluster.restart_kubelet();

    until("the others have succeeded", || {
        cluster.sh(": <>/run/shared/gate");
        cluster.count("Succeeded") == PODS - 5
    });
    let starts = cluster.starts();
    assert!(cluster.runs("bystander") && starts.values().all(|&starts| starts == 1), "{starts:?}");
}
