//! What the log and the Node's events say of a pass. A state that lasts is said only now and again.

use strum::VariantArray;
use tracing::{error, info, warn};

use super::events::{Events, NodeEvent};
use crate::config::{Config, Pause};
use crate::cri::Identity;
use crate::gc::policy::{Decision, Reason};
use crate::gc::{Pass, early_causes};
use crate::logging::Reminder;
use crate::model::Keep;
use crate::text::{count, size};

pub struct PassLog {
    events: Events,
    said: Reminders,
}

#[derive(Default)]
struct Reminders {
    gap: Reminder,
    /// Why nothing is removed, as the log last gave it.
    pause: Option<Pause>,
    over_cap: Reminder,
    pressure: Reminder,
    early: Reminder,
    shortfall: Reminder,
    log_loss: Reminder,
    dry_run: Reminder,
}

impl PassLog {
    pub fn new(events: Events) -> Self {
        Self { events, said: Reminders::default() }
    }

    pub fn pass(&mut self, pass: &Pass, config: &Config, has_become_ready: bool) {
        let (said, bytes) = (&mut self.said, pass.inventory.bytes());
        let (containers, sandboxes) = (size(bytes.containers), size(bytes.sandboxes));
        if has_become_ready {
            let Identity { name, version, socket } = pass.runtime.identity();
            info!(runtime = name, version, socket, containers, sandboxes, "ready");
        }
        if let Some(gap) = said.gap.due(pass.inventory.gap()) {
            warn!("{gap}");
        }
        if said.pause != config.pause {
            (said.pause, said.over_cap) = (config.pause.clone(), Reminder::default());
            config.pause.iter().for_each(|pause| info!("nothing is being removed, because {pause}"));
        }
        if said.over_cap.due(pass.messages().over_cap().then_some(())).is_some() {
            error!(containers, sandboxes, "over the cap: {}{}", pass.listing, why_nothing_is_removed(config));
        }
        if !config.gc.enabled {
            return;
        }
        if said.pressure.due(pass.under_pressure().then_some(())).is_some() {
            let outcome =
                config.pause.as_ref().map_or("so finished pods go early".to_owned(), |why| format!("but {why}"));
            warn!(containers, sandboxes, "a list is past the high watermark, {outcome}");
        }
        let early = Reason::VARIANTS.iter().filter(|reason| reason.is_early());
        let early = early.map(|&reason| (reason, pass.plan.count(Decision::Remove(reason))));
        let pods: usize = early.clone().map(|(_, pods)| pods).sum();
        if pods > 0 && config.collects() {
            let what = format!("{} ahead of retention: {}", count(pods, "finished pod"), early_causes(early));
            if said.early.due(Some(())).is_some() {
                warn!("removing {what}");
            }
            let lists = format!("The lists hold {containers} of containers and {sandboxes} of sandboxes");
            self.events.post(config, NodeEvent::EarlyRemovalBegan, format!("Removing {what}. {lists}."));
        }
        if said.log_loss.due((pass.plan.count(Decision::Keep(Keep::LogLoss)) > 0).then_some(())).is_some() {
            warn!("finished pods are kept: {}", Keep::LogLoss.advice());
        }
        if said.dry_run.due(pass.plan.removals.first().filter(|_| config.is_a_dry_run())).is_some() {
            let freed = size(bytes.less(pass.plan.after).total());
            info!(
                pods = pass.plan.removals.len(),
                freed, "dry run: would remove; `bilgepump sweep --dry-run` names them"
            );
        }
    }

    pub fn shortfall(&mut self, pass: &Pass, config: &Config) {
        if let Some(shortfall) = self.said.shortfall.due(pass.shortfall.as_ref()) {
            error!("{shortfall}");
            self.events.post(config, NodeEvent::SafeRemovalsNotEnough, shortfall.to_string());
        }
    }
}

fn why_nothing_is_removed(config: &Config) -> String {
    match &config.pause {
        Some(pause @ (Pause::DryRun { .. } | Pause::Disabled { .. })) => {
            format!("; nothing is being removed, because {pause}; `{}` rescues it", config.sweep_command())
        }
        Some(pause) => format!("; nothing is being removed, because {pause}"),
        None => String::new(),
    }
}
