//! Many outages from a seed, where the suite plays three. `BILGEPUMP_SEED` chooses another.

use std::thread::scope;

use crate::support::cluster::Cluster;
use crate::support::node::runtimes;
use crate::support::outage::{Case, Outage, play};
use crate::{Target, row};

const OUTAGES: [Outage; 3] = [Outage::KubeletStopped, Outage::Sunk, Outage::SunkAndRestarted];
const PAIRS: usize = 20;

pub fn run() {
    let seed = std::env::var("BILGEPUMP_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    // Nothing here is timed, and most of it waits for kubelet, so the runtimes run side by side.
    let rounds = scope(|scope| {
        let threads = Vec::from_iter(runtimes().iter().map(|&version| {
            let mut random = random.fork();
            scope.spawn(move || OUTAGES.map(|outage| round(version, outage, &mut random)))
        }));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    let (outages, pods) = (rounds.len(), rounds.len() * PAIRS);
    let removed: usize = rounds.iter().map(|(removed, _)| removed).sum();
    let differences = Vec::from_iter(rounds.into_iter().flat_map(|(_, differences)| differences));
    let what = format!("Pods that differ from their twins, of {pods} in {outages} outages with {removed} removed");
    row(&what, "", "", (differences.len() as f64, ""), Target::AtMost(0.0));
    assert_eq!(differences, [""; 0], "seed {seed}");
}

/// Returns how many pods went, and where one differs from its twin.
fn round(version: &'static str, outage: Outage, random: &mut fastrand::Rng) -> (usize, Vec<String>) {
    let (cluster, cases) = (Cluster::up(version), Vec::from_iter((0..PAIRS).map(|_| Case::random(random))));
    let (twins, removed) = play(&cluster, 0, outage, &cases);
    twins.differences(&cluster);
    cluster.restart_kubelet();
    (removed, twins.differences(&cluster))
}
