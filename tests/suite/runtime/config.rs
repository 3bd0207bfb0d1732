//! Commands that lack a right.

use crate::support::process::run;

#[test]
#[ignore = "real node"]
fn a_socket_that_only_root_may_use_says_so() {
    let node = crate::support::node::Node::with_runtime("1.6");
    std::fs::copy(crate::support::process::product(), node.path("/run/bilgepump")).unwrap();
    let as_nobody = ["--reuid=65534", "--regid=65534", "--clear-groups", "/run/bilgepump", "status"];
    run(node.command("setpriv").args(as_nobody))
        .exits(1)
        .says("/run/containerd/containerd.sock: permission denied; run as root");
}
