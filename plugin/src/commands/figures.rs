//! What `nodes` shows of one node.

use std::collections::BTreeMap;

use bilgepump_common::CAP;
use bilgepump_common::estimate::Estimate;
use bilgepump_common::lists::Bytes;
use bilgepump_common::page::{Page, PlanFigures, Planned, Youngest};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub struct Figures {
    version: String,
    limit_bytes: u64,
    pub list_bytes: Option<Bytes>,
    pub message_bytes: Option<Bytes>,
    pub collecting: bool,
    pub dry_run: bool,
    pub planned: Planned,
    pub planned_by_namespace: BTreeMap<String, Planned>,
    pub youngest_early_removal: Option<Youngest>,
    pub youngest_planned_early: Option<Youngest>,
    pub etcd_pinned: Option<bool>,
    pub estimate: Option<Estimate>,
    pub notes: Vec<&'static str>,
}

impl From<Page> for Figures {
    fn from(page: Page) -> Self {
        let Page { list_bytes, message_bytes, plan, .. } = page;
        let notes = [
            (message_bytes.is_some_and(Bytes::over_cap), "over the cap"),
            (message_bytes != list_bytes, "kubelet streams"),
            (list_bytes.is_none(), "has not listed the runtime"),
            (plan.is_incomplete, "incomplete list"),
            (plan.lacks_proof, "no proof"),
            (plan.falls_short, "safe removals are not enough"),
            (page.has_bad_settings, "bad settings"),
            (page.log_disk_short, "log disk short"),
        ];
        let mut planned = Planned::default();
        plan.by_namespace.values().for_each(|&it| planned.add(it));
        let youngest = plan.by_namespace.iter().filter_map(|(namespace, it)| {
            Some(Youngest { age_seconds: it.youngest_early_age_seconds?, namespace: namespace.clone() })
        });
        Self {
            version: page.version,
            limit_bytes: CAP,
            list_bytes,
            message_bytes,
            collecting: page.collecting,
            dry_run: page.dry_run,
            planned,
            youngest_early_removal: page.youngest_early_removal,
            youngest_planned_early: youngest.min(),
            planned_by_namespace: plan.by_namespace,
            etcd_pinned: page.etcd_pinned,
            estimate: plan.estimate,
            notes: notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect(),
        }
    }
}

/// What `bilgepump status` says of its plan.
#[derive(Deserialize)]
pub struct Status {
    planned_by_namespace: BTreeMap<String, Planned>,
    estimate: Option<Estimate>,
    complete: bool,
    no_proof: Option<IgnoredAny>,
    shortfall: Option<IgnoredAny>,
}

impl From<Status> for PlanFigures {
    fn from(status: Status) -> Self {
        Self {
            by_namespace: status.planned_by_namespace,
            estimate: status.estimate,
            is_incomplete: !status.complete,
            lacks_proof: status.no_proof.is_some(),
            falls_short: status.shortfall.is_some(),
        }
    }
}
