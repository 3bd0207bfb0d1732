//! Whether `gc.max_pod_retention` gives the pods less than was asked. The agents say, to whoever may ask them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bilgepump_common::retention::Retention;
use futures_util::{StreamExt, stream};

use crate::cluster::{AgentError, Fleet, Pod};
use crate::commands::journals::some_of;
use crate::commands::scrape::Scraper;
use crate::text::age;

const AT_ONCE: usize = 16;
const DEFAULT: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bound {
    Known(Retention),
    TooOld,
    Unreadable,
}

/// By node.
pub struct Bounds<'a>(BTreeMap<&'a str, Bound>);

impl<'a> Bounds<'a> {
    pub async fn read(fleet: &Fleet, pods: &'a [Pod]) -> Self {
        let scraper = &Scraper::new(fleet);
        let read = async |node: &str| match async { scraper.page(&fleet.agent_on(node).await?).await }.await {
            Ok(page) => Bound::Known(page.max_pod_retention.map_or(Retention::Never, Retention::For)),
            Err(error) if error.is::<AgentError>() => Bound::TooOld,
            Err(_) => Bound::Unreadable,
        };
        let nodes = BTreeSet::from_iter(pods.iter().map(|pod| &*pod.spec.node_name).filter(|node| !node.is_empty()));
        Self(stream::iter(nodes).map(|node| async move { (node, read(node).await) }).buffered(AT_ONCE).collect().await)
    }

    /// The most that the pod can be promised.
    pub fn of(&self, pod: &Pod) -> Retention {
        match self.0.get(&*pod.spec.node_name) {
            Some(&Bound::Known(bound)) => bound,
            _ => Retention::For(DEFAULT),
        }
    }

    pub fn notes(&self, length: &str) -> Vec<String> {
        let (asked, mut by_bound) = (Retention::asked_by(length), BTreeMap::<Bound, Vec<String>>::new());
        self.0.iter().for_each(|(&node, &bound)| by_bound.entry(bound).or_default().push(node.to_owned()));
        let note = |(bound, nodes): (_, Vec<String>)| match (bound, some_of(&nodes)) {
            (Bound::TooOld, nodes) => Some(format!("A pod on {nodes} may go sooner, since {}.", AgentError::TooOld)),
            (Bound::Known(Retention::ZERO), nodes) => {
                Some(format!("The annotation has no effect on {nodes}; ask an operator."))
            }
            (Bound::Known(bound @ Retention::For(most)), nodes) if bound < asked => Some(format!(
                "That is more than gc.max_pod_retention allows on {nodes}. A pod there gets {}, or its ordinary retention \
             if that is longer.",
                age(most)
            )),
            (Bound::Unreadable, _) => Some(format!(
                "By default a node allows at most {}. This cluster's gc.max_pod_retention could not be read, and may be less.",
                age(DEFAULT)
            )),
            _ => None,
        };
        by_bound.into_iter().filter_map(note).collect()
    }
}
