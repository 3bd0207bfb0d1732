//! Outages against a real kubelet, with a twin of each pod that the agent leaves alone.

use crate::support::cluster::Cluster;
use crate::support::outage::{Case, Outage, play};

#[test]
#[ignore = "real node"]
fn a_sweep_while_kubelet_is_stopped_or_restarted_changes_no_start_and_no_status() {
    let (cluster, mut random) = (Cluster::up("2"), fastrand::Rng::with_seed(2));
    let mut played = Vec::new();
    for (round, outage) in [Outage::KubeletStopped, Outage::SunkAndRestarted].into_iter().enumerate() {
        let (twins, removed) = play(&cluster, round, outage, &Case::usual(&mut random));
        assert_eq!(twins.differences(&cluster), [""; 0], "{outage:?}");
        assert!(removed >= 2, "{outage:?}");
        played.push(twins);
    }
    cluster.restart_kubelet();
    played.iter().for_each(|twins| assert_eq!(twins.differences(&cluster), [""; 0], "after a restart"));
}
