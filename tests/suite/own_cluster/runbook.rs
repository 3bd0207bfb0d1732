//! A sunk node that has no agent's pod: the runbook's recipe, and the Node condition.

use serde_json::{Value, json};

use crate::simulated::node_condition::ENABLED;
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::node::ROOT;
use crate::support::pods::*;
use crate::support::process::{product, run};

/// The shell block of a page that has this text in it.
fn block(page: &str, text: &str) -> String {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/{page}")).unwrap();
    page.split("```sh").skip(1).map(|rest| rest.split("```").next().unwrap()).find(|b| b.contains(text)).unwrap().into()
}

fn condition(cluster: &Cluster, kind: &str) -> Value {
    let node = cluster.node();
    node["status"]["conditions"].as_array().unwrap().iter().find(|c| c["type"] == kind).cloned().unwrap_or_default()
}

#[test]
#[ignore = "real node"]
fn the_runbook_s_recipe_rescues_a_node_through_a_privileged_pod_and_the_condition_follows() {
    let cluster = Cluster::up("1.6");
    let mut tool = task("tool", &wait_for("never"));
    let spec = &mut tool["spec"];
    (spec["hostPID"], spec["hostNetwork"]) = (true.into(), true.into());
    spec["volumes"].as_array_mut().unwrap().push(json!({"name": "rootfs", "hostPath": {"path": "/"}}));
    spec["containers"][0]["securityContext"] = json!({"privileged": true});
    spec["containers"][0]["volumeMounts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "rootfs", "mountPath": "/rootfs"}));
    cluster.sh("mount -t tmpfs tmpfs /var/tmp");
    cluster.create(&[tool]);
    cluster.create(&(0..8).map(|number| fat(task(&format!("done-{number}"), "true"))).collect::<Vec<_>>());
    (0..8).for_each(|number| cluster.await_dead(&format!("done-{number}")));
    cluster.await_phase("tool", "Running");
    let watcher = |flags: &str| cluster.daemon(&format!("--dry-run --set gc.interval=500ms {ENABLED} {flags}"));
    let daemon = watcher("");
    let has_reason =
        |reason: &str| Some(condition(&cluster, "ContainerListPressure")).filter(|c| c["reason"] == reason);
    eventually("the condition is false", || has_reason("ListsHaveRoom"));

    cluster.add_ballast(0);
    cluster.await_kubelet_over_cap();
    let began = eventually("the condition is true", || has_reason("CollectionPaused"));
    assert_eq!(began["status"], "True");
    drop(daemon);
    let daemon = watcher("");
    daemon.process.await_log("wrote the condition");
    assert_eq!(has_reason("CollectionPaused").unwrap()["lastTransitionTime"], began["lastTransitionTime"]);

    let shell = |script: &str| {
        let mut command = cluster.command("bash");
        run(command.env("KUBECONFIG", "/etc/kubernetes/admin.conf").env("binary", product()).args(["-c", script]))
    };
    let recipe = |root: &str, then: &str| {
        shell(&format!(
            "namespace=default pod=tool container=main root={root}\n{}{then}",
            block("runbook.md", "on_host()")
        ))
    };
    recipe("/proc/1/root", "").ok().says("Over the cap");
    recipe("/rootfs", "on_host /var/tmp/bilgepump sweep --no-dry-run </dev/null").ok().says("Removed");
    cluster.run_probe();
    assert!(cluster.starts().len() == 9 && cluster.starts().values().all(|&starts| starts == 1));

    assert_eq!(eventually("the condition is false again", || has_reason("ListsHaveRoom"))["status"], "False");
    drop(daemon);
    shell(&block("metrics.md", "kubectl patch")).ok();
    assert!(condition(&cluster, "ContainerListPressure").is_null() && cluster.is_ready());
}
