//! `why`.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::history::{old_entry_with_log, write_journal};
use crate::support::cri::uid_of;
use crate::support::sim::*;

/// With a log folder of its own, so that this machine's is never looked at.
fn node(settings: &str) -> Sim {
    let sim = Sim::new(CRI_O);
    std::fs::create_dir(sim.path("pods")).unwrap();
    sim.configure(format!("kubelet.pod_logs_dir = {:?}\n{settings}", sim.path("pods")));
    sim
}

fn pods(sim: &Sim, name: &str) -> Vec<Value> {
    sim.bilgepump(&format!("why {name} -o json")).ok().json()["pods"].as_array().unwrap().clone()
}

#[test]
fn a_pod_that_is_here_is_told_its_verdict_its_rule_and_when_it_goes() {
    let sim = node("[[gc.rules]]\nnamespace = 'etl'\nretention = '3h'\n[[gc.rules]]\nnamespace = 'audit'\nkeep = true");
    let young = Pod { namespace: "etl", ..Pod::young() };
    sim.world().add("load", young.clone());
    sim.world().add("kept", Pod { namespace: "audit", ..Pod::old() });
    sim.world().add("live", Pod::live());
    sim.world().add("etcd", Pod { source: "file", phase: None, ..Pod::live() });
    sim.world().add("due", Pod::old());

    let here = &pods(&sim, "-n etl load")[0]["here"];
    assert_eq!(
        [&here["verdict"], &here["reason"], &here["may_go_early"]],
        [&json!("keep"), &json!("retention"), &json!(true)]
    );
    let due_at: Timestamp = here["due_at"].as_str().unwrap().parse().unwrap();
    assert!((due_at.as_nanosecond() as i64 - young.finished_at - 3 * HOUR).abs() <= SECOND);
    let why = |arguments: &str| sim.bilgepump(&format!("why {arguments}")).ok();
    why("etl/load")
        .says("etl/load is on node n1")
        .says("3h by rule namespace=etl")
        .says("config.toml:")
        .says("may take it sooner");
    why("etl/load --set gc.max_finished_pods=0 --set gc.min_age=2h").says("keep (min_age)").says("finished for 2h");
    why("audit/kept").says("keep (keep_rule)").says("no budget can take it");
    why("batch/live").says("a container of it is running").says("not before it is proven finished");
    assert!(!why("batch/etcd").says("never, since").stdout.contains("Retention"));
    why("batch/due --set gc.retention=never").says("only when a budget needs its room");
    assert!(!why("batch/due").says("remove (retention)").says("at the next sweep").stdout.contains("dry run"));
    why("batch/due --set gc.dry_run=true").says("not while this is a dry run");
    sim.world().api_refusal = Some(403);
    why("batch/due").says("keep (no_proof)").says("there is no proof");
    assert!(!sim.world().was_touched() && !sim.path("state").exists());
}

#[test]
fn a_pod_that_went_is_told_why_and_how_early_even_with_the_runtime_down() {
    let sim = node("");
    sim.world().add("early", Pod::young());
    sim.world().add("due", Pod::old());
    sim.bilgepump("sweep --set gc.max_finished_pods=0").ok().says("Removed 2 pods");
    assert_eq!(pods(&sim, "batch/due")[0]["removed"]["early"], false);

    sim.stop_runtime();
    let answer = sim.bilgepump("why batch/early -o json").ok().says("cannot tell what the runtime holds").json();
    let removed = &answer["pods"][0]["removed"];
    assert_eq!(
        [&answer["node"], &answer["complete"], &removed["reason"]],
        [&json!("n1"), &json!(false), &json!("count")]
    );
    let (early_by, age) = (removed["early_by_seconds"].as_u64().unwrap(), removed["age_seconds"].as_u64().unwrap());
    assert_eq!((early_by + age + 1800) / 3600, 24);
    sim.bilgepump("why batch/early")
        .ok()
        .says("was collected on node n1")
        .says("gc.max_finished_pods")
        .says("was due at");
    sim.bilgepump("why batch/other").exits(1).says("not everything could be read");
}

#[test]
fn a_name_that_was_used_twice_gives_both_pods_and_whether_the_old_log_is_left() {
    let sim = node("");
    let log = sim.path("pods/0.log");
    std::fs::write(&log, "").unwrap();
    let mut entry = old_entry_with_log(&log);
    (entry["uid"], entry["containers"][0]["name"]) = ("u1".into(), "ma\u{1b}in".into());
    write_journal(&sim, &entry.to_string());
    sim.world().add("build", Pod { namespace: "ci", ..Pod::live() });

    let [new, old] = &pods(&sim, "ci/build")[..] else { panic!("not two pods") };
    assert!(new["uid"] == uid_of("build") && new["here"]["reason"] == "running" && new["removed"].is_null());
    assert!(old["uid"] == "u1" && old["here"].is_null() && old["logs"][0]["readable"] == true);
    let text = sim.bilgepump("why ci/build").ok().says("2 pods have had this name").says("does not say by how much");
    assert!(!text.says("prints it").stdout.contains('\u{1b}'));
    std::fs::remove_file(log).unwrap();
    assert_eq!(pods(&sim, "ci/build")[1]["logs"][0]["readable"], false);
}

#[test]
fn a_pod_that_lost_only_superseded_records_is_still_here() {
    let sim = node("");
    let looping = Pod { phase: Some("Running"), ..Pod::old() };
    let sandbox = sim.world().add("loop", looping.clone());
    sim.world().add_container(&sandbox, "step-0", 1, &looping);
    sim.bilgepump("why batch/loop").ok().says("1 record that a newer attempt has replaced");
    sim.bilgepump("sweep").ok();
    let [pod] = &pods(&sim, "batch/loop")[..] else { panic!("not one pod") };
    assert!(pod["here"]["reason"] == "not_finished" && pod["superseded"]["records"] == 1 && pod["removed"].is_null());
    sim.stop_runtime();
    sim.bilgepump("why batch/loop").ok().says("may still be on node n1").says("1 superseded record");
}

#[test]
fn a_pod_that_only_the_api_has_is_as_unknown_as_one_that_nobody_has() {
    let sim = node("");
    sim.world().add("job", Pod::young());
    let metadata = json!({"name": "pending", "namespace": "batch", "uid": uid_of("pending")});
    sim.world().announce("ADDED", json!({"metadata": metadata, "status": {"phase": "Pending"}}));
    for name in ["batch/pending", "batch/jo", "other/job"] {
        let text = sim.bilgepump(&format!("why {name}")).exits(1).says(&format!("node n1 knows nothing of {name}"));
        assert_eq!(text.stdout, "");
    }
    assert_eq!(sim.bilgepump("why batch/pending -o json").exits(1).json()["pods"], json!([]));
    for name in ["job", "batch/", "/job", "a/b/c"] {
        sim.bilgepump(&format!("why {name}")).exits(2).says("NAMESPACE/POD");
    }
}
