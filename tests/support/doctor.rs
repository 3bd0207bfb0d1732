//! Reading `doctor`'s findings on a real node.

use serde_json::Value;

use super::eventually;
use super::node::Node;

pub fn findings(node: &Node, flags: &str) -> Vec<Value> {
    let ran = node.bilgepump(&format!("doctor -o json {flags}"));
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    assert_eq!(ran.code, Some(findings.iter().any(|finding| finding["severity"] == "failure").into()));
    findings
}

/// Whether a finding is `CODE`, or `CODE SUBJECT`.
pub fn is(finding: &Value, wanted: &str) -> bool {
    let (code, subject) = wanted.split_once(' ').unwrap_or((wanted, ""));
    finding["code"] == code && (subject.is_empty() || finding["subject"] == subject)
}

/// Waits until one run has all of these findings, and returns their text.
#[track_caller]
pub fn expect(node: &Node, flags: &str, wanted: &[&str]) -> String {
    eventually(&format!("doctor finds {wanted:?}"), || {
        let findings = findings(node, flags);
        let unwell = findings.iter().filter(|finding| finding["severity"] != "ok");
        unwell.for_each(|finding| println!("{} {}: {}", finding["code"], finding["subject"], finding["evidence"]));
        wanted.iter().map(|wanted| findings.iter().find(|finding| is(finding, wanted)).map(Value::to_string)).collect()
    })
}

pub fn finding(node: &Node, wanted: &str) -> Value {
    serde_json::from_str(&expect(node, "", &[wanted])).unwrap()
}

#[track_caller]
pub fn assert_says(finding: &Value, words: &str) {
    assert!(finding["evidence"].as_str().unwrap().contains(words), "no {words:?} in {finding}");
}
