//! What to say when safe removals are not enough.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use bilgepump_common::give_up::{Holder, Outlook, Stage, needed};
use serde::Serialize;
use strum::VariantArray;

use super::plan::Plan;
use super::verdict::{Decision, Verdict};
use crate::contract::Evidence;
use crate::model::{Bytes, CAP, Inventory, Keep, List, Now, PodRef};
use crate::text::{count, size};

const PODS_NAMED: usize = 5;
/// Time enough to pull an image and run init containers. A pod that takes longer may be stuck.
const TIME_TO_START: Duration = Duration::from_mins(5);
const GIVE_UP: &str = "Some pods have to leave this node. `kubectl bilgepump rescue NODE --give-up` chooses them, and \
                       says what each costs its owner. On the node, `bilgepump sweep --give-up NAMESPACE/POD` finishes \
                       with one that you have deleted.";

#[derive(Clone, Debug, Serialize)]
pub struct Shortfall {
    pub list: List,
    /// The list's size after every planned removal.
    pub bytes: u64,
    #[serde(skip)]
    over_cap: bool,
    /// Largest first.
    pub kept: Vec<Group>,
    pub largest_pods: Vec<LargePod>,
    /// Set if the list stays over the cap, and giving pods up would get it under.
    pub last_resort: Option<&'static str>,
    /// The fewest pods whose removal would get the node under the cap, those that are deleted first.
    pub give_up: Vec<PodToGiveUp>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PodToGiveUp {
    pub namespace: String,
    pub pod: String,
    pub uid: String,
    /// Its newest.
    pub sandbox: Option<String>,
    pub bytes: u64,
    pub stage: Stage,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub reason: Keep,
    pub pods: usize,
    pub bytes: u64,
    pub remedy: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub struct LargePod {
    #[serde(flatten)]
    pub pod: PodRef,
    pub bytes: u64,
    pub reason: Keep,
}

impl Shortfall {
    /// A list falls short if it stays over the cap, or would stay over the high watermark even
    /// after the pods that are only too young, or only passing through, have gone. An incomplete
    /// inventory shows some pods and not others, so no pod is blamed on the strength of it.
    pub fn of(
        plan: &Plan,
        outlook: &Outlook,
        inventory: &Inventory,
        Evidence { gc, now, .. }: &Evidence,
    ) -> Option<Self> {
        if inventory.gap().is_some() {
            return None;
        }
        let (over_cap, messages) = (plan.stays_over_the_cap(), plan.messages(plan.after));
        // Over the cap kubelet is stuck, and no pod moves on.
        let passing = |verdict: &&Verdict| !over_cap && is_passing(verdict, *now);
        let passing_bytes: Bytes = plan.verdicts.iter().filter(passing).map(|verdict| verdict.pod.bytes()).sum();
        let least = inventory.bytes().less(plan.reclaimable).less(passing_bytes);
        let short = |list: &List| {
            messages[*list] > CAP || least[*list] > plan.watermark(gc.high_watermark, *list).min(plan.critical(*list))
        };
        let list = List::VARIANTS.iter().copied().filter(short).max_by_key(|&list| messages[list])?;

        let mut holders: Vec<(&PodRef, u64, Keep)> = plan
            .verdicts
            .iter()
            .filter(|verdict| !passing(verdict))
            .filter_map(|Verdict { pod, decision, .. }| match *decision {
                Decision::Keep(reason) => Some((&*pod.name, pod.bytes()[list], reason)),
                Decision::Remove(_) => None,
            })
            .collect();
        let group = |&reason: &Keep| {
            let sizes = holders.iter().filter(|&&(.., why)| why == reason).map(|&(_, bytes, _)| bytes);
            let remedy = if over_cap { reason.advice_over_the_cap() } else { reason.advice() };
            Group { reason, pods: sizes.clone().count(), bytes: sizes.sum(), remedy }
        };
        let mut kept: Vec<Group> = Keep::VARIANTS.iter().map(group).filter(|group| group.bytes > 0).collect();
        kept.sort_by_key(|group| Reverse(group.bytes));
        holders.sort_unstable_by_key(|&(pod, bytes, _)| (Reverse(bytes), &pod.uid));
        let largest = holders.into_iter().take(PODS_NAMED);
        let largest_pods = largest.map(|(pod, bytes, reason)| LargePod { pod: pod.clone(), bytes, reason }).collect();
        let give_up = if over_cap { fewest(outlook, list) } else { Vec::new() };
        let last_resort = (!give_up.is_empty()).then_some(GIVE_UP);
        Some(Self { list, bytes: plan.after[list], over_cap, kept, largest_pods, last_resort, give_up })
    }
}

/// The agent knows nothing of their owners, so it goes by their records alone.
fn fewest(outlook: &Outlook, list: List) -> Vec<PodToGiveUp> {
    let pods = outlook.pods.iter().filter(|pod| pod.is_deleted || !pod.has_keep_rule).collect();
    let name = |Holder { namespace, pod, uid, sandbox, holds, stage, .. }| PodToGiveUp {
        namespace,
        pod,
        uid,
        sandbox,
        bytes: holds[list],
        stage,
    };
    needed(pods, |pod: &&Holder| pod.holds, outlook.left).into_iter().flatten().cloned().map(name).collect()
}

/// Whether a pod is new, and kubelet is only busy starting it or finishing with it.
fn is_passing(Verdict { pod, decision, .. }: &Verdict, now: Now) -> bool {
    let age = pod.sandboxes.first().and_then(|sandbox| sandbox.created_at.age(now));
    matches!(decision, Decision::Keep(Keep::NotFinished | Keep::ExitUnreported | Keep::SandboxReady))
        && age.is_some_and(|age| age < TIME_TO_START)
}

/// One line, or with `{:#}` a line for each group.
impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if f.alternate() { "\n  " } else { " " };
        let (goal, side) = match (self.over_cap, self.bytes > CAP) {
            (true, _) => ("", "over"),
            (false, false) => (" to get below gc.high_watermark", "which is under"),
            (false, true) => (" to get below gc.high_watermark", "in batches that are under"),
        };
        let (list, bytes, cap) = (self.list, size(self.bytes), size(CAP));
        write!(f, "Safe removals are not enough{goal}: the list of {list} stays at {bytes}, {side} the cap of {cap}.")?;
        for group in self.kept.iter().take(3) {
            write!(
                f,
                "{gap}{} in {} ({}): {}.",
                size(group.bytes),
                count(group.pods, "pod"),
                group.reason,
                group.remedy
            )?;
        }
        let named = self.largest_pods.iter().map(|h| format!("{} ({}, {})", h.pod, size(h.bytes), h.reason));
        write!(f, "{gap}Largest: {}.", named.collect::<Vec<_>>().join(", "))?;
        self.last_resort.map_or(Ok(()), |advice| write!(f, "{gap}{advice}"))
    }
}
