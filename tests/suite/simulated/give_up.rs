//! Pods that are not proven finished hold a node over the cap, and a person gives some up. `give_up_plan.rs` has which.

use std::process::Command;

use k8s_cri::v1::ContainerState;
use k8s_cri::v1::PodSandboxState::SandboxReady;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tonic::Status;

use super::orders::fleet_of;
use crate::support::process::{Process, feed, row};
use crate::support::sim::fleet::Fleet;
use crate::support::sim::*;
use crate::support::until;

/// Sixteen of these pass the cap.
pub fn large() -> Pod {
    Pod { sandbox_padding: 1 << 20, ..Pod::live() }
}

/// Adds a large pod that runs, whose controller is `KIND/NAME`.
pub fn add_owned(sim: &Sim, name: &str, owner: &str) -> String {
    let (mut world, (kind, owner)) = (sim.world(), owner.split_once('/').unwrap());
    let sandbox = world.add(name, large());
    world.modify(name, |pod| {
        pod["metadata"]["ownerReferences"] = json!([{"kind": kind, "name": owner, "uid": owner, "controller": true}]);
        pod["spec"] = json!({"restartPolicy": "Never"});
    });
    sandbox
}

/// A Deployment has sunk it by two pods.
pub fn sunk_by_a_deployment() -> Sim {
    let sim = Sim::new(CRI_O);
    (0..17).for_each(|number| drop(add_owned(&sim, &format!("web-{number}"), "ReplicaSet/web")));
    // Kubelet wakes once it can list.
    sim.world().on_call(|world, _| {
        (world.sandboxes.values().filter(|it| it.annotations.len() > 1).count() < 16)
            .then(|| world.finish_deletions())
            .and(None)
    });
    sim
}

pub fn names(pods: &Value) -> Vec<String> {
    let mut names = Vec::from_iter(pods.as_array().unwrap().iter().map(|pod| pod["pod"].as_str().unwrap().to_owned()));
    names.sort_unstable();
    names
}

fn evicted(fleet: &Fleet) -> Vec<String> {
    names(&fleet.objects().evicted.iter().map(|pod| json!({"pod": pod})).collect())
}

fn is_cordoned(fleet: &Fleet) -> bool {
    fleet.objects().nodes[0]["spec"]["unschedulable"] == true
}

#[test]
fn only_a_yes_cordons_the_node_evicts_the_plan_s_pods_and_has_the_agent_finish_with_them() {
    let sim = sunk_by_a_deployment();
    sim.configure("gc.dry_run = true");
    let exited = sim.world().containers.values().nth(7).unwrap().listed.clone();
    sim.world().set_state(&exited.id, ContainerState::ContainerExited);
    let exited = format!("batch/{}", exited.labels["io.kubernetes.pod.name"]);
    let (fleet, _daemon) = fleet_of(&sim);

    let plan = feed(&mut fleet.command("rescue n1 --give-up"), "y\n").exits(1).says("2 pods must leave").says("--yes");
    assert_eq!(row(&plan, &exited), format!("{exited} 1.0 MiB exited ReplicaSet web replaces it"));
    let planned = names(&fleet.plugin("rescue n1 --give-up -o json").exits(1).json()["plan"]);
    let on_a_terminal = |answer: &str| {
        let plugin = fleet.command("");
        let mut script = Command::new("script");
        script.env_clear().envs(plugin.get_envs().map(|(name, value)| (name, value.unwrap())));
        let line = format!("{} rescue n1 --give-up", plugin.get_program().display());
        feed(script.args(["--quiet", "--return", "--command", &line, "/dev/null"]), answer).says("[y/N]")
    };
    on_a_terminal("\n").exits(1).says("nothing was changed");
    fleet.plugin("rescue n1 --give-up --yes --set gc.dry_run=true").exits(1).says("n1 is not rescued");
    assert!(!sim.world().was_touched() && evicted(&fleet).is_empty() && !is_cordoned(&fleet));

    let rescued = on_a_terminal("Yes\n").ok().says(&format!("Gave up {exited}")).says("n1 is Ready");
    rescued.says("n1 stays cordoned, since with what was given up it would be at 106% of the cap");
    let journal = sim.journal();
    assert!(names(&json!(journal)) == planned && journal.iter().all(|entry| entry["reason"] == "given_up"));
    assert!(evicted(&fleet) == planned && is_cordoned(&fleet) && sim.world().killed.len() == 1);
    assert_eq!(sim.world().posted_events.iter().filter(|(_, event)| event["reason"] == "PodGivenUp").count(), 2);
    sim.bilgepump(&format!("why {exited}")).ok().says("given_up");
}

#[test]
fn what_a_waking_kubelet_starts_again_goes_again_and_only_our_own_cordon_is_lifted() {
    for is_cordoned_by_another in [false, true] {
        let sim = sunk_by_a_deployment();
        let (fleet, _daemon) = fleet_of(&sim);
        fleet.objects().nodes[0]["spec"] = json!({"unschedulable": is_cordoned_by_another});
        let mut wakings = 0;
        sim.world().on_call(move |world, call| {
            let held = world.names();
            let removed = Vec::from_iter(world.pods.keys().filter(|name| !held.contains(name)).cloned());
            if call.name.starts_with("List") && removed.len() == 2 {
                wakings += 1;
                match wakings {
                    1 | 2 => removed.iter().for_each(|name| drop(world.add_sandbox(name, wakings, &large()))),
                    // By now other pods have left too.
                    _ => {
                        world.finish_deletions();
                        (0..5).for_each(|_| drop(world.sandboxes.pop_first()));
                    }
                }
            }
            None
        });
        let rescued = fleet.plugin("rescue n1 --give-up --yes -o json").ok().json();
        assert!(names(&rescued["given_up"]) == evicted(&fleet) && evicted(&fleet).len() == 2, "{rescued}");
        assert_eq!([&rescued["removed"]["pods"], &rescued["removed"]["sandboxes"]], [2, 6]);
        assert_eq!((is_cordoned(&fleet), &rescued["cordoned"]), (is_cordoned_by_another, &json!(false)));
    }
}

#[test]
fn after_ctrl_c_or_a_failure_it_says_what_is_done_and_another_rescue_takes_no_further_pod() {
    for refusal in [None, Some(500)] {
        let sim = sunk_by_a_deployment();
        let (fleet, _daemon) = fleet_of(&sim);
        let planned = names(&fleet.plugin("rescue n1 --give-up -o json").json()["plan"]);
        fleet.objects().evictions_stop = Some((1, refusal));
        let mut rescue = Process::spawn(&mut fleet.command("rescue n1 --give-up --yes"));
        until("the first pod has gone", || sim.world().names().len() == 17);
        refusal.is_none().then(|| rescue.signal(Signal::SIGINT));
        assert_eq!(rescue.wait(), Some(1));
        let done =
            format!("So far: n1 is cordoned, until `kubectl uncordon n1`; batch/{} is evicted", evicted(&fleet)[0]);
        assert!(rescue.log().contains(&done), "{}", rescue.log());

        fleet.plugin("rescue n1").exits(1).says("Removed 0 pods").says("So far: n1 is cordoned");
        assert_eq!(sim.world().killed.len(), 1, "a plain rescue gives no pod up");
        fleet.objects().evictions_stop = None;
        fleet.plugin("rescue n1 --give-up --yes").ok().says("stays cordoned");
        assert_eq!((evicted(&fleet), names(&json!(sim.journal()))), (planned.clone(), planned));
    }
}

#[test]
fn safe_removals_come_first_and_a_cni_that_fails_costs_one_pod_at_most() {
    let sim = sunk_by_a_deployment();
    sim.configure("gc.dry_run = true");
    sim.world().add_many("recent", 3, Pod { sandbox_padding: 1 << 20, ..Pod::young() });
    sim.world().add("due", Pod::old());
    let (fleet, _daemon) = fleet_of(&sim);
    let working = sim.world().hook.take();
    let web =
        Vec::from_iter(sim.world().sandboxes.values().filter(|it| it.state() == SandboxReady).map(|it| it.id.clone()));
    sim.world().on_call(move |_, call| {
        (call.name == "StopPodSandbox" && web.contains(&call.id)).then(|| Fault::Fail(Status::unknown("no CNI")))
    });
    for _ in ["one pod shows that none can go", "and is tried again"] {
        fleet.plugin("rescue n1 --give-up --yes").exits(1).says("so no other pod is").says("no CNI");
        assert_eq!(evicted(&fleet).len(), 1);
    }

    sim.world().hook = working;
    let rescued = fleet.plugin("rescue n1 --give-up --yes -o json").ok().json();
    assert_eq!(rescued["removed"]["pods_by_reason"], json!({"given_up": 2}));
    let reasons = Value::from_iter(sim.journal().iter().map(|entry| entry["reason"].clone()));
    assert_eq!(reasons, json!(["retention", "pressure", "pressure", "pressure", "given_up", "given_up"]));

    sim.world().add_many("deleted", 14, Pod { phase: None, sandbox_padding: 1 << 20, ..Pod::young() });
    fleet.plugin("rescue n1 --give-up --yes").ok().says("finished pods are enough").says("Removed 14 pods");
    assert_eq!((evicted(&fleet).len(), sim.world().killed.len()), (2, 2));
}

#[test]
fn on_a_host_it_takes_only_a_pod_that_is_named_and_deleted_and_the_first_stop_that_fails_ends_it() {
    let sim = sunk_by_a_deployment();
    sim.world().add("static", Pod { source: "file", ..Pod::live() });
    ["web-0", "web-1", "web-2", "static"].iter().for_each(|pod| sim.world().begin_deleting(pod));
    for (flags, code, words) in [
        ("", 1, "--give-up NAMESPACE/POD"),
        ("--give-up web-0", 2, "NAMESPACE/POD"),
        ("--give-up batch/web-0 --dry-run", 2, "cannot be used with"),
        ("--give-up batch/web-0 --proof runtime", 1, "gc.proof is runtime"),
        ("--give-up batch/web-0 --give-up batch/absent", 1, "holds no pod batch/absent"),
        ("--give-up batch/web-0 --give-up batch/web-9", 1, "kubectl -n batch delete pod --wait=false web-9"),
        ("--give-up batch/static", 1, "cannot be given up"),
    ] {
        sim.bilgepump(&format!("sweep {flags}")).exits(code).says(words);
    }
    assert!(!sim.world().was_touched());

    let (both, working) = ("sweep --give-up batch/web-0 --give-up batch/web-1", sim.world().hook.take());
    sim.world().on_call(|_, call| (call.name == "StopPodSandbox").then(|| Fault::Fail(Status::unknown("no CNI"))));
    sim.bilgepump(both).exits(1).says("so no other pod is").says("no CNI");
    assert_eq!(["StopContainer", "StopPodSandbox", "Remove"].map(|call| { sim.world().count_calls(call) }), [1, 3, 0]);

    sim.world().hook = working;
    sim.bilgepump(both).ok().says("Gave up batch/web-0").says("Gave up batch/web-1");
    // Kubelet can list now, so the third is its own to finish.
    sim.bilgepump("sweep --give-up batch/web-2").ok().says("Removed nothing");
    assert_eq!(sim.world().killed.len(), 2);
}

#[test]
fn a_stop_that_loses_a_race_with_kubelet_s_own_has_not_failed() {
    let sim = sunk_by_a_deployment();
    sim.world().add("due", Pod::old());
    ["web-0", "web-1"].iter().for_each(|pod| sim.world().begin_deleting(pod));
    let mut working = sim.world().hook.take().unwrap();
    sim.world().on_call(move |world, call| match &*call.name {
        "StopContainer" if world.calls.contains(call) => {
            world.containers.remove(&call.id).and(Some(Fault::Fail(Status::not_found("gone"))))
        }
        "StopContainer" | "StopPodSandbox" if !world.calls.contains(call) => {
            Some(Fault::Fail(Status::unknown("failed to destroy network for sandbox: unknown FS magic")))
        }
        _ => working(world, call),
    });
    sim.bilgepump("sweep --give-up batch/web-0 --give-up batch/web-1").ok().says("Removed 3 pods");
}

#[test]
fn a_second_deletion_cuts_a_grace_period_short() {
    let sim = sunk_by_a_deployment();
    ["web-0", "web-1"].iter().for_each(|pod| sim.world().begin_deleting(pod));
    let mut working = sim.world().hook.take().unwrap();
    // Neither pod ends by itself.
    sim.world().on_call(move |world, call| {
        if call.name != "StopContainer" || world.calls.contains(call) {
            return working(world, call);
        }
        let pod = world.containers[&call.id].listed.labels["io.kubernetes.pod.name"].clone();
        world.modify(&pod, |pod| pod["metadata"]["deletionGracePeriodSeconds"] = 1.into());
        Some(Fault::Hang)
    });
    sim.bilgepump("sweep --give-up batch/web-0 --give-up batch/web-1").ok().says("Removed 2 pods");
}

#[test]
fn a_finished_pod_that_cannot_be_removed_is_made_up_for_but_by_no_eviction_if_no_removal_works() {
    for (others_stuck, another_can_go) in [(0, false), (1, true), (1, false)] {
        let sim = sunk_by_a_deployment();
        sim.configure("gc.dry_run = true");
        for pod in ["web-0", "web-1"] {
            sim.world().sandboxes.retain(|_, it| it.labels["io.kubernetes.pod.name"] != pod);
            sim.world().containers.retain(|_, it| it.listed.labels["io.kubernetes.pod.name"] != pod);
            sim.world().delete(pod);
        }
        let mut stuck = vec![sim.world().add("stuck", Pod { sandbox_padding: 1 << 20, ..Pod::old() })];
        stuck.extend((0..others_stuck).map(|_| sim.world().add("other", Pod::old())));
        let evicts = others_stuck == 0 || another_can_go;
        another_can_go.then(|| sim.world().add("due", Pod::old()));
        let mut working = sim.world().hook.take().unwrap();
        sim.world().on_call(move |world, call| match call.name == "StopPodSandbox" && stuck.contains(&call.id) {
            true => Some(Fault::Fail(Status::unknown("its address cannot be released"))),
            false => working(world, call),
        });
        let (fleet, _daemon) = fleet_of(&sim);
        let rescue = || fleet.plugin("rescue n1 --give-up --yes").exits(1).says("cannot remove batch/stuck");
        let mut said = rescue().says("Planning again");
        if !evicts {
            assert!(evicted(&fleet).is_empty() && !is_cordoned(&fleet) && sim.world().killed.is_empty());
            let advice = said.says("its loss may free nothing").stdout;
            sim.world().begin_deleting(advice.trim_end().rsplit(' ').next().unwrap());
            said = rescue();
        }
        said.says("n1 is Ready");
        assert_eq!((evicted(&fleet).len(), sim.world().killed.len()), (evicts.into(), 1));
    }
}

#[test]
fn if_safe_removals_wake_kubelet_and_the_pods_that_it_starts_sink_it_again_the_same_command_goes_on() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.dry_run = true");
    sim.world().add_many("done", 17, Pod { sandbox_padding: 1 << 20, ..Pod::old() });
    let (fleet, _daemon) = fleet_of(&sim);
    fleet.objects().kubelet_is_stopped = true;
    let mut rescue = Process::spawn(&mut fleet.command("rescue n1 --give-up --yes"));
    rescue.await_log("Removed 17 pods");
    (0..17).for_each(|number| drop(add_owned(&sim, &format!("web-{number}"), "ReplicaSet/web")));
    sim.world().hook = sunk_by_a_deployment().world().hook.take();
    fleet.objects().kubelet_is_stopped = false;
    assert!(rescue.wait() == Some(0) && rescue.log().contains("Removed 19 pods"), "{}", rescue.log());
    assert_eq!(evicted(&fleet).len(), 2);
}

#[test]
fn if_kubelet_sinks_the_node_with_other_pods_before_the_agent_has_answered_the_same_command_goes_on() {
    let sim = sunk_by_a_deployment();
    let (mut wakes, mut has_grown) = (sim.world().hook.take().unwrap(), false);
    sim.world().on_call(move |world, call| {
        wakes(world, call);
        // As it wakes, it gives a pod that has lost its address a new sandbox.
        if world.pods.len() == 16 && !std::mem::replace(&mut has_grown, true) {
            let pod = world.pods.keys().next_back().unwrap().clone();
            world.add_sandbox(&pod, 1, &large());
        }
        None
    });
    let (fleet, _daemon) = fleet_of(&sim);
    fleet.plugin("rescue n1 --give-up --yes").ok().says("Planning again").says("n1 is Ready");
    assert_eq!(evicted(&fleet).len(), 3);
}

#[test]
fn a_pod_is_spared_if_the_node_comes_back_before_its_turn() {
    let sim = sunk_by_a_deployment();
    ["web-0", "web-1"].iter().for_each(|pod| sim.world().begin_deleting(pod));
    // As the first goes, so does another that was not named.
    sim.world().on_call(|world, call| {
        if call.name == "RemovePodSandbox" {
            world.sandboxes.retain(|_, it| it.labels["io.kubernetes.pod.name"] != "web-9");
        }
        if world.finish_deletions().len() == 1 {
            let other = ["web-0", "web-1"].into_iter().find(|name| world.pods.contains_key(*name))?;
            world.delete(other);
        }
        None
    });
    sim.bilgepump("sweep --give-up batch/web-0 --give-up batch/web-1").ok().says("Removed 1 pod");
    assert_eq!(sim.world().killed.len(), 1);
}

#[test]
fn nothing_on_a_pod_makes_the_daemon_give_it_up() {
    let sim = sunk_by_a_deployment();
    for pod in ["web-0", "web-1", "web-2"] {
        sim.world().annotate(pod, "bilgepump/give-up", "true");
        sim.world().begin_deleting(pod);
    }
    let daemon = sim.daemon("");
    until("it is ready", || daemon.http.is_ready());
    daemon.http.await_pass();
    sim.bilgepump("sweep").exits(1).says("Removed nothing");
    assert!(!sim.world().was_touched());
}
