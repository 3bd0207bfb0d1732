//! Clause 12: a pod that is not proven finished may go if a person has given it up, to get a node under the cap.
//!
//! This says which pods that can be. `gc::policy::give_up` takes no more of them than it must.

use crate::model::{ApiPod, Bytes, Inventory, Origin, Pod};

/// Whether a list is known to stay over the cap even if all `safe` removals are made.
pub fn only_giving_up_helps(inventory: &Inventory, safe: Bytes) -> bool {
    inventory.gap().is_none() && inventory.bytes().less(safe).over_cap()
}

/// A static pod cannot be given up, nor the agent's own, nor one whose records may not all be known.
pub fn can_be_given_up(pod: &Pod, api: &ApiPod) -> bool {
    pod.origin() != Origin::Static && api.own.is_none() && pod.complete
}

/// An annotation that names a sandbox is a rescue's. It is left to that rescue's sweep, which reports what went, and is
/// spent once kubelet has started the pod anew.
pub fn is_given_up(pod: &Pod, api: &ApiPod, unattended: bool) -> bool {
    let names_its_sandbox = |value: &str| pod.sandboxes.last().is_some_and(|newest| newest.id.as_str() == value);
    api.give_up.as_deref().is_some_and(|value| value == "true" || (!unattended && names_its_sandbox(value)))
}
