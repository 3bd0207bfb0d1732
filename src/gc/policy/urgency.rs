//! Which of the chosen removals cannot wait, and how fast each goes.

use std::cmp::Reverse;

use super::removal::{Pace, Removal};
use crate::contract::Removable;
use crate::model::{Bytes, List, PerList, Percent};

/// Past this a list is about to reach the cap: speed comes first, and `min_age` gives way to API proof.
pub const CRITICAL: u64 = Percent(90.0).bytes();

/// What it frees of a list for each call to the runtime, in steps of a fifth or so, within which removals are equals.
pub fn yield_per_call(removable: &Removable, list: List) -> i64 {
    // A sandbox is stopped and removed. A superseded one is also listed, to see that it is empty.
    let (records, per_sandbox) = (removable.records(), if removable.finished().is_some() { 2 } else { 3 });
    let calls = records.containers.len() + per_sandbox * records.sandboxes.len();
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

/// `bytes` are the lists' sizes with all that is expected.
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
