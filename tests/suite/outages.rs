//! Outages against a real kubelet, with a twin of each pod that the agent leaves alone.

use crate::support::cluster::*;
use crate::support::outage::{Action, Case, Exit, Outage, play};
use crate::support::until;

/// What once made kubelet run work again or report a wrong exit code, and what must still go.
const KNOWN: [Case; 4] = [
    Case { policy: "OnFailure", exit: Exit::During(0), action: Action::ForceDelete },
    Case { policy: "Never", exit: Exit::During(0), action: Action::MarkFailed },
    Case { policy: "OnFailure", exit: Exit::Before(0), action: Action::ForceDelete },
    Case { policy: "Never", exit: Exit::Before(3), action: Action::Nothing },
];

fn play_each(containerd: &'static str, seed: u64, outages: &[Outage]) {
    let (cluster, mut random) = (Cluster::up(containerd), fastrand::Rng::with_seed(seed));
    let mut played = Vec::new();
    for (round, &outage) in outages.iter().enumerate() {
        let cases: Vec<Case> = KNOWN.into_iter().chain((0..6).map(|_| Case::random(&mut random))).collect();
        let (twins, removed) = play(&cluster, round, outage, &cases);
        assert_eq!(twins.differences(&cluster), [""; 0], "{outage:?}");
        assert!(removed >= 2, "{outage:?}");
        played.push(twins);
    }
    cluster.restart_kubelet();
    played.iter().for_each(|twins| assert_eq!(twins.differences(&cluster), [""; 0], "after a restart"));
}

#[test]
#[ignore = "real node"]
fn a_sweep_while_kubelet_is_sunk_changes_no_start_and_no_status() {
    play_each("1.7", 1, &[Outage::Sunk]);
}

#[test]
#[ignore = "real node"]
fn a_sweep_while_kubelet_is_stopped_or_restarted_changes_no_start_and_no_status() {
    play_each("2", 2, &[Outage::KubeletStopped, Outage::SunkAndRestarted]);
}

#[test]
#[ignore = "real node"]
fn when_force_deleted_pods_hold_the_bytes_the_runbook_s_steps_bring_the_node_back() {
    let cluster = Cluster::up("1.6");
    cluster.sh("mkfifo /run/shared/gate");
    let job = |number| fat(pod(&format!("job-{number}"), "OnFailure", &[container("main", "cat /host/gate")]));
    let bystander = task("bystander", "exec sleep 9999");
    cluster.create(&(0..66).map(job).chain([bystander]).collect::<Vec<_>>());
    until("the pods run", || cluster.starts().len() == 67);
    cluster.create(&(66..69).map(job).collect::<Vec<_>>());
    // For three minutes kubelet may still stop a deleted pod by its last list. One that starts over the cap has none.
    cluster.restart_kubelet_over_cap();
    until("the first pods have exited 0", || {
        cluster.sh(": <>/run/shared/gate");
        (0..66).all(|number| !cluster.runs(&format!("job-{number}")))
    });
    cluster.bilgepump("sweep").exits(1).says("Removed nothing").says("--give-up");

    let given_up: Vec<String> = (0..12).map(|number| format!("job-{number}")).collect();
    cluster.kubectl(&format!("delete pod --force --wait=false {}", given_up.join(" ")));
    cluster.bilgepump("sweep").exits(1).says("Removed nothing").says("12 pods (sandbox_ready)");
    cluster.stop("kubelet");
    // The call that `crictl stopp` makes.
    given_up
        .iter()
        .flat_map(|pod| cluster.sandboxes_of(pod))
        .for_each(|sandbox| cluster.cri().stop_sandbox(&sandbox.id));
    cluster.bilgepump("sweep").ok().says("Removed 12 pods");
    cluster.restart_kubelet();

    until("the others have succeeded", || {
        cluster.sh(": <>/run/shared/gate");
        cluster.count("Succeeded") == 57
    });
    let starts = cluster.starts();
    assert!(cluster.runs("bystander") && starts.values().all(|&starts| starts == 1), "{starts:?}");
}
