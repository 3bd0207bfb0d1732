//! What one check of the pin found and did.

use std::fmt;

use serde::Serialize;

use crate::model::CpuSet;
use crate::text::causes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// No pin is asked for.
    #[default]
    Off,
    NoEtcd,
    /// The host's processes cannot be seen from here, as in the ordinary pod.
    CannotLook,
    Pinned,
    /// It should be pinned, and is not.
    Unpinned,
    /// Kubelet has granted etcd exclusive CPUs of its own.
    OwnCpus,
    /// The pin has just been undone.
    Restored,
}

/// Why a pin was refused.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Cause {
    /// Several things could be etcd.
    Ambiguous,
    /// etcd is a part of k3s's own process.
    Embedded,
    /// A process is named etcd or has its port, but belongs to no target.
    Unmanaged,
    Offline,
    AllExclusive,
    NoReserved,
    /// Kubelet's checkpoint, or something else that the answer needs, cannot be read.
    Unknown,
    /// Its owner would not change it.
    Failed,
    /// Its owner accepted the set, but the kernel shows another.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Refusal {
    pub cause: Cause,
    pub message: String,
}

impl Cause {
    pub fn because(self, message: String) -> Refusal {
        Refusal { cause: self, message }
    }

    pub fn by(self) -> impl Fn(anyhow::Error) -> Refusal {
        move |error| self.because(causes(error.as_ref()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PinStatus {
    pub state: State,
    /// As `pin.target` would name it.
    pub target: Option<String>,
    pub pid: Option<i32>,
    pub wanted: Option<CpuSet>,
    /// Every CPU that any of its threads may run on.
    pub actual: Option<CpuSet>,
    /// What that was before, if this check changed it.
    pub was: Option<CpuSet>,
    /// Those of `actual` that are other pods' exclusive CPUs.
    pub overlap: CpuSet,
    pub refusal: Option<Refusal>,
}

impl fmt::Display for PinStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Some(target), Some(actual)) = (&self.target, &self.actual) else {
            return match (&self.refusal, self.state) {
                (Some(refusal), State::CannotLook) => write!(f, "cannot look for etcd: {}", refusal.message),
                (Some(refusal), State::Off) => write!(f, "a pin of etcd cannot be undone: {}", refusal.message),
                (Some(refusal), _) => write!(f, "etcd cannot be pinned: {}", refusal.message),
                (None, State::NoEtcd) => write!(f, "etcd does not run on this node"),
                (None, _) => write!(f, "etcd has no pin of ours"),
            };
        };
        let is = match self.state {
            State::Pinned => "is pinned to",
            State::OwnCpus => "is left alone on its own exclusive",
            State::Restored => "is back on",
            State::Off | State::NoEtcd | State::CannotLook | State::Unpinned => "runs on",
        };
        write!(f, "etcd ({target}) {is} CPU {actual}")?;
        if let Some(was) = &self.was {
            write!(f, ", from {was}")?;
        }
        match (&self.refusal, self.wanted.as_ref().filter(|wanted| *wanted != actual)) {
            (Some(refusal), _) if self.state == State::Off => write!(f, "; it cannot be undone: {}", refusal.message),
            (Some(refusal), _) => write!(f, "; the pin is refused: {}", refusal.message),
            (None, Some(wanted)) if self.state == State::Pinned => {
                write!(f, ", which is all of {wanted} that its cgroup allows")
            }
            (None, Some(wanted)) => write!(f, ", and should be on {wanted}"),
            (None, None) => Ok(()),
        }
    }
}
