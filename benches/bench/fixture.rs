//! A real containerd with 23,040 exited containers, at 105% of the cap. Its root is kept under `target/`.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::cri::{Cri, Shape};
use crate::support::node::{Node, SOCKET};
use crate::support::sim::{CRI_O, Pod, Sim};
use crate::support::{CAP, TOKIO};

pub const PODS: usize = 960;
pub const PER_POD: usize = 24;
/// As many bytes as the labels of a Job's pod.
pub const JOB_LABELS: &[(&str, &str)] = &[
    ("batch.kubernetes.io/controller-uid", "0b1e4c52-6c5e-4f0e-9d3a-2f8a7c1d9e44"),
    ("batch.kubernetes.io/job-name", "nightly-report-29481234"),
    ("controller-uid", "0b1e4c52-6c5e-4f0e-9d3a-2f8a7c1d9e44"),
    ("job-name", "nightly-report-29481234"),
];

#[derive(Clone, Copy, Debug)]
pub enum Level {
    OverTheCap,
    /// At 88%, where a sweep is paced.
    UnderTheCap,
}

impl Level {
    fn archive(self) -> String {
        format!("{}/containerd-{self:?}.tar", env!("CARGO_TARGET_TMPDIR"))
    }
}

pub fn node(version: &'static str, level: Level) -> Node {
    if !Path::new(&Level::UnderTheCap.archive()).exists() {
        build();
    }
    let node = Node::bare();
    node.sh(&format!("provision runtime; tar -C /var/lib -xf {}", level.archive()));
    node.start_runtime(version);
    node
}

/// On 1.6, which is the quickest at both making and removing. Later versions open its root.
fn build() {
    eprintln!("Making {} containers, which takes some minutes the first time", PODS * PER_POD);
    let node = Node::with_runtime("1.6");
    let save = |level: Level| {
        node.stop("containerd");
        node.sh(&format!("tar -C /var/lib -cf {0}.part containerd; mv {0}.part {0}", level.archive()));
    };
    let shape = |container_padding| Shape { containers: PER_POD, container_padding, sandbox_padding: 0 };
    node.cri().fill(0..1, shape(1));
    let padding = 1 + (CAP * 105 / 100 / PODS - node.cri().sizes()[0]) / PER_POD;
    for first in (1..PODS).step_by(160) {
        // containerd leaks two descriptors for each container that fails to start.
        node.start_runtime("1.6");
        node.cri().fill(first..PODS.min(first + 160), shape(padding));
    }
    save(Level::OverTheCap);

    node.start_runtime("1.6");
    for sandbox in node.cri().sandboxes().unwrap().into_iter().take(PODS * 17 / 105) {
        let request = k8s_cri::v1::RemovePodSandboxRequest { pod_sandbox_id: sandbox.id };
        TOKIO.block_on(node.cri().client().remove_pod_sandbox(request)).unwrap();
    }
    save(Level::UnderTheCap);
}

/// A simulated API server that has the node's pods as Succeeded, and more up to `pods`. Its commands use the node's runtime.
pub fn api(node: &Node, pods: usize) -> Sim {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", pods, Pod { containers: 0, labels: JOB_LABELS, ..Pod::young() });
    // Each scenario chooses by its own flags what goes.
    sim.configure("gc.max_memory = '100%'");
    sim.stop_runtime();
    std::os::unix::fs::symlink(node.path(SOCKET), sim.path("cri.sock")).unwrap();
    sim
}

/// Lists once a second, as kubelet does, while `more` holds. Gives each round's seconds.
pub fn like_kubelet(cri: &Cri, mut more: impl FnMut(Instant, Option<usize>) -> bool) -> Vec<f64> {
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
