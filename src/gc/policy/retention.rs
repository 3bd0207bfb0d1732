//! How long the settings and a pod's own annotation say to keep it, and which of them decides.

use std::time::Duration;

use jiff::Timestamp;

use crate::config::{Gc, Rule};
use crate::model::{ApiPod, Pod, Retention};

/// What gives a pod its retention. A number is a position in [`Gc::rules`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decider {
    KeepRule(u32),
    Rule(u32),
    Retention,
    FailedRetention,
    Annotation,
    /// The annotation asks for more than this allows, or cannot be read.
    MaxPodRetention,
}

#[derive(Clone, Copy, Debug)]
pub struct PodRetention {
    pub length: Retention,
    pub decider: Decider,
    /// Whether it has been singled out to stay, which puts it last in its namespace when pods go early.
    pub goes_last: bool,
}

impl PodRetention {
    /// When it ends, to the second, for a pod that is this old `now`.
    pub fn due_at(self, age: Duration, now: Timestamp) -> Option<Timestamp> {
        let Retention::For(length) = self.length else { return None };
        now.checked_sub(age).ok()?.checked_add(length).ok()?.round(jiff::Unit::Second).ok()
    }

    pub fn is_keep_rule(self) -> bool {
        matches!(self.decider, Decider::KeepRule(_))
    }
}

/// Any keep rule wins. Then comes the pod's annotation, then the first rule that matches, then the default.
pub fn pod_retention(pod: Pod<'_>, api: Option<&ApiPod>, failed: bool, gc: &Gc) -> PodRetention {
    let labels = api.map(|api| &api.labels).or(pod.sandboxes.last().map(|sandbox| &sandbox.labels));
    let rules = || (0..).zip(&gc.rules).filter(|(_, rule)| rule.might_match(&pod.name.namespace, labels));
    if let Some((position, _)) = rules().find(|(_, rule)| rule.keep) {
        return PodRetention { length: Retention::Never, decider: Decider::KeepRule(position), goes_last: true };
    }

    let default = match gc.failed_retention.filter(|_| failed) {
        Some(length) => (length, Decider::FailedRetention),
        None => (gc.retention, Decider::Retention),
    };
    let by_settings = by_rules(rules(), labels.is_some(), failed, default);
    let asked =
        api.and_then(|api| api.retention.as_deref().copied()).filter(|_| gc.max_pod_retention > Retention::ZERO);
    // Asking for too much never leaves a pod with less than if it had not asked.
    let most = longer(by_settings, (gc.max_pod_retention, Decider::MaxPodRetention));
    let (length, decider) = match asked {
        None => by_settings,
        Some(asked) if asked <= most.0 => (asked, Decider::Annotation),
        Some(_) => most,
    };
    let goes_last = length > default.0 || (asked.is_some() && default.0 == Retention::Never);
    PodRetention { length, decider, goes_last }
}

type Decided = (Retention, Decider);

/// Without labels it is unknown which rule matches first, so the pod gets the longest that it could have.
fn by_rules<'a>(
    rules: impl Iterator<Item = (u32, &'a Rule)>,
    has_labels: bool,
    failed: bool,
    default: Decided,
) -> Decided {
    let mut longest = None;
    for (position, rule) in rules {
        let length = rule.failed_retention.filter(|_| failed).or(rule.retention).unwrap_or(Retention::Never);
        let own = (length, Decider::Rule(position));
        let so_far = longest.map_or(own, |longest| longer(longest, own));
        if has_labels || rule.selector.is_none() {
            return so_far;
        }
        longest = Some(so_far);
    }
    longest.map_or(default, |longest| longer(longest, default))
}

fn longer(first: Decided, second: Decided) -> Decided {
    if second.0 > first.0 { second } else { first }
}
