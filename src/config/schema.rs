//! What the settings are, and their defaults.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bilgepump_common::run;

use super::pause::Pause;
use super::set_in::{RetentionsSetIn, SetIn};
use crate::model::{
    Cpus, DefaultRetention, LabelKeys, Labels, MemoryLimit, NamespacePattern, Percent, Retention, Selector, Target,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub state_dir: PathBuf,
    pub runtime: Runtime,
    pub gc: Gc,
    pub journal: Journal,
    pub pin: Pin,
    pub kubelet: Kubelet,
    pub metrics: Metrics,
    pub node_condition: NodeCondition,
    /// Not a key. Why nothing is removed, if that is so.
    pub pause: Option<Pause>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Runtime {
    pub endpoint: Option<PathBuf>,
    pub limits: Limits,
}

/// Bounds on the time and memory that a runtime can cost us.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// For a list, a stop or a removal.
    pub timeout: Duration,
    /// For the ways of listing that take one message larger than [`CAP`].
    pub message_size: u64,
    /// For each list.
    pub records: usize,
}

impl Limits {
    /// For calls that a healthy runtime answers in a millisecond.
    pub fn quick(&self) -> Duration {
        self.timeout.min(Duration::from_secs(10))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gc {
    pub enabled: bool,
    pub dry_run: bool,
    pub interval: Duration,
    /// How long settings that remove more must stand before they count.
    pub settle_time: Duration,
    pub proof: ProofMode,
    pub retention: DefaultRetention,
    pub failed_retention: Option<Retention>,
    /// The most that a pod's annotation can ask for. Zero ignores the annotation.
    pub max_pod_retention: Retention,
    pub min_age: Duration,
    pub high_watermark: Percent,
    pub low_watermark: Percent,
    pub max_finished_pods: Option<usize>,
    /// What dead records may cost the runtime.
    pub max_memory: MemoryLimit,
    pub allow_log_loss: bool,
    /// A share of the bytes, and of the inodes, of the disk that holds the pods' logs. Without it, kubelet's
    /// eviction thresholds decide.
    pub log_min_free: Option<Percent>,
    /// The most specific layer's come first.
    pub rules: Vec<Rule>,
    /// Not a key.
    pub origins: RetentionsSetIn,
}

impl Gc {
    /// Without the API server, no annotation is seen.
    pub fn most_that_a_pod_can_ask(&self) -> Retention {
        if self.proof == ProofMode::Runtime { Retention::ZERO } else { self.max_pod_retention }
    }

    /// The labels that its rules select by.
    pub fn label_keys(&self) -> LabelKeys {
        // Without the API server, only a sandbox's labels can tell the journal a pod's runs.
        let runs = run::LABELS.into_iter().map(|(key, _)| key).filter(|_| self.proof == ProofMode::Runtime);
        let selected = self.rules.iter().filter_map(|rule| rule.selector.as_ref()).flat_map(Selector::keys);
        selected.chain(runs.map(|key| -> &str { key })).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProofMode {
    /// The API server says that the pod has ended or is deleted
    Api,
    /// The runtime shows the pod dead. A live pod can look the same while kubelet is down
    Runtime,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub namespace: Option<NamespacePattern>,
    pub selector: Option<Selector>,
    pub keep: bool,
    /// Set unless `keep` is.
    pub retention: Option<Retention>,
    pub failed_retention: Option<Retention>,
    pub origin: SetIn,
}

impl Rule {
    /// Any selector might match a pod whose labels are unknown.
    pub fn might_match(&self, namespace: &str, labels: Option<&Labels>) -> bool {
        self.namespace.as_ref().is_none_or(|pattern| pattern.matches(namespace))
            && self.selector.as_ref().zip(labels).is_none_or(|(selector, labels)| selector.matches(labels))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Journal {
    pub max_size: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub cpus: Option<Cpus>,
    pub interval: Duration,
    pub target: Option<Target>,
    pub docker_endpoint: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubelet {
    pub config: Option<PathBuf>,
    pub root_dir: Option<PathBuf>,
    pub pod_logs_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metrics {
    pub listen: SocketAddr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub enabled: bool,
    /// How long the trouble must last before the condition becomes true.
    pub delay: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            state_dir: "/var/lib/bilgepump".into(),
            runtime: Runtime {
                endpoint: None,
                limits: Limits { timeout: Duration::from_mins(1), message_size: 80 << 20, records: 100_000 },
            },
            gc: Gc {
                enabled: true,
                dry_run: false,
                interval: Duration::from_secs(15),
                settle_time: Duration::from_secs(30),
                proof: ProofMode::Api,
                retention: DefaultRetention::Auto,
                failed_retention: None,
                max_pod_retention: Retention::For(Duration::from_hours(7 * 24)),
                min_age: Duration::from_mins(1),
                high_watermark: Percent(50.0),
                low_watermark: Percent(40.0),
                max_finished_pods: None,
                max_memory: MemoryLimit::Share(Percent(10.0)),
                allow_log_loss: false,
                log_min_free: None,
                rules: Vec::new(),
                origins: RetentionsSetIn::default(),
            },
            journal: Journal { max_size: 32 << 20 },
            pin: Pin {
                cpus: None,
                interval: Duration::from_secs(2),
                target: None,
                docker_endpoint: "/var/run/docker.sock".into(),
            },
            kubelet: Kubelet::default(),
            metrics: Metrics { listen: ([0, 0, 0, 0], 20260).into() },
            node_condition: NodeCondition { enabled: false, delay: Duration::from_mins(2) },
            pause: None,
        }
    }
}

impl Config {
    pub fn collects(&self) -> bool {
        self.pause.is_none()
    }

    /// Whether that is what keeps it from collecting.
    pub fn is_a_dry_run(&self) -> bool {
        matches!(self.pause, Some(Pause::DryRun { .. }))
    }

    /// The same, but removing nothing for this reason, unless it has another already.
    pub fn paused(self, why: Pause) -> Self {
        Self { pause: self.pause.or(Some(why)), ..self }
    }

    /// The command that removes under these settings.
    pub fn sweep_command(&self) -> String {
        let dry_run = if self.gc.dry_run { " --no-dry-run" } else { "" };
        let disabled = if self.gc.enabled { "" } else { " --set gc.enabled=true" };
        format!("bilgepump sweep{dry_run}{disabled}")
    }

    /// What is valid, but should not go unnoticed.
    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let runtime_proof =
            "proof is \"runtime\": while kubelet is down, a live pod can look finished, and would run again";
        (self.gc.proof == ProofMode::Runtime).then_some(runtime_proof).into_iter()
    }
}
