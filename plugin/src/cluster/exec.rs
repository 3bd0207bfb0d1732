//! What a command in an agent said, and whether that is all of it.
//!
//! `kubectl exec` exits 0 when its connection breaks, so its success proves nothing. JSON shows by itself that it is
//! whole, and holds the command's verdict. Text is checked against the agent's receipt.

use anyhow::{Result, anyhow, bail};
use bilgepump_common::exit::{BAD_INPUT, Receipt, Shortcomings};
use serde_json::Value;

use super::api::ApiError;
use super::kubectl::Output;
use super::refusal::missing_right;
use crate::output::say;

pub const RECEIPT: &str = "--receipt";
const EXIT_LINE: &str = "command terminated with exit code";

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("the agent is too old for this plugin; upgrade it, or on a sunk node see docs/runbook.md")]
    TooOld,
    /// It exited 2, or would have.
    #[error("{0}")]
    BadInput(String),
}

/// What a command said that ran to its end, fell short, or was cut off.
pub struct ExecResult {
    node: String,
    pub stdout: String,
    warnings: Vec<String>,
    errors: Vec<String>,
}

impl ExecResult {
    pub(super) fn read(node: &str, output: Output, wants_receipt: bool) -> Result<Self> {
        let Output { code, stdout, stdout_bytes, stderr } = output;
        let (mut warnings, mut errors, mut receipt, mut ran) = (Vec::new(), Vec::new(), None, code == Some(0));
        for line in stderr.lines().filter(|line| !line.is_empty()) {
            if line.starts_with(EXIT_LINE) {
                ran = true;
            } else if let Some(stated) = Receipt::parse(line) {
                receipt = Some(stated);
            } else if let Some(error) = line.strip_prefix("error: ") {
                errors.push(error.to_owned());
            } else {
                warnings.push(line.to_owned());
            }
        }
        if !ran && stdout_bytes == 0 {
            return Err(why_not_run(&stderr));
        }
        let status = receipt.map_or(code.unwrap_or(-1), |receipt| receipt.status.into());
        let unknown = |it: &String| it.starts_with("unrecognized subcommand") || it.starts_with("unexpected argument");
        if status == i32::from(BAD_INPUT) && errors.iter().any(unknown) {
            bail!(AgentError::TooOld);
        } else if status != 0 && errors.is_empty() {
            errors.append(&mut warnings);
            errors.push(format!("the agent's command ended with status {status}"));
        }
        if status == i32::from(BAD_INPUT) {
            bail!(AgentError::BadInput(errors.join("; ")));
        }
        if wants_receipt && receipt.is_none_or(|receipt| receipt.bytes != stdout_bytes) {
            let of = receipt.map(|receipt| format!(" of {}", receipt.bytes)).unwrap_or_default();
            errors.push(cut_short(&format!("{stdout_bytes}{of}")));
        }
        Ok(Self { node: node.to_owned(), stdout, warnings, errors })
    }

    /// With the node's name as the API has it.
    pub fn json(&self) -> Result<Value> {
        match serde_json::from_str::<Value>(&self.stdout) {
            Ok(mut document) if document.is_object() => {
                *document.get_mut("node").ok_or(AgentError::TooOld)? = self.node.clone().into();
                Ok(document)
            }
            _ if !self.errors.is_empty() => bail!(self.errors.join("; ")),
            Err(error) if error.is_eof() => bail!(cut_short(&self.stdout.len().to_string())),
            _ => bail!("the agent's answer is not a JSON object"),
        }
    }

    /// Why the answer is no success, in case that the agent's own errors and its exit status have been lost.
    pub fn falls_short(&mut self, reasons: impl IntoIterator<Item = String>) {
        if self.errors.is_empty() {
            self.errors.extend(reasons);
        }
    }

    /// Passes on the agent's warnings, and returns its errors.
    pub fn finish(self) -> Shortcomings {
        self.warnings.iter().for_each(|warning| say(&format!("{}: {warning}", self.node)));
        self.errors.iter().map(|error| format!("{}: {error}", self.node)).collect()
    }
}

fn cut_short(bytes: &str) -> String {
    format!("the answer was cut short after {bytes} bytes, as when kubelet or the runtime restarts; ask again")
}

fn why_not_run(stderr: &str) -> anyhow::Error {
    if stderr.contains("pod does not exist") {
        return anyhow!(
            "kubelet says that the agent's pod does not exist; one that was restarted over the cap lets nobody into \
             any pod, but `kubectl bilgepump rescue` still works"
        );
    }
    let lines: Vec<&str> = stderr.lines().filter(|line| !line.is_empty()).collect();
    match missing_right(stderr) {
        Some(right) => ApiError::Forbidden(right).into(),
        None => anyhow!("cannot run a command in the agent: {}", lines.join("; ")),
    }
}
