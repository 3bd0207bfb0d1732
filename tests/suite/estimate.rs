//! The estimate of what finished pods cost. `make bench` has the measurements that it is held to.

use serde_json::Value;

use crate::fleet::row;
use crate::support::node::ROOT;
use crate::support::sim::fleet::{Fleet, page_of};
use crate::support::sim::{CONTAINERD_2, Pod, Sim};

fn estimate(sim: &Sim, command: &str) -> Value {
    sim.bilgepump(&format!("{command} -o json")).json()["estimate"].take()
}

#[test]
fn it_is_within_a_factor_of_one_and_a_half_of_what_the_benchmark_measured() {
    let text = std::fs::read_to_string(format!("{ROOT}/benches/dead-pods.jsonl")).unwrap();
    let samples: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let sim = Sim::new(CONTAINERD_2);
    sim.world().add_many("job", 1000, Pod { containers: 3, ..Pod::young() });
    let estimate = estimate(&sim, "status");
    for version in ["1.7", "2.1"] {
        for (figure, field, unit) in [("millicores", "millicores", 1.0), ("mebibytes", "memory_bytes", 1_048_576.0)] {
            let measured = |pods: u64, collected: bool| -> f64 {
                let is_it = |it: &&Value| it["pods"] == pods && it["collected"] == collected;
                let sample =
                    samples.iter().filter(is_it).find(|it| it["containerd"].as_str().unwrap().starts_with(version));
                sample.unwrap()[figure].as_array().unwrap().iter().map(|part| part.as_f64().unwrap() * unit).sum()
            };
            let (empty, full, collected) = (measured(0, false), measured(1000, false), measured(1000, true));
            for (part, measured) in [("retained", full - collected), ("pod_objects", collected - empty)] {
                let ratio = estimate[part][field].as_f64().unwrap() / measured;
                assert!((1.0 / 1.5..=1.5).contains(&ratio), "{version} {part} {field}: {ratio}");
            }
        }
    }
}

#[test]
fn status_the_dry_run_and_nodes_say_what_a_shorter_retention_would_give_back() {
    let (fleet, sim) = (Fleet::new(), Sim::new(CONTAINERD_2));
    sim.configure("gc.dry_run = true\ngc.rules = [{namespace = 'audit', keep = true}]");
    sim.world().add_many("old", 100, Pod::old());
    sim.world().add_many("new", 100, Pod::young());
    sim.world().add_many("kept", 100, Pod { namespace: "audit", ..Pod::old() });
    sim.world().add("live", Pod::live());
    let now = estimate(&sim, "status");
    assert!(now["due"] == now["retained"] && now["due"]["millicores"].as_f64() > Some(1.0), "{now}");
    assert_eq!(estimate(&sim, "sweep --dry-run"), now);
    let shorter = estimate(&sim, "sweep --dry-run --retention 0s");
    assert_eq!(shorter["due"]["memory_bytes"], now["due"]["memory_bytes"].as_u64().unwrap() * 2);
    assert_eq!((&shorter["retained"]["memory_bytes"], &shorter["pod_objects"]), (&0.into(), &now["pod_objects"]));

    fleet.add_agent("n1", Some(&page_of(&sim, "")));
    assert_eq!(fleet.plugin("nodes -o json").ok().json()["nodes"][0]["estimate"], now);
    assert!(row(&fleet.plugin("nodes").ok(), "n1").ends_with(" MiB"));
    for ran in [fleet.plugin("nodes"), sim.bilgepump("status"), sim.bilgepump("sweep --dry-run")] {
        ran.ok().says("Estimate: finished pods cost").says("Only deleting the Pod objects gives back");
    }
    sim.world().api_refusal = Some(403);
    assert_eq!(estimate(&sim, "status"), Value::Null);
}
