//! Whom `doctor` blames for a full list, and what it advises.

use crate::support::doctor::*;
use crate::support::sim::{CONTAINERD_2, CRI_O, Pod, Sim};

#[test]
fn the_owners_of_the_bytes_are_named_with_the_setting_that_stops_them() {
    let sim = Sim::new(CRI_O);
    let owners: [&'static [_]; 3] =
        [&[("workflows.argoproj.io/workflow", "etl")], &[("job-name", "report-29481234")], &[("job-name", "once")]];
    for labels in owners {
        sim.world().add_many(labels[0].1, 3, Pod { labels, ..Pod::young().fat() });
    }
    sim.world().add("live", Pod::live().fat());
    // The simulated node's address is nobody's, so nothing of this machine's is probed.
    let text = sim
        .bilgepump("doctor --resolver 127.0.0.1:0")
        .says("list_near_cap")
        .says("is not an address of this machine")
        .stdout;
    for (owner, setting) in
        [("Workflow etl", "podGC"), ("CronJob report", "HistoryLimit"), ("Job once", "ttlSecondsAfterFinished")]
    {
        let mut lines = text.lines().skip_while(|line| !line.contains(&format!("the largest is {owner},")));
        assert!(lines.next().unwrap().contains("3 finished pods") && lines.next().unwrap().contains(setting), "{text}");
    }
    assert!(!sim.world().was_touched() && !sim.path("state").exists());
}

#[test]
fn a_pod_that_is_starting_or_crash_looping_is_not_called_finished() {
    let sim = Sim::new(CRI_O);
    let live = Pod { namespace: "web", ..Pod::live() };
    sim.world().add("done", Pod::young());
    sim.world().add("starting", Pod { phase: Some("Pending"), containers: 0, ..live.clone() });
    let sandbox = sim.world().add("looping", Pod { containers: 0, ..live.clone() });
    sim.world().add_container(&sandbox, "main", 7, &Pod::young());
    let blamed = || {
        let findings = sim.bilgepump("doctor --resolver 127.0.0.1:0 -o json").json()["findings"].take();
        let findings = findings.as_array().unwrap().iter().filter(|finding| is(finding, "finished_pods_few"));
        findings.map(|finding| finding["subject"].clone()).collect::<Vec<_>>()
    };
    sim.world().api_refusal = Some(503);
    assert_eq!(blamed(), ["batch"]);
    sim.world().api_refusal = None;
    sim.world().add("rebooted", Pod { running: false, ..live });
    assert_eq!(blamed(), ["batch"]);
}

#[test]
fn the_rescue_that_doctor_and_the_help_give_removes_during_a_dry_run() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 17, Pod { sandbox_padding: 1 << 20, ..Pod::young() });
    for settings in ["", "gc.dry_run = true"] {
        sim.configure(settings);
        sim.bilgepump("doctor --resolver 127.0.0.1:0").says("Run `bilgepump sweep --no-dry-run` now");
    }
    let help = sim.bilgepump("--help").ok().stdout;
    let rescue = help.lines().find(|line| line.contains("rescue a node")).unwrap().split("  ").nth(1).unwrap();
    sim.bilgepump("sweep").exits(1);
    sim.bilgepump("sweep --dry-run").ok();
    sim.bilgepump("sweep --set gc.dry_run=true").ok();
    assert!(!sim.world().was_touched());
    sim.bilgepump(rescue.strip_prefix("bilgepump ").unwrap()).ok();
    assert!(sim.world().was_touched());
}

#[test]
fn a_sunk_cri_o_is_to_be_swept_soon_and_then_restarted() {
    for (flavor, advised) in [(CRI_O, true), (CONTAINERD_2, false)] {
        let sim = Sim::new(flavor);
        sim.world().add_many("job", 17, Pod { sandbox_padding: 1 << 20, ..Pod::young() });
        let text = sim.bilgepump("doctor --resolver 127.0.0.1:0").says("list_over_cap").stdout;
        assert_eq!(text.contains("Sweep soon, and then restart CRI-O"), advised, "{text}");
    }
}

#[test]
fn nobody_is_blamed_and_nothing_is_promised_from_an_incomplete_inventory() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 30, Pod::young());
    sim.world().add("ended", Pod { phase: Some("Running"), ..Pod::old() });
    sim.configure("runtime.max_records = 20");
    let doctor = sim.bilgepump("doctor --resolver 127.0.0.1:0").says("is incomplete").stdout;
    let status = sim.bilgepump("status").exits(1).stdout;
    for advice in ["finished_pods", "would remove", "could safely go", "Kept:", "NAMESPACE"] {
        assert!(!doctor.contains(advice) && !status.contains(advice), "{advice} in\n{doctor}\n{status}");
    }
}
