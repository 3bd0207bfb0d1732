//! Which of the chosen removals cannot wait, and how fast each goes.

use std::cmp::Reverse;

use super::removal::Pace;
use super::removals::Removals;
use crate::model::{Bytes, List, PerList, Percent};

/// Past this a list is about to reach the cap: speed comes first, and `min_age` gives way to API proof.
pub const CRITICAL: u64 = Percent(90.0).bytes();

/// In steps of a fifth or so, within which removals count as equals.
pub fn yield_per_call(bytes: u64, calls: usize) -> i64 {
    ((bytes as f64 / calls as f64).log2() * 4.0) as i64
}

/// A backlog of thin pods can take minutes, and the removals that keep a list off the cap must not
/// wait behind it. Those that get the lists under the cap are first already.
pub fn put_urgent_removals_first(removals: &mut Removals, mut bytes: Bytes, expected: Bytes) {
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
        removals.sort_after(rescue, |removal| Reverse(yield_per_call(removal.bytes()[list], removal.calls())));
    }
}

/// `bytes` are the lists' sizes with all that is expected.
pub fn set_paces(removals: &mut Removals, mut bytes: Bytes, pressed: PerList<bool>) {
    removals.set_paces(|removal| {
        let pace = match bytes.largest() > CRITICAL {
            true => Pace::Urgent,
            false if pressed.containers || pressed.sandboxes => Pace::Brisk,
            false => Pace::Gentle,
        };
        bytes = bytes.less(removal.bytes());
        pace
    });
}
