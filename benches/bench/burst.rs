//! Whether the daemon makes room for a burst of fat pods sooner than kubelet starts them.

use crate::support::cluster::Cluster;
use crate::support::{CAP, flood};
use crate::{Target, row};

pub fn run() {
    let cluster = Cluster::up("2");
    let _daemon = cluster.daemon("");
    let peak = flood::play(&cluster, |pods| cluster.create(pods));
    let refused = cluster.service("kubelet").log().matches("larger than max").count();
    let what = format!("The fullest that the list was seen, in a burst of {} fat pods", flood::PODS);
    row(&what, "", "", (100.0 * peak as f64 / CAP as f64, "% of the cap"), Target::AtMost(100.0));
    row("Lines of kubelet's about a refused list", "", "", (refused as f64, ""), Target::AtMost(0.0));
}
