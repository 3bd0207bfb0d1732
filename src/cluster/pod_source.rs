//! Where a pass gets API proof.

use super::watch::CurrentPods;
use crate::contract::{Proof, Snapshot};
use crate::model::{Inventory, LabelKeys, PodUid};

/// A command lists this node's pods for each pass, and the daemon watches them.
pub trait PodSource {
    /// The pods as the API server last showed them, however long ago that was.
    fn snapshot(&self) -> Option<Snapshot>;

    /// Must be called after `inventory` was taken. An error says why there is no proof to be had.
    async fn proof(&mut self, inventory: &Inventory, keys: &LabelKeys) -> Result<Proof, String>;

    /// Follows the pods from the last proof on. `None` if there was none.
    fn current(&mut self) -> Option<CurrentPods>;

    fn known_pods(&self) -> Vec<PodUid> {
        self.snapshot().map(|snapshot| snapshot.pods.keys().cloned().collect()).unwrap_or_default()
    }
}
