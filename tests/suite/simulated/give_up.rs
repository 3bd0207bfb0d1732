//! Pods that are not proven finished hold a node over the cap, and a person gives some up.

use std::process::Command;

use serde_json::{Value, json};

use super::orders::fleet_of;
use crate::support::cri::uid_of;
use crate::support::process::row;
use crate::support::process::{feed, run};
use crate::support::sim::*;
use crate::support::until;

const GIVE_UP: &str = "bilgepump/give-up";

/// Its container has exited, but kubelet has not seen that. Sixteen of them pass the cap.
fn add_unseen(sim: &Sim, name: &str) -> String {
    let mut world = sim.world();
    let sandbox = world.add(name, Pod { sandbox_padding: 1 << 20, ..Pod::live() });
    let container = world.members[&sandbox][0].clone();
    world.set_state(&container, k8s_cri::v1::ContainerState::ContainerExited);
    sandbox
}

pub fn names(pods: &Value) -> Vec<&str> {
    let mut names: Vec<&str> = pods.as_array().unwrap().iter().map(|pod| pod["pod"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

fn told(sim: &Sim) -> Vec<String> {
    let events = sim.world().posted_events.clone().into_iter().filter(|(_, event)| event["reason"] == "PodGivenUp");
    events.map(|(_, event)| event["involvedObject"]["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_plan_names_the_fewest_pods_and_their_cost_and_only_a_yes_carries_it_out() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.dry_run = true\ngc.rules = [{namespace = 'audit', keep = true}]");
    let large = Pod { sandbox_padding: 2 << 20, ..Pod::live() };
    sim.world().add("agent-n1", Pod { namespace: "ops", ..large.clone() });
    sim.world().add("static", Pod { source: "file", ..large.clone() });
    sim.world().add("kept", Pod { namespace: "audit", ..large });
    sim.world().add_many("running", 9, Pod { sandbox_padding: 1 << 20, ..Pod::live() });
    ["a", "b"].iter().for_each(|name| drop(add_unseen(&sim, name)));
    let (fleet, _daemon) = fleet_of(&sim);
    for name in ["a", "b"] {
        let owners = [json!({"kind": "Job", "name": "etl"})];
        let metadata = json!({"name": name, "namespace": "batch", "uid": uid_of(name), "ownerReferences": owners});
        fleet.objects().pods.push(json!({"metadata": metadata, "spec": {"nodeName": "n1"}}));
    }
    let metadata = json!({"name": "etl", "namespace": "batch"});
    fleet.objects().jobs.push(json!({"metadata": metadata, "spec": {"backoffLimit": 3}, "status": {"failed": 2}}));

    let plan = feed(&mut fleet.command("rescue n1 --give-up"), "y\n").exits(1).says("2 pods must be").says("--yes");
    assert_eq!(row(&plan, "batch/a"), "batch/a 1.0 MiB exited a retry of Job etl, which has 1 left");
    assert!(row(&plan, "batch/b").contains("Job etl FAILS"));
    assert_eq!(names(&fleet.plugin("rescue n1 --give-up -o json").exits(1).json()["plan"]), ["a", "b"]);
    let on_a_terminal = |answer: &str| {
        let plugin = fleet.command("");
        let mut script = Command::new("script");
        script.env_clear().envs(plugin.get_envs().map(|(name, value)| (name, value.unwrap())));
        let line = format!("{} rescue n1 --give-up", plugin.get_program().display());
        feed(script.args(["--quiet", "--return", "--command", &line, "/dev/null"]), answer).says("[y/N]")
    };
    on_a_terminal("\n").exits(1).says("nothing was changed");
    assert!(!sim.world().was_touched() && !sim.world().events.iter().any(|it| it.to_string().contains(GIVE_UP)));

    on_a_terminal("Yes\n").ok().says("Gave up batch/a").says("Gave up batch/b").says("n1 is Ready");
    let journal = sim.journal();
    assert!(names(&json!(journal)) == ["a", "b"] && journal.iter().all(|entry| entry["reason"] == "given_up"));
    assert_eq!(told(&sim).len(), 2);
    assert!(sim.world().killed.is_empty() && !json!(sim.world().pods).to_string().contains(GIVE_UP));
}

#[test]
fn the_daemon_takes_an_annotated_pod_only_over_the_cap_and_only_if_that_is_enough() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("web", 13, Pod { sandbox_padding: 1 << 20, ..Pod::live() });
    let sandbox = sim.world().add("in-a-rescue", Pod { sandbox_padding: 1 << 20, ..Pod::live() });
    let daemon = sim.daemon("");
    until("it is ready", || daemon.http.is_ready());
    let nothing_goes = || {
        until("the watch has caught up", || Some(sim.world()).is_some_and(|it| it.watched == it.events.len()));
        daemon.http.await_pass();
        assert!(!sim.world().was_touched());
    };
    sim.world().annotate("web-0", GIVE_UP, "true");
    nothing_goes();
    sim.world().add("large", Pod { sandbox_padding: 3 << 20, ..Pod::live() });
    nothing_goes();
    for value in ["false", "", &"0".repeat(64)] {
        sim.world().annotate("web-1", GIVE_UP, value);
        nothing_goes();
    }
    sim.world().annotate("in-a-rescue", GIVE_UP, sandbox);
    nothing_goes();

    sim.world().annotate("web-1", GIVE_UP, "true");
    until("both are told", || told(&sim).len() == 2);
    assert_eq!(sim.world().count_calls("StopContainer"), 2);
    sim.world().annotate("web-2", GIVE_UP, "true");
    sim.world().calls.clear();
    nothing_goes();
    sim.bilgepump("why batch/web-0").ok().says("given_up");

    // Kubelet runs one again. It then has its retention like any other.
    sim.world().add("web-0", Pod::young());
    sim.world().calls.clear();
    assert_eq!(sim.bilgepump("why batch/web-0 -o json").ok().json()["pods"][0]["here"]["reason"], "retention");
}

#[test]
fn a_pod_is_spared_if_the_node_comes_back_or_its_annotation_goes_before_its_turn() {
    let changes: [fn(&mut World); 2] = [
        |world| world.sandboxes.retain(|_, it| it.labels["io.kubernetes.pod.name"] != "job-5"),
        |world| world.annotate("job-0", GIVE_UP, Value::Null),
    ];
    for change in changes {
        let sim = Sim::new(CRI_O);
        (0..16).for_each(|number| drop(add_unseen(&sim, &format!("job-{number}"))));
        sim.world().annotate("job-0", GIVE_UP, "true");
        let mut sweep = sim.command("sweep");
        // The plan is made by the time that the sweep opens its watch.
        let mut once = Some(change);
        sim.world().on_call(move |world, _| {
            let is_planned = world.api_requests.iter().any(|request| request.contains("watch=true"));
            once.take_if(|_| is_planned).into_iter().for_each(|change| change(world));
            (is_planned && world.watched < world.events.len() && world.events.len() > 17)
                .then(|| Fault::Fail(tonic::Status::unknown("not yet")))
        });
        run(&mut sweep).says("Removed nothing");
        assert!(!sim.world().was_touched());
    }
}
