//! Obeys `kubectl bilgepump rescue`. `bilgepump_common::order` has the format of an order and of its answers.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bilgepump_common::give_up::{MOST_PODS, Outlook};
use bilgepump_common::order::{Answer, LIFETIME, Order, OrderId, VERSION};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::{info, warn};

use super::reload::Settings;
use crate::backoff::Backoff;
use crate::cluster::refused_with;
use crate::config::{Problems, Sources};
use crate::gc::Collector;
use crate::gc::once::{Request, Swept, obstacle, sweep_once};
use crate::interrupt::Interrupt;
use crate::model::{OwnPod, PodRef};
use crate::node::Access;
use crate::text::{age, assignment, causes};

/// Between two reports of progress, and between two tries to post one answer.
const GAP: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
const TRIES: usize = 7;
/// An event's annotations are limited to 256 KiB.
const MOST_FAILURES: usize = 100;
/// One more is not seen until one of these has ended.
const MOST_ORDERS: usize = 8;

pub struct Orders {
    pub sources: Sources,
    pub settings: Settings,
    pub access: Access,
    pub turns: mpsc::Sender<Turn>,
}

/// An order's sweep. The collection loop makes it in place of its own, so there is only ever one.
pub struct Turn {
    request: Request,
    bar: ProgressBar,
    done: oneshot::Sender<Result<Value>>,
}

impl Turn {
    pub async fn take(self, collector: &mut Collector, access: &Access) {
        let answer = async {
            let Swept { mut summary, pass, .. } =
                sweep_once(&self.request, collector, access, Interrupt::default(), &self.bar).await?;
            summary.tally.iter_mut().for_each(|tally| tally.failures.truncate(MOST_FAILURES));
            let mut outlook = Outlook { obstacle: obstacle(&pass).await, ..pass.outlook };
            outlook.pods.truncate(MOST_PODS);
            outlook.being_deleted.truncate(MOST_PODS);
            let mut answer = serde_json::to_value(summary)?;
            answer["outlook"] = serde_json::to_value(outlook)?;
            Ok(answer)
        };
        let answer = answer.await;
        self.done.send(answer).ok();
    }
}

type Flags = Vec<(String, String)>;

/// What an order of any version has, so that even one which cannot be read is answered.
#[derive(Deserialize)]
struct Addressed {
    id: OrderId,
}

impl Orders {
    /// Each order is answered at once, and then waits for its turn. No later order, and no loss of the annotation, ends it.
    pub async fn run(self, mut own_pod: watch::Receiver<Option<OwnPod>>) -> Infallible {
        let (mut in_hand, mut texts, this) = (FuturesUnordered::new(), HashSet::new(), &self);
        loop {
            tokio::select! {
                Some(text) = in_hand.next() => drop(texts.remove(&text)),
                (pod, text) = next_order(&mut own_pod), if in_hand.len() < MOST_ORDERS => {
                    // Boxed, so that an agent which is given no order does not hold its memory.
                    let is_new = texts.insert(text.clone());
                    in_hand.extend(is_new.then(|| Box::pin(async move {
                        this.take_up(&pod, &text).await;
                        text
                    })));
                }
            }
        }
    }

    async fn take_up(&self, pod: &PodRef, text: &str) {
        let Ok(Addressed { id }) = serde_json::from_str(text) else {
            return warn!("ignoring an order that has no id; `kubectl bilgepump rescue` writes orders");
        };
        // The API server takes an event of this name only once, so no order is obeyed twice, even after a restart.
        let answer = match self.post(pod, &id.progress_event(0), &Answer::Progress { removed: 0, planned: 0 }).await {
            Ok(taken_at) => match read(text, taken_at) {
                Ok((flags, give_up)) => self.sweep(pod, id, flags, give_up).await,
                Err(refusal) => refusal,
            },
            Err(error) if refused_with(&error) == Some(409) => {
                Answer::Failed("the rescue was cut short, as when the agent restarts; run it again".into())
            }
            Err(error) => return warn!(error = causes(error.as_ref()), "cannot answer an order, and so ignores it"),
        };
        match self.post(pod, &id.outcome_event(), &answer).await {
            Ok(_) => info!(order = id.0, outcome = message(&answer), "answered an order"),
            Err(error) if refused_with(&error) == Some(409) => {}
            Err(error) => warn!(error = causes(error.as_ref()), "cannot report how a rescue has ended"),
        }
    }

    async fn sweep(&self, pod: &PodRef, id: OrderId, flags: Flags, give_up: Vec<String>) -> Answer {
        info!(order = id.0, "sweeping on an order");
        // The flags are this sweep's alone, so the daemon stays in its dry run.
        let sources = self.sources.with_flags([("gc.dry_run".into(), "false".into())]).with_flags(flags);
        let request = Request { sources, pause: self.settings.borrow().pause.clone(), give_up };
        let (bar, (done, swept)) = (ProgressBar::hidden(), oneshot::channel());
        let summary = async {
            self.turns
                .send(Turn { request, bar: bar.clone(), done })
                .await
                .map_err(|_| anyhow!("the agent is stopping"))?;
            swept.await?
        };
        let summary = tokio::select! {
            summary = summary => summary,
            never = self.report_progress(pod, id, &bar) => match never {},
        };
        match summary.map_err(anyhow::Error::downcast::<Problems>) {
            Ok(summary) => Answer::Swept(summary),
            Err(Ok(problems)) => Answer::BadInput(problems.0.join("; ")),
            Err(Err(error)) => Answer::Failed(causes(error.as_ref())),
        }
    }

    /// It also shows the plugin that the agent is alive.
    async fn report_progress(&self, pod: &PodRef, id: OrderId, bar: &ProgressBar) -> Infallible {
        let (mut gap, mut number) = (GAP, 1);
        loop {
            tokio::time::sleep(gap.next_delay()).await;
            let progress = Answer::Progress { removed: bar.position(), planned: bar.length().unwrap_or(0) };
            let posted = self.post(pod, &id.progress_event(number), &progress).await;
            number += u32::from(posted.err().is_none_or(|error| refused_with(&error) == Some(409)));
        }
    }

    /// Tries again for as long as the API server is only away or busy.
    async fn post(&self, pod: &PodRef, name: &str, answer: &Answer) -> Result<Timestamp> {
        let (mut gap, kubelet, message) = (GAP, self.settings.borrow().kubelet.clone(), message(answer));
        let attempt = async || self.access.open(&kubelet).await?.post_answer(pod, name, answer, &message).await;
        for _ in 1..TRIES {
            match attempt().await {
                Err(error) if refused_with(&error).is_none_or(|code| code == 429 || code >= 500) => {}
                posted => return posted,
            }
            tokio::time::sleep(gap.next_delay()).await;
        }
        attempt().await
    }
}

async fn next_order(own_pod: &mut watch::Receiver<Option<OwnPod>>) -> (PodRef, String) {
    while own_pod.changed().await.is_ok() {
        if let Some(OwnPod { name, order: Some(text) }) = own_pod.borrow_and_update().clone() {
            return (name, text);
        }
    }
    std::future::pending().await
}

/// The order's settings and the pods that it gives up, or why it is not obeyed.
fn read(text: &str, taken_at: Timestamp) -> Result<(Flags, Vec<String>), Answer> {
    let parse = || {
        let order: Order = serde_json::from_str(text)?;
        ensure!(order.version == VERSION, "it is of version {}, and this agent reads {VERSION}", order.version);
        let flags = order.set.iter().map(|text| assignment(text).map_err(|advice| anyhow!("{text:?}: {advice}")));
        Ok((order.given_at, (flags.collect::<Result<_>>()?, order.give_up)))
    };
    let (given_at, asked) = parse().map_err(|error| Answer::BadInput(format!("cannot read the order: {error}")))?;
    match taken_at.duration_since(given_at).unsigned_abs() <= LIFETIME {
        true => Ok(asked),
        false => {
            Err(Answer::Failed(format!("the order is stale, since it was not given in the last {}", age(LIFETIME))))
        }
    }
}

/// For whoever reads the pod's events.
fn message(answer: &Answer) -> String {
    match answer {
        Answer::Progress { planned: 0, .. } => {
            "Has taken up an order to sweep, which waits for any that is in hand".into()
        }
        Answer::Progress { removed, planned } => format!("Has removed {removed} of {planned} records"),
        Answer::Swept(_) => "The sweep has ended".into(),
        Answer::Failed(why) | Answer::BadInput(why) => format!("Did not carry out an order: {why}"),
    }
}
