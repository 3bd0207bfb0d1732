//! Asks both the runtime and the journal, and answers from whichever has the pod.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use tracing::warn;

use super::held::Held;
use super::removed::{LogState, Removed, Superseded};
use crate::cli::log_attempts::LoggedPod;
use crate::cli::log_files::LogFolder;
use crate::cli::output::{Out, Shortcomings, node_label};
use crate::cli::pod_name::{PodArgs, Subject};
use crate::cluster::PodLister;
use crate::config::{Config, Pause};
use crate::gc::journal::{Journal, PodHistory};
use crate::gc::{Collector, Pass, Progress};
use crate::model::{Pod, PodUid, runs_of};
use crate::node::{Access, NodeName};
use crate::text::{causes, count, printable};

#[derive(Serialize)]
struct Document<'a> {
    node: Option<&'a str>,
    #[serde(flatten)]
    subject: &'a Subject<'a>,
    paused: Option<&'a Pause>,
    /// Whether the whole runtime and the whole journal were read.
    complete: bool,
    /// Those that are here, and then those that went. The newest is first.
    pods: Vec<PodReport>,
    problems: &'a [String],
    /// The UID of the pod that `logs` means by the name.
    #[serde(skip)]
    last_logged: Option<String>,
}

#[derive(Serialize)]
struct PodReport {
    pod: String,
    uid: PodUid,
    here: Option<Held>,
    removed: Option<Removed>,
    superseded: Option<Superseded>,
    logs: Vec<LogState>,
}

pub async fn run(config: &Config, access: Access, pod: &PodArgs, out: &mut Out) -> Result<Shortcomings> {
    let subject = &pod.subject()?;
    let node = NodeName::new(access.clone()).get(&config.kubelet).await;
    let mut api = PodLister::new(access.connector(&config.kubelet));
    let pass = Collector::new(access).pass(config, &mut api, Progress::default()).await;
    // In this order, a pod that goes meanwhile is in the journal by the time that is read.
    let history = Journal::new(config).read(|entry| subject.has(entry));

    let runtime_gap = match &pass {
        Ok(pass) => pass.inventory.gap(),
        Err(error) => Some(format!("cannot tell what the runtime holds: {}", causes(error.as_ref()))),
    };
    let journal_gap = match &history {
        Ok(history) if history.skipped_lines == 0 => None,
        Ok(history) => Some(format!("{} of the journal cannot be read", count(history.skipped_lines, "line"))),
        Err(error) => Some(format!("cannot read the journal: {}", causes(error))),
    };
    let mut problems: Vec<String> = runtime_gap.into_iter().chain(journal_gap).collect();
    let complete = problems.is_empty();
    let journal = PodHistory::group(history.map(|history| history.entries).unwrap_or_default());
    let folder = LogFolder::find(config);
    let logged = subject.pod().map(|name| LoggedPod::gather(&journal, folder.pods_named(name).unwrap_or_default()));
    let last_logged = logged.and_then(|mut all| all.pop()).filter(|pod| !pod.last_attempts().is_empty());
    let last_logged = last_logged.map(|pod| pod.uid);
    let pods = answers(subject, pass.as_ref().ok(), &journal, &folder, config);
    if pods.iter().any(|pod| pod.here.is_some()) {
        problems.extend(pass.ok().and_then(|pass| pass.no_proof).map(|why| format!("there is no proof: {why}")));
    }
    problems.iter().for_each(|problem| warn!("{problem}"));

    let node = node.as_deref();
    let document =
        Document { node, subject, paused: config.pause.as_ref(), complete, pods, problems: &problems, last_logged };
    if out.wants_json() { out.json(&document) } else { document.print(out) }?;
    Ok(document.pods.is_empty().then(|| document.unknown()).into_iter().collect())
}

fn answers(
    subject: &Subject<'_>,
    pass: Option<&Pass>,
    journal: &[PodHistory],
    folder: &LogFolder,
    config: &Config,
) -> Vec<PodReport> {
    let from_journal = |pod: &PodHistory| PodReport {
        pod: pod.name().to_owned(),
        uid: pod.uid.clone(),
        here: None,
        removed: Removed::of(pod),
        superseded: Superseded::of(pod),
        logs: pod.last_attempts().into_iter().map(|container| LogState::of(pod, container, folder)).collect(),
    };
    let mut answers: Vec<PodReport> = journal.iter().rev().map(from_journal).collect();
    let Some(pass) = pass else { return answers };

    let api = pass.evidence.proof.api_pods(pass.evidence.now);
    let runs = |pod: &Pod| runs_of(pod, api.and_then(|api| api.get(&pod.name.uid)).map(AsRef::as_ref));
    let mut held: Vec<_> =
        pass.plan.verdicts.iter().filter(|it| subject.covers(&it.pod.name, || runs(&it.pod))).collect();
    held.sort_by_key(|verdict| verdict.pod.sandboxes.last().map(|sandbox| sandbox.created_at));
    for verdict in held {
        let (uid, here) = (verdict.pod.name.uid.clone(), Some(Held::of(verdict, pass, config)));
        let answer = match answers.iter().position(|answer| answer.uid == uid) {
            Some(position) => PodReport { here, ..answers.remove(position) },
            None => {
                let pod = verdict.pod.name.name.to_string();
                PodReport { pod, uid, here, removed: None, superseded: None, logs: Vec::new() }
            }
        };
        answers.insert(0, answer);
    }
    answers
}

impl Document<'_> {
    fn print(&self, out: &mut Out) -> io::Result<()> {
        let (node, pods) = (node_label(self.node), count(self.pods.len(), "pod"));
        match self.subject {
            _ if self.pods.len() <= 1 => {}
            Subject::Pod(_) => writeln!(out, "{pods} have had this name.")?,
            Subject::Run { run, .. } => writeln!(out, "This node knows {pods} of {run}.")?,
        }
        for pod in &self.pods {
            let name = self.subject.pod_named(&pod.pod).to_string();
            let state = match (&pod.here, &pod.removed) {
                (Some(_), None) => "is on",
                (Some(_), Some(_)) => "is partly collected on",
                (None, Some(_)) => "was collected on",
                (None, None) if self.complete => "was not collected, but is no longer on",
                (None, None) => "may still be on",
            };
            let gap = if self.pods.len() > 1 { "\n" } else { "" };
            writeln!(out, "{gap}{name} {state} node {node}.")?;
            let mut facts = vec![("UID", pod.uid.to_string())];
            facts.extend(pod.here.iter().flat_map(Held::facts));
            facts.extend(pod.removed.iter().flat_map(Removed::facts));
            facts.extend(pod.superseded.iter().map(Superseded::fact));
            let is_last = self.last_logged == Some(pod.uid.as_str().to_owned());
            let which = if is_last { name.clone() } else { format!("{name} --uid {}", pod.uid) };
            facts.extend(pod.logs.iter().map(|log| log.fact(&which)));
            for (label, text) in facts {
                writeln!(out, "  {:11}{}", format!("{label}:"), printable(&text))?;
            }
        }
        Ok(())
    }

    fn unknown(&self) -> String {
        let (name, node) = (self.subject, node_label(self.node));
        if self.last_logged.is_some() {
            return format!(
                "found no record of {name} on node {node}, but `bilgepump logs {name}` finds its log files"
            );
        }
        if !self.complete {
            return format!("found nothing of {name} on node {node}, but not everything could be read");
        }
        if name.pod().is_none() {
            return format!("node {node} knows no pod of {name}; `kubectl bilgepump why` asks the other nodes too");
        }
        format!(
            "node {node} knows nothing of {name}: the runtime holds no record of it, and the journal no removal. If the \
             API has the pod, then it is on another node or has not started, or something else removed its records, or \
             the journal has since dropped its line"
        )
    }
}
