//! The estimate of what finished pods cost.

use serde_json::Value;

use crate::support::process::row;
use crate::support::sim::fleet::{Fleet, page_of};
use crate::support::sim::{CONTAINERD_2, Pod, Sim};

fn estimate(sim: &Sim, command: &str) -> Value {
    sim.bilgepump(&format!("{command} -o json")).json()["estimate"].take()
}

/// Its constants were fitted to the benchmark `dead-pods`, which ends at 1,000 pods. benches/README.md has this other run.
#[test]
fn it_predicts_within_a_factor_of_one_and_a_half_a_run_of_twice_the_size_that_it_was_fitted_to() {
    let sim = Sim::new(CONTAINERD_2);
    sim.world().add_many("job", 2000, Pod { containers: 3, ..Pod::young() });
    let estimate = estimate(&sim, "status");
    for (field, unit, [empty, full, collected]) in
        [("millicores", 1.0, [18.0, 375.0, 87.0]), ("memory_bytes", 1_048_576.0, [42.0, 571.0, 169.0])]
    {
        let [retained, pod_objects] =
            ["retained", "pod_objects"].map(|part| estimate[part][field].as_f64().unwrap() / unit);
        for ratio in [retained / (full - collected), (retained + pod_objects) / (full - empty)] {
            assert!((1.0 / 1.5..=1.5).contains(&ratio), "{field}: {ratio}");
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

#[test]
fn it_prints_only_what_is_worth_acting_on() {
    let sim = Sim::new(CONTAINERD_2);
    sim.world().add_many("few", 10, Pod::young());
    let said = || sim.bilgepump("status").ok().stdout;
    assert!(!said().contains("Estimate") && estimate(&sim, "status").is_object());
    sim.world().add_many("more", 90, Pod::young());
    assert!(said().contains("A shorter retention") && !said().contains("A sweep would give"), "{}", said());
    sim.world().add("fat", Pod { sandbox_padding: 8 << 20, ..Pod::old() });
    assert!(said().contains("A sweep would give back") && !said().contains(" 0 millicores"), "{}", said());
}
