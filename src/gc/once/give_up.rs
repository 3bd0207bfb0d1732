//! Finishes the deletions that a person has named, and stays until kubelet has heard of them.
//!
//! A waking kubelet first acts on what it knew before. So it may start such a pod again, and sink again. Each time that
//! it wakes it also reads more of the API, so it is enough to remove what comes back.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bilgepump_common::give_up::Stage;

use super::cut_short::CutShort;
use super::rounds::Rounds;
use crate::contract::{can_be_given_up, give_up, is_deleted};
use crate::gc::Pass;
use crate::gc::policy::{Decision, Pace, Reason, Removal, stage};
use crate::model::{CRITICAL, Keep, PodUid};
use crate::node::KubeletListing;
use crate::text::printable;

/// How often pods may come back. On a real node they do so once or twice.
const MOST_RETURNS: u32 = 8;
/// For how long after its last removal it stays.
const PATIENCE: Duration = Duration::from_mins(3);
/// Nothing shows that kubelet has heard of a pod that is gone from the API, except that it does not come back.
const QUIET: Duration = Duration::from_secs(20);
/// How long kubelet gets to report the pods that have exited unseen, whose removal takes a list well clear of the cap.
const REPORTING: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_secs(1);

/// Each of `names` is a UID, or a `NAMESPACE/POD`. Of several pods that have had a name, it means those that are deleted.
pub fn find(names: &[String], pass: &Pass) -> Result<HashSet<PodUid>> {
    let (mut found, evidence) = (HashSet::new(), &pass.evidence);
    let no_proof = pass.no_proof.as_deref().unwrap_or("gc.proof is runtime");
    for name in names {
        ensure!(evidence.proof.snapshot(evidence.now).is_some(), "no pod can be shown to be deleted: {no_proof}");
        let Some((namespace, pod)) = name.split_once('/') else {
            found.insert(name.as_str().into());
            continue;
        };
        let (mut pods, name) = (Vec::from_iter(pass.inventory.pods.values()), printable(name));
        pods.retain(|it| *it.name.namespace == *namespace && *it.name.name == *pod);
        ensure!(!pods.is_empty(), "the runtime holds no pod {name}; nothing was removed");
        pods.retain(|pod| can_be_given_up(pod, evidence));
        ensure!(
            !pods.is_empty(),
            "{name} cannot be given up, and nothing was removed; `bilgepump why {name}` says why it stays"
        );
        pods.retain(|pod| is_deleted(pod, evidence).is_some());
        ensure!(
            !pods.is_empty(),
            "{name} is not being deleted, and nothing was removed; run `kubectl -n {} delete pod --wait=false {}` first",
            printable(namespace),
            printable(pod)
        );
        found.extend(pods.iter().map(|pod| pod.name.uid.clone()));
    }
    Ok(found)
}

/// Why no pod is to be given up now, whatever the lists hold.
pub async fn obstacle(pass: &Pass) -> Option<String> {
    if pass.listing == KubeletListing::Streams {
        return Some(pass.listing.to_string());
    }
    let network = pass.runtime.network_condition().await.ok().filter(|network| !network.holds)?;
    Some(format!(
        "the runtime's network is not ready, so no sandbox can be stopped; mend the CNI first: {}",
        network.message
    ))
}

/// Makes the safe removals, and gives up the named pods that are deleted whenever those leave a list over the cap.
pub async fn finish_deletions(rounds: &mut Rounds<'_>, pass: &mut Pass) -> Result<(), CutShort> {
    let named = rounds.named;
    let any_is_gone = named.iter().any(|uid| !is_being_deleted(uid, pass));
    let (mut last_removal, mut has_acted, mut returns) = (Instant::now(), false, 0);
    loop {
        rounds.run(pass).await?;
        let (records, pods) = (rounds.tally.records(), rounds.tally.given_up.len());
        if pass.messages().over_cap() {
            let mut removals = removals(named, pass);
            // While kubelet starts pods, a look can miss some of their records.
            let may_have_missed = pass.no_proof.is_some() || (has_acted && pass.inventory.gap().is_some());
            if removals.is_empty() && !may_have_missed {
                return Ok(());
            } else if returns == MOST_RETURNS {
                return Err(CutShort::StartedAgain(returns));
            }
            obstacle(pass).await.map_or(Ok(()), |why| Err(CutShort::Runtime(why)))?;
            // The first shows whether a stop works at all.
            removals.truncate(if pods == 0 { 1 } else { usize::MAX });
            pass.plan.removals = removals;
            rounds.round(pass).await?;
            has_acted = true;
        } else {
            let (quiet, is_pending) = (last_removal.elapsed(), named.iter().any(|uid| is_being_deleted(uid, pass)));
            let has_heard = !is_pending && (!any_is_gone || quiet >= QUIET);
            if !has_acted || (has_heard && (quiet >= REPORTING || !awaits_reports(pass))) {
                return Ok(());
            }
        }
        let has_removed = rounds.tally.records() > records;
        if has_removed {
            last_removal = Instant::now();
            returns += u32::from(rounds.tally.given_up.len() == pods);
        } else if last_removal.elapsed() > PATIENCE {
            return Err(CutShort::NotDeleted(named.len(), PATIENCE));
        }
        rounds.look_after(if has_removed { Duration::ZERO } else { POLL }, pass).await?;
    }
}

fn removals(named: &HashSet<PodUid>, pass: &Pass) -> Vec<Removal> {
    let removals = give_up(named, &pass.inventory, &pass.evidence).into_iter().filter_map(|removable| {
        let terms = pass.plan.verdicts[pass.plan.position_of(&removable.pod().name.uid)?].terms.clone();
        Some(Removal { removable, reason: Reason::GivenUp, pace: Pace::Urgent, containers_only: false, terms })
    });
    removals.collect()
}

/// Without the API server's word, it may be.
fn is_being_deleted(uid: &PodUid, pass: &Pass) -> bool {
    pass.evidence
        .proof
        .api_pods(pass.evidence.now)
        .is_none_or(|pods| pods.get(uid).is_some_and(|pod| pod.is_being_deleted()))
}

fn awaits_reports(pass: &Pass) -> bool {
    let unreported = [Keep::NotFinished, Keep::ExitUnreported, Keep::SandboxReady];
    let mut unreported = unreported.into_iter().flat_map(|why| pass.plan.with(Decision::Keep(why)));
    pass.messages().largest() > CRITICAL && unreported.any(|verdict| stage(&verdict.pod) == Stage::Exited)
}
