//! Tells what a sandbox has left behind from what a new one has just taken.
//!
//! A sandbox gets its address and its shim before the runtime lists it, and on a busy node that can be long before.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::doctor::finding::Finding;
use crate::model::{ApiPods, Inventory, Phase, PodUid};

/// Kubelet gives up on a sandbox that has not started after four minutes.
pub const LONGEST_START: Duration = Duration::from_mins(5);
/// For the pods that the API does not show: static ones, and those that were bound or deleted a moment ago.
const UNSEEN_STARTS: usize = 5;

pub struct Claims<'a> {
    ids: HashSet<&'a str>,
    listed_at: Instant,
    /// How many sandboxes may be starting, if that can be known.
    starting: Option<usize>,
    kubelet_runs: bool,
    /// Whether the API server has shown that this runtime is kubelet's.
    pub is_confirmed: bool,
}

impl<'a> Claims<'a> {
    pub fn new(inventory: &'a Inventory, api: Option<&ApiPods>, kubelet_runs: bool) -> Self {
        let is_ready = |uid: &PodUid| inventory.pods.get(uid).is_some_and(|pod| pod.has_ready_sandbox());
        let waiting =
            |api: &ApiPods| api.iter().filter(|(uid, pod)| pod.phase == Phase::Unfinished && !is_ready(uid)).count();
        let containers = inventory.containers().map(|container| container.id.as_str());
        Self {
            ids: inventory.sandboxes().map(|sandbox| sandbox.id.as_str()).chain(containers).collect(),
            listed_at: inventory.began,
            starting: api.map(waiting).or((!kubelet_runs).then_some(0)),
            kubelet_runs,
            is_confirmed: api.is_some(),
        }
    }

    pub fn has(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    /// Those whose id the runtime does not know. `describe` gives that id and the age, as seen after the listing.
    /// Young ones count only if they are more than the pods that may be starting.
    pub fn unclaimed<'b, T>(&self, all: &'b [T], describe: impl Fn(&T) -> (&str, Duration)) -> Vec<&'b T> {
        let is_unclaimed = |(id, age): (&str, Duration)| !self.has(id) && age > self.listed_at.elapsed();
        let unclaimed = all.iter().filter(|it| is_unclaimed(describe(it)));
        let (mut old, young): (Vec<_>, Vec<_>) = unclaimed.partition(|it| describe(it).1 > LONGEST_START);
        if self.starting.is_some_and(|starting| young.len() > starting + UNSEEN_STARTS) {
            old.extend(young);
        }
        old
    }

    /// Names as items those of these ages that are sure to be left over, and gives the remedy that pipes them to
    /// `command`. While kubelet runs, any young one may be a starting pod's.
    pub fn with_remedy(&self, finding: Finding, unclaimed: Vec<(String, Duration)>, command: &str) -> Finding {
        let (sure, unsure): (Vec<_>, Vec<_>) =
            unclaimed.into_iter().partition(|(_, age)| !self.kubelet_runs || *age > LONGEST_START);
        let command = format!("`bilgepump doctor --items {} | xargs -r {command}`", finding.code);
        let remedy = match unsure.is_empty() {
            true => format!("Run {command}."),
            false => {
                format!("Stop kubelet, run {command}, and start kubelet. Or wait five minutes, and leave it running.")
            }
        };
        finding.with_items(sure.into_iter().map(|(item, _)| item)).with_remedy(remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_young_is_left_over_only_if_starting_pods_cannot_account_for_it() {
        let minutes = Duration::from_mins;
        let all = [
            vec![("known", minutes(60)), ("old", minutes(6)), ("since", Duration::ZERO)],
            vec![("new", minutes(1)); 30],
        ];
        let all = all.concat();
        let found = |starting| {
            let claims = Claims {
                ids: ["known"].into(),
                listed_at: Instant::now(),
                starting,
                kubelet_runs: true,
                is_confirmed: true,
            };
            claims.unclaimed(&all, |&(id, age)| (id, age)).len()
        };
        assert_eq!([None, Some(25), Some(24)].map(found), [1, 1, 31]);
    }
}
