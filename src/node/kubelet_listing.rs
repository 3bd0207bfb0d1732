//! Whether kubelet lists the runtime by a stream, so that the cap applies to each batch and not to a whole list.
//!
//! Only kubelet's own word counts. In doubt, it does not stream.

use std::fmt;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::access::Access;
use crate::cluster::ListingReport;
use crate::config::Config;
use crate::model::{Bytes, Inventory};
use crate::text::causes;

/// How many seconds old kubelet's last listing may be. It reports the node NotReady at three minutes.
const RECENT: u64 = 120;
/// Passes can come every second, and its metrics cost kubelet some work.
const ASK_AGAIN: Duration = Duration::from_secs(10);
/// They can take it seconds, so a pass waits for them only if the last answer is older than this.
const WAIT_AGAIN: Duration = Duration::from_secs(45);

type Report = Result<ListingReport, String>;

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum KubeletListing {
    Streams,
    /// With the reason that kubelet's word is lacking.
    FailsUnlessStreaming(String),
    /// Over the cap, that is.
    Fails,
}

impl KubeletListing {
    /// What of each list is outside the largest message that kubelet has to receive.
    pub fn outside_batch(&self, inventory: &Inventory) -> Bytes {
        let batches = inventory.worst_batches().filter(|_| *self == Self::Streams);
        batches.map_or_else(Bytes::default, |batches| inventory.bytes().less(batches))
    }
}

/// What a list that is larger than the cap means.
impl fmt::Display for KubeletListing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Streams => write!(f, "kubelet can still list this node, by its feature gate CRIListStreaming"),
            Self::FailsUnlessStreaming(why) => write!(
                f,
                "unless its feature gate CRIListStreaming is on, kubelet cannot list this node, and its metrics, which \
                 take `get nodes/metrics`, cannot be read: {why}"
            ),
            Self::Fails => write!(f, "kubelet cannot list this node"),
        }
    }
}

pub struct ListingWatcher {
    access: Access,
    last: Option<(Instant, Report)>,
    in_flight: Option<AbortOnDropHandle<(Instant, Report)>>,
    heard: Heard,
}

impl ListingWatcher {
    pub fn new(access: Access) -> Self {
        Self { access, last: None, in_flight: None, heard: Heard::default() }
    }

    /// Kubelet is asked only if streaming would make a difference: the Stream calls work, and a list takes several
    /// batches.
    pub async fn look(&mut self, inventory: &Inventory, config: &Config) -> KubeletListing {
        if inventory.worst_batches().is_none_or(|batches| batches == inventory.bytes()) {
            return KubeletListing::Fails;
        }
        if let Some(answered) = self.in_flight.take_if(|request| request.is_finished()) {
            self.last = answered.await.ok();
        }
        let age = self.last.as_ref().map_or(Duration::MAX, |(at, _)| at.elapsed());
        if age > ASK_AGAIN && self.in_flight.is_none() {
            let (access, overrides) = (self.access.clone(), config.kubelet.clone());
            self.in_flight = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                let report = async { access.open_kubelet(&overrides).await?.listing().await }.await;
                (Instant::now(), report.map_err(|error| causes(error.as_ref())))
            })));
        }
        if let Some(request) = self.in_flight.take_if(|_| age > WAIT_AGAIN) {
            self.last = request.await.ok();
        }
        let Some((_, report)) = &self.last else { return KubeletListing::Fails };
        self.heard.judge(report, inventory.bytes().over_cap(), Timestamp::now().as_second())
    }
}

#[derive(Default)]
struct Heard {
    /// When a kubelet with the gate last listed. That sees it through a restart.
    listed_at: i64,
    over_the_cap_since: Option<i64>,
    /// The start of a kubelet, and whether it has listed over the cap or has only sunk there. One that a runtime has
    /// ever answered Unimplemented lists the old way until it restarts. Were it believed under the cap, it would sink
    /// again.
    has_streamed: Option<(i64, bool)>,
}

impl Heard {
    fn judge(&mut self, report: &Report, is_over_the_cap: bool, now: i64) -> KubeletListing {
        self.over_the_cap_since = is_over_the_cap.then(|| self.over_the_cap_since.unwrap_or(now));
        let is_recent = |listed_at: i64| now.abs_diff(listed_at) <= RECENT;
        let &ListingReport { has_gate, started_at, listed_at } = match report {
            Ok(report) => report,
            Err(_) if is_recent(self.listed_at) => return KubeletListing::Streams,
            Err(why) => return KubeletListing::FailsUnlessStreaming(why.clone()),
        };
        self.has_streamed.take_if(|(kubelet, _)| *kubelet != started_at);
        match self.over_the_cap_since {
            Some(since) if listed_at > since => self.has_streamed = Some((started_at, true)),
            Some(_) if listed_at > 0 && !is_recent(listed_at) => {
                self.has_streamed = self.has_streamed.or(Some((started_at, false)))
            }
            _ => {}
        }
        let has_sunk = matches!(self.has_streamed, Some((_, false)));
        self.listed_at = if has_gate && !has_sunk { self.listed_at.max(listed_at) } else { 0 };
        if is_recent(self.listed_at) { KubeletListing::Streams } else { KubeletListing::Fails }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_is_believed_only_while_a_kubelet_with_the_gate_has_listed_of_late() {
        let says = |has_gate, started_at, listed_at| Ok(ListingReport { has_gate, started_at, listed_at });
        let silent = || Err(String::new());
        let mut heard = Heard::default();
        // The time, kubelet's word, whether a list is over the cap, and what comes of it.
        for (now, report, is_over, expected) in [
            (1000, silent(), true, "fails_unless_streaming"),
            (1010, says(false, 1, 1010), false, "fails"),
            (1020, says(true, 2, 1020), true, "streams"),
            // It restarts.
            (1030, silent(), true, "streams"),
            (1040, says(true, 3, 0), true, "streams"),
            (1150, says(true, 3, 0), true, "fails"),
            // It is slow for a while.
            (1160, says(true, 3, 1160), true, "streams"),
            (1300, says(true, 3, 1160), true, "fails"),
            (1310, says(true, 3, 1310), false, "streams"),
            // The next has not taken up streaming, and sinks. After the rescue it lists again.
            (1320, says(true, 4, 1315), true, "streams"),
            (1440, says(true, 4, 1315), true, "fails"),
            (1450, says(true, 4, 1450), false, "fails"),
            (1460, silent(), false, "fails_unless_streaming"),
            (1470, says(true, 5, 1470), false, "streams"),
            (1480, says(false, 6, 0), true, "fails"),
            (1490, silent(), true, "fails_unless_streaming"),
        ] {
            assert_eq!(<&str>::from(heard.judge(&report, is_over, now)), expected, "at {now}");
        }
    }
}
