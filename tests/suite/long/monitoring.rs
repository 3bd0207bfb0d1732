//! The alerts and the dashboard, in a real Prometheus.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::node::ROOT;
use crate::support::pods::*;
use crate::support::process::{Endpoint, feed};
use crate::support::{etcd, until};

/// The PodMonitor in Prometheus's own form. Debian's build cannot discover pods, so it is told of this one.
fn scrape_config(pod: &Value) -> Value {
    let monitor = objects(EVERYTHING).into_iter().find(|object| object["kind"] == "PodMonitor").unwrap()["spec"].take();
    let keep = |source: &str, value: &Value| json!({"action": "keep", "source_labels": [source], "regex": value});
    let label = |name: &str| format!("__meta_kubernetes_pod_label_{}", name.replace(['.', '/', '-'], "_"));
    let selector = monitor["selector"]["matchLabels"].as_object().unwrap();
    let (endpoint, job) = (&monitor["podMetricsEndpoints"][0], label(monitor["jobLabel"].as_str().unwrap()));
    let mut relabel: Vec<Value> = selector.iter().map(|(name, value)| keep(&label(name), value)).collect();
    relabel.push(keep("__meta_kubernetes_pod_container_port_name", &endpoint["port"]));
    relabel.push(json!({"source_labels": [job], "target_label": "job"}));
    let own = endpoint["relabelings"].as_array().unwrap().iter();
    relabel.extend(own.map(|rule| json!({"source_labels": rule["sourceLabels"], "target_label": rule["targetLabel"]})));

    let (labels, port) = (pod["metadata"]["labels"].as_object().unwrap(), &pod["spec"]["containers"][0]["ports"][0]);
    let mut found: Value = labels.iter().map(|(name, value)| (label(name), value.clone())).collect();
    found["__meta_kubernetes_pod_node_name"] = pod["spec"]["nodeName"].clone();
    found["__meta_kubernetes_pod_container_port_name"] = port["name"].clone();
    let address = format!("{}:{}", pod["status"]["podIP"].as_str().unwrap(), port["containerPort"]);
    json!({"job_name": "pods", "static_configs": [{"targets": [address], "labels": found}], "relabel_configs": relabel})
}

#[test]
#[ignore = "real node"]
fn prometheus_scrapes_every_series_of_the_alerts_and_panels_and_the_near_cap_alert_fires() {
    let cluster = Cluster::up("1.6");
    load_image(&cluster);
    let keep = r#"--set config.gc.interval=2s --set-json 'config.gc.rules=[{"namespace":"default","keep":true}]'"#;
    // Some series exist only for a control plane's static pods, or in the pod that sees the host's processes.
    cluster.import(etcd::IMAGE, "etcd");
    cluster.write("/etc/kubernetes/manifests/etcd.json", &etcd::pod(3379).to_string());
    cluster.kubectl("label node n1 node-role.kubernetes.io/control-plane=");
    apply(&cluster, &manifest_at_once(&format!("--set pin.enabled=true {keep}")));
    let config = json!({
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [format!("{ROOT}/deploy/chart/files/alerts.yaml")],
        "scrape_configs": [scrape_config(&await_agent(&cluster, "pin"))],
    });
    cluster.write("/run/prometheus.yaml", &config.to_string());
    cluster.start_service("prometheus", "prometheus --config.file=/run/prometheus.yaml --storage.tsdb.path=/run/tsdb");
    let prometheus = Endpoint { address: ([127, 0, 0, 1], 9090).into(), network: Some(cluster.pid) };
    let query = |expression: &str| {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (_, reply) = prometheus.get(&format!("/api/v1/query?query={encoded}"))?;
        Some(serde_json::from_str::<Value>(&reply).ok()?["data"]["result"].as_array()?.len())
    };

    cluster.create(&(0..21).map(|number| heavy(task(&format!("job-{number}"), "true"))).collect::<Vec<_>>());
    let firing = r#"ALERTS{alertname="BilgepumpListNearCap",alertstate="firing",node="n1",job="bilgepump"}"#;
    until("the alert fires", || query(firing) == Some(1));
    cluster.await_event("SafeRemovalsNotEnough");

    let dashboard: Value = serde_json::from_str(&file("deploy/chart/files/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array()).flatten();
    let expressions: Vec<String> =
        panels.chain(&alerts()).map(|query| query["expr"].as_str().unwrap().to_owned()).collect();
    let mut series = BTreeSet::new();
    for expression in &expressions {
        assert!(query(&expression.replace("$node", "n1").replace("$__rate_interval", "1m")).is_some(), "{expression}");
        let words = expression.split(|c: char| !c.is_alphanumeric() && c != '_');
        series.extend(words.filter(|word| word.starts_with("bilgepump_") || word.starts_with("process_")));
    }
    assert!(series.len() > 15);
    // These exist only while pods go early.
    let early = ["bilgepump_early_removed_youngest_age_seconds", "bilgepump_namespace_planned_youngest_age_seconds"];
    series.retain(|name| !early.contains(name));
    series.iter().for_each(|name| until(&format!("{name} is scraped"), || query(name) > Some(0)));

    let (_, metrics) = agent(&cluster).get("/metrics").unwrap();
    feed(cluster.command("promtool").args(["check", "metrics"]), &metrics).ok();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(file("docs/metrics.md").contains(&format!("`{}`", name.trim_start_matches("bilgepump_"))), "{name}");
    }

    let about_default = r#"label_replace(vector(1), "pod_namespace", "default", "", "")"#;
    let answers = |title: &str| {
        let panel = dashboard["panels"].as_array().unwrap().iter().find(|panel| panel["title"] == title).unwrap();
        for target in panel["targets"].as_array().unwrap() {
            let expression = format!("({}) and on (pod_namespace) {about_default}", target["expr"].as_str().unwrap());
            until(&format!("{expression} has a row"), || query(&expression) == Some(1));
        }
    };
    apply(&cluster, &manifest_at_once("--set pin.enabled=true,config.gc.min_age=0s,config.gc.dry_run=true"));
    answers("What would go if the dry run ended");

    apply(&cluster, &manifest_at_once("--set pin.enabled=true,config.gc.min_age=0s"));
    cluster.await_event("EarlyRemovalBegan");
    until("the alert has cleared", || query(firing) == Some(0));
    answers("Whose retention was cut short in the last hour");
    until("the dry run has ended", || query("bilgepump_dry_run == 0") == Some(1));
}
