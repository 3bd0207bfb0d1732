//! `doctor` beside a daemon that fails, and calls that hang.

use nix::sys::signal::Signal;
use serde_json::json;
use tonic::Status;

use crate::support::process::{product, run};
use crate::support::sim::{CONTAINERD_2, CRI_O, Fault, Pod, Sim};
use crate::support::{eventually, until};

fn doctor(sim: &Sim, flags: &str) -> String {
    sim.bilgepump(&format!("doctor --resolver 127.0.0.1:0 {flags}")).stdout
}

#[test]
fn what_the_daemon_keeps_failing_at_is_named_with_its_cause_until_it_works() {
    let sim = Sim::new(CONTAINERD_2);
    sim.world().add("busy", Pod::old());
    sim.world().hook = Some(Box::new(|_, call| {
        (call.name == "RemoveContainer").then(|| Fault::Fail(Status::unknown("device or resource busy")))
    }));
    std::fs::write(sim.path("state"), "").unwrap();
    let mut daemon = sim.daemon("");
    let flags = format!("--set metrics.listen={}", daemon.http.address);
    let doctor = || doctor(&sim, &flags);
    let said =
        eventually("the removal is named", || Some(doctor()).filter(|said| said.contains("cannot remove batch/busy")));
    for words in
        ["device or resource busy", "state_dir: cannot write the journal", "state_dir_unusable", "is not a folder"]
    {
        assert!(said.contains(words), "no {words:?} in {said}");
    }

    std::fs::remove_file(sim.path("state")).unwrap();
    sim.world().hook = None;
    until("all is well", || doctor().contains("daemon_ok"));
    {
        let mut world = sim.world();
        world.watch_refusal = Some(429);
        world.watch_generation += 1;
    }
    until("the watch is named", || doctor().contains("api: cannot follow this node's pods"));
    daemon.process.signal(Signal::SIGSTOP);
    assert!(doctor().contains("daemon_stalled"));
}

#[test]
fn without_kubelet_s_log_a_deletion_past_its_grace_period_is_unknown() {
    let sim = Sim::new(CONTAINERD_2);
    for (name, minutes) in [("leaving", -60), ("overdue", 3)] {
        sim.world().add(name, Pod::live());
        let due = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes);
        sim.world().modify(name, |pod| pod["metadata"]["deletionTimestamp"] = json!(due));
    }
    let said = doctor(&sim, "");
    let line = said.lines().find(|line| line.contains("batch/overdue: it is Terminating, 3m overdue")).unwrap();
    assert!(line.contains("pod_stop_unknown") && !said.contains("leaving"), "{said}");
    assert!(!sim.world().was_touched());
}

/// Each of these would be waited for far longer than the test waits for anything.
#[test]
fn doctor_ends_by_its_own_deadline_whichever_call_hangs() {
    let sim = Sim::new(CONTAINERD_2);
    sim.configure("runtime.timeout = '24h'");
    sim.world().add("job", Pod::young());
    sim.world().hook = Some(Box::new(|_, call| (call.name != "Version").then_some(Fault::Hang)));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let kubeconfig = json!({
        "current-context": "silent",
        "contexts": [{"name": "silent", "context": {"cluster": "silent"}}],
        "clusters": [{"name": "silent", "cluster": {"server": format!("http://{address}")}}],
    });
    std::fs::write(sim.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    let arguments =
        format!("doctor --resolver 127.0.0.1:0 --set metrics.listen={address} --set kubelet.config=/absent");
    let said = run(&mut sim.command_of(&product(), &arguments)).exits(1).stdout;
    for code in ["list_unknown", "network_unknown", "api_unreachable", "daemon_stalled"] {
        let line = said.lines().find(|line| line.contains(code)).unwrap_or_else(|| panic!("no {code} in {said}"));
        let waited: u32 =
            line.rsplit_once("no answer in ").map_or(0, |(_, time)| time.trim_end_matches('s').parse().unwrap());
        assert!(waited <= 6, "{line}");
    }
}

#[test]
fn doctor_ends_even_if_a_file_never_answers() {
    let sim = Sim::new(CONTAINERD_2);
    nix::unistd::mkfifo(&sim.path("stalled"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let _writer = std::fs::File::options().read(true).write(true).open(sim.path("stalled")).unwrap();
    run(&mut sim.command_of(&product(), "doctor --timeout 1s --config stalled")).exits(1).says("has stalled");
}

#[test]
fn a_container_whose_status_call_hangs_is_named() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("fine", 20, Pod::young());
    let sandbox = sim.world().add("stuck", Pod::live());
    let stuck = sim.world().members[&sandbox][0].clone();
    let doctor = || sim.bilgepump("doctor --resolver 127.0.0.1:0 --set runtime.timeout=5s");
    assert!(!doctor().stdout.contains("container_status_hangs"));
    let id = stuck.clone();
    sim.world().on_call(move |_, call| (call.name == "ContainerStatus" && call.id == id).then_some(Fault::Hang));
    doctor().exits(1).says("container_status_hangs").says(&format!("{stuck} of batch/stuck"));
}
