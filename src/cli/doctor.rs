//! `doctor`.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{AddrParseError, IpAddr, SocketAddr};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};
use bilgepump_common::exit::FELL_SHORT;
use bilgepump_common::output::say;
use serde_json::json;

use super::output::{Out, Shortcomings};
use crate::config::{Sources, period};
use crate::doctor::{self, Code, Diagnosis, Severity};
use crate::host::Host;
use crate::node::{Access, in_a_pod};
use crate::text::count;

#[derive(clap::Args)]
pub struct Request {
    /// The cluster's DNS server [default: kubelet's clusterDNS]
    #[arg(long, value_name = "IP[:PORT]", value_parser = resolver)]
    resolver: Option<SocketAddr>,
    /// How long it may take; what has not answered by then is a finding
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    timeout: Duration,
    /// Print only the files, processes or records of the findings with this code, one to a line; with none it exits 1
    #[arg(long, value_name = "CODE")]
    items: Option<Code>,
}

fn resolver(text: &str) -> Result<SocketAddr, AddrParseError> {
    text.parse().or_else(|_| text.parse().map(|ip: IpAddr| (ip, 53).into()))
}

/// Ends the process just before `timeout`, unless the result is dropped by then. A read of a stalled disk holds up
/// the thread that keeps every other deadline.
fn end_after(timeout: Duration) -> mpsc::Sender<()> {
    let (running, ended) = mpsc::channel();
    std::thread::spawn(move || {
        if ended.recv_timeout(timeout.mul_f64(0.98)) == Err(RecvTimeoutError::Timeout) {
            say(
                "error: a read of the settings, of kubelet's files or of /proc has stalled; look for a disk or a mount that hangs",
            );
            std::process::exit(FELL_SHORT.into());
        }
    });
    running
}

pub async fn run(sources: &Sources, access: Access, request: &Request, out: &mut Out) -> Result<Shortcomings> {
    let watchdog = end_after(request.timeout);
    let Diagnosis { node, findings } =
        doctor::examine(&sources.read(), &access, request.resolver, request.timeout).await;
    drop(watchdog);
    if let Some(code) = request.items {
        let items = Vec::from_iter(findings.iter().filter(|it| it.code == code).flat_map(|finding| &finding.items));
        ensure!(
            !items.is_empty(),
            "{code} has no items now; without --items, `doctor` says what it finds and what to do"
        );
        items.iter().try_for_each(|item| writeln!(out, "{item}"))?;
        return Ok(Vec::new());
    }
    let failures = findings.iter().filter(|finding| finding.severity == Severity::Failure).count();
    if out.wants_json() {
        out.json(&json!({ "node": node, "failures": failures, "findings": findings }))?;
    } else {
        let sees_processes = Host::real().shows_all_processes();
        let (hidden, findings): (Vec<_>, Vec<_>) =
            findings.iter().partition(|finding| in_a_pod() && finding.code.is_hidden_from_a_pod(sees_processes));
        let width = findings.iter().map(|finding| finding.code.into_str().len()).max().unwrap_or(0);
        for finding in &findings {
            let subject = finding.subject.as_ref().map(|subject| format!("{subject}: ")).unwrap_or_default();
            writeln!(out, "{:7}  {:width$}  {subject}{}", finding.severity, finding.code, finding.evidence)?;
            if let Some(remedy) = &finding.remedy {
                writeln!(out, "{:7}  {:>width$}  {remedy}", "", "remedy:")?;
            }
        }
        if !hidden.is_empty() {
            let codes = Vec::from_iter(BTreeSet::from_iter(hidden.iter().map(|finding| finding.code.into_str())));
            writeln!(
                out,
                "{:7}  {}: only `bilgepump doctor` on the host can tell",
                Severity::Unknown,
                codes.join(", ")
            )?;
        }
        out.name_node(node.as_deref())?;
    }
    Ok((failures > 0).then(|| format!("{} failed", count(failures, "check"))).into_iter().collect())
}
