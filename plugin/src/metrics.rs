//! What an agent's `/metrics` say about its node.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use bilgepump_common::estimate::{Cost, Estimate};
use bilgepump_common::lists::Bytes;
use bilgepump_common::namespaces::Planned;
use bilgepump_common::retention::Retention;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::cluster::AgentError;

pub const BAD_SETTINGS: &str = "bad settings";
/// The notes that depend on the settings.
const OF_THE_PLAN: [&str; 3] = ["incomplete list", "no proof", "safe removals are not enough"];

#[derive(Serialize)]
pub struct Figures {
    pub version: Option<String>,
    pub limit_bytes: u64,
    /// `None` until the agent has listed the runtime.
    pub list_bytes: Option<Bytes>,
    /// The largest messages that kubelet has to receive.
    pub message_bytes: Option<Bytes>,
    pub collecting: bool,
    pub dry_run: bool,
    pub planned: Planned,
    pub planned_by_namespace: BTreeMap<String, Planned>,
    /// Of the last hour.
    pub youngest_early_removal: Option<Youngest>,
    pub youngest_planned_early: Option<Youngest>,
    /// `None` if no pin is wanted.
    pub etcd_pinned: Option<bool>,
    pub estimate: Option<Estimate>,
    pub notes: Vec<&'static str>,
}

#[derive(Serialize)]
pub struct Youngest {
    pub age_seconds: u64,
    pub namespace: String,
}

/// What `bilgepump status` says of its plan.
#[derive(Deserialize)]
pub struct Status {
    /// An earlier release has none.
    planned_by_namespace: Option<BTreeMap<String, Planned>>,
    estimate: Option<Estimate>,
    complete: bool,
    no_proof: Option<IgnoredAny>,
    shortfall: Option<IgnoredAny>,
}

struct Sample<'a> {
    name: &'a str,
    labels: &'a str,
    value: u64,
    exact: f64,
}

impl<'a> Sample<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (series, value) = line.strip_prefix("bilgepump_")?.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let exact: f64 = value.parse().ok()?;
        Some(Self { name, labels, value: exact as u64, exact })
    }

    /// The values that are read here are names and versions, which hold no comma and no quote.
    fn label(&self, name: &str) -> &'a str {
        let value = |pair: &'a str| pair.strip_prefix(name)?.strip_prefix("=\"")?.split('"').next();
        self.labels.split(',').find_map(value).unwrap_or_default()
    }
}

impl Figures {
    pub fn parse(page: &str) -> Result<Self> {
        let samples: Vec<Sample> = page.lines().filter_map(Sample::parse).collect();
        let all = |name: &'static str| samples.iter().filter(move |sample| sample.name == name);
        let any = |name, value| all(name).any(|sample| sample.value == value);
        let list = |name, list| Some(all(name).find(|sample| sample.label("list") == list)?.value);
        let lists = |name| Some(Bytes { containers: list(name, "containers")?, sandboxes: list(name, "sandboxes")? });
        let youngest = |name| {
            let sample = all(name).min_by_key(|sample| sample.value)?;
            Some(Youngest { age_seconds: sample.value, namespace: sample.label("pod_namespace").to_owned() })
        };
        let pods = |early: bool, pods: u64| match early {
            true => Planned { early: pods, ..Planned::default() },
            false => Planned { due: pods, ..Planned::default() },
        };

        let (mut planned, mut by_namespace) = (Planned::default(), BTreeMap::<String, Planned>::new());
        let mut add = |sample: &Sample, it| {
            by_namespace.entry(sample.label("pod_namespace").into()).or_default().add(it);
            planned.add(it);
        };
        for sample in all("namespace_planned_pods") {
            add(sample, pods(sample.label("when") == "early", sample.value));
        }
        for sample in all("namespace_planned_youngest_age_seconds") {
            add(sample, Planned { youngest_early_age_seconds: Some(sample.value), ..Planned::default() });
        }

        let cost = |part| {
            let of = |name| all(name).find(|sample| sample.label("part") == part);
            Some(Cost {
                millicores: of("estimated_millicores")?.exact,
                memory_bytes: of("estimated_memory_bytes")?.value,
            })
        };
        let estimate = match Estimate::PARTS.map(cost) {
            [Some(due), Some(retained), Some(pod_objects)] => Some(Estimate { due, retained, pod_objects }),
            _ => None,
        };

        let limit_bytes = all("list_limit_bytes").next().context("its port serves something else")?.value.max(1);
        let list_bytes = lists("list_bytes");
        let message_bytes = lists("message_bytes").or(list_bytes);
        let [incomplete, no_proof, shortfall] = OF_THE_PLAN;
        let notes = [
            (message_bytes.is_some_and(Bytes::over_cap), "over the cap"),
            (message_bytes != list_bytes, "kubelet streams"),
            (list_bytes.is_none(), "has not listed the runtime"),
            (any("list_complete", 0), incomplete),
            (list_bytes.is_some() && any("proof_available", 0), no_proof),
            (any("shortfall", 1), shortfall),
            (any("config_valid", 0), BAD_SETTINGS),
            (any("log_disk_short", 1), "log disk short"),
        ];
        Ok(Self {
            version: all("build_info").next().map(|sample| sample.label("version").to_owned()),
            limit_bytes,
            list_bytes,
            message_bytes,
            collecting: any("collecting", 1),
            dry_run: all("dry_run").next().ok_or(AgentError::TooOld)?.value == 1,
            planned,
            planned_by_namespace: by_namespace,
            youngest_early_removal: youngest("early_removed_youngest_age_seconds"),
            youngest_planned_early: youngest("namespace_planned_youngest_age_seconds"),
            etcd_pinned: any("etcd_pin_wanted", 1).then(|| any("etcd_pinned", 1)),
            estimate,
            notes: notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect(),
        })
    }

    /// The same node, with the plan that other settings give.
    pub fn with_plan(mut self, status: Status) -> Result<Self> {
        let (by_namespace, mut planned) = (status.planned_by_namespace.ok_or(AgentError::TooOld)?, Planned::default());
        by_namespace.values().for_each(|&it| planned.add(it));
        let ages = by_namespace.iter().filter_map(|(namespace, it)| Some((it.youngest_early_age_seconds?, namespace)));
        let youngest =
            ages.min().map(|(age_seconds, namespace)| Youngest { age_seconds, namespace: namespace.clone() });
        let holds = [!status.complete, status.no_proof.is_some(), status.shortfall.is_some()];
        self.notes.retain(|note| !OF_THE_PLAN.contains(note));
        self.notes.extend(OF_THE_PLAN.into_iter().zip(holds).filter_map(|(note, holds)| holds.then_some(note)));
        Ok(Self {
            planned,
            planned_by_namespace: by_namespace,
            youngest_early_removal: None,
            youngest_planned_early: youngest,
            estimate: status.estimate,
            ..self
        })
    }
}

pub fn max_pod_retention(page: &str) -> Option<Retention> {
    let sample = page.lines().filter_map(Sample::parse).find(|sample| sample.name == "max_pod_retention_seconds")?;
    Some(Duration::try_from_secs_f64(sample.exact).map_or(Retention::Never, Retention::For))
}
