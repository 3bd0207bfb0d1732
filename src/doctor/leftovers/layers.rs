//! Finished pods' writable layers, which stay on the runtime's disk for as long as their containers' records do.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::clock;
use crate::config::{Config, ProofMode};
use crate::cri::Runtime;
use crate::doctor::deadline::Deadline;
use crate::doctor::finding::{Code, Finding, percent};
use crate::doctor::headroom::has_finished;
use crate::host::pod_log::disk_of;
use crate::model::{ApiPods, Inventory, Pod, Space, runs_of};
use crate::node::in_a_pod;
use crate::text::{age, count, size};

/// By default kubelet evicts here, and begins to delete images. It stops at `ROOMY`.
const FULL: u64 = 85;
const ROOMY: u64 = 80;
/// Less than this share of the disk is not why it is full.
const WORTH_NAMING: u64 = 2;
const OWNERS_NAMED: usize = 3;

pub async fn check(
    runtime: &Runtime,
    inventory: &Inventory,
    api: Option<&ApiPods>,
    config: &Config,
    deadline: Deadline,
) -> Result<Finding> {
    // A pod's own root is a writable layer.
    let folder = if in_a_pod() { "/".into() } else { runtime.image_folder().await? };
    let disk = deadline.bound_blocking(move || Ok(disk_of(&folder)?)).await?;
    let used = disk.size.less(disk.free);
    let by_inodes = percent(used.inodes, disk.size.inodes) > percent(used.bytes, disk.size.bytes);
    let amount = |space: Space| if by_inodes { space.inodes } else { space.bytes };
    let show = |amount: u64| if by_inodes { count(amount as usize, "inode") } else { size(amount) };
    let (used, whole) = (amount(used), amount(disk.size));
    let state = format!("the runtime's disk is {}% full", percent(used, whole));
    let finished =
        Vec::from_iter(inventory.pods.values().filter(|pod| has_finished(pod, api) && !pod.containers.is_empty()));
    if percent(used, whole) < FULL || finished.is_empty() {
        return Ok(Code::WritableLayersOk.because(state));
    }

    let layers = runtime.writable_layers().await?;
    let of = |pod: &Pod| {
        pod.containers.iter().filter_map(|it| layers.get(&it.id)).map(|&it| amount(it)).reduce(u64::saturating_add)
    };
    let pods = Vec::from_iter(finished.iter().filter_map(|pod| Some((&***pod, of(pod)?))));
    ensure!(!pods.is_empty(), "{state}, and the runtime gives no size for an exited container's layer");
    let held = pods.iter().map(|&(_, held)| held).fold(0, u64::saturating_add);
    let evidence =
        format!("{state}, and the dead containers of {} hold {}", count(pods.len(), "finished pod"), show(held));
    if percent(held, whole) < WORTH_NAMING {
        return Ok(Code::WritableLayersOk.because(evidence));
    }

    let mut owners = HashMap::<String, u64>::new();
    for &(pod, held) in &pods {
        let run = runs_of(pod, api.and_then(|api| api.get(&pod.name.uid)).map(AsRef::as_ref)).into_iter().next();
        *owners
            .entry(run.map_or(pod.name.to_string(), |run| format!("{run} in {}", pod.name.namespace)))
            .or_default() += held;
    }
    let mut owners = Vec::from_iter(owners);
    owners.sort_by_key(|(owner, held)| (Reverse(*held), owner.clone()));
    let named =
        Vec::from_iter(owners.iter().take(OWNERS_NAMED).map(|(owner, held)| format!("{owner} ({})", show(*held))));
    let needed = used.saturating_sub(whole / 100 * ROOMY);
    let rest = if held < needed { " That frees only a part; look for the rest in images and volumes." } else { "" };
    // Without the API server's word, a pod that has just died may be about to restart.
    let least = if config.gc.proof == ProofMode::Api { Duration::ZERO } else { config.gc.min_age };
    // The last tenth is most often spread over many pods that hold next to nothing.
    let retention = retention_that_frees(&pods, api, needed.min(held / 10 * 9));
    let retention = age(retention.unwrap_or(config.gc.min_age).max(least));
    let failed =
        config.gc.failed_retention.map(|_| format!(" --set gc.failed_retention={retention}")).unwrap_or_default();
    let evidence = format!("{evidence}, {}% of it; the most is of {}", percent(held, whole), named.join(", "));
    Ok(Code::WritableLayersFillDisk.because(evidence).with_remedy(format!(
        "Run `{} --retention {retention}{failed}`, which ends `kubectl logs` for the pods that ended before that. One \
         that a rule or its annotation keeps has to be deleted. To prevent this, have pods write to an emptyDir.{rest}",
        config.sweep_command()
    )))
}

/// The longest that frees `needed`, as far as the API server tells when the pods ended.
fn retention_that_frees(pods: &[(&Pod, u64)], api: Option<&ApiPods>, mut needed: u64) -> Option<Duration> {
    let dated = |&(pod, held): &(&Pod, u64)| Some((api?.get(&pod.name.uid)?.finished_at.age(clock::now())?, held));
    let mut pods = Vec::from_iter(pods.iter().filter_map(dated));
    pods.sort_by_key(|&(age, _)| Reverse(age));
    let (age, _) = pods.into_iter().find(|&(_, held)| {
        needed = needed.saturating_sub(held);
        needed == 0
    })?;
    // The API rounds an exit's time down to the second.
    Some(age.saturating_sub(Duration::from_secs(1)))
}
