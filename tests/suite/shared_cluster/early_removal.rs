//! The event that tells a tenant of an early removal.

use serde_json::json;

use crate::simulated::early_removal::NO_ROOM;
use crate::support::chart::*;
use crate::support::pods::*;
use crate::support::shared::Case;
use crate::support::{eventually, until};

#[test]
#[ignore = "real node"]
fn a_tenant_finds_the_event_of_the_chart_s_agent_and_of_a_sweep_and_kubectl_logs_exits_0() {
    let cluster = Case::begin("events");
    load_image(&cluster);
    let finish_two_in = |namespace: &str| {
        cluster.create_namespace(namespace);
        for name in ["first", "second"] {
            let mut pod = task(&format!("{namespace}-{name}"), "echo it ran");
            pod["metadata"]["namespace"] = json!(namespace);
            cluster.create(&[pod]);
            cluster.await_dead(&format!("{namespace}/{namespace}-{name}"));
        }
    };
    let event_in = |namespace: &str| {
        eventually("the tenant is told", || {
            let events = cluster.kubectl(&format!("get events -n {namespace}")).stdout;
            events.lines().find(|line| line.contains("PodsCollectedEarly")).map(str::to_owned)
        })
    };

    finish_two_in("etl");
    cluster.bilgepump(&format!("sweep {NO_ROOM} --set gc.min_age=0s")).ok();
    assert!(event_in("etl").contains("Node n1 removed the containers of 1 finished pod "));
    let logs = cluster.try_kubectl("logs -n etl etl-first", "").ok();
    assert!(logs.stdout.starts_with("unable to retrieve container logs for containerd://"), "{}", logs.stdout);

    finish_two_in("ci");
    let manifest = manifest_at_once("--set config.gc.max_finished_pods=1,config.gc.min_age=0s,config.gc.interval=1s");
    cluster.try_kubectl("apply -f -", &manifest).ok();
    assert!(event_in("ci").contains("namespace/ci"));
    let agent = await_agent(&cluster, "agent")["metadata"]["name"].as_str().unwrap().to_owned();
    let doctor = || cluster.try_kubectl(&format!("exec -n kube-system {agent} -- bilgepump doctor"), "");
    doctor().says("api_ok");
    cluster.try_kubectl("apply -f -", &manifest.replace("[events], verbs: [create]", "[events], verbs: [get]")).ok();
    until("doctor misses the right", || doctor().stdout.contains("may not create events"));
}
