//! Listing, idling and pacing, on real containerd.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use k8s_cri::v1;

use crate::fixture::{self, Level, PODS, like_kubelet};
use crate::support::cri::Cri;
use crate::support::node::{Node, SOCKET};
use crate::support::process::{Daemon, run as output};
use crate::support::sim::Sim;
use crate::support::{CAP, TOKIO, until};
use crate::{Target, median_of_three, quantile, row, seconds};

/// The default `gc.interval`.
const INTERVAL_SECONDS: f64 = 15.0;

pub fn run(version: &'static str) {
    let node = fixture::node(version, Level::OverTheCap);
    let (cri, sim) = (node.cri(), fixture::api(&node, PODS));
    let mut containers = 0;
    let per_sandbox = seconds(|| containers = count_by_sandbox(&cri));
    let listing =
        median_of_three(|| assert_eq!(sim.bilgepump("list containers -q").ok().stdout.lines().count(), containers));
    let share = cri.sizes()[0] * 1000 / CAP;
    let what = format!("Listing {containers} containers, {}% of the cap", share as f64 / 10.0);
    let target = Target::AtLeast(if version == "1.6" { 10.0 } else { 20.0 });
    row(&what, &format!("{per_sandbox:.1} s"), &format!("{listing:.2} s"), (per_sandbox / listing, "×"), target);
    idle_daemon(&node, &fixture::api(&node, containers), "over the cap");
    crictl(&node, "over the cap");
    drop(node);

    let node = fixture::node(version, Level::UnderTheCap);
    idle_daemon(&node, &fixture::api(&node, PODS), "at 88%");
    pacing(&node);
    crictl(&node, "under the cap");
}

fn count_by_sandbox(cri: &Cri) -> usize {
    let count = |sandbox: v1::PodSandbox| {
        let filter = Some(v1::ContainerFilter { pod_sandbox_id: sandbox.id, ..Default::default() });
        let listed = TOKIO.block_on(cri.client().list_containers(v1::ListContainersRequest { filter })).unwrap();
        listed.into_inner().containers.len()
    };
    cri.sandboxes().unwrap().into_iter().map(count).sum()
}

fn for_rounds(cri: &Cri, rounds: u32) -> Vec<f64> {
    let mut left = 1..rounds;
    like_kubelet(cri, |_, _| left.next().is_some())
}

fn idle_daemon(node: &Node, sim: &Sim, level: &str) {
    // containerd has costly work of its own every ten seconds. So this takes the median second that has a list in it.
    let (containerd, cri) = (node.service("containerd"), node.cri());
    let mut readings = Vec::new();
    like_kubelet(&cri, |_, _| {
        readings.push(containerd.cpu_seconds());
        readings.len() <= 20
    });
    let kubelet = 1000.0 * quantile(readings.windows(2).map(|round| round[1] - round[0]).collect(), 0.5);
    // At the default interval, every other pass can fall on that work. At this one, most miss it.
    let daemon = Daemon::start(&mut sim.command("run --dry-run --set gc.interval=3s"), None);
    until("the daemon is ready", || daemon.http.is_ready());
    daemon.http.await_pass();
    let requests = sim.world().api_requests.len();
    let pass = |_| {
        let passes = || daemon.http.metric("pass_duration_seconds_count");
        let (before, mut readings) = (passes(), Vec::new());
        while passes() == before {
            readings.push(containerd.cpu_seconds());
            sleep(Duration::from_millis(100));
        }
        containerd.cpu_seconds() - readings[readings.len().saturating_sub(10)]
    };
    let passes = Vec::from_iter((0..21).map(pass));
    eprintln!("The runtime's CPU seconds for each pass: {passes:.2?}");
    let ours = 1000.0 * quantile(passes, 0.5) / INTERVAL_SECONDS;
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
        Target::AtMost(25.0),
    );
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
