//! A sunk node that has no agent's pod: the runbook's recipe, and the Node condition.

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, fat, task, wait_for};
use crate::support::cri::Shape;
use crate::support::node::ROOT;
use crate::support::process::{product, run};
use crate::support::sim::*;
use crate::support::{eventually, until};

const ENABLED: &str = "--set node_condition.enabled=true --set node_condition.delay=0s";

/// The shell block of a page that has this text in it.
fn block(page: &str, text: &str) -> String {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/{page}")).unwrap();
    page.split("```sh").skip(1).map(|rest| rest.split("```").next().unwrap()).find(|b| b.contains(text)).unwrap().into()
}

fn condition(cluster: &Cluster, kind: &str) -> Value {
    let node = cluster.get("node n1");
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

    // Kubelet knows none of these pods, and may remove some for as long as it can list.
    for number in (0..).take_while(|_| cluster.cri().sandboxes().is_ok()) {
        cluster.cri().fill(number..number + 1, Shape { containers: 0, container_padding: 0, sandbox_padding: 3 << 20 });
    }
    cluster.await_kubelet_over_cap();
    let began = eventually("the condition is true", || has_reason("CollectionPaused"));
    assert_eq!(began["status"], "True");
    drop(daemon);
    let daemon = watcher("");
    until("it has written again", || daemon.process.log().contains("wrote the condition"));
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

#[test]
fn the_condition_is_written_only_when_it_is_turned_on_and_only_when_it_changes() {
    let sim = Sim::new(CRI_O);
    let settings = |enabled: bool| format!("gc.min_age = '1d'\n[node_condition]\nenabled = {enabled}\ndelay = '0s'");
    sim.configure(settings(false));
    // These hold 81% of the cap, but will go once they are old enough.
    sim.world().add_many("young", 13, Pod::young().fat());
    let daemon = sim.daemon("");
    let writes_after_some_passes = |expected: &[&str]| {
        let written =
            || Vec::from_iter(sim.world().conditions.iter().map(|c| c["reason"].as_str().unwrap_or("-").to_owned()));
        until(&format!("it has written {expected:?}"), || written() == expected);
        (0..3).for_each(|_| daemon.http.await_pass());
        assert_eq!(written(), expected);
    };
    until("it has proof", || daemon.http.is_ready());
    writes_after_some_passes(&[]);
    sim.configure(settings(true));
    writes_after_some_passes(&["ListsHaveRoom"]);
    sim.configure(format!("gc.rules = [{{namespace = 'batch', keep = true}}]\n{}", settings(true)));
    writes_after_some_passes(&["ListsHaveRoom", "NothingSafeToRemove"]);
    sim.configure(format!("gc.dry_run = true\n{}", settings(false)));
    writes_after_some_passes(&["ListsHaveRoom", "NothingSafeToRemove", "-"]);
    assert_eq!(sim.world().conditions[2]["$patch"], "delete");
}

#[test]
fn the_condition_stays_true_while_removals_are_retried_in_vain() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("stuck", 13, Pod::old().fat());
    let refusal = || Fault::Fail(tonic::Status::unknown("device or resource busy"));
    sim.world().on_call(move |_, call| call.name.starts_with("Remove").then(refusal));
    let _daemon = sim.daemon(ENABLED);
    until("every pod has been tried again", || sim.world().count_calls("RemoveContainer") >= 26);
    let conditions = sim.world().conditions.clone();
    let last = conditions.iter().rposition(|condition| condition["reason"] == "NothingSafeToRemove");
    assert_eq!(last, Some(conditions.len() - 1), "{conditions:?}");
    assert_eq!(conditions.iter().filter(|condition| condition["reason"] == "NothingSafeToRemove").count(), 1);
}
