//! The page for the kubectl plugin, which names far more namespaces than the metrics may.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bilgepump_common::estimate::Estimate;
use bilgepump_common::page::{Held, OTHER, Page, PlanFigures, Removed, Youngest};
use jiff::Timestamp;
use tokio::sync::{Mutex, watch};

use super::reload::Settings;
use crate::config::Config;
use crate::gc::journal::{Journal, NamespaceTally};
use crate::gc::policy::Decision;
use crate::gc::{ByNamespace, Pass};
use crate::metrics::{Gauge, is_set};
use crate::model::Keep;
use crate::pin::PinMetrics;
use crate::text::{is_name, printable};

/// So that the page stays under the 1 MiB that the plugin accepts.
const MOST_NAMED: usize = 1000;

/// Each loop's part of it.
pub struct PageParts {
    pub of_the_last_pass: watch::Receiver<Page>,
    pub settings: Settings,
    pub config_valid: Gauge,
    pub log_disk_short: Gauge,
    pub pin: PinMetrics,
}

impl PageParts {
    pub fn page(&self) -> Page {
        let config = self.settings.borrow().clone();
        Page {
            version: env!("CARGO_PKG_VERSION").into(),
            collecting: config.collects(),
            dry_run: config.is_a_dry_run(),
            has_bad_settings: !is_set(&self.config_valid),
            max_pod_retention: config.gc.most_that_a_pod_can_ask().length(),
            etcd_pinned: self.pin.is_pinned(),
            log_disk_short: is_set(&self.log_disk_short),
            ..self.of_the_last_pass.borrow().clone()
        }
    }
}

#[derive(Default)]
pub struct PassPart {
    pub page: watch::Sender<Page>,
    tally: Arc<Mutex<NamespaceTally>>,
}

impl PassPart {
    pub fn refresh(
        &self,
        pass: &Pass,
        namespaces: &ByNamespace<'_>,
        estimate: Option<Estimate>,
        youngest: Option<Youngest>,
        config: &Config,
    ) {
        let mut newest: HashMap<&str, u64> = HashMap::new();
        pass.plan
            .with(Decision::Keep(Keep::Newest))
            .for_each(|it| *newest.entry(&it.pod.name.namespace).or_default() += 1);
        let held = namespaces.held.iter().map(|share| {
            let (container_bytes, sandbox_bytes) = (share.bytes.containers, share.bytes.sandboxes);
            let newest_pods = newest.get(share.namespace).copied().unwrap_or(0);
            (share.namespace, Held { pods: share.pods as u64, newest_pods, container_bytes, sandbox_bytes })
        });
        let plan = PlanFigures {
            by_namespace: namespaces.planned.iter().map(|(name, &it)| (printable(name).into(), it)).collect(),
            estimate,
            is_incomplete: pass.inventory.gap().is_some(),
            lacks_proof: pass.no_proof.is_some(),
            falls_short: pass.shortfall.is_some(),
        };
        self.page.send_modify(|page| {
            (page.list_bytes, page.message_bytes) = (Some(pass.inventory.bytes()), Some(pass.messages()));
            page.held = (!plan.is_incomplete).then(|| name_the_first(held, Held::add));
            (page.plan, page.youngest_early_removal) = (plan, youngest);
        });

        // A large journal takes long to read at first, and no removal may wait for that.
        let Ok(mut tally) = self.tally.clone().try_lock_owned() else { return };
        let (page, journal) = (self.page.clone(), Journal::new(config));
        tokio::task::spawn_blocking(move || {
            let removed = tally.read(&journal, Timestamp::now()).ok().map(|all| {
                let mut all = Vec::from_iter(all.iter().map(|(namespace, &removed)| (&**namespace, removed)));
                all.sort_by_key(|&(namespace, removed)| (Reverse((removed.early, removed.due)), namespace));
                name_the_first(all.into_iter(), Removed::add)
            });
            page.send_modify(|page| page.removed = removed);
        });
    }
}

fn name_the_first<'a, T: Default>(all: impl Iterator<Item = (&'a str, T)>, add: fn(&mut T, T)) -> BTreeMap<String, T> {
    let mut named = BTreeMap::new();
    for (position, (namespace, figures)) in all.enumerate() {
        let name = if position < MOST_NAMED && is_name(namespace) { namespace } else { OTHER };
        add(named.entry(name.to_owned()).or_default(), figures);
    }
    named
}
