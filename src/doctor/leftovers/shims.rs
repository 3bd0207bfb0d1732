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
use crate::node::{Trust, host_processes};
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
    let (socket, sees_the_host) = (runtime.identity().socket.clone(), runtime.pid().is_some());
    let shims = deadline.bound_blocking(move || {
        ensure!(sees_the_host, "this pod cannot see the host's processes");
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
        format!("; {} of them still run a process that kubelet does not know, such as shim {}", busy.len(), first.pid)
    });
    let evidence = format!("{} without a sandbox hold {memory} of memory", count(orphans.len(), "shim"));
    Some(Code::ShimsOrphaned.because(evidence + &busy.unwrap_or_default()).with_items(idle.iter().map(|shim| shim.pid)))
}

/// Those of CRI's namespace in this containerd. Docker may have a containerd of its own.
fn read_shims(host: &Host, socket: &Path) -> Result<Vec<Shim>> {
    let parents: HashSet<i32> = host.parents()?;
    // A pod has the host's /run under /host.
    let socket = Path::new("/").join(socket.strip_prefix("/host").unwrap_or(socket));
    let is_ours = |address: &str| {
        let resolved = |path: &Path| path.canonicalize().unwrap_or(path.into());
        socket.starts_with("/runtime") || resolved(address.as_ref()) == resolved(&socket)
    };
    let shim = |process: Process| {
        let arguments = process.arguments();
        let flag = |name: &str| arguments.iter().skip_while(|word| word.trim_start_matches('-') != name).nth(1);
        (flag("namespace")? == "k8s.io" && flag("address").is_none_or(|address| is_ours(address))).then_some(())?;
        Some(Shim {
            pid: process.pid(),
            sandbox: flag("id")?.clone(),
            age: process.age()?,
            own_memory: process.anonymous_bytes()?,
            has_children: parents.contains(&process.pid()),
        })
    };
    Ok(host_processes(host, &["containerd-shim"], Trust::HostRoot).filter_map(shim).collect())
}
