//! The settings, the first look, and then the dry run or the rounds.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use tracing::warn;

use super::cut_short::CutShort;
use super::give_up::{find, finish_deletions};
use super::rounds::Rounds;
use super::summary::Summary;
use crate::cluster::PodLister;
use crate::config::{Config, Pause, ProofMode, Seen, Sources};
use crate::gc::{Collector, Pass, Progress, post_events, post_given_up};
use crate::interrupt::Interrupt;
use crate::logging::Reminder;
use crate::node::Access;
use crate::text::age;

/// How long the tenants' events may hold up the result.
const TELLING: Duration = Duration::from_secs(5);

pub struct Swept {
    pub summary: Summary,
    pub config: Config,
    /// The last look at the node.
    pub pass: Pass,
}

pub struct Request {
    pub sources: Sources,
    /// Why the node's agent removes nothing, if it does not.
    pub pause: Option<Pause>,
    /// Pods that are being deleted, each as a UID or as `NAMESPACE/POD`.
    pub give_up: Vec<String>,
}

/// `bar` counts records.
pub async fn sweep_once(
    Request { sources, pause, give_up }: &Request,
    collector: &mut Collector,
    access: &Access,
    mut interrupt: Interrupt,
    bar: &ProgressBar,
) -> Result<Swept> {
    let untouched = || anyhow!("interrupted before anything was removed");
    let (config, asked_for_dry_run) = interrupt.unless(settled_settings(sources)).await.ok_or_else(untouched)??;
    if let Some(pause) = config.pause.as_ref().filter(|_| !config.gc.dry_run) {
        bail!("{pause}; to sweep anyway, add --set gc.enabled=true");
    }
    config.warnings().for_each(|warning| warn!("{warning}"));
    bar.enable_steady_tick(Duration::from_millis(200));
    let connector = access.connector(&config.kubelet);
    let mut pods = PodLister::new(connector.clone());
    // The safe removals depend on what the named pods will free. So a pod whose UID is not given takes a second look.
    let by_uid = give_up.iter().filter(|name| !name.contains('/')).map(|uid| uid.as_str().into()).collect();
    let mut progress = Progress { named: by_uid, ..Progress::default() };
    let mut pass =
        interrupt.unless(collector.pass(&config, &mut pods, progress.clone())).await.ok_or_else(untouched)??;
    let named = find(give_up, &pass)?;
    if named != progress.named {
        progress.named = named.clone();
        pass = interrupt.unless(collector.pass(&config, &mut pods, progress)).await.ok_or_else(untouched)??;
    }
    let before = Summary::of_dry_run(&pass);
    if config.gc.dry_run {
        bar.finish_and_clear();
        let mut summary = before;
        if let Some(pause) = config.pause.as_ref().filter(|_| !asked_for_dry_run) {
            let (why, command) = (format!("nothing was removed, because {pause}"), config.sweep_command());
            match pass.messages().over_cap() {
                true => summary.problems.push(format!("the node is over the cap and {why}; `{command}` rescues it")),
                false => warn!("{why}; `{command}` removes"),
            }
        }
        return Ok(Swept { summary, config, pass });
    }

    bar.set_style(ProgressStyle::with_template("Removing {wide_bar} {pos}/{len} records, {eta} left")?);
    let (sweeper, tally, events) = Default::default();
    let (interrupt, left) = (&mut interrupt, before.before_bytes);
    let mut rounds = Rounds {
        sources,
        config: &config,
        named: &named,
        interrupt,
        bar,
        collector,
        pods,
        sweeper,
        tally,
        events,
        left,
    };
    let cut_short = match named.is_empty() {
        true => rounds.run(&mut pass).await.err(),
        false => finish_deletions(&mut rounds, &mut pass).await.err(),
    };
    let Rounds { tally, events, left, interrupt, .. } = rounds;
    bar.finish_and_clear();
    if config.gc.proof == ProofMode::Api && !matches!(cut_short, Some(CutShort::Abandoned)) {
        let given_up = tally.given_up.iter().map(|pod| post_given_up(connector.clone(), pod.clone()));
        let given_up = futures_util::future::join_all(given_up);
        let posts = futures_util::future::join(given_up, post_events(connector.clone(), events.take_last()));
        if let Some(Err(_)) = interrupt.unless(tokio::time::timeout(TELLING, posts)).await {
            warn!("cannot tell every namespace of its early removals: no answer in {TELLING:?}");
        }
    }
    if let Some(error) = &tally.journal_error {
        warn!("the journal misses some of these removals: {error}");
    }
    let mut summary = Summary::new(&before, &pass, left, tally, cut_short);
    summary.add_next_steps(&pass, pause.clone());
    Ok(Swept { summary, config, pass })
}

/// The settings once they have settled, and whether the command line asks for a dry run.
async fn settled_settings(sources: &Sources) -> Result<(Config, bool)> {
    let (mut seen, mut said) = (Seen::now(sources), Reminder::default());
    loop {
        let loaded = seen.layers.load()?;
        let settle_time = loaded.config.gc.settle_time;
        // The clock may have been set back, so the files' own times must not be the only way out.
        let unsettled = sources.unsettled(&loaded.config).filter(|_| !seen.has_stood(settle_time));
        if let Some(why) = said.due(unsettled.as_ref()) {
            warn!(
                "{why}, and may be in the middle of a save; waiting until it has stood for {}, which \
                 --set gc.settle_time=0s skips",
                age(settle_time)
            );
        }
        if unsettled.is_some() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        if !seen.look_again() && unsettled.is_none() {
            return Ok((loaded.config.clone(), loaded.is_from_a_flag("gc.dry_run")));
        }
    }
}
