//! Why a sweep ends before its work is done.

use std::time::Duration;

use crate::model::PodRef;
use crate::text::{age, count};

#[derive(Debug, thiserror::Error)]
pub enum CutShort {
    #[error("it was interrupted")]
    Interrupted,
    #[error("it was interrupted twice; the next sweep resumes the pods that were in flight")]
    Abandoned,
    #[error("the settings have changed, and may keep more; sweep again")]
    Overruled,
    #[error("a pod may have been marked to stay unseen: {0}")]
    Unwatched(String),
    #[error("one pod after another times out, as when the CNI hangs; mend that, and sweep again")]
    TimeOuts,
    #[error("{} still due, but changing or held by another bilgepump; sweep again", count(*.0, "pod"))]
    StillDue(usize),
    #[error("{0} could not be given up, so no other pod is")]
    NotGivenUp(PodRef),
    #[error("kubelet has started deleted pods again {0} times; restart it, and try again")]
    StartedAgain(u32),
    #[error("kubelet has not finished deleting the {} after {}; see that it runs, and try again", count(*.0, "pod"), age(*.1))]
    NotDeleted(usize, Duration),
    /// By the runtime's word.
    #[error("{0}")]
    Runtime(String),
}
