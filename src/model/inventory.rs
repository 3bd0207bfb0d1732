//! Everything that the runtime holds, grouped by pod, and how it was listed.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use bilgepump_common::lists::{Bytes, List, PerList};
use serde::Serialize;
use strum::VariantArray;

use super::pod::Pods;
use super::record::{Container, ContainerState, Sandbox, SandboxState};

/// A way to read one list.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    serde::Serialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Way {
    /// Kubelet's own call.
    #[default]
    Plain,
    /// CRI's Stream calls.
    Stream,
    /// One message larger than kubelet would take.
    Larger,
    /// One compressed message.
    Gzip,
    /// Ids from containerd's store, and a status call for each new one.
    Store,
    /// A call per state, and for a state that overflows, calls per pod.
    Split,
}

impl Way {
    /// Whether it returns kubelet's very items at one moment, so that their sizes add up to the list's.
    pub fn measures(self) -> bool {
        !matches!(self, Self::Store | Self::Split)
    }
}

/// How one list was read.
#[derive(Clone, Debug, Serialize)]
pub struct Measure {
    /// The size of kubelet's own call.
    pub bytes: u64,
    pub way: Way,
    /// Why records may be missing. `None` means that the list is complete.
    pub incomplete: Option<String>,
    /// The size of the largest records that one batch can hold. `None` unless the Stream calls work.
    #[serde(skip)]
    pub worst_batch: Option<u64>,
}

#[derive(Debug)]
pub struct Inventory {
    pub pods: Pods,
    pub lists: PerList<Measure>,
    pub began: Instant,
}

#[derive(Debug, Serialize)]
pub struct Share<'a> {
    pub namespace: &'a str,
    pub pods: usize,
    pub bytes: Bytes,
}

impl Inventory {
    pub fn bytes(&self) -> Bytes {
        PerList::from_fn(|list| self.lists[list].bytes)
    }

    /// `None` unless the Stream calls work for both lists.
    pub fn worst_batches(&self) -> Option<Bytes> {
        Some(Bytes { containers: self.lists.containers.worst_batch?, sandboxes: self.lists.sandboxes.worst_batch? })
    }

    /// Why the inventory is incomplete, if it is.
    pub fn gap(&self) -> Option<String> {
        let gap =
            |&list: &List| Some(format!("the list of {list} is incomplete: {}", self.lists[list].incomplete.as_ref()?));
        List::VARIANTS.iter().filter_map(gap).reduce(|first, second| format!("{first}; {second}"))
    }

    /// How many of a list's records are in each state that it can have.
    pub fn states(&self, list: List) -> BTreeMap<&'static str, usize> {
        let containers =
            |&state: &ContainerState| (state.into(), self.containers().filter(|c| c.state == state).count());
        let sandboxes = |&state: &SandboxState| (state.into(), self.sandboxes().filter(|s| s.state == state).count());
        match list {
            List::Containers => ContainerState::VARIANTS.iter().map(containers).collect(),
            List::Sandboxes => SandboxState::VARIANTS.iter().map(sandboxes).collect(),
        }
    }

    /// The one that holds the most bytes is first.
    pub fn namespaces(&self) -> Vec<Share<'_>> {
        let mut shares: HashMap<&str, Share<'_>> = HashMap::new();
        for pod in self.pods.values() {
            let namespace = &*pod.name.namespace;
            let share = shares.entry(namespace).or_insert(Share { namespace, pods: 0, bytes: Bytes::default() });
            share.pods += 1;
            share.bytes += pod.bytes();
        }
        let mut shares: Vec<Share<'_>> = shares.into_values().collect();
        shares.sort_unstable_by_key(|share| (std::cmp::Reverse(share.bytes.total()), share.namespace));
        shares
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.pods.values().flat_map(|pod| &pod.containers).map(AsRef::as_ref)
    }

    pub fn sandboxes(&self) -> impl Iterator<Item = &Sandbox> {
        self.pods.values().flat_map(|pod| &pod.sandboxes).map(AsRef::as_ref)
    }
}
