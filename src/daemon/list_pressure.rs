//! Decides the Node condition `ContainerListPressure`. Tools may replace a node on its word, so it is slow to be true.

use std::time::{Duration, Instant};

use crate::config::Config;
use crate::gc::Pass;
use crate::gc::policy::{Decision, Removal};
use crate::gc::sweep::Sweeper;
use crate::model::{Bytes, CAP, Keep, Percent};

const BEGINS: u64 = Percent(75.0).bytes();
const ENDS: u64 = Percent(70.0).bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(const_into_str)]
pub enum PressureReason {
    ListsHaveRoom,
    CollectionPaused,
    NoProof,
    NothingSafeToRemove,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListPressure {
    pub reason: PressureReason,
    /// What collection will leave of the largest message.
    lasting: u64,
}

impl ListPressure {
    /// What one pass shows, whatever the size. `None` while a sweep works through an incomplete list,
    /// since there is no telling how far it will get.
    pub fn of(Pass { inventory, plan, no_proof, .. }: &Pass, config: &Config, sweeper: &Sweeper) -> Option<Self> {
        if !config.collects() {
            return Some(Self {
                reason: PressureReason::CollectionPaused,
                lasting: plan.messages(inventory.bytes()).largest(),
            });
        }
        let is_doubtful = |removal: &Removal| sweeper.has_failed(&removal.pod().uid);
        if inventory.gap().is_some() && !plan.removals.iter().all(is_doubtful) {
            return None;
        }
        let soon_gone: Bytes = plan.with(Decision::Keep(Keep::MinAge)).map(|verdict| verdict.pod.bytes()).sum();
        let stuck: Bytes = plan.removals.iter().filter(|it| is_doubtful(it)).map(Removal::bytes).sum();
        let reason = if no_proof.is_some() { PressureReason::NoProof } else { PressureReason::NothingSafeToRemove };
        Some(Self { reason, lasting: plan.messages((plan.after + stuck).less(soon_gone)).largest() })
    }

    pub fn holds(self) -> bool {
        self.reason != PressureReason::ListsHaveRoom
    }

    pub fn message(self) -> String {
        let why = match self.reason {
            PressureReason::ListsHaveRoom => return "Collection is keeping kubelet's lists clear of their cap.".into(),
            PressureReason::CollectionPaused => "bilgepump is in a dry run, or turned off",
            PressureReason::NoProof => "no pod can be proven finished",
            PressureReason::NothingSafeToRemove => "the pods in it are live, kept, or cannot be removed",
        };
        let percent = self.lasting.saturating_mul(100) / CAP;
        format!("A list stays at {percent}% of kubelet's 16 MiB cap, because {why}. See `bilgepump status`.")
    }
}

#[derive(Default)]
pub struct PressureState {
    near_since: Option<Instant>,
    condition: Option<ListPressure>,
}

impl PressureState {
    /// `None` until it is known, so that a restart does not clear a condition that is true.
    pub fn next(&mut self, seen: Option<ListPressure>, delay: Duration, now: Instant) -> Option<ListPressure> {
        let Some(seen) = seen else {
            self.near_since = None;
            return self.condition;
        };
        let holds = self.condition.is_some_and(ListPressure::holds);
        if seen.lasting <= if holds { ENDS } else { BEGINS } {
            self.near_since = None;
            self.condition = Some(ListPressure { reason: PressureReason::ListsHaveRoom, ..seen });
        } else if holds || now.duration_since(*self.near_since.get_or_insert(now)) >= delay {
            self.condition = Some(seen);
        }
        self.condition
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_becomes_true_only_after_the_delay_and_false_only_well_under_the_threshold() {
        let (start, mut state) = (Instant::now(), PressureState::default());
        // The second of each pass, the share of the cap that will last, and the condition after it.
        for (second, percent, expected) in [
            (0, 110, None),
            (60, 40, Some(false)),
            (70, 80, Some(false)),
            (180, 74, Some(false)),
            (200, 80, Some(false)),
            (319, 80, Some(false)),
            (320, 80, Some(true)),
            (330, 72, Some(true)),
            (340, 69, Some(false)),
        ] {
            let seen = ListPressure { reason: PressureReason::NoProof, lasting: CAP * percent / 100 };
            let condition = state.next(Some(seen), Duration::from_mins(2), start + Duration::from_secs(second));
            assert_eq!(condition.map(ListPressure::holds), expected, "at {second} s");
        }
    }
}
