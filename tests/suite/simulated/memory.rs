//! `gc.max_memory`, on the simulated node.

use serde_json::Value;

use crate::support::sim::*;

/// `finance` has the 3 oldest pods, and `ci` has 20, of which `ci-0` is the oldest. None is due.
pub fn two_tenants() -> Sim {
    let sim = Sim::new(CONTAINERD_2);
    let pod = |namespace, finished_at| Pod { namespace, finished_at, containers: 10, ..Pod::old() };
    sim.world().add_many("finance", 3, pod("finance", now() - 5 * HOUR));
    for number in 0..20 {
        sim.world().add(&format!("ci-{number}"), pod("ci", now() - HOUR + number * 60 * SECOND));
    }
    sim
}

fn memory(sim: &Sim) -> Value {
    sim.bilgepump("status -o json").ok().json()["memory"].clone()
}

pub fn estimate(sim: &Sim) -> u64 {
    memory(sim)["dead_bytes"].as_u64().unwrap()
}

fn node_memory() -> u64 {
    <procfs::Meminfo as procfs::Current>::current().unwrap().mem_total
}

#[test]
fn the_namespace_that_holds_the_most_pays_until_the_estimate_is_within_a_size_or_a_share() {
    let spellings: [fn(u64) -> String; 2] =
        [|bytes| format!("{bytes}B"), |bytes| format!("{:.12}%", 100.0 * bytes as f64 / node_memory() as f64)];
    for spell in spellings {
        let sim = two_tenants();
        // Room for twelve and a half of the 23 pods.
        let limit = estimate(&sim) * 25 / 46;
        sim.configure(format!("gc.max_memory = '{}'", spell(limit)));
        let before = memory(&sim);
        assert!(before["limit_bytes"].as_u64().unwrap().abs_diff(limit) <= 1, "{before}");
        assert_eq!(before["stays_over_limit"], false);

        sim.bilgepump("sweep").ok();
        let journal = sim.journal();
        assert_eq!(journal.len(), 11);
        for number in 0..11 {
            assert!(journal.iter().any(|line| line["pod"] == format!("ci-{number}") && line["reason"] == "memory"));
        }
        assert_eq!(estimate(&sim), before["after_sweep_bytes"]);
        assert!(estimate(&sim) <= limit);
    }
}

#[test]
fn memory_takes_no_pod_under_min_age_or_a_keep_rule_and_status_says_that_it_stays_over() {
    let sim = Sim::new(CONTAINERD_2);
    sim.configure("[gc]\nmax_memory = '1MiB'\nmin_age = '30m'\n[[gc.rules]]\nselector = 'audit=yes'\nkeep = true");
    let large = Pod { containers: 200, ..Pod::young() };
    sim.world().add("audited", Pod { labels: &[("audit", "yes")], ..large.clone() });
    sim.world().add("fresh", Pod { finished_at: now() - 60 * SECOND, ..large.clone() });
    sim.world().add("plain", large);

    sim.bilgepump("sweep").ok();
    assert_eq!(sim.world().names(), ["audited", "fresh"]);
    assert_eq!(memory(&sim)["stays_over_limit"], true);
    let status = sim.bilgepump("status").ok().says("1 keep_rule").says("1 min_age");
    status.says("gc.max_memory allows 1.0 MiB").says("still over gc.max_memory, because of pods that may not go");
}

#[test]
fn a_limit_of_all_the_node_s_memory_removes_nothing() {
    let sim = two_tenants();
    sim.configure("gc.max_memory = '100%'");
    sim.bilgepump("sweep").ok();
    assert!(!sim.world().was_touched());
    assert_eq!(memory(&sim)["limit_bytes"], node_memory());
    assert!(!sim.bilgepump("status").ok().stdout.contains("still over"));
}

#[test]
fn the_estimate_counts_dead_records_and_their_annotations_and_the_metrics_agree_with_status() {
    let sim = Sim::new(CRI_O);
    sim.world().add("live", Pod::live().fat());
    assert_eq!(estimate(&sim), 0);
    sim.world().add("thin", Pod::young());
    let thin = estimate(&sim);
    sim.world().add("wide", Pod { sandbox_padding: 200_000, ..Pod::young() });
    assert!(thin > 0 && estimate(&sim) >= 2 * thin + 200_000);
    sim.bilgepump("status").ok().says("unmeasured on this runtime");

    let daemon = sim.daemon("--set gc.max_memory=1GiB");
    daemon.http.await_metric("dead_memory_limit_bytes", |limit| limit == f64::from(1 << 30));
    daemon.http.await_pass();
    assert_eq!(daemon.http.metric("dead_memory_bytes"), estimate(&sim) as f64);
}
