//! The room that is made ahead of a burst. The benchmark `burst` shows that it is made before kubelet needs it.

use nix::sys::signal::Signal;

use crate::support::cluster::Cluster;
use crate::support::pods::task;
use crate::support::{CAP, flood, until};

/// What one of the flood's sandboxes takes in the list, at most.
const SANDBOX: usize = 251_000;

/// The size of the list of sandboxes, once every pod that waits has one.
fn expected_size(cluster: &Cluster) -> usize {
    let waiting = cluster.names_in("Pending").into_iter().filter(|pod| cluster.sandboxes_of(pod).is_empty());
    waiting.count() * SANDBOX + cluster.cri().sizes()[1]
}

#[test]
#[ignore = "real node"]
fn with_the_daemon_at_its_defaults_a_flood_never_reaches_the_cap_and_takes_no_other_tenant_s_pod() {
    let cluster = Cluster::up("2");
    cluster.create_namespace("finance");
    let mut report = task("report", "echo the figures");
    report["metadata"]["namespace"] = "finance".into();
    cluster.create(&[report]);
    cluster.await_dead("finance/report");

    let daemon = cluster.daemon("");
    // Kubelet is held still, so the room can be made only on the API server's word, and nothing depends on who is faster.
    let peak = flood::play(&cluster, |pods| {
        cluster.signal("kubelet", Signal::SIGSTOP);
        cluster.create(pods);
        until("there is room for every pod that waits", || expected_size(&cluster) < CAP);
        cluster.signal("kubelet", Signal::SIGCONT);
    });
    assert!((CAP / 4..CAP).contains(&peak), "{peak}");
    assert!(!cluster.service("kubelet").log().contains("larger than max"));
    daemon.http.await_metric(r#"removed_pods_total{reason="pressure"}"#, |pods| pods >= 53.0);
    assert!(cluster.starts().len() == flood::PODS + 1 && cluster.starts().values().all(|&starts| starts == 1));
    cluster.kubectl("logs -n finance report").says("the figures");
}
