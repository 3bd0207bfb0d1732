//! What dead pods cost each runtime in memory, beside the product's estimate: the figures of benches/README.md.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use k8s_cri::v1;
use tonic_prost::ProstCodec;

use crate::support::TOKIO;
use crate::support::cri::{Cri, Shape};
use crate::support::node::{Node, on_cri_o, runtimes};
use crate::{Target, quantile, row};

/// containerd 2 keeps each event for five minutes, and Go collects garbage at least every two.
const SETTLING: Duration = Duration::from_mins(7);
const SAMPLING: Duration = Duration::from_secs(30);

/// Between them, the three give the cost of a container, of a sandbox and of a listed byte.
const CASES: [(&str, usize, Shape); 3] = [
    ("pods of three containers", 700, Shape { containers: 3, container_padding: 0, sandbox_padding: 0 }),
    ("sandboxes alone", 500, Shape { containers: 0, container_padding: 0, sandbox_padding: 0 }),
    ("pods with 250 KB of annotations", 60, Shape { containers: 3, container_padding: 0, sandbox_padding: 250_000 }),
];

pub fn run() {
    // Each case has a node of its own, so that they all wait at the same time.
    scope(|scope| {
        for (what, pods, shape) in CASES {
            // CRI-O makes and removes pods far more slowly.
            let pods = if on_cri_o() { pods.min(300) } else { pods };
            for &version in runtimes() {
                scope.spawn(move || measure(version, what, pods, shape));
            }
        }
    });
}

fn measure(version: &'static str, what: &str, pods: usize, shape: Shape) {
    let node = Node::with_runtime(version);
    let cri = node.cri();
    let what = format!("{} {}, {pods} {what}", Node::runtime_service(), cri.version().unwrap());
    // The first pod sets up much that the later ones share.
    cri.run_to_end("first", CASES[0].2);
    remove_all(&cri);
    let empty = anonymous_after(&node, Duration::ZERO);

    (0..pods).for_each(|pod| cri.run_to_end(&format!("job-{pod}"), shape));
    let grown = anonymous_after(&node, SETTLING) - empty;
    eprintln!("{what}: {empty} bytes when empty, {grown} more with lists of {:?} bytes", cri.sizes());
    let estimate = node.bilgepump("status -o json").json()["memory"]["dead_bytes"].as_f64().unwrap();
    let error = (estimate / grown).max(grown / estimate);
    row(&format!("{what}: growth and estimate"), &mib(grown), &mib(estimate), (error, "× apart"), Target::AtMost(1.5));

    remove_all(&cri);
    let left = anonymous_after(&node, SETTLING) - empty;
    let returned = 100.0 * (1.0 - left / grown);
    row(&format!("{what}: before and after removal"), &mib(grown), &mib(left), (returned, "% back"), Target::None);
}

fn mib(bytes: f64) -> String {
    format!("{:.1} MiB", bytes / f64::from(1 << 20))
}

/// The median of the runtime's anonymous resident bytes after this wait, and of CRI-O's files in /run. It is listed
/// each second, as kubelet would.
fn anonymous_after(node: &Node, wait: Duration) -> f64 {
    let (cri, began, mut samples) = (node.cri(), Instant::now(), Vec::new());
    while began.elapsed() < wait + SAMPLING {
        let second = Instant::now();
        for call in ["ListPodSandbox", "ListContainers"] {
            TOKIO.block_on(list(&cri, call));
        }
        if began.elapsed() > wait {
            let resident = node.service(Node::runtime_service()).mebibytes("RssAnon");
            let files = on_cri_o().then(|| node.sh("df --output=used -B1 /run | tail -1").trim().parse().unwrap());
            samples.push(resident * f64::from(1 << 20) + files.unwrap_or(0.0));
        }
        sleep(Duration::from_secs(1).saturating_sub(second.elapsed()));
    }
    quantile(samples, 0.5)
}

/// Reads the reply as an empty message, because decoding nine nodes' lists would take a core.
async fn list(cri: &Cri, call: &str) {
    let mut client = tonic::client::Grpc::new(cri.0.clone()).max_decoding_message_size(usize::MAX);
    let path = format!("/runtime.v1.RuntimeService/{call}").parse().unwrap();
    client.ready().await.unwrap();
    client.unary(tonic::Request::new(()), path, ProstCodec::<(), ()>::default()).await.unwrap();
}

fn remove_all(cri: &Cri) {
    for sandbox in cri.sandboxes().unwrap() {
        let request = v1::RemovePodSandboxRequest { pod_sandbox_id: sandbox.id };
        TOKIO.block_on(cri.client().remove_pod_sandbox(request)).unwrap();
    }
}
