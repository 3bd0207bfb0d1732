//! A real runtime's lists come back whole past the cap.

use serde_json::json;

use crate::simulated::listing::{NO_LARGER, STORE_LACKS};
use crate::support::CAP;
use crate::support::cri::Shape;
use crate::support::node::{Node, runtimes};

#[test]
#[ignore = "real node"]
fn a_real_runtime_gives_up_both_lists_whole_over_the_cap() {
    for &version in runtimes() {
        let node = Node::with_runtime(version);
        // The second is the way that is left when no larger message is allowed. One batch of a stream is too large.
        let ways = match version {
            "1.6" => ["store", "store"],
            "crio" => ["larger", "split"],
            _ => ["gzip", "store"],
        };
        let made =
            node.cri().fill(0..18, Shape { containers: 2, container_padding: 1 << 19, sandbox_padding: 1 << 20 });
        let sizes = node.cri().sizes();
        assert!(sizes.iter().all(|&size| size > CAP));

        for (flags, way) in ["", NO_LARGER].into_iter().zip(ways) {
            assert_eq!(node.bilgepump(&format!("list containers -q {flags}")).ok().sorted_lines(), made.containers);
            assert_eq!(node.bilgepump(&format!("list sandboxes -q {flags}")).ok().sorted_lines(), made.sandboxes);
            let lists = &node.bilgepump(&format!("status -o json {flags}")).ok().json()["lists"];
            for (list, size) in ["containers", "sandboxes"].into_iter().zip(sizes) {
                assert_eq!(
                    (&lists[list]["bytes"], &lists[list]["way"]),
                    (&json!(size), &json!(way)),
                    "{version} {list}"
                );
            }
        }
        let log = node.bilgepump(&format!("list sandboxes -q --log-level debug {NO_LARGER}")).ok().stderr;
        assert!(!log.contains(STORE_LACKS), "on {version} a status must give a sandbox's exact size");
        node.bilgepump("sweep --proof runtime --retention 0s")
            .ok()
            .says("Removed 18 pods: 36 containers and 18 sandboxes");
        assert_eq!(node.cri().sizes(), [0, 0]);
    }
}

#[test]
#[ignore = "real node"]
fn real_containerd_gives_up_a_sandbox_whose_pause_container_is_not_in_its_store() {
    let node = Node::with_runtime("1.6");
    let shape = Shape { containers: 1, container_padding: 0, sandbox_padding: 1 << 20 };
    let mut sandboxes = node.cri().fill(0..17, shape).sandboxes;
    // A container names the one, and nothing names the other.
    let empty = node.cri().fill(17..18, Shape { containers: 0, ..shape }).sandboxes.remove(0);
    node.sh(&format!("ctr -n k8s.io containers rm {} {empty}", sandboxes[0]));
    sandboxes.push(empty);
    sandboxes.sort();
    assert_eq!(node.bilgepump("list sandboxes -q --log-level debug").ok().says(STORE_LACKS).sorted_lines(), sandboxes);
}
