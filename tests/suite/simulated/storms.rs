//! Faults on the simulated node: seeded storms, odd inventories, and rude HTTP clients.

use std::collections::BTreeSet;
use std::io::Write;

use k8s_cri::v1::ContainerState;
use tonic::Status;

use crate::support::process::Daemon;
use crate::support::sim::*;
use crate::support::{CAP, until};

/// A pod's name says what must become of it: `goes-` has finished, and `stays-` must lose nothing.
fn add_random_pod(world: &mut World, random: &mut fastrand::Rng) {
    let nonsense = [0, -1, i64::MIN / 2, now() + 9000 * HOUR, now() - HOUR];
    let dead = Pod { containers: random.usize(1..4), finished_at: random.choice(nonsense).unwrap(), ..Pod::old() };
    let (fate, pod) = match random.u8(..6) {
        0 => ("stays", Pod::live()),
        1 => ("stays", Pod { phase: Some("Running"), ..dead }),
        2 => ("stays", Pod { phase: None, source: "file", ..dead }),
        3 => ("goes", Pod { phase: Some("Failed"), ..dead }),
        _ => ("goes", dead),
    };
    world.add(&format!("{fate}-\x1b[2J\n{}", random.u32(..)), pod);
}

fn pod_of<'a>(world: &'a World, id: &str) -> Option<&'a String> {
    let labels = world.containers.get(id).map(|c| &c.listed.labels).or(world.sandboxes.get(id).map(|s| &s.labels));
    labels?.get("io.kubernetes.pod.name")
}

fn runs(world: &World, pod: &String) -> bool {
    let running = |container: &Container| container.listed.state() == ContainerState::ContainerRunning;
    world.containers.iter().any(|(id, container)| running(container) && pod_of(world, id) == Some(pod))
}

/// Bends the first `calls` calls. What must not be touched lands in `world.killed` if it is.
fn storm(mut random: fastrand::Rng, calls: usize, stuck: String) -> impl FnMut(&mut World, &Call) -> Option<Fault> {
    let mut asked_about = BTreeSet::new();
    move |world, call| {
        let (pod, changes) =
            (pod_of(world, &call.id).cloned(), call.name.starts_with("Stop") || call.name.starts_with("Remove"));
        if changes && pod.as_ref().is_some_and(|pod| pod.starts_with("stays") || runs(world, pod)) {
            world.killed.push(format!("{call:?} of {pod:?}"));
        }
        asked_about.extend(pod.filter(|_| call.name != "ContainerStatus" || world.count_calls("Stop") > 0));
        if call.name == "RemoveContainer" && call.id == stuck {
            return Some(Fault::Fail(Status::unknown("device or resource busy")));
        }
        if world.calls.len() > calls {
            return None;
        }
        let victim = random.choice(world.containers.keys()).unwrap().clone();
        let owner = pod_of(world, &victim).unwrap().clone();
        match random.u8(..60) {
            0 | 1 if call.id.is_empty() => add_random_pod(world, &mut random),
            2 if owner.starts_with("goes") && victim != stuck => drop(world.containers.remove(&victim)),
            // Once its check has begun, no client of CRI could notice any more.
            3 if call.name.starts_with("List") && world.count_calls("Stop") == 0 && !asked_about.contains(&owner) => {
                world.set_state(&victim, ContainerState::ContainerRunning);
            }
            4 => return Some(Fault::Hang),
            5 => return Some(Fault::HangAfter),
            6 | 7 => return Some(Fault::Fail(Status::unavailable("try again"))),
            8..20 if call.name.contains("Stream") => return Some(Fault::Break),
            _ => {}
        }
        None
    }
}

#[test]
fn through_a_storm_nothing_live_is_touched_and_afterwards_all_that_may_go_does() {
    let weather = |seed: u64, flavor: Flavor| {
        // So small a limit makes a few pods take every way of listing.
        let (sim, mut random) = (
            Sim::new(Flavor { send_limit: 4000, batch: flavor.batch.map(|_| 3), ..flavor }),
            fastrand::Rng::with_seed(seed),
        );
        (0..30).for_each(|_| add_random_pod(&mut sim.world(), &mut random));
        let sandbox = sim.world().add("stuck", Pod::old());
        let stuck = sim.world().members[&sandbox][0].clone();
        sim.world().on_call(storm(random, 500, stuck));
        let daemon = sim.daemon("--retention 0s --set runtime.timeout=300ms --set gc.allow_log_loss=true");
        until(&format!("seed {seed}: the storm is over, and only what must stay is left"), || {
            let world = sim.world();
            assert!(world.killed.is_empty(), "seed {seed}: {:?}", world.killed);
            world.calls.len() > 500 && world.names().iter().all(|name| !name.starts_with("goes") || runs(&world, name))
        });
        assert!(sim.world().sandboxes.contains_key(&sandbox), "a sandbox outlives its containers");
        assert!(daemon.http.metric("errors_total") > 0.0 && daemon.http.metric("removed_pods_total") > 0.0);
        assert!(!daemon.process.log().contains('\x1b'));
    };
    let flavors = [CONTAINERD_1_6, CONTAINERD_2, CONTAINERD_2_4, CRI_O, CRI_O_1_36, CRI_DOCKERD];
    let flavors = flavors.into_iter().chain([CRI_O, CRI_DOCKERD].map(|flavor| Flavor { gzip: false, ..flavor }));
    std::thread::scope(|scope| {
        (1..).zip(flavors).for_each(|(seed, flavor)| drop(scope.spawn(move || weather(seed, flavor))))
    });
}

#[test]
fn a_removal_that_times_out_and_then_takes_effect_is_journalled() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::old());
    sim.world().on_call(|_, call| (call.name == "RemoveContainer").then_some(Fault::HangAfter));
    sim.bilgepump("sweep --set runtime.timeout=2s").ok().says("Removed 1 pod");
    assert_eq!(sim.journal()[0]["containers"][0]["name"], "step-0");
}

#[test]
fn one_item_larger_than_the_cap_is_reported_and_the_rest_is_still_freed() {
    for flavor in [CONTAINERD_1_6, CRI_O] {
        let sim = Sim::new(flavor);
        sim.world().add("giant", Pod { container_padding: CAP + 1, ..Pod::old() });
        sim.world().add_many("job", 3, Pod::old());
        let swept = sim.bilgepump("sweep");
        if flavor.name == "cri-o" {
            swept.ok().says("Removed 4 pods");
        } else {
            swept.exits(1).says("incomplete").says("stays over the cap");
            assert_eq!(sim.world().names(), ["giant"]);
        }
    }
}

#[test]
fn past_the_limit_on_records_it_says_so_and_frees_pod_by_pod() {
    for flavor in [CRI_O, CONTAINERD_2_4] {
        let sim = Sim::new(flavor);
        sim.world().add_many("job", 60, Pod::old());
        sim.world().add("live", Pod::live());
        sim.configure("runtime.max_records = 20");
        sim.bilgepump("status").exits(1).says("runtime.max_records (20)");
        // One request for the whole list, and four for the live states.
        let requests = ["StreamContainers", "ListContainers"].map(|call| sim.world().count_calls(call));
        assert_eq!(requests.iter().sum::<usize>(), 5, "no other way could hold more: {requests:?}");
        sim.bilgepump("sweep").ok();
        assert_eq!(sim.world().names(), ["live"]);
    }
}

#[test]
fn too_many_containers_are_refused_after_one_reading() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 5, Pod { containers: 10, ..Pod::old() });
    sim.bilgepump("status --set runtime.max_records=20").exits(1).says("runtime.max_records (20)");
    assert_eq!(sim.world().count_calls("ListPodSandbox"), 1);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_step_of_the_clock_changes_ages_and_nothing_else() {
    let sim = Sim::new(CRI_O);
    sim.world().add("young", Pod::young());
    sim.world().add("between-restarts", Pod { phase: Some("Running"), ..Pod::old() });
    let step = |offset: &str| {
        std::fs::write(sim.path("draft"), offset)
            .and_then(|()| std::fs::rename(sim.path("draft"), sim.path("clock")))
            .unwrap()
    };
    step("+0d");
    let mut command = sim.command("run --set gc.interval=200ms");
    command
        .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
        .env("FAKETIME_TIMESTAMP_FILE", sim.path("clock"));
    let daemon = Daemon::start(command.env("FAKETIME_NO_CACHE", "1").env("DONT_FAKE_MONOTONIC", "1"), None);
    until("it is ready", || daemon.http.is_ready());

    step("-400d");
    daemon.http.await_metric("last_success_timestamp_seconds", |then| then < ((now() - 9000 * HOUR) / SECOND) as f64);
    daemon.http.await_pass();
    assert!(!sim.world().was_touched(), "an exit in the future is not an old one");
    step("+400d");
    until("the finished pod has aged", || sim.world().names() == ["between-restarts"]);
    daemon.http.await_pass();
    assert!(daemon.http.is_ready() && sim.world().containers.len() == 1);
}

#[test]
fn idle_slow_and_flooding_clients_neither_stall_collection_nor_pile_up() {
    let sim = Sim::new(CRI_O);
    let daemon = sim.daemon("");
    let mut rude: Vec<_> = (0..300).map(|_| daemon.http.connect().unwrap()).collect();
    for (client, opening) in
        rude.iter_mut().zip(["", "GET /metr", "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n"].iter().cycle())
    {
        client.write_all(opening.as_bytes()).ok();
    }
    sim.world().add_many("job", 20, Pod::old());
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let began = std::time::Instant::now();
                while !sim.world().names().is_empty() {
                    assert!(daemon.http.get("/metrics").is_some() && began.elapsed().as_secs() < 300);
                }
            });
        }
    });
    assert!(std::fs::read_dir(format!("/proc/{}/fd", daemon.process.pid)).unwrap().count() < 100);
    assert_eq!(daemon.http.get("/healthz").unwrap().0, 200);
}
