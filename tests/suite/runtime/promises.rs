//! What a release promised, and only a real node shows.

use crate::simulated::promises::RELEASES;
use crate::simulated::promises::interface::{Interface, needs_a_real_runtime};
use crate::simulated::promises::stored::released_pin_is_undone;
use crate::support::etcd;
use crate::support::node::Node;

#[test]
#[ignore = "real node"]
fn a_released_pin_is_undone_and_what_only_a_real_node_shows_is_still_there() {
    const PORT: u16 = 3379;
    let (mut interface, node) = (Interface::default(), Node::with_runtime("1.6"));
    let mut add = |situation, arguments| interface.add_run(situation, arguments, &node.bilgepump(arguments));
    add("with no etcd", "pin --cpus 0 -o json");
    node.start_service("etcd", &etcd::command(PORT));
    node.await_cpus(PORT, &node.all_cpus());
    add("before the pin", "status --set pin.cpus=0 -o json");
    add("with no such CPU", "pin --cpus 1000 -o json");
    add("with no kubelet", "pin --cpus reserved -o json");
    add("with an etcd", "pin --cpus 0 -o json");
    add("after the pin", "status --set pin.cpus=0 -o json");
    add("after the pin", "pin --undo -o json");
    add("with no pin", "pin --undo -o json");
    RELEASES.iter().for_each(|release| released_pin_is_undone(&node, PORT, release));

    let daemon = node.daemon("--proof runtime");
    ["network_ready", "runtime_memory_bytes"].iter().for_each(|name| daemon.http.await_metric(name, f64::is_finite));
    interface.add_metrics(daemon.http, needs_a_real_runtime);
    interface.assert_has_all_of("real-node", 102);
}
