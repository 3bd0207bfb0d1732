//! Which of the chosen removals cannot wait, and how fast each goes.

use std::cmp::Reverse;

use super::removal::{Pace, Removal};
use crate::contract::Removable;
use crate::model::{Bytes, CAP, CRITICAL, List, PerList};

/// What it frees of a list for each call to the runtime, in steps of a fifth or so, within which removals are equals.
pub fn yield_per_call(removable: &Removable, list: List) -> i64 {
    // A sandbox is stopped and removed. A superseded one is also listed, to see that it is empty.
    let (records, per_sandbox) = (removable.records(), if removable.finished().is_some() { 2 } else { 3 });
    // A pod's sandboxes can wait while the list of containers comes down.
    let sandboxes = if list == List::Sandboxes { records.sandboxes.len() } else { 0 };
    let calls = (records.containers.len() + per_sandbox * sandboxes).max(1);
    ((records.bytes()[list] as f64 / calls as f64).log2() * 4.0) as i64
}

/// A backlog of thin pods can take minutes, and the removals that keep a list off the cap must not
/// wait behind it. Those that get the lists under the cap are first already.
pub fn put_urgent_removals_first(removals: &mut [Removal], mut bytes: Bytes, expected: Bytes) {
    let mut rescue = 0;
    for removal in removals.iter() {
        if !bytes.over_cap() {
            break;
        }
        (bytes, rescue) = (bytes.less(removal.bytes()), rescue + 1);
    }
    let soon = bytes + expected;
    if soon.largest() > CRITICAL {
        let list = if soon.containers > soon.sandboxes { List::Containers } else { List::Sandboxes };
        removals[rescue..].sort_by_cached_key(|removal| Reverse(yield_per_call(&removal.removable, list)));
    }
}

/// `bytes` are the largest messages, with all that is expected.
pub fn set_paces(removals: &mut [Removal], mut bytes: Bytes, pressed: PerList<bool>) {
    for removal in removals {
        removal.pace = match bytes.largest() > CRITICAL {
            true => Pace::Urgent,
            false if pressed.containers || pressed.sandboxes => Pace::Brisk,
            false => Pace::Gentle,
        };
        bytes = bytes.less(removal.bytes());
    }
}

/// While it is the list of containers that keeps kubelet from listing, no call is spent on a finished pod's sandboxes.
/// Stopping one takes the CNI, which may be slow or hang.
pub fn put_off_sandboxes(removals: &mut [Removal], mut bytes: Bytes) {
    if bytes.containers <= CAP {
        return;
    }
    for removal in removals {
        let frees = removal.bytes();
        removal.containers_only = removal.removable.finished().is_some()
            && frees.containers > 0
            && frees.sandboxes > 0
            && bytes.containers > CRITICAL
            && bytes.sandboxes <= bytes.containers.min(CAP);
        bytes = bytes.less(if removal.containers_only { Bytes { sandboxes: 0, ..frees } } else { frees });
    }
}
