//! Live pods that cannot restart, because their records are out of order, as after a step of the clock.
//!
//! Kubelet takes the record with the latest time for the last attempt, and names the next after it. If a higher
//! attempt has an earlier time, that name is taken, and the runtime answers `is reserved for`.

use std::collections::BTreeMap;

use crate::doctor::finding::{Code, Finding};
use crate::model::{ApiPods, ContainerState, Inventory, Phase, Pod, Reported, SandboxState};

const PODS_NAMED: usize = 10;

struct Attempt<'a> {
    id: &'a str,
    number: u32,
    created_at: Reported,
    is_dead: bool,
}

pub fn check(inventory: &Inventory, api: Option<&ApiPods>) -> Vec<Finding> {
    let is_live = |pod: &&Pod| match api.and_then(|api| api.get(&pod.name.uid)) {
        Some(api) => api.phase == Phase::Unfinished,
        None => pod.has_ready_sandbox(),
    };
    inventory.pods.values().map(AsRef::as_ref).filter(is_live).flat_map(of_pod).take(PODS_NAMED).collect()
}

fn of_pod(pod: &Pod) -> Vec<Finding> {
    // The sandboxes have no name.
    let mut by_name = BTreeMap::<Option<&str>, Vec<Attempt<'_>>>::new();
    for it in &pod.containers {
        let is_dead = it.state == ContainerState::Exited;
        let attempt = Attempt { id: it.id.as_str(), number: it.attempt, created_at: it.created_at, is_dead };
        by_name.entry(Some(&it.name)).or_default().push(attempt);
    }
    for it in &pod.sandboxes {
        let is_dead = it.state == SandboxState::NotReady;
        let attempt = Attempt { id: it.id.as_str(), number: it.attempt, created_at: it.created_at, is_dead };
        by_name.entry(None).or_default().push(attempt);
    }
    let finding = |(name, attempts): (Option<&str>, Vec<Attempt<'_>>)| {
        let latest = attempts.iter().max_by_key(|it| (it.created_at, it.number)).filter(|it| it.is_dead)?;
        let holder = attempts.iter().find(|it| Some(it.number) == latest.number.checked_add(1))?;
        let highest = attempts.iter().max_by_key(|it| it.number)?;
        let finding = Code::NameReserved.because(format!(
            "attempt {} of {}, {}, is dated after attempt {}, so kubelet asks for a name that is reserved for {}",
            latest.number,
            name.map_or("its sandbox".to_owned(), |name| format!("container {name}")),
            latest.id,
            holder.number,
            holder.id,
        ));
        let misdated = attempts.iter().filter(|it| it.is_dead && it.created_at > highest.created_at);
        Some(match name {
            Some(_) => finding.with_items(misdated.map(|it| it.id)),
            None => finding
                .with_remedy("Delete the pod. Removing that sandbox would make its finished containers run again."),
        })
    };
    by_name.into_iter().filter_map(finding).map(|finding| finding.about(&pod.name.to_string())).collect()
}
