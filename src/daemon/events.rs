//! Events on this Node, for `kubectl describe node`, and in the namespaces whose pods go early.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tracing::warn;

use crate::backoff::jitter;
use crate::cluster::Connector;
use crate::config::{Config, ProofMode};
use crate::gc::sweep::Outcome;
use crate::gc::{EventQueue, PendingEvent, post_events};
use crate::node::Access;
use crate::text::causes;

/// Each kind is posted at most once in a time between half of this and all of it.
const QUIET: Duration = Duration::from_mins(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(const_into_str)]
pub enum NodeEvent {
    EarlyRemovalBegan,
    SafeRemovalsNotEnough,
    EtcdPinDrifted,
    EtcdPinRefused,
}

pub struct Events {
    access: Access,
    quiet_until: HashMap<NodeEvent, Instant>,
}

impl Events {
    pub fn new(access: Access) -> Self {
        Self { access, quiet_until: HashMap::new() }
    }

    pub fn for_tenants(&self, queue: EventQueue) -> TenantEvents {
        TenantEvents { access: self.access.clone(), connector: None, queue, posts: JoinSet::new() }
    }

    /// Nothing waits for the request, and a failed one is not repeated: the log and the metrics say the same.
    pub fn post(&mut self, config: &Config, event: NodeEvent, message: String) {
        let now = Instant::now();
        // Runtime proof is the operator's word that there is no API server in reach.
        if config.gc.proof == ProofMode::Runtime || self.quiet_until.get(&event).is_some_and(|&until| now < until) {
            return;
        }
        self.quiet_until.insert(event, now + jitter(QUIET));
        let (access, kubelet) = (self.access.clone(), config.kubelet.clone());
        tokio::spawn(async move {
            let posted = async { access.open(&kubelet).await?.post_node_event(event.into_str(), &message).await };
            if let Err(error) = posted.await {
                warn!(event = event.into_str(), error = causes(error.as_ref()), "cannot post a Node event");
            }
        });
    }
}

pub struct TenantEvents {
    access: Access,
    /// None under runtime proof.
    connector: Option<Connector>,
    queue: EventQueue,
    posts: JoinSet<Vec<PendingEvent>>,
}

impl TenantEvents {
    pub fn note(&mut self, outcome: &Outcome) {
        if self.connector.is_some() {
            self.queue.add(outcome, Instant::now());
        }
    }

    /// Nothing waits for the requests.
    pub fn post_due(&mut self, config: &Config) {
        self.connector = (config.gc.proof == ProofMode::Api).then(|| self.access.connector(&config.kubelet));
        self.take_back_failed();
        let Some(connector) = &self.connector else { return };
        let due = self.queue.take_due(Instant::now());
        if !due.is_empty() {
            self.posts.spawn(post_events(connector.clone(), due));
        }
    }

    pub async fn post_last(&mut self) {
        self.take_back_failed();
        if let Some(connector) = self.connector.clone() {
            self.posts.spawn(post_events(connector, self.queue.take_last()));
        }
        while self.posts.join_next().await.is_some() {}
    }

    fn take_back_failed(&mut self) {
        while let Some(failed) = self.posts.try_join_next() {
            failed.into_iter().flatten().for_each(|event| self.queue.put_back(event));
        }
    }
}
