//! Every key, with how to read it and where it goes.

use serde_json::Value;

use super::schema::{Config, Rule};
use super::values::{
    Parsed, Show, absolute_path, address, boolean, count, default_retention, duration, memory_limit, optional, percent,
    period, proof, retention, size, socket_path, watermark,
};

pub struct Key<T> {
    pub name: &'static str,
    pub set: fn(&mut T, &str) -> Parsed<()>,
    pub show: fn(&T) -> Value,
}

macro_rules! keys {
    ($($name:literal => $($field:ident).+: $parse:expr,)+) => {
        &[$(Key {
            name: $name,
            set: |target, text| $parse(text).map(|value| target.$($field).+ = value),
            show: |target| target.$($field).+.show(),
        },)+]
    };
}

pub const SETTINGS: &[Key<Config>] = keys! {
    "state_dir" => state_dir: absolute_path,
    "runtime.endpoint" => runtime.endpoint: optional(socket_path),
    "runtime.timeout" => runtime.limits.timeout: period,
    "runtime.max_message_size" => runtime.limits.message_size: size,
    "runtime.max_records" => runtime.limits.records: count,
    "gc.enabled" => gc.enabled: boolean,
    "gc.dry_run" => gc.dry_run: boolean,
    "gc.interval" => gc.interval: period,
    "gc.settle_time" => gc.settle_time: duration,
    "gc.proof" => gc.proof: proof,
    "gc.retention" => gc.retention: default_retention,
    "gc.failed_retention" => gc.failed_retention: optional(retention),
    "gc.max_pod_retention" => gc.max_pod_retention: retention,
    "gc.min_age" => gc.min_age: duration,
    "gc.high_watermark" => gc.high_watermark: watermark,
    "gc.low_watermark" => gc.low_watermark: watermark,
    "gc.max_finished_pods" => gc.max_finished_pods: optional(count),
    "gc.max_memory" => gc.max_memory: memory_limit,
    "gc.allow_log_loss" => gc.allow_log_loss: boolean,
    "gc.log_min_free" => gc.log_min_free: optional(percent),
    "journal.max_size" => journal.max_size: size,
    "pin.cpus" => pin.cpus: optional(str::parse),
    "pin.interval" => pin.interval: period,
    "pin.target" => pin.target: optional(str::parse),
    "pin.docker_endpoint" => pin.docker_endpoint: socket_path,
    "kubelet.config" => kubelet.config: optional(absolute_path),
    "kubelet.root_dir" => kubelet.root_dir: optional(absolute_path),
    "kubelet.pod_logs_dir" => kubelet.pod_logs_dir: optional(absolute_path),
    "metrics.listen" => metrics.listen: address,
    "node_condition.enabled" => node_condition.enabled: boolean,
    "node_condition.delay" => node_condition.delay: duration,
};

pub const RULE: &[Key<Rule>] = keys! {
    // An empty one, as an unset variable leaves it, would widen the rule.
    "namespace" => namespace: |text| str::parse(text).map(Some),
    "selector" => selector: |text| str::parse(text).map(Some),
    "keep" => keep: boolean,
    "retention" => retention: optional(retention),
    "failed_retention" => failed_retention: optional(retention),
};

/// The key of this name, or an error that offers the nearest one.
pub fn find<'a, T>(keys: &'a [Key<T>], name: &str) -> Parsed<&'a Key<T>> {
    keys.iter().find(|key| key.name == name).ok_or_else(|| {
        let last =
            |name: &str| name.rsplit('.').next().unwrap_or(name).chars().take(64).collect::<String>().to_lowercase();
        let likeness = |key: &Key<T>| strsim::normalized_damerau_levenshtein(&last(key.name), &last(name));
        match keys.iter().filter(|key| likeness(key) > 0.6).max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(nearest) => format!("unknown key; did you mean {}?", nearest.name),
            None => "unknown key".to_owned(),
        }
    })
}
