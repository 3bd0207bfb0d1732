//! When the Node condition is written.

use crate::support::sim::*;
use crate::support::until;

pub const ENABLED: &str = "--set node_condition.enabled=true --set node_condition.delay=0s";

#[test]
fn the_condition_is_written_only_when_it_is_turned_on_and_only_when_it_changes() {
    let sim = Sim::new(CRI_O);
    let settings = |enabled: bool| format!("gc.min_age = '1d'\n[node_condition]\nenabled = {enabled}\ndelay = '0s'");
    sim.configure(settings(false));
    // These hold 81% of the cap, but will go once they are old enough.
    sim.world().add_many("young", 13, Pod::young().fat());
    let daemon = sim.daemon("");
    let writes_after_some_passes = |expected: &[&str]| {
        let written =
            || Vec::from_iter(sim.world().conditions.iter().map(|c| c["reason"].as_str().unwrap_or("-").to_owned()));
        until(&format!("it has written {expected:?}"), || written() == expected);
        (0..3).for_each(|_| daemon.http.await_pass());
        assert_eq!(written(), expected);
    };
    until("it has proof", || daemon.http.is_ready());
    writes_after_some_passes(&[]);
    sim.configure(settings(true));
    writes_after_some_passes(&["ListsHaveRoom"]);
    sim.configure(format!("gc.rules = [{{namespace = 'batch', keep = true}}]\n{}", settings(true)));
    writes_after_some_passes(&["ListsHaveRoom", "NothingSafeToRemove"]);
    sim.configure(format!("gc.dry_run = true\n{}", settings(false)));
    writes_after_some_passes(&["ListsHaveRoom", "NothingSafeToRemove", "-"]);
    assert_eq!(sim.world().conditions[2]["$patch"], "delete");
}

#[test]
fn the_condition_stays_true_while_removals_are_retried_in_vain() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("stuck", 13, Pod::old().fat());
    let refusal = || Fault::Fail(tonic::Status::unknown("device or resource busy"));
    sim.world().on_call(move |_, call| call.name.starts_with("Remove").then(refusal));
    let _daemon = sim.daemon(ENABLED);
    until("every pod has been tried again", || sim.world().count_calls("RemoveContainer") >= 26);
    let conditions = sim.world().conditions.clone();
    let last = conditions.iter().rposition(|condition| condition["reason"] == "NothingSafeToRemove");
    assert_eq!(last, Some(conditions.len() - 1), "{conditions:?}");
    assert_eq!(conditions.iter().filter(|condition| condition["reason"] == "NothingSafeToRemove").count(), 1);
}
