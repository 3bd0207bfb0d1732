//! `why`.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use bilgepump_common::run::Run;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::journals::AT_ONCE;
use super::locate::{Located, locate, locate_run};
use super::subject::{Subject, What};
use super::tenant;
use crate::args::PodRequest;
use crate::cluster::{Fleet, is_forbidden};
use crate::output::{self, Shortcomings, field, say};
use crate::text::causes;

pub async fn run(fleet: &Fleet, request: &PodRequest) -> Result<Shortcomings> {
    let subject = Subject::of(fleet, &request.pod).await?;
    let answered = match &subject.what {
        What::Pod(name) => of_pod(fleet, &subject.namespace, name, request).await,
        What::Run(run) => of_run(fleet, &subject.namespace, run, request).await,
    };
    if answered.as_ref().is_err_and(is_forbidden) {
        tenant::advise("why", &subject);
    }
    answered
}

async fn of_pod(fleet: &Fleet, namespace: &str, pod: &str, request: &PodRequest) -> Result<Shortcomings> {
    let Located { name, node, .. } = locate(fleet, namespace, pod, request).await?;
    let (agent, on_node) = (fleet.agent_on(&node).await?, || format!("on {node}"));
    let mut answer = fleet.ask_as_wanted(&agent, &["why", &name]).await.with_context(on_node)?;
    if fleet.wants_json() {
        let document = answer.json().with_context(on_node)?;
        answer.falls_short(document["pods"][0].is_null().then(|| format!("the agent found nothing of {name}")));
        output::json(&document)?;
    } else {
        output::print(&answer.stdout)?;
    }
    Ok(answer.finish())
}

async fn of_run(fleet: &Fleet, namespace: &str, run: &Run, request: &PodRequest) -> Result<Shortcomings> {
    let (located, runs) = locate_run(fleet, namespace, run, request).await?;
    let known_as = |it: &Located| runs.iter().find(|run| it.pod.as_ref().is_none_or(|pod| pod.runs().contains(run)));
    let questions = located.iter().filter(|it| !it.node.is_empty()).filter_map(|it| Some((&*it.node, known_as(it)?)));
    let ask = async |(node, run)| ask_node(fleet, node, namespace, run).await.with_context(|| format!("on {node}"));
    let mut answers = stream::iter(BTreeSet::from_iter(questions)).map(ask).buffered(AT_ONCE);
    let (mut by_uid, mut shortcomings) = (HashMap::new(), Vec::new());
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(pods) => by_uid.extend(pods.into_iter().map(|pod| (field(&pod["uid"]), pod))),
            Err(error) if is_forbidden(&error) => return Err(error),
            Err(error) => shortcomings.push(causes(error.as_ref())),
        }
    }

    let answer_for = |it: &Located| {
        let (name, node) = (it.name.split_once('/').map(|(_, name)| name), Some(&it.node).filter(|it| !it.is_empty()));
        it.uid.as_ref().and_then(|uid| by_uid.remove(uid)).unwrap_or(json!({"pod": name, "uid": it.uid, "node": node}))
    };
    let in_the_api: Vec<Value> = located.iter().map(answer_for).collect();
    // The others have been deleted, and are most likely older.
    let mut pods = Vec::from_iter(by_uid.into_values());
    pods.sort_by_cached_key(|pod| (field(&pod["removed"]["removed_at"]), field(&pod["pod"])));
    pods.extend(in_the_api);
    match fleet.wants_json() {
        true => output::json(&json!({"namespace": namespace, "run": run, "pods": pods}))?,
        false => output::table(["POD", "NODE", "STATE", "REASON", "WHEN"], pods.iter().map(row))?,
    }
    Ok(shortcomings)
}

/// That a node knows none of the pods is no failure: they may be yet to start.
async fn ask_node(fleet: &Fleet, node: &str, namespace: &str, run: &Run) -> Result<Vec<Value>> {
    let command = ["why", "--output=json", "--namespace", namespace, &run.to_string()];
    let mut document = fleet.ask(&fleet.agent_on(node).await?, &command).await?.json()?;
    for problem in document["problems"].as_array().into_iter().flatten() {
        say(&format!("warning: on {node}: {}", field(problem)));
    }
    let pods: Vec<serde_json::Map<String, Value>> = serde_json::from_value(document["pods"].take())?;
    Ok(pods.into_iter().map(|pod| pod.into_iter().chain([("node".into(), node.into())]).collect()).collect())
}

fn row(pod: &Value) -> [String; 5] {
    let (here, removed) = (&pod["here"], &pod["removed"]);
    let (state, reason, when) = match (here.is_object(), removed.is_object()) {
        (true, _) => ("on its node", &here["reason"], format!("goes {}", field(&here["goes"]))),
        (false, true) => {
            let at = super::journals::time(&removed["removed_at"]).map(|at| format!("went at {at:.0}"));
            let state = if removed["early"] == true { "collected early" } else { "collected" };
            (state, &removed["reason"], output::or_dash(at))
        }
        (false, false) if pod["node"].is_null() => ("not scheduled", &Value::Null, "-".to_owned()),
        (false, false) => ("unknown", &Value::Null, "-".to_owned()),
    };
    [field(&pod["pod"]), field(&pod["node"]), state.to_owned(), field(reason), when]
}
