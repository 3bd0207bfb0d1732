//! `kubectl bilgepump rescue`, and the order that it gives. `own_cluster/sunk.rs` has it on a real cluster.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::fleet::sunk;
use crate::support::process::row;
use crate::support::process::{Daemon, Process};
use crate::support::sim::fleet::Fleet;
use crate::support::sim::*;
use crate::support::{eventually, until};

const ORDER: &str = "bilgepump/rescue";

/// A fleet whose node n1 is this one.
pub fn fleet_of(sim: &Sim) -> (Fleet, Daemon) {
    let fleet = Fleet::new();
    fleet.add_agent("n1", None);
    let daemon = fleet.start_daemon("n1", sim, "");
    (fleet, daemon)
}

fn order(id: u32) -> Value {
    json!({"version": 1, "id": id, "given_at": Timestamp::now(), "set": []})
}

/// Puts an order on the agent's pod, and waits for its last answer.
fn outcome(sim: &Sim, order: &Value) -> Value {
    sim.world().annotate("agent", ORDER, order.to_string());
    let name = format!("bilgepump-rescue-{}.outcome", order["id"]);
    let event = eventually("the order is answered", || sim.world().posted_event(&name));
    serde_json::from_str(event["metadata"]["annotations"]["bilgepump/answer"].as_str().unwrap()).unwrap()
}

#[test]
fn rescue_sweeps_in_spite_of_a_dry_run_and_succeeds_only_once_the_node_is_ready() {
    let sim = sunk();
    let (fleet, daemon) = fleet_of(&sim);
    fleet.set_ready("n1", false);
    let late = fleet.plugin("rescue n1 --wait 0s -o json").exits(1).says("under the cap, but not Ready").json();
    assert_eq!((&late["removed"]["pods"], &late["ready"]), (&json!(13), &json!(false)));
    let steps = late["next_steps"].to_string();
    assert!(steps.contains("systemctl restart crio") && steps.contains("gc.dry_run, from config.toml:1"), "{steps}");
    assert!(!fleet.calls().iter().any(|call| call.starts_with("exec")));
    assert!(sim.world().pods["agent-n1"]["metadata"]["annotations"][ORDER].is_null());

    let mut rescue = Process::spawn(&mut fleet.command("rescue n1"));
    until("the sweep has ended", || rescue.log().contains("Removed 0 pods on n1"));
    assert!(rescue.is_running());
    fleet.set_ready("n1", true);
    assert!(rescue.wait() == Some(0) && rescue.log().ends_with("n1 is Ready.\n"));

    sim.world().add("later", Pod::old());
    daemon.http.await_metric(r#"planned_pods{reason="retention"}"#, |pods| pods == 1.0);
    daemon.http.await_pass();
    assert!(sim.world().names().contains(&"later".into()), "the agent stays in its dry run");

    // A node stays Ready for its first minutes over the cap.
    sim.world().add_many("web", 17, Pod::live().fat());
    let stuck = fleet.plugin("rescue n1").exits(1).says("n1 is not rescued").says("batch/web-").says("--give-up");
    assert!(row(&stuck, "running").starts_with("running 18 17.0 MiB kubelet cannot finish with it now"));
    assert!(!stuck.stdout.contains("is Ready"));
}

#[test]
fn a_rescue_that_is_refused_or_asks_for_a_dry_run_removes_nothing_and_says_why() {
    let sim = sunk();
    let (fleet, _daemon) = fleet_of(&sim);
    for (flags, status, words) in [
        ("--set gc.enabled=false", 1, "--set gc.enabled=true"),
        ("--set gc.dry_run=true", 1, "n1 is not rescued"),
        ("--set gc.retentoin=1h", 2, "gc.retentoin"),
        ("--set gc.retention=soon", 2, "gc.retention"),
        ("--set gc.retention", 2, "KEY=VALUE"),
        ("--yes", 2, "--give-up"),
    ] {
        fleet.plugin(&format!("rescue n1 {flags}")).exits(status).says(words);
    }
    for right in ["get events", "patch pods"] {
        fleet.objects().denied = vec![right];
        fleet.plugin("rescue n1").exits(1).says(&format!("ann lacks the right to `{right}` in namespace ops"));
    }
    fleet.objects().denied.clear();
    sim.world().event_refusals.insert("ops", 403);
    fleet.plugin("rescue n1 --timeout 2s").exits(1).says("no answer in 2s");
    assert!(!sim.world().was_touched());
}

#[test]
fn a_pod_that_cannot_be_removed_fails_the_rescue() {
    let sim = sunk();
    let (fleet, _daemon) = fleet_of(&sim);
    let stuck = sim.world().add("stuck", Pod::old());
    let refusal = || Fault::Fail(tonic::Status::unknown("no CNI"));
    sim.world().on_call(move |_, call| (call.name == "StopPodSandbox" && call.id == stuck).then(refusal));
    fleet.plugin("rescue n1").exits(1).says("n1 is Ready").says("n1: cannot remove batch/stuck");
}

#[test]
fn an_order_counts_only_on_the_agent_s_own_pod_while_it_is_fresh_and_can_be_read() {
    let sim = sunk();
    let daemon = sim.daemon_in_pod("agent", "");
    sim.world().annotate("recent", ORDER, order(1).to_string());
    sim.world().annotate("agent", ORDER, "sweep, please");
    daemon.process.await_log("an order that has no id");
    let minutes_ago = |minutes| json!(Timestamp::now() - SignedDuration::from_mins(minutes));
    for (id, (field, value, answer, words)) in (2..).zip([
        ("given_at", minutes_ago(3), "failed", "stale"),
        ("given_at", minutes_ago(-3), "failed", "stale"),
        ("given_at", json!("now"), "bad_input", "cannot read the order"),
        ("version", json!(2), "bad_input", "version 2"),
        ("set", json!(["gc.retention"]), "bad_input", "KEY=VALUE"),
        ("dry_run", json!(true), "bad_input", "unknown field"),
    ]) {
        let mut order = order(id);
        order[field] = value;
        let outcome = outcome(&sim, &order);
        assert!(outcome[answer].as_str().is_some_and(|why| why.contains(words)), "{order}: {outcome}");
    }
    let world = sim.world();
    assert!(!world.was_touched() && world.posted_event("bilgepump-rescue-1.0").is_none());
}

#[test]
fn an_order_is_obeyed_once_also_if_the_agent_restarts_after_it_or_within_it() {
    let (sim, mut flags) = (sunk(), ["", "--set gc.enabled=false", "--proof runtime"].into_iter());
    let mut restart = |daemon: Option<Daemon>| {
        drop(daemon);
        sim.daemon_in_pod("agent", flags.next().unwrap())
    };
    let daemon = restart(None);
    assert_eq!(outcome(&sim, &order(1))["swept"]["removed"]["pods"], 13);
    sim.world().add("later", Pod::old());
    let posts = || sim.world().api_requests.iter().filter(|it| *it == "POST /api/v1/namespaces/ops/events").count();
    let (before, daemon) = (posts(), restart(Some(daemon)));
    until("it has found the order answered", || posts() >= before + 2);
    assert!(sim.world().names().contains(&"later".into()));

    // An agent whose collection is off takes orders too.
    let mut second = order(2);
    second["set"] = json!(["gc.enabled=true"]);
    sim.world().calls.clear();
    sim.world().on_call(|_, call| (call.name == "RemoveContainer").then_some(Fault::Hang));
    sim.world().annotate("agent", ORDER, second.to_string());
    until("the sweep has begun", || sim.world().was_touched());
    let _daemon = restart(Some(daemon));
    assert!(outcome(&sim, &second)["failed"].as_str().unwrap().contains("cut short"));
    assert_eq!(sim.world().count_calls("Remove"), 1);
}

#[test]
fn a_sweep_that_rescues_a_node_ends_with_the_steps_that_apply_to_it() {
    let steps = |flavor, settings: &str| {
        let sim = Sim::new(flavor);
        sim.configure(settings);
        sim.world().add_many("done", 17, Pod::old().fat());
        let said = sim.bilgepump("sweep --no-dry-run").ok().stdout;
        sim.world().add("later", Pod::old());
        assert!(!sim.bilgepump("sweep --no-dry-run").ok().stdout.contains("Next steps"));
        ["Next steps", "restart crio", "this is a dry run"].map(|words| said.contains(words))
    };
    assert_eq!(steps(CRI_O, ""), [true, true, false]);
    assert_eq!(steps(CONTAINERD_2, "gc.dry_run = true"), [true, false, true]);
    assert_eq!(steps(CONTAINERD_2, ""), [false; 3]);
}

#[test]
fn a_rescue_fails_if_kubelet_is_not_heard_from_or_sinks_the_node_again() {
    let sim = sunk();
    let (fleet, _daemon) = fleet_of(&sim);
    fleet.objects().kubelet_is_stopped = true;
    let silent = fleet.plugin("rescue n1 --wait 2s").exits(1).says("Removed 13 pods").says("has not been heard from");
    assert!(!silent.stdout.contains("is Ready"));
    fleet.objects().denied = vec!["get leases"];
    fleet.plugin("rescue n1 --wait 0s").exits(1).says("the right to `get leases` in namespace kube-node-lease");
    fleet.objects().denied.clear();

    sim.world().add_many("done", 12, Pod::old().fat());
    let mut rescue = Process::spawn(&mut fleet.command("rescue n1"));
    rescue.await_log("Removed");
    sim.world().add_many("web", 17, Pod::live().fat());
    fleet.objects().kubelet_is_stopped = false;
    assert!(rescue.wait() == Some(1) && rescue.log().contains("over the cap again"), "{}", rescue.log());
}

#[test]
fn an_order_in_hand_is_finished_while_another_waits_and_the_daemon_gives_way_to_both() {
    let sim = sunk();
    let (fleet, daemon) = fleet_of(&sim);
    let taken_up = |count: usize| {
        let is_first_answer = |name: &Value| name.as_str().is_some_and(|name| name.ends_with(".0"));
        until("the order is taken up", || {
            sim.world().posted_events.iter().filter(|(_, event)| is_first_answer(&event["metadata"]["name"])).count()
                >= count
        });
    };
    until("it is ready", || daemon.http.is_ready());
    // The first order's sweep gets no answer to its first call, until that times out.
    let mut is_first = true;
    sim.world().on_call(move |_, call| {
        (call.name == "RemoveContainer" && std::mem::take(&mut is_first)).then_some(Fault::HangAfter)
    });
    let mut first = Process::spawn(&mut fleet.command("rescue n1 --set runtime.timeout=8s"));
    until("it has begun", || sim.world().was_touched());
    let passes = daemon.http.metric("pass_duration_seconds_count");
    let mut second = Process::spawn(&mut fleet.command("rescue n1 --give-up"));
    taken_up(2);
    let passes_meanwhile = daemon.http.metric("pass_duration_seconds_count") - passes;
    let first_is_in_hand =
        sim.world().posted_events.iter().all(|(_, it)| !it["metadata"]["name"].to_string().contains("outcome"));
    assert!(passes_meanwhile == 0.0 || !first_is_in_hand, "the daemon made a pass beside the order");

    assert!(first.wait() == Some(0) && first.log().contains("Removed 13 pods"), "{}", first.log());
    assert!(second.wait() == Some(1) && second.log().contains("No pod has to be given up"), "{}", second.log());
    daemon.http.await_pass();
}

#[test]
fn each_remedy_that_a_rescue_gives_for_finished_pods_can_be_followed_with_the_agent_s_settings_as_they_are() {
    type Remedy = fn(&mut World) -> &'static str;
    let delete: Remedy = |world| {
        (0..17).for_each(|number| world.delete(&format!("done-{number}")));
        ""
    };
    let by_crictl: Remedy = |world| {
        world.sandboxes.retain(|_, it| !it.labels["io.kubernetes.pod.name"].starts_with("done"));
        world.containers.retain(|_, it| !it.listed.labels["io.kubernetes.pod.name"].starts_with("done"));
        ""
    };
    let done = Pod { sandbox_padding: 1 << 20, ..Pod::young() };
    let cases: [(Flavor, &str, Pod, &str, Remedy); 4] = [
        (CRI_O, "gc.rules = [{namespace = 'batch', keep = true}]", done.clone(), "`kubectl delete` the pod", delete),
        (CRI_DOCKERD, "", done.clone(), "gc.allow_log_loss=true", |_| "--set gc.allow_log_loss=true"),
        (CRI_O, "", Pod { phase: None, source: "", ..done.clone() }, "`crictl rmp`", by_crictl),
        (CRI_O, "", Pod { phase: None, source: "file", ..done }, "`crictl rmp --force`", by_crictl),
    ];
    for (flavor, settings, pod, words, remedy) in cases {
        let sim = Sim::new(flavor);
        sim.configure(format!("gc.dry_run = true\n{settings}"));
        sim.world().add_many("done", 17, pod);
        let (fleet, _daemon) = fleet_of(&sim);
        assert!(!fleet.plugin("rescue n1").exits(1).says(words).stdout.contains("narrow"));
        let flags = remedy(&mut sim.world());
        fleet.plugin(&format!("rescue n1 {flags}")).ok().says("n1 is Ready");
    }
}

#[test]
fn each_remedy_for_a_lack_of_proof_or_a_failed_removal_can_be_followed() {
    let sunk_by = |pod: Pod| {
        let sim = Sim::new(CRI_O);
        sim.configure("gc.dry_run = true");
        sim.world().add_many("done", 17, Pod { sandbox_padding: 1 << 20, ..pod });
        sim
    };
    // Each of these pods began before this machine's boot.
    let sim = sunk_by(Pod { finished_at: now() - 5 * 365 * 24 * HOUR, ..Pod::old() });
    sim.world().containers.values_mut().for_each(|container| container.finished_at = now());
    sim.configure("gc.dry_run = true\ngc.proof = 'runtime'");
    let (fleet, _daemon) = fleet_of(&sim);
    fleet.plugin("rescue n1").exits(1).says("rebooted").says("add --set gc.proof=api");
    fleet.plugin("rescue n1 --set gc.proof=api").ok();

    let sim = sunk_by(Pod::old());
    let (fleet, _daemon) = fleet_of(&sim);
    sim.world()
        .on_call(|_, call| (call.name == "StopPodSandbox").then(|| Fault::Fail(tonic::Status::unknown("no CNI"))));
    fleet
        .plugin("rescue n1")
        .exits(1)
        .says("backing_off")
        .says("mend what its error names, and run this again")
        .says("no CNI");
    sim.world().hook = None;
    fleet.plugin("rescue n1").ok();

    // An agent that takes an order has found its node in the API, so only a command on the host can be so mistaken.
    let sim = sunk_by(Pod { phase: None, ..Pod::old() });
    sim.world().add("web", Pod::live());
    sim.bilgepump("sweep --no-dry-run --kubeconfig absent").exits(1).says("(no_proof)").says("check --kubeconfig");
    sim.bilgepump("sweep --no-dry-run --node-name n2")
        .exits(1)
        .says("(unconfirmed_deletion)")
        .says("check --node-name");
    sim.bilgepump("sweep --no-dry-run --kubeconfig kubeconfig --node-name n1").ok().says("kubelet can list again");
}
