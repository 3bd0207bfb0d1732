//! `helm upgrade` from an earlier release. `BILGEPUMP_EARLIER` names its source, with its binary built as `bilgepump`.

use serde_json::Value;

use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::node::ROOT;
use crate::support::pods::task;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn a_journal_and_a_dry_run_outlast_an_upgrade_and_the_way_back() {
    let (cluster, earlier) = (Cluster::up("2"), std::env::var("BILGEPUMP_EARLIER").unwrap());
    let chart: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(format!("{earlier}/deploy/chart/Chart.yaml")).unwrap())
            .unwrap();
    let (was, is) = (chart["appVersion"].as_str().unwrap(), env!("CARGO_PKG_VERSION"));
    cluster.import(&format!("localhost/bilgepump:{was}"), &format!("{earlier}/bilgepump"));
    load_image(&cluster);
    let upgrade = |source: &str, flags: &str| {
        cluster.helm(&format!("upgrade --install bilgepump {source}/deploy/chart -n kube-system {flags}")).ok();
    };
    let await_version = |version: &str| {
        agent(&cluster).await_metric(&format!(r#"build_info{{version="{version}"}}"#), |runs| runs == 1.0);
        await_agent(&cluster, "agent");
    };
    let run = |pod: &str| {
        cluster.create(&[task(pod, "echo it ran")]);
        cluster.await_dead(pod);
    };
    let is_collected = |pod: &str| cluster.cri().records_of(pod).is_empty();
    let history = || cluster.plugin("history -o json").ok().json()["entries"].take();

    let settings = "gc: {interval: 1s, settle_time: 0s, rules: [{namespace: default, retention: 0s}]}";
    cluster.write("/run/values.yaml", &format!("config: {{{settings}}}"));
    upgrade(&earlier, "-f /run/values.yaml --set config.gc.dry_run=true");
    await_version(was);
    run("before");
    // A sunk node cannot start a newer agent, so today's plugin has to rescue through this one.
    cluster.plugin("rescue n1").ok().says("Removed 1 pod");
    run("during");
    let journal = history();
    assert_eq!(journal[0]["pod"], "before");

    // The manual advises against this way, in which the chart gets none of its own new defaults.
    upgrade(ROOT, "--reuse-values");
    cluster.kubectl("-n kube-system rollout status daemonset --selector app.kubernetes.io/name=bilgepump");
    await_version(is);
    agent(&cluster).await_pass();
    let node = cluster.plugin("nodes -o json").ok().json()["nodes"][0].take();
    assert!(node["version"] == is && node["dry_run"] == true && node["planned"]["due"] == 1, "{node}");
    assert!(history() == journal && !is_collected("during"));
    assert_eq!(cluster.plugin("logs before").ok().stdout, "it ran\n");
    cluster.helm("test bilgepump -n kube-system").ok();
    cluster.kubectl("get validatingadmissionpolicy bilgepump-pod-size");
    cluster.plugin("doctor n1").says("daemon_ok");

    upgrade(ROOT, "--reset-then-reuse-values --set config.gc.dry_run=false");
    until("the dry run has ended", || is_collected("during"));
    until("the journal has both", || history()[1]["pod"] == "during");
    let journal = history();

    cluster.helm("rollback bilgepump 1 -n kube-system").ok();
    await_version(was);
    assert_eq!(history().as_array().unwrap().len(), journal.as_array().unwrap().len());
    assert!(cluster.starts().values().all(|&starts| starts == 1));
}
