//! Takes inventories, and carries over from each what the next need not ask again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tracing::debug;

use super::by_pod::{Coverage, Search};
use super::group::group;
use super::listing;
use super::message_size::{SizeAdvisor, advice};
use crate::cri::{Error, Known, Runtime, STATUS_CALLS_AT_ONCE};
use crate::model::{CAP, Container, ContainerState, Inventory, LabelKeys, List, PerList, PodUid, Pods, Sandbox, Way};

/// The most that one inventory spends on exit statuses. The next one goes on with the rest.
const EXITS_BUDGET: Duration = Duration::from_secs(30);
const RESCUE_BUDGET: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Lists,
    /// Also each exited container's exit time and code, at one status call in its life.
    Exits,
    /// As `Exits`, but a rescue does not wait long for them: the API server has the times too.
    ExitsUnlessOverCap,
}

#[derive(Default)]
pub struct Lister {
    /// Past `runtime.max_records`, only a sweep has a use for some pods that are read one by one.
    pub only_measures: bool,
    /// Whether the last inventory ended there.
    gave_up: bool,
    previous: Option<Arc<Inventory>>,
    /// The labels that its sandboxes have.
    label_keys: LabelKeys,
    search: Search,
    size_advisors: PerList<SizeAdvisor>,
}

impl Lister {
    /// The last inventory, if neither list's size has changed by a byte and no container has moved on. Over the cap,
    /// that is far cheaper to ask than reading the lists. It would miss one record in place of another, so nothing may
    /// be removed by it.
    pub async fn unchanged(&self, runtime: &Runtime) -> Option<Arc<Inventory>> {
        let last = self.previous.as_ref().filter(|_| self.label_keys == *runtime.label_keys())?;
        if runtime.list_size::<Container>().await? != last.bytes().containers
            || runtime.list_size::<Sandbox>().await? != last.bytes().sandboxes
        {
            return None;
        }
        for container in last.containers().filter(|container| container.state != ContainerState::Exited) {
            if runtime.container_status(&container.id).await.ok()??.state != container.state {
                return None;
            }
        }
        Some(last.clone())
    }

    /// Whether the last inventory lacks sandboxes that hints might find. Containers are then found by their sandbox.
    pub fn wants_hints(&self) -> bool {
        !self.gave_up && self.previous.as_ref().is_some_and(|last| last.lists.sandboxes.incomplete.is_some())
    }

    /// `hints` gives pods to look for, should a list be readable only pod by pod.
    pub async fn take(
        &mut self,
        runtime: &Runtime,
        depth: Depth,
        hints: impl FnOnce() -> Vec<PodUid>,
    ) -> Result<Arc<Inventory>, Error> {
        let began = Instant::now();
        if self.label_keys != *runtime.label_keys() {
            (self.previous, self.label_keys) = (None, runtime.label_keys().clone());
        }
        let previous = self.previous.as_deref();
        let last = |list: List| previous.map_or(Way::Plain, |inventory| inventory.lists[list].way);
        let no_pods = Pods::default();
        let pods = previous.map_or(&no_pods, |inventory| &inventory.pods);
        let known_containers = Known::new(pods.values().flat_map(|pod| &pod.containers));
        let known_sandboxes = Known::new(pods.values().flat_map(|pod| &pod.sandboxes));

        // Containers first: then a pod that starts between the two calls shows as a READY sandbox,
        // which protects it, and not as containers without one.
        let from_store = runtime.stored_containers(&known_containers);
        let mut containers = listing::read(runtime, last(List::Containers), &known_containers, from_store).await?;
        let from_store = runtime.stored_sandboxes(&known_sandboxes);
        let mut sandboxes = listing::read(runtime, last(List::Sandboxes), &known_sandboxes, from_store).await?;
        self.gave_up = self.only_measures && (containers.over_max_records || sandboxes.over_max_records);
        let coverage = match self.gave_up {
            true => Coverage::of_no_pod(),
            false => self.search.fill(runtime, &mut containers, &mut sandboxes, pods, hints).await,
        };
        let needed = PerList {
            containers: self.size_advisors.containers.size_needed(runtime, &containers).await,
            sandboxes: self.size_advisors.sandboxes.size_needed(runtime, &sandboxes).await,
        };
        for (list, measure) in [(List::Containers, &mut containers.measure), (List::Sandboxes, &mut sandboxes.measure)]
        {
            // One setting serves both lists.
            let needed = needed[list].and(needed.containers.max(needed.sandboxes));
            if let Some((why, needed)) = measure.incomplete.as_mut().zip(needed) {
                *why = format!("{why}; {}", advice(needed));
            }
        }

        let lists = PerList { containers: containers.measure, sandboxes: sandboxes.measure };
        let (mut containers, mut sandboxes) = (containers.records, sandboxes.records);
        carry_over(&mut containers, known_containers, &mut sandboxes, known_sandboxes);

        let over_cap = lists.containers.bytes.max(lists.sandboxes.bytes) > CAP;
        let budget = if depth == Depth::ExitsUnlessOverCap && over_cap { RESCUE_BUDGET } else { EXITS_BUDGET };
        if depth != Depth::Lists && tokio::time::timeout(budget, read_exits(runtime, &mut containers)).await.is_err() {
            debug!("some exit times are left for the next pass");
        }
        let pods = group(containers, sandboxes, pods, |pod| coverage.covers(pod));
        let inventory = Arc::new(Inventory { pods, lists, began });
        self.previous = Some(inventory.clone());
        Ok(inventory)
    }
}

/// A status call gives a new copy of a record. While its state is the same, it keeps the age and exit that were known.
fn carry_over(
    containers: &mut [Arc<Container>],
    known_containers: Known<'_, Container>,
    sandboxes: &mut [Arc<Sandbox>],
    known_sandboxes: Known<'_, Sandbox>,
) {
    // A list gives back the known record itself, which `get_mut` passes over because it is shared.
    for container in containers.iter_mut().filter_map(Arc::get_mut) {
        if let Some(known) = known_containers.get(&container.id).filter(|known| known.state == container.state) {
            container.seen = known.seen;
            container.exit = container.exit.or(known.exit);
        }
    }
    for sandbox in sandboxes.iter_mut().filter_map(Arc::get_mut) {
        if let Some(known) = known_sandboxes.get(&sandbox.id).filter(|known| known.state == sandbox.state) {
            sandbox.seen = known.seen;
        }
    }
}

async fn read_exits(runtime: &Runtime, containers: &mut [Arc<Container>]) {
    let unread = containers.iter_mut().filter(|c| c.state == ContainerState::Exited && c.exit.is_none());
    stream::iter(unread)
        .for_each_concurrent(STATUS_CALLS_AT_ONCE, async |container| {
            match runtime.container_status(&container.id).await {
                Ok(status) => Arc::make_mut(container).exit = status.and_then(|status| status.exit),
                Err(error) => debug!(%error, "a container's exit time stays unknown"),
            }
        })
        .await;
}
