//! The alerts, as files.

use serde_json::json;

use crate::support::chart::*;

#[test]
#[ignore = "needs promtool"]
fn every_alert_has_a_rule_test_and_a_runbook_section() {
    tool("promtool test rules deploy/alerts.test.yaml").ok();
    for alert in alerts() {
        let name = alert["alert"].as_str().unwrap();
        assert!(file("deploy/alerts.test.yaml").contains(name), "{name}");
        assert!(file("docs/runbook.md").contains(&format!("\n### {name}\n")), "{name}");
        assert_eq!(alert["annotations"]["runbook"], format!("docs/runbook.md#{}", name.to_lowercase()));
    }
}

#[test]
#[ignore = "needs helm"]
fn the_chart_gives_each_alert_a_runbook_url_and_changes_nothing_else() {
    let rules = |flags: &str| {
        let objects = objects(&format!("--set monitoring.rules=true {flags}"));
        objects.into_iter().find(|object| object["kind"] == "PrometheusRule").unwrap()["spec"]["groups"][0]["rules"]
            .take()
    };
    let mut expected = alerts();
    assert_eq!(rules(""), json!(expected));
    for alert in &mut expected {
        let anchor = alert["alert"].as_str().unwrap().to_lowercase();
        alert["annotations"]["runbook_url"] = format!("https://example.com/runbook?a=$1#{anchor}").into();
    }
    assert_eq!(rules("--set 'monitoring.runbookUrl=https://example.com/runbook?a=$1'"), json!(expected));
}
