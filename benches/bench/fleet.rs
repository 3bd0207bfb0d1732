//! `kubectl bilgepump nodes` and `top`, through the real kubectl, against a simulated API server.

use crate::support::sim::fleet::Fleet;
use crate::{Target, median_of_three, row};

pub fn run() {
    let [calm, hanging] = [0, 50].map(|hanging| {
        let fleet = Fleet::of_many(1000, hanging).with_real_kubectl();
        let nodes = median_of_three(|| {
            let nodes = fleet.plugin("nodes").exits((hanging > 0).into()).stdout;
            let rows = |words: &str| nodes.lines().filter(|line| line.contains(words)).count();
            assert_eq!((rows("collecting"), rows("silent")), (1000 - hanging, hanging));
        });
        let top = median_of_three(|| {
            let top = fleet.plugin("top -o json").exits((hanging > 0).into()).json();
            assert_eq!(top["namespaces"][0]["nodes"], 1000 - hanging);
        });
        [nodes, top]
    });
    for (command, (calm, hanging)) in ["nodes", "top"].into_iter().zip(calm.into_iter().zip(hanging)) {
        let (what, baseline) =
            (format!("`{command}` for 1,000 nodes, of which 50 hang"), format!("{calm:.1} s if none hangs"));
        row(&what, &baseline, "", (hanging, " s"), Target::AtMost(10.0));
    }
}
