//! Listing, rescue, removal and pacing, on real containerd.

use std::process::Command;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use k8s_cri::v1;

use crate::fixture::{self, Level, PER_POD, PODS};
use crate::support::cri::Cri;
use crate::support::node::{Node, SOCKET};
use crate::support::process::{Daemon, Process, run as output};
use crate::support::sim::Sim;
use crate::support::{CAP, TOKIO, until};
use crate::{Target, median_of_three, quantile, row, seconds};

pub fn run(version: &'static str) {
    let node = fixture::node(version, Level::OverTheCap);
    let (cri, sim) = (node.cri(), fixture::api(&node, PODS));
    let mut pods = Vec::new();
    let per_sandbox = seconds(|| pods = list_by_sandbox(&cri));
    let containers: Vec<String> = pods.iter().flat_map(|pod| pod.containers.clone()).collect();
    let listing = median_of_three(|| {
        assert_eq!(sim.bilgepump("list containers -q").ok().stdout.lines().count(), containers.len())
    });
    let share = cri.sizes()[0] * 1000 / CAP;
    let what = format!("Listing {} containers, {}% of the cap", containers.len(), share as f64 / 10.0);
    let target = Target::AtLeast(if version == "1.6" { 10.0 } else { 20.0 });
    row(&what, &format!("{per_sandbox:.1} s"), &format!("{listing:.2} s"), (per_sandbox / listing, "×"), target);
    idle_daemon(&node, &fixture::api(&node, containers.len()), "over the cap");
    crictl(&node, "over the cap");
    let (concurrency, bare) = best_bare_rate(&cri, &containers, if version == "1.6" { 480 } else { 144 });
    let whole = bare_rate_by_pod(&cri, &pods[PODS - if version == "1.6" { 48 } else { 12 }..], concurrency);
    drop(node);

    let node = fixture::node(version, Level::OverTheCap);
    let one_at_a_time = rescue_one_at_a_time(&node.cri(), &containers);
    drop(node);
    let node = fixture::node(version, Level::OverTheCap);
    let (rescue, rate) = rescue(&node);
    drop(node);
    for (what, listing, target) in
        [("a call per sandbox", per_sandbox, Target::AtLeast(3.0)), ("our own listing", listing, Target::None)]
    {
        let (what, baseline) = (format!("Rescue, against {what} and then one at a time"), listing + one_at_a_time);
        row(&what, &format!("{baseline:.1} s"), &format!("{rescue:.1} s"), (baseline / rescue, "× sooner"), target);
    }
    for (what, bare, target) in [
        ("of containers alone", bare, Target::AtLeast(80.0)),
        ("that also stop and remove the sandboxes", whole, Target::None),
    ] {
        let (what, baseline) = (
            format!("Containers removed over the cap, against bare calls {what}"),
            format!("{bare:.0}/s, {concurrency} at once"),
        );
        row(&what, &baseline, &format!("{rate:.0}/s"), (100.0 * rate / bare, "%"), target);
    }

    let node = fixture::node(version, Level::UnderTheCap);
    idle_daemon(&node, &fixture::api(&node, PODS), "at 88%");
    pacing(&node);
    crictl(&node, "under the cap");
}

struct Pod {
    sandbox: String,
    containers: Vec<String>,
}

fn list_by_sandbox(cri: &Cri) -> Vec<Pod> {
    let list = |sandbox: v1::PodSandbox| {
        let filter = Some(v1::ContainerFilter { pod_sandbox_id: sandbox.id.clone(), ..Default::default() });
        let listed = TOKIO.block_on(cri.client().list_containers(v1::ListContainersRequest { filter })).unwrap();
        let containers = listed.into_inner().containers.into_iter().map(|container| container.id).collect();
        Pod { sandbox: sandbox.id, containers }
    };
    cri.sandboxes().unwrap().into_iter().map(list).collect()
}

/// Lists once a second, as kubelet does, while `more` holds. Gives each round's seconds.
fn like_kubelet(cri: &Cri, mut more: impl FnMut(Instant, Option<usize>) -> bool) -> Vec<f64> {
    let mut rounds = Vec::new();
    loop {
        cri.sandboxes().unwrap();
        let began = Instant::now();
        let listed = cri.containers().ok().map(|containers| containers.len());
        rounds.push(began.elapsed().as_secs_f64());
        if !more(began, listed) {
            return rounds;
        }
        sleep(Duration::from_secs(1).saturating_sub(began.elapsed()));
    }
}

fn for_rounds(cri: &Cri, rounds: u32) -> Vec<f64> {
    let mut left = 1..rounds;
    like_kubelet(cri, |_, _| left.next().is_some())
}

fn idle_daemon(node: &Node, sim: &Sim, level: &str) {
    let runtime_cpu = |work: &dyn Fn()| {
        let cpu = || node.service("containerd", |containerd| containerd.cpu_seconds());
        let (before, elapsed) = (cpu(), seconds(work));
        1000.0 * (cpu() - before) / elapsed
    };
    let background = runtime_cpu(&|| sleep(Duration::from_secs(20)));
    let kubelet = runtime_cpu(&|| drop(for_rounds(&node.cri(), 20))) - background;
    let daemon = Daemon::start(&mut sim.command("run --dry-run"), None);
    until("the daemon is ready", || daemon.http.is_ready());
    // From just after one pass to just after the fourth.
    daemon.http.await_pass();
    let requests = sim.world().api_requests.len();
    let ours = runtime_cpu(&|| (0..2).for_each(|_| daemon.http.await_pass())) - background;
    let (baseline, ours_text) = (format!("{kubelet:.0} millicores"), format!("{ours:.0} millicores"));
    row(
        &format!("Runtime CPU of an idle daemon, {level}"),
        &baseline,
        &ours_text,
        (100.0 * ours / kubelet, "%"),
        Target::AtMost(10.0),
    );
    let (pods, lists) = {
        let world = sim.world();
        (
            world.pods.len(),
            world.api_requests[requests..].iter().filter(|r| r.contains("/pods") && !r.contains("watch=true")).count(),
        )
    };
    row("API lists meanwhile", "", "", (lists as f64, ""), Target::AtMost(0.0));
    row(
        &format!("Its peak memory, with {pods} pods in the API"),
        "",
        "",
        (daemon.process.mebibytes("VmHWM"), " MiB"),
        Target::AtMost(64.0),
    );
}

async fn remove(cri: &Cri, id: &str) {
    cri.client().remove_container(v1::RemoveContainerRequest { container_id: id.into() }).await.unwrap();
}

/// The seconds that calls take with kubelet's list running beside them, as it does beside a sweep.
fn beside_kubelet(cri: &Cri, calls: impl Future<Output = ()> + Send) -> f64 {
    scope(|scope| {
        let calling = scope.spawn(|| seconds(|| TOKIO.block_on(calls)));
        like_kubelet(cri, |_, _| !calling.is_finished());
        calling.join().unwrap()
    })
}

fn best_bare_rate(cri: &Cri, containers: &[String], batch: usize) -> (usize, f64) {
    let rate = |(concurrency, ids): (usize, &[String])| {
        let calls = stream::iter(ids).for_each_concurrent(concurrency, |id| remove(cri, id));
        (concurrency, batch as f64 / beside_kubelet(cri, calls))
    };
    [1, 4, 16, 64].into_iter().zip(containers.chunks(batch)).map(rate).max_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
}

/// The calls that the contract requires for these pods, with no check and no journal.
fn bare_rate_by_pod(cri: &Cri, pods: &[Pod], concurrency: usize) -> f64 {
    let stop = async |pod: &Pod| {
        let request = v1::StopPodSandboxRequest { pod_sandbox_id: pod.sandbox.clone() };
        cri.client().stop_pod_sandbox(request).await.unwrap();
    };
    let finish = async |pod: &Pod| {
        let request = v1::RemovePodSandboxRequest { pod_sandbox_id: pod.sandbox.clone() };
        cri.client().remove_pod_sandbox(request).await.unwrap();
    };
    let containers: Vec<&String> = pods.iter().flat_map(|pod| &pod.containers).collect();
    let calls = async {
        stream::iter(pods).for_each_concurrent(concurrency, stop).await;
        stream::iter(&containers).for_each_concurrent(concurrency, |id| remove(cri, id)).await;
        stream::iter(pods).for_each_concurrent(concurrency, finish).await;
    };
    containers.len() as f64 / beside_kubelet(cri, calls)
}

fn rescue_one_at_a_time(cri: &Cri, containers: &[String]) -> f64 {
    let (cri, remover, containers) = (cri.clone(), cri.clone(), containers.to_vec());
    let removing = TOKIO.spawn(async move {
        for id in containers {
            let request = v1::ContainerStatusRequest { container_id: id.clone(), verbose: false };
            remover.client().container_status(request).await.unwrap();
            remove(&remover, &id).await;
        }
    });
    let took = seconds(|| drop(like_kubelet(&cri, |_, listed| listed.is_none())));
    removing.abort();
    took
}

/// The seconds until kubelet's call works, and the removals a second from the first of them until then.
fn rescue(node: &Node) -> (f64, f64) {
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
        let removing = last.0 - first.join().unwrap();
        (began.elapsed().as_secs_f64(), (PODS * PER_POD - last.1) as f64 / removing.as_secs_f64())
    })
}

fn pacing(node: &Node) {
    const ROUNDS: u32 = 40;
    let (cri, sim) = (node.cri(), fixture::api(node, PODS));
    for (what, flags) in [("by retention", "--retention 0s --set gc.high_watermark=95%"), ("under pressure", "")] {
        let idle = quantile(for_rounds(&cri, ROUNDS), 0.95);
        let before = cri.containers().unwrap().len();
        let daemon = Daemon::start(&mut sim.command(&format!("run {flags}")), None);
        daemon.http.await_metric("removed_total", |removed| removed > 0.0);
        let busy = quantile(for_rounds(&cri, ROUNDS), 0.95);
        let removed = before - cri.containers().unwrap().len();
        let what = format!("Kubelet's list, 95th percentile, while {removed} go {what}");
        row(
            &what,
            &format!("{:.0} ms", idle * 1e3),
            &format!("{:.0} ms", busy * 1e3),
            (busy / idle, "×"),
            Target::AtMost(2.0),
        );
    }
}

fn crictl(node: &Node, level: &str) {
    if Command::new("crictl").arg("--version").output().is_err() {
        return;
    }
    let mut command = node.command("timeout");
    let (began, ran) =
        (Instant::now(), output(command.args(["60", "crictl", "-r", &format!("unix://{SOCKET}"), "rm", "-a"])));
    let cause = ["ResourceExhausted", "DeadlineExceeded"].into_iter().find(|cause| ran.stderr.contains(cause));
    let (removed, took) = (ran.stdout.lines().count(), began.elapsed().as_secs_f64());
    let outcome = format!("{removed} removed in {took:.1} s; {}", cause.unwrap_or("no such error"));
    row(
        &format!("`crictl rm -a` {level}, for at most 60 s"),
        &outcome,
        "",
        (removed as f64 / took, "/s"),
        Target::None,
    );
}
