//! A command's source of proof: one consistent list for each pass.

use std::sync::Arc;

use super::client::Connector;
use super::pod_source::PodSource;
use super::pods::{Freshness, PodList};
use super::watch::{CurrentPods, Watch};
use crate::contract::{ConsistentList, Proof, Snapshot};
use crate::model::{Inventory, LabelKeys};
use crate::text::causes;

pub struct PodLister {
    connect: Connector,
    last: Option<(PodList, LabelKeys)>,
    consistent_list: Option<Arc<ConsistentList>>,
    /// Only while a sweep removes.
    watch: Option<Watch>,
}

impl PodLister {
    pub fn new(connect: Connector) -> Self {
        Self { connect, last: None, consistent_list: None, watch: None }
    }
}

impl PodSource for PodLister {
    fn snapshot(&self) -> Option<Snapshot> {
        self.last.as_ref().map(|(list, _)| Snapshot { pods: list.pods.clone(), confirmed_at: list.began })
    }

    async fn proof(&mut self, inventory: &Inventory, keys: &LabelKeys) -> Result<Proof, String> {
        (self.last, self.watch) = (None, None);
        let list = async { (self.connect)().await?.list_pods(Freshness::Consistent, keys).await };
        let list = list.await.map_err(|error| causes(error.as_ref()))?;
        if let Some(usable) = ConsistentList::new(list.began, list.pods.clone(), inventory) {
            self.consistent_list = Some(Arc::new(usable));
        }
        self.last = Some((list, keys.clone()));
        Ok(Proof::Api { pods: self.snapshot(), consistent_list: self.consistent_list.clone() })
    }

    fn current(&mut self) -> Option<CurrentPods> {
        let (list, keys) = self.last.clone()?;
        Some(self.watch.insert(Watch::start(self.connect.clone(), keys, Some(list), Default::default())).current())
    }
}
