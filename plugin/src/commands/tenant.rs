//! What someone can do who lacks an operator's rights.

use super::subject::Subject;
use crate::output::say;

/// `command` is the one that was refused.
pub fn advise(command: &str, subject: &Subject) {
    let (namespace, it) = (&subject.namespace, subject.arguments());
    say("Only an operator may ask a node's agent. As a tenant, you can:");
    for advice in [
        format!("see how each container ended, since the Pod objects stay: kubectl describe pods -n {namespace}"),
        format!("see what went early: kubectl get events -n {namespace} --field-selector reason=PodsCollectedEarly"),
        format!("keep what has not been collected yet: kubectl bilgepump keep {it} --for 3d"),
        format!("ask an operator, before the pod is deleted, to run: kubectl bilgepump {command} {it}"),
    ] {
        say(&format!("- {advice}"));
    }
}
