//! Finished pods take a real node over the cap, and one sweep on the host brings it back.

use prost::Message;
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::{CAP, until};
use std::ops::Range;

const PODS: usize = HEAVY_UNDER_CAP + 2;

/// Takes the sandbox list past the cap with finished pods. The last few are what tips it.
pub fn sink(cluster: &Cluster) {
    let create = |numbers: Range<usize>| {
        cluster.create(&Vec::from_iter(numbers.map(|number| heavy(task(&format!("job-{number}"), "true")))));
    };
    create(0..HEAVY_UNDER_CAP);
    until("the pods have succeeded", || cluster.count("Succeeded") == HEAVY_UNDER_CAP);
    create(HEAVY_UNDER_CAP..PODS);
    until("kubelet's call fails", || cluster.cri().sandboxes().is_err());
    // A container fails with 128 if kubelet is stopped in the middle of starting it.
    until("the last have started", || cluster.starts().keys().filter(|name| name.starts_with("job-")).count() == PODS);
}

#[test]
#[ignore = "real node"]
fn one_sweep_brings_back_a_node_that_is_not_ready() {
    let cluster = Cluster::up("2");
    sink(&cluster);
    // A kubelet that has never listed the runtime reports it at once, and not after three minutes.
    cluster.start("kubelet", &[]);
    until("the node is NotReady", || !cluster.is_ready());
    assert!(cluster.service("kubelet").log().contains("message larger than max"));

    cluster.bilgepump("sweep").ok();
    let left: usize = cluster.cri().sandboxes().unwrap().iter().map(Message::encoded_len).sum();
    assert!(left < CAP * 2 / 5, "{left} bytes are over the low watermark");
    until("the node is Ready", || cluster.is_ready());
    until("the rest have ended", || cluster.count("Succeeded") + cluster.count("Failed") == PODS);
    for (name, pod) in cluster.pods().as_object().unwrap() {
        let exit = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
        assert_eq!((&pod["status"]["phase"], &exit["exitCode"]), (&json!("Succeeded"), &json!(0)), "{name}");
    }
    assert!(cluster.starts().values().all(|&starts| starts == 1), "{:?}", cluster.starts());
}
