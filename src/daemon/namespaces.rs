//! The page at `/namespaces`, which names far more of them than the metrics may.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bilgepump_common::namespaces::{Held, Namespaces, OTHER, Removed};
use jiff::Timestamp;
use tokio::sync::{Mutex, watch};

use crate::config::Config;
use crate::gc::Pass;
use crate::gc::journal::{Journal, NamespaceTally};
use crate::gc::policy::Decision;
use crate::model::Keep;
use crate::text::is_name;

/// So that the page stays under the 1 MiB that the plugin accepts.
const MOST_NAMED: usize = 1000;

#[derive(Default)]
pub struct NamespacePage {
    pub page: watch::Sender<Namespaces>,
    tally: Arc<Mutex<NamespaceTally>>,
}

impl NamespacePage {
    pub fn refresh(&self, Pass { inventory, plan, .. }: &Pass, config: &Config) {
        let mut newest: HashMap<&str, u64> = HashMap::new();
        plan.with(Decision::Keep(Keep::Newest)).for_each(|it| *newest.entry(&it.pod.name.namespace).or_default() += 1);
        let held = inventory.gap().is_none().then(|| {
            let shares = inventory.largest_namespaces(usize::MAX).into_iter().map(|share| {
                let (container_bytes, sandbox_bytes) = (share.bytes.containers, share.bytes.sandboxes);
                let newest_pods = newest.get(share.namespace).copied().unwrap_or(0);
                (share.namespace, Held { pods: share.pods as u64, newest_pods, container_bytes, sandbox_bytes })
            });
            name_the_first(shares, Held::add)
        });
        self.page.send_modify(|page| page.held = held);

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
