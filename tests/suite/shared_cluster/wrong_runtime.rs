//! Nothing goes on the word of a containerd that is not kubelet's.

use crate::simulated::wrong_runtime::WRONG;
use crate::support::node::{K3S_SOCKET, SOCKET};
use crate::support::pods::*;
use crate::support::shared::Case;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn a_second_containerd_is_neither_taken_for_kubelet_s_nor_used_while_that_is_stopped() {
    let cluster = Case::begin("runtimes");
    cluster.create(&[task("live", "exec sleep 9999")]);
    cluster.await_phase("live", "Running");
    cluster.start_a_second_containerd(K3S_SOCKET);
    let status = |flags: &str| cluster.bilgepump(&format!("status {flags}"));
    until("it is found wrong", || status(&format!("--runtime-endpoint {K3S_SOCKET}")).stderr.contains(WRONG));
    status("").ok().says(SOCKET);

    // CRI-O takes its socket away when it stops.
    cluster.stop("containerd");
    cluster.sh(&format!("rm -f {SOCKET}"));
    assert!(!status("").exits(1).says("kubelet's runtime is stopped").stderr.contains("--runtime-endpoint"));
}
