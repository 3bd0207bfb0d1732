//! The `state_dir` that a release left when it was killed in the middle of a pod, and its `pin.json`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use k8s_cri::v1::{self, ContainerState, PodSandboxState};
use serde_json::{Value, json};

use super::{RELEASES, fixture, read, recording};
use crate::support::cri::uid_of;
use crate::support::node::Node;
use crate::support::process::{Process, run};
use crate::support::sim::*;
use crate::support::until;

const CLUSTER_LAYER: &str = "version = 1\n\n[gc]\nfailed_retention = \"3d\"\n\n\
                             [[gc.rules]]\nnamespace = \"audit\"\nkeep = true\n\n\
                             [[gc.rules]]\nselector = \"team in (etl, ml),!scratch\"\nretention = \"7d\"\n";

fn copy_folder(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-RT").args([from, to])).ok();
}

/// Adds a pod of four containers, and kills a sweep when two of them have gone.
fn kill_a_sweep_of(sim: &Sim, name: &str) {
    sim.world().add(name, Pod { containers: 4, ..Pod::old() });
    sim.world().calls.clear();
    sim.world().on_call(|world, call| {
        (call.name == "RemoveContainer" && world.count_calls("RemoveContainer") == 1).then_some(Fault::HangAfter)
    });
    let sweep = Process::spawn(&mut sim.command("sweep"));
    until("the sweep has got that far", || sim.world().count_calls("RemoveContainer") == 2);
    drop(sweep);
    sim.world().hook = None;
}

fn give_up_a_pod(sim: &Sim) {
    sim.world().add("sinker", Pod { sandbox_padding: 17 << 20, ..Pod::live() });
    sim.world().begin_deleting("sinker");
    sim.world().on_call(|world, _| world.finish_deletions().pop().and(None));
    sim.bilgepump("sweep --give-up batch/sinker").ok();
}

/// That takes a small disk, and so root.
fn delete_a_log(sim: &Sim, collected: &str) {
    let node = Node::bare();
    let log = format!("/var/log/pods/batch_{collected}_{}/step-0/0.log", uid_of(collected));
    node.sh("mount -o remount,size=10M /var/log");
    node.write(&log, &"x".repeat(1 << 20));
    node.sh(&format!("touch -d '1 week ago' {log}"));
    let folder = node.path("/var/log/pods");
    let _daemon = sim.daemon(&format!("--set kubelet.pod_logs_dir={} --set gc.log_min_free=100%", folder.display()));
    until("the log has gone", || sim.journal().iter().any(|entry| entry["reason"] == "log_disk"));
}

/// Has the release remove something for each of its reasons, and then die in a pod.
fn record_state(release: &str) {
    let sim = Sim::new(CRI_O);
    fs::write(sim.path("cluster.toml"), CLUSTER_LAYER).unwrap();
    let daemon = sim.daemon("--cluster-config cluster.toml");
    until("the layer is copied", || sim.path("state/cluster.toml").exists());
    drop(daemon);

    let build = Pod { namespace: "ci", phase: Some("Failed"), containers: 0, ..Pod::young().fat() };
    let sandbox = sim.world().add("build", build.clone());
    let main = sim.world().add_container(&sandbox, "main", 2, &build);
    sim.world().containers.get_mut(&main).unwrap().exit_code = 137;
    sim.bilgepump("sweep --set gc.high_watermark=5% --set gc.low_watermark=1%").ok();

    let sandbox = sim.world().add("web", Pod::live());
    (0..2).for_each(|attempt| drop(sim.world().add_container(&sandbox, "sidecar", attempt, &Pod::old())));
    sim.world().add("etl", Pod { containers: 2, ..Pod::old() });
    sim.world().add("gone", Pod { phase: None, ..Pod::young() });
    sim.world().add("surplus", Pod::young());
    sim.world().add("build-step", Pod { labels: &[("tekton.dev/pipelineRun", "ci")], ..Pod::old() });
    let owner = json!([{"kind": "Job", "name": "nightly-29481234"}]);
    sim.world().modify("etl", |pod| pod["metadata"]["ownerReferences"] = owner);
    sim.world().annotate("etl", "bilgepump/retention", "1h");
    sim.bilgepump("sweep --set gc.max_finished_pods=0").ok();
    give_up_a_pod(&sim);
    delete_a_log(&sim, "build-step");
    kill_a_sweep_of(&sim, "interrupted");
    sim.bilgepump("sweep --retention 7d").ok();

    sim.world().add("audited", Pod { namespace: "audit", ..Pod::old() });
    kill_a_sweep_of(&sim, "halfway");
    sim.world().add("untouched", Pod::old());
    let (state, journal) = (sim.path("state"), sim.path("state/journal.jsonl"));
    let as_on_a_node = fs::read_to_string(&journal).unwrap().replace(state.to_str().unwrap(), "/var/lib/bilgepump");
    fs::write(journal, as_on_a_node).unwrap();
    copy_folder(&state, &fixture(release).join("state"));
    fs::write(fixture(release).join("node.json"), format!("{:#}\n", describe(&sim.world()))).unwrap();
}

/// What the runtime and the API server hold, as far as collection reads it.
fn describe(world: &World) -> Value {
    let sandboxes = world.sandboxes.values().map(|sandbox| {
        let ready = sandbox.state() == PodSandboxState::SandboxReady;
        json!({"id": sandbox.id, "labels": sandbox.labels, "created_at": sandbox.created_at, "ready": ready})
    });
    let containers = world.containers.values().map(|Container { listed, finished_at, .. }| {
        let (metadata, running) =
            (listed.metadata.as_ref().unwrap(), listed.state() == ContainerState::ContainerRunning);
        json!({
            "id": listed.id, "sandbox": listed.pod_sandbox_id, "name": metadata.name, "attempt": metadata.attempt,
            "created_at": listed.created_at, "finished_at": finished_at, "running": running,
        })
    });
    let pods = world.pods.iter().filter(|(name, _)| world.names().contains(name)).map(|(_, pod)| pod);
    json!({"sandboxes": Vec::from_iter(sandboxes), "containers": Vec::from_iter(containers), "pods": Vec::from_iter(pods)})
}

/// The reverse of [`describe`].
fn restore(world: &mut World, node: &Value) {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    for sandbox in node["sandboxes"].as_array().unwrap() {
        let [namespace, name, uid] =
            ["namespace", "name", "uid"].map(|key| text(&sandbox["labels"][format!("io.kubernetes.pod.{key}")]));
        let state =
            if sandbox["ready"] == true { PodSandboxState::SandboxReady } else { PodSandboxState::SandboxNotready };
        let listed = v1::PodSandbox {
            id: text(&sandbox["id"]),
            metadata: Some(v1::PodSandboxMetadata { name, uid, namespace, attempt: 0 }),
            state: state.into(),
            created_at: sandbox["created_at"].as_i64().unwrap(),
            labels: serde_json::from_value(sandbox["labels"].clone()).unwrap(),
            annotations: [("kubernetes.io/config.source".into(), "api".into())].into(),
            ..Default::default()
        };
        world.sandboxes.insert(listed.id.clone(), listed.into());
    }
    for container in node["containers"].as_array().unwrap() {
        let (id, sandbox, name) = (text(&container["id"]), text(&container["sandbox"]), text(&container["name"]));
        let mut labels = world.sandboxes[&sandbox].labels.clone();
        labels.insert("io.kubernetes.container.name".into(), name.clone());
        let state = if container["running"] == true {
            ContainerState::ContainerRunning
        } else {
            ContainerState::ContainerExited
        };
        let listed = v1::Container {
            id: id.clone(),
            pod_sandbox_id: sandbox.clone(),
            metadata: Some(v1::ContainerMetadata { name, attempt: container["attempt"].as_u64().unwrap() as u32 }),
            state: state.into(),
            created_at: container["created_at"].as_i64().unwrap(),
            labels,
            ..Default::default()
        };
        let finished_at = container["finished_at"].as_i64().unwrap();
        world.containers.insert(id.clone(), Container { listed: listed.into(), finished_at, exit_code: 0 });
        world.members.entry(sandbox).or_default().push(id);
    }
    node["pods"].as_array().unwrap().iter().for_each(|pod| world.announce("ADDED", pod.clone()));
}

pub fn install_state(sim: &Sim, release: &str) {
    static RECORD: Once = Once::new();
    let state = fixture(release).join("state");
    // What an earlier release stored is never replaced.
    if recording() && RELEASES.last() == Some(&release) {
        RECORD.call_once(|| {
            if !state.exists() {
                record_state(release);
            }
        });
    }
    copy_folder(&state, &sim.path("state"));
}

/// The node as the release left it.
fn upgraded_node(release: &str) -> Sim {
    let sim = Sim::new(CRI_O);
    install_state(&sim, release);
    restore(&mut sim.world(), &serde_json::from_str(&read(&format!("{release}/node.json"))).unwrap());
    sim
}

fn released_journal(release: &str) -> Vec<Value> {
    read(&format!("{release}/state/journal.jsonl")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The first release's line for ci/build, which went under pressure with its failed container `main`.
pub fn journal_entry() -> Value {
    released_journal(RELEASES[0]).into_iter().find(|entry| entry["pod"] == "build").unwrap()
}

/// A release's note for batch/halfway.
pub fn note(release: &str) -> Value {
    let path = fs::read_dir(fixture(release).join("state/sweeping")).unwrap().next().unwrap().unwrap().path();
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn ids(entries: &[Value]) -> Vec<String> {
    let containers = entries.iter().flat_map(|entry| entry["containers"].as_array().unwrap()).map(|c| &c["id"]);
    let sandboxes = entries.iter().flat_map(|entry| entry["sandboxes"].as_array().unwrap());
    let mut ids: Vec<String> = containers.chain(sandboxes).map(Value::to_string).collect();
    ids.sort();
    ids
}

#[test]
fn after_an_upgrade_in_mid_sweep_the_pod_is_finished_and_the_journal_has_each_record_once() {
    for (release, by_daemon) in RELEASES.into_iter().flat_map(|release| [(release, false), (release, true)]) {
        let sim = upgraded_node(release);
        let notes = || fs::read_dir(sim.path("state/sweeping")).unwrap();
        let (before, held) = (sim.journal(), sim.world().containers.len());

        // No pod is due, so only the note can make one go.
        if by_daemon {
            let daemon = sim.daemon("--retention 36500d");
            daemon.http.await_metric(r#"removed_pods_total{reason="resumed"}"#, |pods| pods == 1.0);
        } else {
            let swept = sim.bilgepump("sweep --retention 36500d -o json").ok().json();
            assert_eq!(swept["removed"]["pods_by_reason"], json!({"resumed": 1}));
        }
        assert_eq!(sim.world().names(), ["audited", "untouched", "web"]);
        assert_eq!((held - sim.world().containers.len(), notes().count()), (2, 0));
        let journal = sim.journal();
        let (old, new) = journal.split_at(before.len());
        assert!(old == before && new.iter().all(|entry| entry["pod"] == "halfway"));
        assert!(ids(new).len() == 5 && ids(new).is_sorted_by(|a, b| a < b));
        assert!(ids(&[note(release)]).iter().all(|id| ids(new).contains(id)));
    }
    assert_eq!(RELEASES.map(|release| note(release)["note_version"].as_u64()), [None, Some(2), Some(2)]);
}

#[test]
fn the_released_copy_of_the_cluster_layer_still_keeps_its_pods() {
    for sim in RELEASES.map(upgraded_node) {
        sim.bilgepump("sweep --retention 0s").ok();
        assert_eq!(sim.world().names(), ["audited", "web"]);
    }
}

#[test]
fn history_and_logs_read_every_line_of_the_released_journals() {
    RELEASES.into_iter().for_each(every_line_is_read);
}

fn every_line_is_read(release: &str) {
    let (sim, journal) = (upgraded_node(release), released_journal(release));
    let history = sim.bilgepump("history -o json").ok().json();
    assert_eq!((&history["entries"], &history["skipped_lines"]), (&json!(journal), &json!(0)));
    let reasons = ["deleted", "retention", "superseded", "pressure", "count", "resumed"];
    reasons.into_iter().fold(sim.bilgepump("history").ok(), |table, reason| table.says(reason));

    let (path, logs) = (sim.path("state/journal.jsonl"), sim.path("pods").display().to_string());
    fs::write(path, read(&format!("{release}/state/journal.jsonl")).replace("/var/log/pods", &logs)).unwrap();
    sim.configure(format!("kubelet.pod_logs_dir = {logs:?}"));
    for entry in sim.journal() {
        for container in entry["containers"].as_array().unwrap() {
            let [namespace, pod, name, id, log] =
                [&entry["namespace"], &entry["pod"], &container["name"], &container["id"], &container["log_path"]]
                    .map(|field| field.as_str().unwrap());
            fs::create_dir_all(Path::new(log).parent().unwrap()).unwrap();
            fs::write(log, format!("2026-01-02T03:04:05Z stdout F {id}\n")).unwrap();
            assert_eq!(sim.bilgepump(&format!("logs {namespace}/{pod} -c {name}")).ok().stdout, format!("{id}\n"));
        }
    }
}

/// The release moved the service on `port` from CPU 1 to CPU 0. Only its record knows where etcd came from.
pub fn released_pin_is_undone(node: &Node, port: u16, release: &str) {
    let stored = format!("{release}/pin.json");
    const RECORD: &str = "/var/lib/bilgepump/pin.json";
    let move_to = |cpu: u8| node.sh(&format!("taskset -acp {cpu} {}", node.pid_on(port)));
    if recording() && !fixture(&stored).exists() {
        move_to(1);
        node.bilgepump("pin --cpus 0").ok();
        fs::write(fixture(&stored), node.read(RECORD)).unwrap();
    }
    move_to(0);
    node.write(RECORD, &read(&stored));
    node.bilgepump("pin --undo").ok();
    assert_eq!((&*node.cpus_of(port), &*node.read(RECORD)), ("1", ""));
}
