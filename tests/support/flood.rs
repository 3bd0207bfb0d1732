//! A burst of fat pods on a real cluster whose daemon has its default settings.

use serde_json::Value;

use super::cluster::Cluster;
use super::pods::{fat, task};
use super::until;

pub const PODS: usize = 120;
/// They are 30% of the cap.
const AT_ONCE: usize = 20;

/// Runs [`PODS`] to their end: in four batches, and then each as another ends. `submit` makes them. Returns the largest
/// size that the list of sandboxes was seen to have.
pub fn play(cluster: &Cluster, submit: impl Fn(&[Value])) -> usize {
    let (mut made, mut peak) = (0, 0);
    // Returns how many have succeeded.
    let mut start_up_to = |last: &dyn Fn(usize) -> usize| {
        peak = peak.max(cluster.cri().sizes()[1]);
        let done = cluster.count("Succeeded");
        let more: Vec<Value> = (made..last(done)).map(|number| fat(task(&format!("job-{number}"), "true"))).collect();
        made += more.len();
        if !more.is_empty() {
            submit(&more);
        }
        done
    };
    for goal in (1..=4).map(|batch| batch * AT_ONCE) {
        until(&format!("{goal} pods have succeeded"), || start_up_to(&|_| goal) == goal);
    }
    for goal in [PODS - AT_ONCE, PODS] {
        until(&format!("{goal} pods have succeeded"), || start_up_to(&|done| (done + AT_ONCE).min(PODS)) >= goal);
    }
    peak
}
