//! What a sweep takes and leaves, on the simulated node.

use std::collections::BTreeMap;

use k8s_cri::v1::ContainerState;
use serde_json::json;
use tonic::Status;

use crate::support::CAP;
use crate::support::sim::*;

/// Each pod's "verdict reason", by a dry run.
pub fn verdicts(sim: &Sim, flags: &str) -> BTreeMap<String, String> {
    let plan = sim.bilgepump(&format!("sweep --dry-run -o json {flags}")).json();
    let text = |pod: &serde_json::Value, key: &str| pod[key].as_str().unwrap().to_owned();
    let pods = plan["pods"].as_array().unwrap().iter();
    pods.map(|pod| (text(pod, "pod"), format!("{} {}", text(pod, "verdict"), text(pod, "reason")))).collect()
}

#[test]
fn a_dry_run_gives_each_pod_s_verdict_and_the_sweep_does_just_that() {
    let sim = Sim::new(CONTAINERD_2);
    sim.configure(
        "[gc]\nfailed_retention = '72h'\n\
         [[gc.rules]]\nnamespace = 'ci'\nretention = '10m'\n\
         [[gc.rules]]\nselector = 'audit=yes'\nkeep = true",
    );
    let audited = &[("audit", "yes")];
    let cases = [
        ("old", Pod::old(), "remove retention"),
        ("young", Pod::young(), "keep retention"),
        ("failed", Pod { phase: Some("Failed"), ..Pod::old() }, "keep retention"),
        ("by-rule", Pod { namespace: "ci", ..Pod::young() }, "remove retention"),
        ("audited", Pod { namespace: "ci", labels: audited, ..Pod::old() }, "keep keep_rule"),
        ("deleted", Pod { phase: None, labels: audited, ..Pod::young() }, "remove deleted"),
        ("live", Pod::live(), "keep running"),
        ("between-restarts", Pod { phase: Some("Running"), ..Pod::old() }, "keep not_finished"),
        ("static", Pod { phase: None, source: "file", ..Pod::old() }, "keep static"),
        ("by-hand", Pod { phase: None, source: "", ..Pod::old() }, "keep unknown_origin"),
        ("future", Pod { finished_at: now() + 9000 * HOUR, ..Pod::old() }, "keep retention"),
        ("one-nanosecond", Pod { finished_at: 1, ..Pod::old() }, "keep retention"),
        ("in-seconds", Pod { finished_at: now() / SECOND, ..Pod::old() }, "keep retention"),
        ("zero", Pod { finished_at: 0, ..Pod::old() }, "keep retention"),
    ];
    cases.iter().for_each(|(name, pod, _)| drop(sim.world().add(name, pod.clone())));
    let expected: BTreeMap<String, String> =
        cases.iter().map(|(name, _, verdict)| (name.to_string(), verdict.to_string())).collect();

    assert_eq!(verdicts(&sim, ""), expected);
    assert!(!sim.world().was_touched());
    assert!(!sim.path("state").exists());

    sim.bilgepump("sweep").ok().says("Removed 3 pods: 3 containers and 3 sandboxes");
    let kept = expected.iter().filter(|(_, verdict)| verdict.starts_with("keep")).map(|(name, _)| name);
    assert!(sim.world().names().iter().eq(kept));
    let journalled: BTreeMap<_, _> =
        sim.journal().iter().map(|e| (e["pod"].to_string(), e["reason"].to_string())).collect();
    assert_eq!(journalled.into_values().collect::<String>(), r#""retention""deleted""retention""#);
}

#[test]
fn a_pod_goes_in_an_order_that_can_be_resumed() {
    let sim = Sim::new(CRI_O);
    let (first, pod) = (sim.world().add("job", Pod { containers: 0, ..Pod::old() }), Pod::old());
    let newest = sim.world().add_sandbox("job", 1, &pod);
    let late = sim.world().add_container(&newest, "main", 1, &pod);
    let early = sim.world().add_container(&first, "main", 0, &pod);
    sim.bilgepump("sweep").ok();

    let calls = sim.world().calls.clone();
    let acts: Vec<_> =
        calls.iter().skip_while(|call| call.name != "PodSandboxStatus").filter(|call| !call.id.is_empty()).collect();
    let expected = [
        ("PodSandboxStatus", &first),
        ("PodSandboxStatus", &newest),
        ("RemoveContainer", &early),
        ("RemoveContainer", &late),
        ("StopPodSandbox", &first),
        ("RemovePodSandbox", &first),
        ("StopPodSandbox", &newest),
        ("RemovePodSandbox", &newest),
    ];
    assert_eq!(acts.iter().map(|call| (call.name.as_str(), &call.id)).collect::<Vec<_>>(), expected);
}

#[test]
fn under_pressure_succeeded_pods_go_before_failed_ones_oldest_first_down_to_the_low_watermark() {
    let sim = Sim::new(CRI_O);
    let aged = |minutes: i64, phase| Pod {
        finished_at: now() - minutes * 60 * SECOND,
        phase: Some(phase),
        ..Pod::old().fat()
    };
    for hours in 1..=4 {
        sim.world().add(&format!("failed-{hours}"), aged(600 + hours * 60, "Failed"));
        sim.world().add(&format!("succeeded-{hours}"), aged(hours * 60, "Succeeded"));
    }
    sim.world().add_many("just-now", 3, aged(0, "Succeeded"));
    sim.bilgepump("sweep").ok();
    assert_eq!(sim.world().names(), ["failed-1", "failed-2", "failed-3", "just-now-0", "just-now-1", "just-now-2"]);
    assert!(sim.journal().iter().all(|entry| entry["reason"] == "pressure"));
}

#[test]
fn over_the_cap_the_pod_that_frees_most_goes_first_however_young() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("small", 50, Pod::old());
    sim.world().add_many("live", 15, Pod::live().fat());
    let fat = sim.world().add("fat", Pod { finished_at: now(), ..Pod::old().fat() });
    let spared = fat.clone();
    sim.world().on_call(move |world, call| {
        // Sixteen pods begin at once, and the first refusal ends that round. The fat one has no second chance.
        (call.name == "StopPodSandbox" && (call.id != spared || world.count_calls("Stop") > 16))
            .then(|| Fault::Fail(Status::unavailable("enough")))
    });
    sim.bilgepump("sweep").says("Safe removals are not enough").says("batch/live-").says("a container is running");
    assert!(!sim.world().sandboxes.contains_key(&fat));
    assert!(sim.cri().sizes().iter().all(|&size| size < CAP));
}

#[test]
fn a_keep_rule_holds_over_the_cap_and_the_sweep_says_what_to_do() {
    let sim = Sim::new(CRI_O);
    sim.configure("[[gc.rules]]\nnamespace = 'batch'\nkeep = true");
    sim.world().add_many("kept", 17, Pod::old().fat());
    sim.bilgepump("sweep")
        .exits(1)
        .says("stays over the cap")
        .says("17 pods (keep_rule)")
        .says("`kubectl delete` the pod");
    assert_eq!(sim.world().names().len(), 17);
}

#[test]
fn the_count_limit_takes_the_oldest() {
    let sim = Sim::new(CRI_O);
    for hours in 1..=5 {
        sim.world().add(&format!("job-{hours}"), Pod { finished_at: now() - hours * HOUR, ..Pod::old() });
    }
    sim.bilgepump("sweep --set gc.max_finished_pods=2").ok();
    assert_eq!(sim.world().names(), ["job-1", "job-2"]);
}

#[test]
fn of_a_live_pod_only_superseded_records_go() {
    let sim = Sim::new(CRI_O);
    let (dead, mut world) = (Pod::old(), sim.world());
    let empty = world.add("crashing", Pod { phase: Some("Running"), containers: 0, ..Pod::old() });
    let (occupied, current) = (world.add_sandbox("crashing", 1, &dead), world.add_sandbox("crashing", 2, &Pod::live()));
    world.add_container(&occupied, "init", 0, &dead);
    let first = world.add_container(&current, "main", 0, &dead);
    world.add_container(&current, "main", 1, &dead);
    world.add_container(&current, "main", 2, &Pod::live());
    drop(world);

    sim.bilgepump("sweep").ok();
    let removed: Vec<String> =
        sim.world().calls.iter().filter(|c| c.name.starts_with("Remove")).map(|c| c.id.clone()).collect();
    assert_eq!(removed, [first, empty]);
}

#[test]
fn a_pod_that_comes_to_life_after_the_plan_is_left_alone() {
    let sim = Sim::new(CRI_O);
    sim.world().add("revived", Pod::old());
    sim.world().on_call(|world, call| {
        // The first status call is the inventory's, and the second is the check before the removal.
        if call.name == "ContainerStatus" && world.count_calls("ContainerStatus") == 1 {
            world.set_state(&call.id, ContainerState::ContainerRunning);
        }
        None
    });
    sim.bilgepump("sweep").ok();
    assert!(!sim.world().was_touched());
}

#[test]
fn under_runtime_proof_a_fresh_list_saves_a_pod_that_kubelet_has_restarted() {
    let sim = Sim::new(CRI_O);
    sim.world().add("revived", Pod { phase: None, ..Pod::old() });
    sim.world().add("by-hand", Pod { phase: None, source: "", ..Pod::old() });
    sim.world().on_call(|world, call| {
        if call.name == "PodSandboxStatus" && world.count_calls("PodSandboxStatus") == 0 {
            world.add_sandbox("revived", 1, &Pod::live());
        }
        None
    });
    sim.bilgepump("sweep --proof runtime").ok().says("a live pod can look finished");
    assert_eq!(sim.world().names(), ["revived"]);
    assert_eq!(sim.world().containers.len(), 1);
    assert!(sim.world().api_requests.is_empty());
}

#[test]
fn on_docker_nothing_goes_until_the_loss_of_logs_is_allowed() {
    let sim = Sim::new(CRI_DOCKERD);
    sim.world().add("job", Pod::old());
    assert_eq!(verdicts(&sim, "")["job"], "keep log_loss");
    sim.bilgepump("sweep --set gc.allow_log_loss=true").ok();
    assert!(sim.world().names().is_empty());
}

#[test]
fn a_record_that_another_removes_first_is_no_error_in_any_runtime_s_words() {
    for flavor in [CONTAINERD_2, CRI_O, CRI_DOCKERD] {
        let sim = Sim::new(flavor);
        sim.world().add("job", Pod { containers: 2, ..Pod::old() });
        sim.world().on_call(|world, call| {
            let raced = call.name == "RemoveContainer" && world.containers.remove(&call.id).is_some();
            (raced && world.flavor.name == "cri-o").then(|| Fault::Fail(Status::unknown("failed to delete container")))
        });
        sim.bilgepump("sweep --set gc.allow_log_loss=true").ok();
        assert!(sim.world().names().is_empty());
    }
}

#[test]
fn a_failed_stop_holds_back_only_that_sandbox() {
    let sim = Sim::new(CRI_O);
    let stuck = sim.world().add("stuck", Pod::old());
    sim.world().add("fine", Pod::old());
    let id = stuck.clone();
    sim.world().on_call(move |_, call| {
        (call.name == "StopPodSandbox" && call.id == id).then(|| Fault::Fail(Status::unknown("no CNI")))
    });
    sim.bilgepump("sweep").exits(1).says("cannot remove batch/stuck").says("no CNI");
    let world = sim.world();
    assert!(world.containers.is_empty() && world.sandboxes.keys().eq([&stuck]));
}

#[test]
fn a_deleted_pod_stays_while_its_sandbox_is_ready() {
    let sim = Sim::new(CRI_O);
    sim.world().add("live", Pod::live());
    let sandbox = sim.world().add("unseen", Pod { phase: None, containers: 0, ..Pod::live() });
    sim.world().add_container(&sandbox, "main", 0, &Pod::old());
    assert_eq!(verdicts(&sim, "")["unseen"], "keep sandbox_ready");
    sim.bilgepump("sweep").ok();
    assert!(!sim.world().was_touched());
}

#[test]
fn a_final_phase_proves_nothing_until_kubelet_has_reported_each_exit() {
    let status = |attempt: u32, state: &str| json!([{"name": "main", "restartCount": attempt, "state": {state: {}}}]);
    for (statuses, verdict) in [
        (status(1, "running"), "keep exit_unreported"),
        (status(1, "waiting"), "keep exit_unreported"),
        (status(0, "terminated"), "keep exit_unreported"),
        (json!([]), "keep exit_unreported"),
        (status(1, "terminated"), "remove retention"),
    ] {
        let sim = Sim::new(CRI_O);
        let sandbox = sim.world().add("job", Pod { phase: Some("Failed"), containers: 0, ..Pod::old() });
        sim.world().add_container(&sandbox, "main", 1, &Pod::old());
        sim.world().modify("job", |pod| {
            pod["spec"] = json!({"containers": [{"name": "main"}, {"name": "never-started"}]});
            pod["status"]["containerStatuses"] = statuses.clone();
        });
        assert_eq!(verdicts(&sim, "")["job"], verdict, "{statuses}");
    }
}

#[test]
fn a_container_in_an_unknown_state_keeps_its_pod_and_is_not_called_running() {
    let sim = Sim::new(CONTAINERD_2);
    let sandbox = sim.world().add("lost", Pod::old());
    let container = sim.world().members[&sandbox][0].clone();
    sim.world().set_state(&container, ContainerState::ContainerUnknown);
    assert_eq!(verdicts(&sim, "")["lost"], "keep unknown_state");
}

#[test]
fn more_records_than_we_may_hold_is_not_pressure() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 20, Pod::young());
    sim.bilgepump("sweep --set runtime.max_records=10").exits(1).says("runtime.max_records (10)");
    assert!(!sim.world().was_touched());
}

#[test]
fn a_sweep_that_leaves_a_pod_due_does_not_claim_success() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::old());
    std::fs::create_dir_all(sim.path("state/sweeping")).unwrap();
    let note = std::fs::File::create(sim.path(&format!("state/sweeping/{}.json", crate::support::cri::uid_of("job"))))
        .unwrap();
    note.lock().unwrap();
    sim.bilgepump("sweep").exits(1).says("1 pod still due");
}

#[test]
fn a_runtime_that_becomes_slow_to_answer_does_not_end_a_sweep() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::old());
    // A first connection gets three seconds.
    sim.world().hook = Some(Box::new(|world, call| {
        (call.name == "Version" && world.was_touched()).then_some(Fault::Slow(std::time::Duration::from_secs(4)))
    }));
    sim.bilgepump("sweep").ok().says("Removed 1 pod");
}
