//! Clause 9: how long the settings and a pod's own annotation say to keep it, and how far pressure may shorten that.

use std::time::Duration;

use super::proof::Proof;
use crate::config::{Gc, Rule};
use crate::model::{ApiPod, DefaultRetention, Now, Pod, Retention};

/// What gives a pod its retention.
#[derive(Clone, Copy, Debug)]
pub enum Decider<'a> {
    Rule(&'a Rule),
    Retention,
    FailedRetention,
    Annotation,
    /// The annotation asks for more than this allows, or cannot be read.
    MaxPodRetention,
}

#[derive(Clone, Copy, Debug)]
pub struct PodRetention<'a> {
    pub length: Retention,
    pub decider: Decider<'a>,
    /// Whether it has been singled out to stay, which puts it last in its namespace when pods go early.
    pub goes_last: bool,
    /// How long it stays while it is among its namespace's newest. Only `auto` makes that more than its `length`.
    pub as_newest: Retention,
}

impl PodRetention<'_> {
    pub fn is_keep_rule(self) -> bool {
        matches!(self.decider, Decider::Rule(rule) if rule.keep)
    }
}

/// The youngest that a pod may go, however near the cap a list is. Without the API server's word, a pod that has just
/// died may be about to restart.
pub fn least_min_age(proof: &Proof, gc: &Gc, now: Now) -> Duration {
    if proof.api_pods(now).is_some() { Duration::ZERO } else { gc.min_age }
}

/// Any keep rule wins. Then comes the pod's annotation, then the first rule that matches, then the default.
pub fn pod_retention<'a>(pod: &Pod, api: Option<&ApiPod>, failed: bool, gc: &'a Gc) -> PodRetention<'a> {
    let labels = api.map(|api| &api.labels).or(pod.sandboxes.last().map(|sandbox| &sandbox.labels));
    let rules = || gc.rules.iter().filter(|rule| rule.might_match(&pod.name.namespace, labels));
    if let Some(rule) = rules().find(|rule| rule.keep) {
        return PodRetention {
            length: Retention::Never,
            decider: Decider::Rule(rule),
            goes_last: true,
            as_newest: Retention::Never,
        };
    }

    let default = match gc.failed_retention.filter(|_| failed) {
        Some(length) => (length, Decider::FailedRetention),
        None => (gc.retention.length(), Decider::Retention),
    };
    let by_settings = by_rules(rules(), labels.is_some(), failed, default);
    let asked = api.and_then(|api| api.retention).filter(|_| gc.max_pod_retention > Retention::ZERO);
    // Asking for too much never leaves a pod with less than if it had not asked.
    let most = longer(by_settings, (gc.max_pod_retention, Decider::MaxPodRetention));
    let at_least = api.is_some_and(|api| api.retention_is_at_least);
    let (length, decider) = match asked {
        None => by_settings,
        Some(asked) if at_least && asked < by_settings.0 => by_settings,
        Some(asked) if asked <= most.0 => (asked, Decider::Annotation),
        Some(_) => most,
    };
    let goes_last = length > default.0 || (asked.is_some() && (at_least || default.0 == Retention::Never));
    let is_auto = gc.retention == DefaultRetention::Auto
        && matches!(default.1, Decider::Retention)
        && rules().all(|rule| labels.is_none() && rule.selector.is_some());
    // A retention that somebody has written down is exact, unless it is asked for as the least.
    let as_newest = if is_auto { asked.filter(|_| !at_least).unwrap_or(Retention::Never) } else { length };
    PodRetention { length, decider, goes_last, as_newest }
}

type Decided<'a> = (Retention, Decider<'a>);

/// Without labels it is unknown which rule matches first, so the pod gets the longest that it could have.
fn by_rules<'a>(
    rules: impl Iterator<Item = &'a Rule>,
    has_labels: bool,
    failed: bool,
    default: Decided<'a>,
) -> Decided<'a> {
    let mut longest = None;
    for rule in rules {
        let length = rule.failed_retention.filter(|_| failed).or(rule.retention).unwrap_or(Retention::Never);
        let own = (length, Decider::Rule(rule));
        let so_far = longest.map_or(own, |longest| longer(longest, own));
        if has_labels || rule.selector.is_none() {
            return so_far;
        }
        longest = Some(so_far);
    }
    longest.map_or(default, |longest| longer(longest, default))
}

fn longer<'a>(first: Decided<'a>, second: Decided<'a>) -> Decided<'a> {
    if second.0 > first.0 { second } else { first }
}
