//! containerd's shims that have outlived their sandboxes.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::unclaimed::Claims;
use crate::cri::Runtime;
use crate::doctor::deadline::Deadline;
use crate::doctor::finding::{Code, Finding};
use crate::host::{Host, Process};
use crate::node::{Trust, host_processes, in_a_pod};
use crate::text::{count, size};

struct Shim {
    pid: i32,
    sandbox: String,
    age: Duration,
    /// The rest is the program, which all of them share.
    own_memory: u64,
    has_children: bool,
}

pub async fn check(runtime: &Runtime, claims: &Claims<'_>, deadline: Deadline) -> Option<Finding> {
    if runtime.identity().name != "containerd" {
        return None;
    }
    let (socket, sees_the_host) = (runtime.identity().socket.clone(), runtime.pid().is_some() && !in_a_pod());
    let shims = deadline.bound_blocking(move || {
        ensure!(sees_the_host, "the host's processes and their sockets cannot be seen from here");
        read_shims(&Host::real(), socket.as_ref())
    });
    let shims = match shims.await {
        Ok(shims) => shims,
        Err(error) => return Some(Code::ShimsUnknown.failed(&error)),
    };
    let orphans = claims.unclaimed(&shims, |shim| (&shim.sandbox, shim.age));
    if orphans.is_empty() {
        return Some(Code::ShimsOk.because(format!("of {}, none is left over", count(shims.len(), "shim"))));
    }
    let memory = size(orphans.iter().map(|shim| shim.own_memory).sum());
    let (busy, idle): (Vec<&Shim>, Vec<&Shim>) = orphans.iter().partition(|shim| shim.has_children);
    let busy = busy.first().map(|first| {
        format!(
            "; {} of them, such as process {}, still run a task that kubelet does not know, which the remedy spares and \
             `ctr -n k8s.io tasks ls` shows",
            busy.len(),
            first.pid
        )
    });
    let evidence = format!("{} without a sandbox hold {memory} of memory", count(orphans.len(), "shim"));
    let finding = Code::ShimsOrphaned.because(evidence + &busy.unwrap_or_default());
    Some(claims.with_remedy(finding, idle.iter().map(|shim| (shim.pid.to_string(), shim.age)).collect(), "kill -KILL"))
}

/// Those of CRI's namespace in this containerd. Docker may have a containerd of its own.
fn read_shims(host: &Host, socket: &Path) -> Result<Vec<Shim>> {
    let parents: HashSet<i32> = host.parents()?;
    let socket = socket.canonicalize()?;
    let is_ours = |address: &str| Path::new(address).canonicalize().is_ok_and(|address| address == socket);
    let shim = |process: Process| {
        let flags = process.flags();
        (flags.get("namespace")? == "k8s.io" && flags.get("address").is_none_or(is_ours)).then_some(())?;
        Some(Shim {
            pid: process.pid(),
            sandbox: flags.get("id")?.to_owned(),
            age: process.age()?,
            own_memory: process.anonymous_bytes()?,
            has_children: parents.contains(&process.pid()),
        })
    };
    Ok(host_processes(host, &["containerd-shim"], Trust::HostRoot).filter_map(shim).collect())
}
