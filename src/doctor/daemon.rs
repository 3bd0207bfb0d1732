//! What the running daemon keeps failing at. It has other rights and mounts than this command may have.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;

use super::deadline::Deadline;
use super::finding::{Code, Finding};
use crate::cluster::http_get;
use crate::config::Config;
use crate::errors::{Cause, Failing, Failure, ROUTE};
use crate::host::Host;
use crate::text::{age, count};

/// A busy node fails at something now and then, and the next try works.
const LASTING: Duration = Duration::from_secs(5);

pub async fn check(config: &Config, deadline: Deadline) -> Vec<Finding> {
    let address = match Host::real().listener(config.metrics.listen) {
        Ok(address) => address,
        Err(error) => return vec![Code::DaemonUnknown.failed(&error)],
    };
    let page = match deadline.bound(http_get(&address.to_string(), ROUTE)).await {
        Ok(page) => page,
        Err(error) => return vec![Code::DaemonStalled.failed(&error)],
    };
    match serde_json::from_str(&page).with_context(|| format!("what listens on {address} is no daemon of this release"))
    {
        Ok(failing) => judge(failing, Timestamp::now()),
        Err(error) => vec![Code::DaemonUnknown.because(error.to_string())],
    }
}

fn judge(Failing { stalled, failures }: Failing, now: Timestamp) -> Vec<Finding> {
    let finding = |Failure { cause, task, error, times, since }: Failure| {
        let lasted: Duration = now.duration_since(since).try_into().unwrap_or_default();
        let evidence = format!("cannot {task}, in {} over {}: {error}", count(times as usize, "attempt"), age(lasted));
        let finding = Code::DaemonFailing.because(evidence).about(&cause).with_remedy(remedy(&cause));
        // Settings are read again only when they change, and the journal is written only when a pod goes.
        let is_tried_once = matches!(cause.parse(), Ok(Cause::Config | Cause::StateDir));
        (lasted >= LASTING && (times > 1 || is_tried_once)).then_some(finding)
    };
    let stalled = stalled.map(|thread| Code::DaemonStalled.because(format!("its {thread} thread stands still")));
    let mut findings = Vec::from_iter(stalled.into_iter().chain(failures.into_iter().filter_map(finding)));
    findings.extend(findings.is_empty().then(|| Code::DaemonOk.because("it has no lasting failure")));
    findings
}

fn remedy(cause: &str) -> &'static str {
    match cause.parse() {
        Ok(Cause::Runtime) => "Get the runtime to answer on the socket that the daemon has.",
        Ok(Cause::Incomplete) => "runtime.timeout, runtime.max_message_size and runtime.max_records bound a list.",
        Ok(Cause::Api) => "Get the API server to answer, and give the daemon the rights of docs/security.md.",
        Ok(Cause::Removal) => "Mend what the runtime names, such as the CNI or a busy mount. The daemon tries again.",
        Ok(Cause::StateDir) => "Make room in state_dir, and let the daemon write there. Removals go on without it.",
        Ok(Cause::Config) => "Correct the settings. The last good ones hold meanwhile.",
        Ok(Cause::PodLogs) => "Let the daemon write to kubelet's folder of pod logs.",
        Err(_) => "Read the daemon's log.",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_counts_once_it_has_lasted_and_has_come_again_if_it_is_tried_again() {
        let code = |cause: &str, times, seconds| {
            let (task, error, since) = (String::new(), String::new(), Timestamp::UNIX_EPOCH);
            let failures = vec![Failure { cause: cause.into(), task, error, times, since }];
            judge(Failing { stalled: None, failures }, since + Duration::from_secs(seconds))[0].code
        };
        assert_eq!([code("removal", 1, 60), code("api", 9, 2), code("config", 1, 2)], [Code::DaemonOk; 3]);
        assert_eq!([code("removal", 2, 10), code("config", 1, 10), code("newer", 2, 10)], [Code::DaemonFailing; 3]);
    }
}
