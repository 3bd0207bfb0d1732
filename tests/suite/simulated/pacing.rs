//! How much work a sweep gives the runtime.

use std::collections::HashSet;

use crate::support::process::Process;
use crate::support::sim::*;
use crate::support::until;

/// Sweeps a runtime whose removals never answer. Returns how many were in flight when the first ran out of time.
fn removals_in_flight(sim: &Sim) -> usize {
    sim.world().on_call(|_, call| (call.name == "RemoveContainer").then_some(Fault::Hang));
    let _sweep = Process::spawn(&mut sim.command("sweep --set runtime.timeout=10s"));
    let before_the_first_gave_up = || {
        let mut asked = HashSet::new();
        for call in &sim.world().calls {
            match &*call.name {
                "RemoveContainer" => drop(asked.insert(call.id.clone())),
                "ContainerStatus" if asked.contains(&call.id) => return Some(asked.len()),
                _ => {}
            }
        }
        None
    };
    until("a removal has run out of time", || before_the_first_gave_up().is_some());
    before_the_first_gave_up().unwrap()
}

#[test]
fn a_gentle_sweep_gives_a_slow_runtime_two_pods_at_most() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 40, Pod::old());
    assert_eq!(removals_in_flight(&sim), 2);
}

#[test]
fn an_urgent_sweep_gives_a_slow_runtime_no_more_pods_than_a_quick_one() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 200, Pod { container_padding: 100 << 10, ..Pod::old() });
    assert_eq!(removals_in_flight(&sim), 16);
}

#[test]
fn a_pod_whose_calls_never_answer_holds_up_no_other() {
    let sim = Sim::new(CRI_O);
    let stuck = sim.world().add("stuck", Pod { finished_at: now() - 99 * HOUR, ..Pod::old() });
    sim.world().add_many("job", 20, Pod::old());
    sim.world().on_call(move |_, call| (call.name == "StopPodSandbox" && call.id == stuck).then_some(Fault::Hang));
    let _sweep = Process::spawn(&mut sim.command("sweep --set runtime.timeout=1h"));
    until("the others have gone", || sim.world().names() == ["stuck"]);
}

#[test]
fn under_the_cap_a_sweep_ends_when_one_stop_after_another_times_out() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 40, Pod::old());
    sim.world().on_call(|_, call| (call.name == "StopPodSandbox").then_some(Fault::Hang));
    sim.bilgepump("sweep --set runtime.timeout=1s").exits(1).says("as when the CNI hangs");
    assert!(sim.world().count_calls("StopPodSandbox") < 10);
}
