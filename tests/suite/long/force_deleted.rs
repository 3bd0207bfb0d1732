//! Pods that were force-deleted under a sunk kubelet hold the node over the cap.

use serde_json::json;

use crate::own_cluster::rescue::sink;
use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn when_force_deleted_pods_hold_the_bytes_a_sweep_on_the_host_gives_them_up() {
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
    let flags = given_up.iter().map(|pod| format!("--give-up default/{pod} ")).collect::<String>();
    cluster.bilgepump(&format!("sweep {flags}")).ok().says("Gave up default/job-");
    cluster.run_probe();

    until("the others have succeeded", || {
        cluster.sh(": <>/run/shared/gate");
        cluster.count("Succeeded") == PODS - 5
    });
    // A waking kubelet may have started those again.
    let mut starts = cluster.starts();
    starts.retain(|container, _| !given_up.iter().any(|pod| *container == format!("{pod}.main")));
    assert!(given_up.iter().all(|pod| !cluster.runs(pod)) && cluster.cri().sandboxes().is_ok());
    assert!(cluster.runs("bystander") && starts.values().all(|&starts| starts == 1), "{starts:?}");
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
