//! Whether bilgepump itself can do its work here.

use anyhow::{Error, Result};

use super::finding::{Code, Finding, percent};
use super::observe::FromApi;
use crate::cluster::refused_with;
use crate::config::{Config, Layers, Pause, ProofMode};
use crate::cri::Runtime;
use crate::gc::logs::Eviction;
use crate::host::pod_log::disk_of;
use crate::pin::{Cause, PinStatus, State};
use crate::text::{causes, count};

pub fn runtime(runtime: Result<&Runtime, &Error>, wrong: Option<String>, config: &Config) -> Finding {
    if let Some(why) = wrong {
        return Code::RuntimeNotKubelets.because(why);
    }
    match runtime {
        Err(error) => Code::RuntimeUnreachable.because(causes(error.as_ref())),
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
        Err(error) if matches!(refused_with(error), Some(401 | 403)) => {
            return Code::ApiForbidden.because(causes(error.as_ref()));
        }
        Err(error) => return Code::ApiUnreachable.because(causes(error.as_ref())),
    };
    match (&api.node, &api.may_post_events) {
        (Err(error), _) if refused_with(error) == Some(404) => Code::NodeNotInCluster.because(causes(error.as_ref())),
        (Err(error), _) | (_, Err(error)) => Code::ApiLimited.because(causes(error.as_ref())),
        (_, Ok(false)) => Code::ApiLimited
            .because("these credentials may not create events in every namespace, so tenants may not be told"),
        _ => Code::ApiOk.because(format!(
            "{} has {} on this node, and allows all that the agent needs",
            api.server,
            count(api.pods.pods.len(), "pod")
        )),
    }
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

pub fn log_disk(eviction: &Eviction) -> Finding {
    let (folder, disk) = match disk_of(&eviction.folder) {
        Ok(disk) => (eviction.folder.display(), disk),
        Err(error) => return Code::LogDiskUnknown.because(format!("{}: {error}", eviction.folder.display())),
    };
    let code = match eviction.assumed {
        _ if disk.read_only && !eviction.min_free(disk).is_zero() => Code::LogDiskReadOnly,
        Some(_) => Code::EvictionAssumed,
        None => Code::LogDiskOk,
    };
    code.because(format!(
        "{folder} is {}% free; {}",
        percent(disk.free.bytes, disk.size.bytes),
        eviction.describe(disk)
    ))
}

pub fn pin(report: Result<PinStatus>, sees_the_host: bool) -> Finding {
    let report = match report {
        Ok(report) => report,
        Err(error) => return Code::PinUnknown.because(causes(error.as_ref())),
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
