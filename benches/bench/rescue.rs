//! How soon a sweep has kubelet listing again, on real containerd.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use k8s_cri::v1;

use crate::fixture::{self, Level, PER_POD, PODS, like_kubelet};
use crate::support::cri::Cri;
use crate::support::node::Node;
use crate::support::process::Process;
use crate::support::{TOKIO, promptly, until};
use crate::{Target, quantile, row};

/// As many as a sweep has in flight.
const AT_ONCE: usize = 16;

/// containerd 1.6 removes so fast that the listing counts most, and both sides pay for that alike.
pub fn by_time() {
    let [baseline, ours] = medians("1.6", 9, list_and_remove_one_at_a_time).map(|rescue| rescue.seconds);
    let what = "Time until kubelet can list, against our own listing and then one container at a time";
    row(what, &format!("{baseline:.1} s"), &format!("{ours:.1} s"), (ours / baseline, "×"), Target::AtMost(0.9));
}

/// Later ones set their own pace.
pub fn by_rate(version: &'static str) {
    let [bare, ours] = medians(version, 3, remove_with_bare_calls);
    let [baseline, text] = [bare.rate, ours.rate].map(|rate| format!("{rate:.1}"));
    let share = (100.0 * ours.rate / bare.rate, "%");
    row("Containers removed a second, against bare calls", &baseline, &text, share, Target::AtLeast(90.0));
    row("Time until kubelet can list", "", "", (ours.seconds, " s"), Target::None);
}

struct Rescue {
    /// Until kubelet's call works.
    seconds: f64,
    /// Removals a second, from the first of them until then.
    rate: f64,
}

/// It removes until it is told that kubelet can list, and returns when it began to.
type Remover = fn(&Node, &AtomicBool) -> Instant;

/// Of the `baseline` and of a sweep, which take turns, each on a fresh node.
fn medians(version: &'static str, runs: u32, baseline: Remover) -> [Rescue; 2] {
    // Kubelet asks once a second, so each run begins at another part of that second.
    let run = |run| [baseline, sweep].map(|remover| rescue(version, remover, Duration::from_secs(1) * run / runs));
    let runs = Vec::from_iter((0..runs).map(run));
    [0, 1].map(|side| {
        let median = |figure: fn(&Rescue) -> f64| quantile(runs.iter().map(|run| figure(&run[side])).collect(), 0.5);
        Rescue { seconds: median(|it| it.seconds), rate: median(|it| it.rate) }
    })
}

fn rescue(version: &'static str, remover: Remover, first_list: Duration) -> Rescue {
    let (node, can_list) = (fixture::node(version, Level::OverTheCap), AtomicBool::new(false));
    let (began, mut last) = (Instant::now(), (Instant::now(), 0));
    scope(|scope| {
        let removing = scope.spawn(|| remover(&node, &can_list));
        sleep(first_list);
        like_kubelet(&node.cri(), |asked, listed| listed.inspect(|&left| last = (asked, left)).is_none());
        let seconds = began.elapsed().as_secs_f64();
        can_list.store(true, Relaxed);
        let first_removal = removing.join().unwrap();
        let rate = (PODS * PER_POD - last.1) as f64 / (last.0 - first_removal).as_secs_f64();
        let (version, listing) = (node.cri().version().unwrap(), first_removal - began);
        eprintln!("containerd {version}: {seconds:.1} s, removing after {listing:.1?} at {rate:.1} a second");
        Rescue { seconds, rate }
    })
}

async fn remove(cri: &Cri, id: &str) {
    cri.client().remove_container(v1::RemoveContainerRequest { container_id: id.into() }).await.unwrap();
}

fn remove_with_bare_calls(node: &Node, can_list: &AtomicBool) -> Instant {
    let (cri, listed) = (node.cri(), fixture::api(node, PODS).bilgepump("list containers -q").ok().stdout);
    let (began, ids) = (Instant::now(), listed.lines().take_while(|_| !can_list.load(Relaxed)));
    TOKIO.block_on(stream::iter(ids).for_each_concurrent(AT_ONCE, |id| remove(&cri, id)));
    began
}

fn list_and_remove_one_at_a_time(node: &Node, can_list: &AtomicBool) -> Instant {
    let (cri, listed) = (node.cri(), fixture::api(node, PODS).bilgepump("list containers -q").ok().stdout);
    let began = Instant::now();
    for id in listed.lines().take_while(|_| !can_list.load(Relaxed)) {
        let request = v1::ContainerStatusRequest { container_id: id.into(), verbose: false };
        TOKIO.block_on(async {
            cri.client().container_status(request).await.unwrap();
            remove(&cri, id).await;
        });
    }
    began
}

fn sweep(node: &Node, can_list: &AtomicBool) -> Instant {
    let sim = fixture::api(node, PODS);
    let _sweep = Process::spawn(&mut sim.command("sweep"));
    promptly("the removals have begun", || sim.path("state/sweeping").exists());
    let began = Instant::now();
    until("kubelet can list", || can_list.load(Relaxed));
    began
}
