//! How soon a sweep has kubelet listing again, on real containerd.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use k8s_cri::v1;

use crate::fixture::{self, Level, PER_POD, PODS, like_kubelet};
use crate::support::TOKIO;
use crate::support::cri::Cri;
use crate::support::node::Node;
use crate::support::process::Process;
use crate::{Target, quantile, row, seconds};

/// containerd 1.6 removes so fast that the listing counts too. Later ones set their own pace.
pub fn run(version: &'static str) {
    let (runs, batch, time_target, rate_target) = match version {
        "1.6" => (5, 480, Target::AtMost(0.8), Target::None),
        _ => (1, 144, Target::None, Target::AtLeast(90.0)),
    };
    let node = || fixture::node(version, Level::OverTheCap);
    let (concurrency, bare) = best_bare_rate(&node(), batch);
    let runs = Vec::from_iter((0..runs).map(|_| (list_and_remove_one_at_a_time(&node()), sweep(&node()))));
    let median = |figure: fn(&(f64, Swept)) -> f64| quantile(runs.iter().map(figure).collect(), 0.5);
    let (baseline, took, rate) = (median(|run| run.0), median(|run| run.1.seconds), median(|run| run.1.rate));
    let what = "Time until kubelet can list, against our own listing and then one container at a time";
    row(what, &format!("{baseline:.1} s"), &format!("{took:.1} s"), (took / baseline, "×"), time_target);
    let (what, baseline) =
        ("Containers removed a second, against bare calls", format!("{bare:.1}, {concurrency} at once"));
    row(what, &baseline, &format!("{rate:.1}"), (100.0 * rate / bare, "%"), rate_target);
}

async fn remove(cri: &Cri, id: &str) {
    cri.client().remove_container(v1::RemoveContainerRequest { container_id: id.into() }).await.unwrap();
}

/// Kubelet's list runs beside the calls, as it does beside a sweep.
fn best_bare_rate(node: &Node, batch: usize) -> (usize, f64) {
    let (cri, listed) = (node.cri(), fixture::api(node, PODS).bilgepump("list containers -q").ok().stdout);
    let rate = |(concurrency, ids): (usize, &[&str])| {
        let calls = stream::iter(ids).for_each_concurrent(concurrency, |id| remove(&cri, id));
        scope(|scope| {
            let calling = scope.spawn(|| seconds(|| TOKIO.block_on(calls)));
            like_kubelet(&cri, |_, _| !calling.is_finished());
            (concurrency, batch as f64 / calling.join().unwrap())
        })
    };
    let containers = Vec::from_iter(listed.lines());
    [1, 4, 16, 64].into_iter().zip(containers.chunks(batch)).map(rate).max_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
}

/// The seconds until kubelet's call works.
fn list_and_remove_one_at_a_time(node: &Node) -> f64 {
    let (cri, sim) = (node.cri(), fixture::api(node, PODS));
    scope(|scope| {
        let kubelet = scope.spawn(|| seconds(|| drop(like_kubelet(&cri, |_, listed| listed.is_none()))));
        for id in sim.bilgepump("list containers -q").ok().stdout.lines().take_while(|_| !kubelet.is_finished()) {
            let request = v1::ContainerStatusRequest { container_id: id.into(), verbose: false };
            TOKIO.block_on(async {
                cri.client().container_status(request).await.unwrap();
                remove(&cri, id).await;
            });
        }
        kubelet.join().unwrap()
    })
}

struct Swept {
    /// Until kubelet's call works.
    seconds: f64,
    /// Removals a second, from the first of them until then.
    rate: f64,
}

fn sweep(node: &Node) -> Swept {
    let (sim, mut last) = (fixture::api(node, PODS), (Instant::now(), 0));
    let (began, _sweep) = (Instant::now(), Process::spawn(&mut sim.command("sweep")));
    scope(|scope| {
        let first = scope.spawn(|| {
            while !sim.path("state/sweeping").exists() {
                sleep(Duration::from_millis(5));
            }
            Instant::now()
        });
        like_kubelet(&node.cri(), |asked, listed| listed.inspect(|&left| last = (asked, left)).is_none());
        let (seconds, removing) = (began.elapsed().as_secs_f64(), last.0 - first.join().unwrap());
        Swept { seconds, rate: (PODS * PER_POD - last.1) as f64 / removing.as_secs_f64() }
    })
}
