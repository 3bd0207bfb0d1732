//! `doctor`.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::Result;
use serde_json::json;

use super::output::{Out, Shortcomings};
use crate::config::Sources;
use crate::doctor::{self, Diagnosis, Severity};
use crate::node::Access;
use crate::text::count;

pub async fn run(
    sources: &Sources,
    access: Access,
    resolver: Option<SocketAddr>,
    out: &mut Out,
) -> Result<Shortcomings> {
    let Diagnosis { node, findings } = doctor::examine(&sources.read(), &access, resolver).await;
    let failures = findings.iter().filter(|finding| finding.severity == Severity::Failure).count();
    if out.wants_json() {
        out.json(&json!({ "node": node, "failures": failures, "findings": findings }))?;
    } else {
        let width = findings.iter().map(|finding| finding.code.into_str().len()).max().unwrap_or(0);
        for finding in &findings {
            let subject = finding.subject.as_ref().map(|subject| format!("{subject}: ")).unwrap_or_default();
            writeln!(out, "{:7}  {:width$}  {subject}{}", finding.severity, finding.code, finding.evidence)?;
            if let Some(remedy) = &finding.remedy {
                writeln!(out, "{:7}  {:>width$}  {remedy}", "", "remedy:")?;
            }
        }
        out.name_node(node.as_deref())?;
    }
    Ok((failures > 0).then(|| format!("{} failed", count(failures, "check"))).into_iter().collect())
}
