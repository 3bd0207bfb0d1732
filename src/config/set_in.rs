//! Where a setting stands, so that a verdict can name it.

use std::sync::Arc;

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum LayerKind {
    #[default]
    Default,
    Cluster,
    Node,
    /// Named by `--config`.
    File,
    Flag,
}

#[derive(Clone, Debug, Default)]
pub struct SetIn {
    pub layer: LayerKind,
    /// `FILE:LINE`. A default and a flag have none.
    pub source: Option<Arc<str>>,
}

/// All are equal: a setting that moves to another line or layer has not changed.
impl PartialEq for SetIn {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Of the keys that can give a pod its retention. A rule carries its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RetentionsSetIn {
    pub retention: SetIn,
    pub failed_retention: SetIn,
    pub max_pod_retention: SetIn,
}

impl RetentionsSetIn {
    pub(super) fn of_key(&mut self, key: &str) -> Option<&mut SetIn> {
        match key {
            "gc.retention" => Some(&mut self.retention),
            "gc.failed_retention" => Some(&mut self.failed_retention),
            "gc.max_pod_retention" => Some(&mut self.max_pod_retention),
            _ => None,
        }
    }
}
