//! A command's source of proof: one consistent list for each pass.

use std::sync::Arc;

use super::client::Connector;
use super::pod_source::PodSource;
use super::pods::Freshness;
use crate::model::{ConsistentList, Inventory, Proof, Snapshot};
use crate::text::causes;

pub struct PodLister {
    connect: Connector,
    snapshot: Option<Snapshot>,
    consistent_list: Option<Arc<ConsistentList>>,
}

impl PodLister {
    pub fn new(connect: Connector) -> Self {
        Self { connect, snapshot: None, consistent_list: None }
    }
}

impl PodSource for PodLister {
    fn snapshot(&self) -> Option<Snapshot> {
        self.snapshot.clone()
    }

    async fn proof(&mut self, inventory: &Inventory) -> Result<Proof, String> {
        self.snapshot = None;
        let list = async { (self.connect)().await?.list_pods(Freshness::Consistent).await };
        let list = list.await.map_err(|error| causes(error.as_ref()))?;
        if let Some(usable) = ConsistentList::new(list.began, list.pods.clone(), inventory) {
            self.consistent_list = Some(Arc::new(usable));
        }
        self.snapshot = Some(Snapshot { pods: list.pods, confirmed_at: list.began });
        Ok(Proof::Api { pods: self.snapshot(), consistent_list: self.consistent_list.clone() })
    }
}
