//! Nothing goes on the word of a runtime that is not kubelet's.

use crate::support::sim::*;
use crate::support::until;

pub const WRONG: &str = "is not kubelet's runtime";

#[test]
fn a_runtime_without_the_pods_that_run_here_is_left_alone_and_the_agent_is_not_ready() {
    let sim = Sim::new(CRI_O);
    sim.world().add("finished", Pod::old());
    let stray = sim.world().add("stray", Pod { phase: None, ..Pod::old() });
    sim.world().add_container(&stray, "step-0", 1, &Pod::old());
    let elsewhere = sim.world().add("live", Pod { containers: 0, ..Pod::live() });
    let sandbox = sim.world().sandboxes.remove(&elsewhere).unwrap();

    ["sweep", "status"].iter().for_each(|command| drop(sim.bilgepump(command).exits(1).says(WRONG)));
    sim.bilgepump("doctor").exits(1).says("runtime_not_kubelets");
    let daemon = sim.daemon("");
    let is_refused = || daemon.http.get("/readyz").is_some_and(|(status, why)| status == 503 && why.contains(WRONG));
    until("it says so", is_refused);
    assert!(!sim.world().was_touched());

    sim.world().sandboxes.insert(elsewhere, sandbox);
    until("it collects", || daemon.http.is_ready() && !sim.world().names().contains(&"finished".to_owned()));
}

#[test]
fn a_pod_that_starts_during_the_pass_and_a_static_pod_each_show_the_runtime_to_be_kubelet_s() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::young());
    sim.world().on_call(|world, call| {
        (call.name == "ContainerStatus" && !world.pods.contains_key("new"))
            .then(|| world.add("new", Pod::live()))
            .and(None)
    });
    sim.bilgepump("sweep").ok();

    let sim = Sim::new(CRI_O);
    sim.world().add("etcd", Pod { source: "file", ..Pod::live() });
    sim.world().modify("etcd", |mirror| {
        mirror["metadata"]["annotations"]["kubernetes.io/config.mirror"] = mirror["metadata"]["uid"].take();
        mirror["metadata"]["uid"] = "mirror".into();
    });
    sim.bilgepump("sweep").ok();
}
