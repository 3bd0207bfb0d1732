//! Finished pods' writable layers, which stay on the runtime's disk for as long as their containers' records do.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::clock;
use crate::config::{Config, ProofMode};
use crate::contract::{Decider, pod_retention};
use crate::cri::Runtime;
use crate::doctor::deadline::Deadline;
use crate::doctor::finding::{Code, Finding, percent};
use crate::doctor::headroom::has_finished;
use crate::host::pod_log::disk_of;
use crate::model::{ApiPod, ApiPods, Inventory, Pod, Space, runs_of};
use crate::node::in_a_pod;
use crate::text::{age, count, size};

/// By default kubelet evicts here, and begins to delete images. It stops at `ROOMY`.
const FULL: u64 = 85;
const ROOMY: u64 = 80;
/// Less than this share of the disk is not why it is full.
const WORTH_NAMING: u64 = 2;
const OWNERS_NAMED: usize = 3;

struct DeadPod<'a> {
    pod: &'a Pod,
    api: Option<&'a ApiPod>,
    /// In bytes or in inodes, whichever the disk is shorter of.
    held: u64,
}

pub async fn check<'a>(
    runtime: &Runtime,
    inventory: &'a Inventory,
    api: Option<&'a ApiPods>,
    config: &Config,
    deadline: Deadline,
) -> Result<Finding> {
    // A pod's own root is a writable layer.
    let folder = if in_a_pod() { "/".into() } else { runtime.storage().await?.layers };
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
    let measure = |pod: &'a Pod| {
        let held = pod
            .containers
            .iter()
            .filter_map(|it| layers.get(&it.id))
            .map(|&it| amount(it))
            .reduce(u64::saturating_add)?;
        Some(DeadPod { pod, api: api.and_then(|api| api.get(&pod.name.uid)).map(AsRef::as_ref), held })
    };
    let pods = Vec::from_iter(finished.into_iter().filter_map(|pod| measure(pod)));
    ensure!(!pods.is_empty(), "{state}, and the runtime gives no size for an exited container's layer");
    let held = pods.iter().map(|pod| pod.held).fold(0, u64::saturating_add);
    let evidence =
        format!("{state}, and the dead containers of {} hold {}", count(pods.len(), "finished pod"), show(held));
    if percent(held, whole) < WORTH_NAMING {
        return Ok(Code::WritableLayersOk.because(evidence));
    }
    let owners = Vec::from_iter(largest_owners(&pods).map(|(owner, held)| format!("{owner} ({})", show(held))));
    let evidence = format!("{evidence}, {}% of it; the most is of {}", percent(held, whole), owners.join(", "));
    let remedy = remedy(pods, used.saturating_sub(whole / 100 * ROOMY), whole, config);
    Ok(Code::WritableLayersFillDisk.because(evidence).with_remedy(remedy))
}

fn largest_owners(pods: &[DeadPod<'_>]) -> impl Iterator<Item = (String, u64)> {
    let mut owners = HashMap::<String, u64>::new();
    for &DeadPod { pod, api, held } in pods {
        let run = runs_of(pod, api).into_iter().next().map(|run| format!("{run} in {}", pod.name.namespace));
        *owners.entry(run.unwrap_or_else(|| pod.name.to_string())).or_default() += held;
    }
    let mut owners = Vec::from_iter(owners);
    owners.sort_by_key(|(owner, held)| (Reverse(*held), owner.clone()));
    owners.into_iter().take(OWNERS_NAMED)
}

/// A sweep costs every older pod its log, so it is advised only for what `--retention` can reach.
fn remedy(mut pods: Vec<DeadPod<'_>>, needed: u64, whole: u64, config: &Config) -> String {
    const PREVENTION: &str = "To prevent this, have pods write to an emptyDir.";
    pods.retain(|it| matches!(pod_retention(it.pod, it.api, false, &config.gc).decider, Decider::Retention));
    let held = pods.iter().map(|pod| pod.held).fold(0, u64::saturating_add);
    if percent(held, whole) < WORTH_NAMING {
        return format!(
            "A rule or an annotation gives those pods their retention, so shorten it or delete them. {PREVENTION}"
        );
    }
    // Without the API server's word, a pod that has just died may be about to restart.
    let least = if config.gc.proof == ProofMode::Api { Duration::ZERO } else { config.gc.min_age };
    // The last tenth is most often spread over many pods that hold next to nothing.
    let retention = retention_that_frees(&pods, needed.min(held / 10 * 9));
    let retention = age(retention.unwrap_or(config.gc.min_age).max(least));
    let failed =
        config.gc.failed_retention.map(|_| format!(" --set gc.failed_retention={retention}")).unwrap_or_default();
    let rest = if held < needed { " That frees only a part. The rest is in kept pods, images or volumes." } else { "" };
    format!(
        "Run `{} --retention {retention}{failed}`, which ends `kubectl logs` for the pods that ended longer ago.{rest} {PREVENTION}",
        config.sweep_command()
    )
}

/// The longest that frees `needed`, as far as the API server tells when the pods ended.
fn retention_that_frees(pods: &[DeadPod<'_>], mut needed: u64) -> Option<Duration> {
    let mut pods = Vec::from_iter(pods.iter().filter_map(|it| Some((it.api?.finished_at.age(clock::now())?, it.held))));
    pods.sort_by_key(|&(age, _)| Reverse(age));
    let (age, _) = pods.into_iter().find(|&(_, held)| {
        needed = needed.saturating_sub(held);
        needed == 0
    })?;
    // The API rounds an exit's time down to the second.
    Some(age.saturating_sub(Duration::from_secs(1)))
}
