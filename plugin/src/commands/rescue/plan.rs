//! Which pods are to leave a node: the least loss first, and only then the fewest.

use std::collections::HashMap;
use std::io;

use anyhow::Result;
use bilgepump_common::give_up::{Holder, Outlook, Stage, needed};
use bilgepump_common::lists::Bytes;
use serde::Serialize;

use super::cost::{Consequence, Loss, Owners};
use crate::cluster::{Fleet, Metadata, Pod};
use crate::output;
use crate::text::{causes, count, size};

#[derive(Clone, Serialize)]
pub struct PlannedPod {
    namespace: String,
    pod: String,
    pub uid: String,
    sandbox: Option<String>,
    bytes: u64,
    stage: Stage,
    /// Or why it may not be evicted.
    cost: String,
    #[serde(skip)]
    pub frees: Bytes,
    /// The part of that which its records take now.
    #[serde(skip)]
    pub holds: Bytes,
    #[serde(skip)]
    pub is_deleted: bool,
}

pub enum Plan {
    GiveUp(Vec<PlannedPod>),
    /// Only with these pods would there be one.
    InTheWay(Vec<PlannedPod>),
    /// All that can be given up would not do.
    NotEnough,
}

struct Candidate<'a> {
    holder: &'a Holder,
    pod: Option<&'a Pod>,
    cost: Result<Consequence, String>,
}

/// The node is over the cap for a reason that no plan so far has allowed for.
#[derive(Debug, thiserror::Error)]
#[error("{0}; run this again with --give-up")]
pub struct NeedsAPlan(pub String);

impl NeedsAPlan {
    pub fn over_the_cap_again(node: &str) -> Self {
        Self(format!("kubelet woke, and has taken {node} over the cap again"))
    }
}

/// With `only`, it evicts none but those. While `removals_fail`, it evicts none at all.
pub async fn plan(
    fleet: &Fleet,
    node: &str,
    outlook: &Outlook,
    only: Option<&[PlannedPod]>,
    removals_fail: bool,
) -> Result<Plan> {
    // They are evicted with the user's rights, so an agent's word counts only for the pods of its own node.
    let pods: Vec<Pod> = fleet.api.list("pods", "", &format!("spec.nodeName={node}")).await?;
    let owners = Owners::read(fleet, &pods, &outlook.pods).await;
    // A waking kubelet starts the pods that wait.
    let total = outlook.left + outlook.waiting;
    let mut candidates = Vec::from_iter(outlook.pods.iter().map(|holder| {
        let pod = pods.iter().find(|pod| pod.metadata.uid == holder.uid);
        let is_agreed = only.is_none_or(|agreed| agreed.iter().any(|pod| pod.uid == holder.uid));
        let cost = owners.cost(holder, pod).and_then(|cost| match cost.loss {
            Loss::DeletedAlready => Ok(cost),
            Loss::Replaced | Loss::NotReplaced if removals_fail => {
                Err("no finished pod could be removed, so its loss may free nothing".into())
            }
            _ if is_agreed => Ok(cost),
            _ => Err("it was not in the plan".into()),
        });
        Candidate { holder, pod, cost }
    }));
    candidates.sort_by_cached_key(|it| {
        (it.cost.is_err(), it.cost.as_ref().ok().map(|cost| (cost.loss, cost.is_slow)), it.holder.rank(total))
    });
    loop {
        let (allowed, refused) = within_allowances(&candidates);
        let Some(chosen) = needed(allowed.clone(), |pod| pod.frees, total) else {
            let Some(mut chosen) = needed([&allowed[..], &refused].concat(), |pod| pod.frees, total) else {
                return Ok(Plan::NotEnough);
            };
            chosen.retain(|pod| refused.iter().any(|it| it.uid == pod.uid));
            return Ok(Plan::InTheWay(chosen));
        };
        // The API server has the last word, by its budgets, its webhooks and the user's rights.
        let mut all_may_go = true;
        for pod in chosen.iter().filter(|pod| !pod.is_deleted) {
            if let Err(error) = fleet.api.evict(&pod.metadata(), true).await {
                let refused = candidates.iter_mut().filter(|it| it.holder.uid == pod.uid);
                refused.for_each(|it| it.cost = Err(format!("it cannot be evicted: {}", causes(error.as_ref()))));
                all_may_go = false;
            }
        }
        if all_may_go {
            return Ok(Plan::GiveUp(chosen));
        }
    }
}

/// Those that may all go together, the earlier first, and the others.
fn within_allowances(candidates: &[Candidate<'_>]) -> (Vec<PlannedPod>, Vec<PlannedPod>) {
    let (mut allowed, mut refused, mut taken) = (Vec::new(), Vec::new(), HashMap::<(&str, &str), u64>::new());
    for candidate @ Candidate { holder, cost, .. } in candidates {
        let Consequence { text, allowances, .. } = match cost {
            Ok(cost) => cost,
            Err(why) => {
                refused.push(candidate.planned(why));
                continue;
            }
        };
        let namespace = &*holder.namespace;
        match allowances.iter().find(|it| taken.get(&(namespace, &*it.of)).unwrap_or(&0) >= &it.pods) {
            Some(spent) => refused.push(candidate.planned(&spent.why_no_more)),
            None => {
                allowances.iter().for_each(|it| *taken.entry((namespace, &it.of)).or_default() += 1);
                allowed.push(candidate.planned(text));
            }
        }
    }
    (allowed, refused)
}

impl Candidate<'_> {
    fn planned(&self, cost: &str) -> PlannedPod {
        let Holder { namespace, pod, uid, sandbox, stage, holds, .. } = self.holder.clone();
        let in_the_api = self.pod.map(|pod| (pod.metadata.namespace.clone(), pod.metadata.name.clone()));
        let (namespace, pod) = in_the_api.unwrap_or((namespace, pod));
        let (frees, is_deleted) =
            (self.holder.frees(), self.pod.is_none_or(|it| it.metadata.deletion_timestamp.is_some()));
        PlannedPod {
            namespace,
            pod,
            uid,
            sandbox,
            bytes: frees.largest(),
            stage,
            cost: cost.into(),
            frees,
            holds,
            is_deleted,
        }
    }
}

impl PlannedPod {
    pub fn metadata(&self) -> Metadata {
        let (namespace, name, uid) = (self.namespace.clone(), self.pod.clone(), self.uid.clone());
        Metadata { namespace, name, uid, ..Metadata::default() }
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.namespace, self.pod)
    }
}

impl Plan {
    pub fn print(&self, node: &str) -> io::Result<()> {
        let table = |last: &str, pods: &[PlannedPod]| {
            let row = |it: &PlannedPod| [it.name(), size(it.bytes), it.stage.to_string(), it.cost.clone()];
            output::table(["POD", "SIZE", "STAGE", last], pods.iter().map(row))
        };
        match self {
            Self::GiveUp(pods) if pods.is_empty() => {
                output::print(&format!("No pod has to be given up on {node}: finished pods are enough.\n\n"))
            }
            Self::GiveUp(pods) => {
                let pods_to_go = count(pods.len(), "pod");
                output::print(&format!(
                    "To get {node} under the cap, it is cordoned and {pods_to_go} must leave it.\n\n"
                ))?;
                table("COST", pods)?;
                output::print("\n")
            }
            Self::InTheWay(pods) => {
                output::print(&format!(
                    "To get {node} under the cap, pods would have to leave that may not be evicted.\n\n"
                ))?;
                table("WHY NOT", pods)?;
                output::print("\nTo insist on a pod, delete it, and run this again:\n\n")?;
                let delete =
                    |it: &PlannedPod| format!("  kubectl delete pod --wait=false -n {} {}", it.namespace, it.pod);
                pods.iter().try_for_each(|pod| output::print(&delete(pod)))
            }
            Self::NotEnough => Ok(()),
        }
    }
}
