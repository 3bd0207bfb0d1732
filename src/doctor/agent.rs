//! Whether bilgepump itself can do its work here.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, ensure};
use jiff::Timestamp;
use nix::unistd::{AccessFlags, access};

use super::deadline::Deadline;
use super::finding::{Code, Finding, percent};
use super::observe::FromApi;
use crate::cluster::refused_with;
use crate::config::{Config, Layers, Pause, ProofMode};
use crate::cri::Runtime;
use crate::gc::journal::Journal;
use crate::gc::logs::Eviction;
use crate::host::pod_log::disk_of;
use crate::model::Disk;
use crate::pin::{Cause, PinStatus, State};
use crate::text::count;

pub fn runtime(runtime: Result<&Runtime, &Error>, wrong: Option<String>, config: &Config) -> Finding {
    if let Some(why) = wrong {
        return Code::RuntimeNotKubelets.because(why);
    }
    match runtime {
        Err(error) => Code::RuntimeUnreachable.failed(error),
        Ok(runtime) if runtime.removal_deletes_logs() && !config.gc.allow_log_loss => {
            Code::RuntimeLosesLogs.because(format!("{} deletes a container's log with it", runtime.identity()))
        }
        Ok(runtime) => Code::RuntimeOk.because(runtime.identity().to_string()),
    }
}

pub fn api(api: Result<&FromApi, &Error>, config: &Config) -> Finding {
    if let (ProofMode::Runtime, Some(warning)) = (config.gc.proof, config.warnings().next()) {
        return Code::ApiUnused.because(warning);
    }
    let api = match api.and_then(|api| api.watch.as_ref().map(|()| api)) {
        Ok(api) => api,
        Err(error) if refused_with(error) == Some(401) => {
            let remedy = "The API server does not accept these credentials at all. Renew them, or check --kubeconfig.";
            return Code::ApiForbidden.failed(error).with_remedy(remedy);
        }
        Err(error) if refused_with(error) == Some(403) => return Code::ApiForbidden.failed(error),
        Err(error) => return Code::ApiUnreachable.failed(error),
    };
    match (&api.node, &api.may_post_events) {
        (Err(error), _) if refused_with(error) == Some(404) => Code::NodeNotInCluster.failed(error),
        (Err(error), _) | (_, Err(error)) => Code::ApiLimited.failed(error),
        (_, Ok(false)) => Code::ApiLimited
            .because("these credentials may not create events in every namespace, so tenants may not be told"),
        _ => Code::ApiOk.because(format!(
            "{} has {} on this node, and allows all that the agent needs",
            api.server,
            count(api.pods.pods.len(), "pod")
        )),
    }
}

pub fn expired_certificates(expiries: BTreeMap<PathBuf, Timestamp>, now: Timestamp) -> impl Iterator<Item = Finding> {
    let finding = |(file, at): (PathBuf, Timestamp)| {
        Code::CertificateExpired
            .because(format!("this client certificate expired at {at}"))
            .about(&file.to_string_lossy())
    };
    expiries.into_iter().filter(move |&(_, at)| at < now).map(finding)
}

pub fn settings(layers: &Layers) -> Finding {
    match layers.load() {
        Err(problems) => Code::ConfigInvalid.because(problems.0.join("; ")),
        Ok(_) if layers.paths().is_empty() => Code::ConfigOk.because("there is no settings file, so the defaults hold"),
        Ok(_) => Code::ConfigOk.because(layers.paths().join(", ")),
    }
}

pub fn collection(config: &Config) -> Finding {
    let Some(pause) = &config.pause else { return Code::CollectionOn.because("the settings allow removal") };
    let code = if matches!(pause, Pause::Disabled { .. }) { Code::CollectionOff } else { Code::DryRun };
    code.because(format!("nothing is being removed, because {pause}"))
}

/// It asks the kernel, and writes nothing.
pub async fn state_dir(config: &Config, deadline: Deadline) -> Finding {
    let (folder, journal) = (config.state_dir.clone(), Journal::new(config));
    let usable = deadline.bound_blocking(move || {
        // The daemon makes the folder.
        let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(".".as_ref());
        ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
        access(nearest, AccessFlags::W_OK).context("it cannot be written")?;
        let Disk { free, size, .. } = disk_of(nearest)?;
        ensure!(free.bytes > 0 && (free.inodes > 0 || size.inodes == 0), "its disk is full");
        Ok(journal.open().map(drop)?)
    });
    let finding = match usable.await {
        Ok(()) => Code::StateDirOk.because("the journal can be written"),
        Err(error) => Code::StateDirUnusable.failed(&error),
    };
    finding.about(&config.state_dir.display().to_string())
}

pub fn log_disk(eviction: &Eviction) -> Result<Finding> {
    let folder = eviction.folder.display();
    let disk = disk_of(&eviction.folder).with_context(|| folder.to_string())?;
    let code = match eviction.assumed {
        _ if disk.read_only && !eviction.level(disk, false).min_free.is_zero() => Code::LogDiskReadOnly,
        _ if !eviction.lacking(disk).is_zero() => Code::LogDiskShort,
        Some(_) => Code::EvictionAssumed,
        None => Code::LogDiskOk,
    };
    let free = percent(disk.free.bytes, disk.size.bytes);
    Ok(code.because(format!("{folder} is {free}% free; {}", eviction.describe(disk))))
}

pub fn pin(report: Result<PinStatus>, sees_the_host: bool) -> Finding {
    let report = match report {
        Ok(report) => report,
        Err(error) => return Code::PinUnknown.failed(&error),
    };
    let code = match (report.refusal.as_ref().map(|refusal| refusal.cause), report.state) {
        (Some(Cause::Unknown), _) => Code::PinUnknown,
        (Some(_), _) => Code::PinRefused,
        (None, State::Unpinned) => Code::PinNotInPlace,
        (None, State::NoEtcd) if !sees_the_host => {
            return Code::PinUnknown.because("this pod cannot see the host's processes");
        }
        (None, _) => Code::PinOk,
    };
    code.because(report.to_string())
}
