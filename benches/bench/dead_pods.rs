//! What finished pods cost a real kubelet and containerd far under the cap, and what collection gives back.
//!
//! The pods run once, on containerd 1.7. Each measurement begins from a copy of its root, which 2.1 opens too.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::node::{BUSYBOX, ROOT};
use crate::support::pods::*;
use crate::support::{CAP, until};
use crate::{Target, quantile, row, seconds};

const SIZES: [usize; 4] = [0, 250, 500, 1000];
const VERSIONS: [&str; 2] = ["1.7", "2"];
const IN_FLIGHT: usize = 25;
/// Six of these make a minute, in which kubelet's own garbage collection runs once.
const WINDOW: Duration = Duration::from_secs(10);
/// containerd 2 keeps each event for five minutes, and Go collects garbage at least every two.
const SETTLING: Duration = Duration::from_mins(7);

/// One line of `benches/dead-pods.jsonl`. The pairs are kubelet's figure and containerd's.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub containerd: String,
    pub pods: usize,
    pub collected: bool,
    pub containers: usize,
    pub listed_bytes: usize,
    pub millicores: [f64; 2],
    pub mebibytes: [f64; 2],
    pub first_pod_seconds: f64,
}

pub fn samples_file() -> String {
    format!("{ROOT}/benches/dead-pods.jsonl")
}

pub fn run() {
    let cluster = Cluster::with_kubelet(VERSIONS[0], "syncFrequency: 1m\nfileCheckFrequency: 20s");
    // Nothing may evict the pods while kubelet is stopped.
    ["controllers", "scheduler"].iter().for_each(|name| cluster.stop(name));
    let (mut made, mut lines) = (0, String::new());
    for pods in SIZES {
        run_pods(&cluster, made..pods);
        made = pods;
        stop(&cluster);
        cluster.sh("rm -rf /var/lib/saved; cp -a /var/lib/containerd /var/lib/saved");
        for version in VERSIONS {
            restore(&cluster);
            let mut samples = vec![measure(&cluster, version, pods, false)];
            if pods > 0 {
                collect(&cluster);
                samples.push(measure(&cluster, version, pods, true));
                compare(&samples[0], &samples[1]);
            }
            lines.extend(samples.iter().map(|sample| serde_json::to_string(sample).unwrap() + "\n"));
            std::fs::write(samples_file(), &lines).unwrap();
        }
        restore(&cluster);
        start(&cluster, VERSIONS[0]);
    }
    VERSIONS.iter().for_each(|version| measure_memory_without_a_restart(&cluster, version));
}

fn pod(number: usize) -> Value {
    let step = |step| json!({"name": format!("step-{step}"), "image": BUSYBOX, "command": ["echo", "done"]});
    let spec = json!({
        "nodeName": "n1",
        "hostNetwork": true,
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "containers": [step(0), step(1), step(2)],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("job-{number}")}, "spec": spec})
}

fn run_pods(cluster: &Cluster, numbers: std::ops::Range<usize>) {
    let unfinished = || {
        let selector = "status.phase!=Succeeded,status.phase!=Failed";
        cluster.kubectl(&format!("get pods --no-headers --field-selector {selector}")).stdout.lines().count()
    };
    for batch in Vec::from_iter(numbers.map(pod)).chunks(IN_FLIGHT) {
        cluster.create(batch);
        until("most of the pods have ended", || unfinished() < IN_FLIGHT / 2);
    }
    until("every pod has ended", || unfinished() == 0 && !cluster.cri().sandboxes().unwrap().iter().any(is_ready));
    assert_eq!(cluster.count("Failed"), 0);
}

fn is_ready(sandbox: &k8s_cri::v1::PodSandbox) -> bool {
    sandbox.state() == k8s_cri::v1::PodSandboxState::SandboxReady
}

fn stop(cluster: &Cluster) {
    cluster.stop("kubelet");
    cluster.stop_runtime();
}

fn restore(cluster: &Cluster) {
    stop(cluster);
    cluster.sh("rm -rf /var/lib/containerd; cp -a /var/lib/saved /var/lib/containerd");
}

/// Starts both afresh, and gives the seconds from kubelet's start until a pod that was waiting for it has begun.
fn start(cluster: &Cluster, version: &'static str) -> f64 {
    stop(cluster);
    cluster.start_runtime(version);
    let mut first = task("first", "true");
    first["spec"]["nodeName"] = "n1".into();
    cluster.create(&[first]);
    let taken = seconds(|| {
        cluster.start("kubelet", &[]);
        until("the new pod has begun", || cluster.starts().contains_key("first.main"));
    });
    cluster.await_dead("first");
    cluster.kubectl("delete pod first");
    cluster.sh("rm /run/shared/starts/first.main");
    taken
}

fn collect(cluster: &Cluster) {
    cluster.bilgepump("sweep --retention 0s").ok();
    until("the runtime is empty", || cluster.cri().sandboxes().unwrap().is_empty());
}

fn of_both(cluster: &Cluster, ask: impl Fn(&crate::support::process::Program) -> f64) -> [f64; 2] {
    ["kubelet", "containerd"].map(|name| ask(&cluster.service(name)))
}

fn mebibytes(cluster: &Cluster) -> [f64; 2] {
    of_both(cluster, |process| process.mebibytes("RssAnon"))
}

fn measure(cluster: &Cluster, version: &'static str, pods: usize, collected: bool) -> Sample {
    let first_pod_seconds = start(cluster, version);
    let mut windows: Vec<([f64; 2], [f64; 2])> = Vec::new();
    // The minute that counts begins once kubelet has worked through its pods.
    let total = |(millicores, _): &([f64; 2], [f64; 2])| millicores[0] + millicores[1];
    while windows.len() < 6 || total(&windows[0]) > 1.5 * quantile(windows.iter().map(total).collect(), 0.5) {
        let (began, before) = (Instant::now(), of_both(cluster, |process| process.cpu_seconds()));
        sleep(WINDOW);
        let after = of_both(cluster, |process| process.cpu_seconds());
        let millicores = [0, 1].map(|it| 1000.0 * (after[it] - before[it]) / began.elapsed().as_secs_f64());
        windows.push((millicores, mebibytes(cluster)));
        windows.drain(..windows.len().saturating_sub(6));
    }
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    Sample {
        containerd: cluster.cri().version().unwrap(),
        pods,
        collected,
        containers: cluster.cri().containers().unwrap().len(),
        listed_bytes: cluster.cri().sizes().iter().sum(),
        millicores: [0, 1].map(|it| tenths(windows.iter().map(|(cpu, _)| cpu[it]).sum::<f64>() / 6.0)),
        mebibytes: [0, 1].map(|it| tenths(quantile(windows.iter().map(|(_, memory)| memory[it]).collect(), 0.5))),
        first_pod_seconds: tenths(first_pod_seconds),
    }
}

fn compare(before: &Sample, after: &Sample) {
    let share = 100 * before.listed_bytes / CAP;
    let case = format!("containerd {}, {} pods, both lists {share}% of the cap", before.containerd, before.pods);
    let figures = |it: &Sample| [it.millicores.iter().sum(), it.mebibytes.iter().sum(), it.first_pod_seconds];
    let names = [("idle CPU", "millicores"), ("memory", "MiB"), ("kubelet's start to its first pod", "s")];
    for ((what, unit), (before, after)) in names.into_iter().zip(figures(before).into_iter().zip(figures(after))) {
        let [baseline, ours] = [before, after].map(|figure| format!("{figure:.1} {unit}"));
        row(&format!("{case}: {what}"), &baseline, &ours, (before / after, "× less"), Target::None);
    }
}

/// No operator restarts anything after a collection, and a Go program is slow to give memory back.
fn measure_memory_without_a_restart(cluster: &Cluster, version: &'static str) {
    restore(cluster);
    start(cluster, version);
    sleep(WINDOW * 6);
    let before = mebibytes(cluster);
    collect(cluster);
    sleep(SETTLING);
    let after = mebibytes(cluster);
    let [baseline, ours] = [before, after].map(|[kubelet, runtime]| format!("{kubelet:.0} + {runtime:.0} MiB"));
    let ratio = before.iter().sum::<f64>() / after.iter().sum::<f64>();
    row(&format!("containerd {version}: memory with no restart"), &baseline, &ours, (ratio, "× less"), Target::None);
}
