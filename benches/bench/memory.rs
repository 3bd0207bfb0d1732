//! What dead records cost each containerd in memory, and what removal gives back: the figures of benches/README.md.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use k8s_cri::v1;

use crate::quantile;
use crate::support::TOKIO;
use crate::support::cri::{Cri, Shape};
use crate::support::node::Node;

/// Seconds after a removal. Go collects garbage at least every two minutes.
const AFTER_REMOVAL: [usize; 3] = [10, 60, 150];

struct Case {
    what: &'static str,
    /// How many of `what` it makes.
    units: usize,
    /// Whether containerd restarts before the removal.
    restarts: bool,
    fill: fn(&Cri),
}

const fn shape(containers: usize, sandbox_padding: usize) -> Shape {
    Shape { containers, container_padding: 0, sandbox_padding }
}

fn run_containers(cri: &Cri) {
    (0..6).for_each(|pod| cri.run_to_end(&format!("ran-{pod}"), 50));
}

const CASES: [Case; 5] = [
    Case { what: "Container that ran", units: 300, restarts: true, fill: run_containers },
    Case { what: "Container that ran, with no restart", units: 300, restarts: false, fill: run_containers },
    Case {
        what: "Container that failed to start",
        units: 2000,
        restarts: true,
        fill: |cri| drop(cri.fill(0..10, shape(200, 0))),
    },
    Case { what: "Sandbox", units: 250, restarts: true, fill: |cri| drop(cri.fill(0..250, shape(0, 0))) },
    Case {
        what: "Byte of annotations",
        units: 40 * 200_000,
        restarts: true,
        fill: |cri| drop(cri.fill(0..40, shape(0, 200_000))),
    },
];

pub fn run() {
    // Each case has a node of its own, and spends most of its time waiting.
    let rows: Vec<String> = scope(|scope| {
        let cases = CASES.iter().flat_map(|case| ["1.6", "1.7", "2"].map(|version| (case, version)));
        let running: Vec<_> = cases.map(|(case, version)| scope.spawn(move || measure(case, version))).collect();
        running.into_iter().map(|case| case.join().unwrap()).collect()
    });
    println!("Bytes for each, above the same containerd with no records.\n");
    println!(
        "| What | containerd | Listed | Anonymous | Mapped | Anonymous, restarted | Mapped, restarted \
         | Anonymous, {AFTER_REMOVAL:?} s after removal | Mapped, after removal |\n{}|",
        "|---".repeat(9)
    );
    println!("{}", rows.join("\n"));
}

fn measure(case: &Case, version: &'static str) -> String {
    let node = Node::with_containerd(version);
    // The first pod sets up much that the later ones share.
    node.cri().run_to_end("first", 3);
    remove_all(&node.cri());
    let empty = Resident::median(&watch(&node, 15)[10..]);
    beside_kubelet(&node, case.fill);
    let listed: usize = node.cri().sizes().iter().sum();
    let filled = Resident::median(&watch(&node, 30)[10..]);
    let restarted = case.restarts.then(|| {
        node.start_containerd(version);
        Resident::median(&watch(&node, 30)[10..])
    });
    beside_kubelet(&node, remove_all);
    let removed = watch(&node, AFTER_REMOVAL[2]);

    let each = |bytes: f64| format!("{:.*}", usize::from(case.units > 1_000_000), bytes / case.units as f64);
    let anonymous = |now: Resident| each(now.anonymous - empty.anonymous);
    let mapped = |now: Resident| each(now.mapped - empty.mapped);
    let cells = [
        format!("{} ({})", case.what, case.units),
        node.cri().version().unwrap(),
        each(listed as f64),
        anonymous(filled),
        mapped(filled),
        restarted.map(anonymous).unwrap_or_default(),
        restarted.map(mapped).unwrap_or_default(),
        AFTER_REMOVAL.map(|second| anonymous(removed[second - 1])).join(", "),
        mapped(removed[removed.len() - 1]),
    ];
    let row = format!("| {} |", cells.join(" | "));
    eprintln!("{row}");
    row
}

/// containerd's resident bytes.
#[derive(Clone, Copy)]
struct Resident {
    anonymous: f64,
    /// Of its bolt files, which the kernel can drop when they are on a disk.
    mapped: f64,
}

impl Resident {
    fn of(node: &Node) -> Self {
        // The node's files are on tmpfs, so their pages count as shared memory, and the program's own do not.
        let bytes = |field| node.service("containerd", |containerd| containerd.mebibytes(field)) * f64::from(1 << 20);
        Self { anonymous: bytes("RssAnon"), mapped: bytes("RssShmem") }
    }

    fn median(samples: &[Self]) -> Self {
        let of = |field: fn(&Self) -> f64| quantile(samples.iter().map(field).collect(), 0.5);
        Self { anonymous: of(|sample| sample.anonymous), mapped: of(|sample| sample.mapped) }
    }
}

/// One second of kubelet's listing.
fn list(cri: &Cri) {
    let began = Instant::now();
    cri.sandboxes().unwrap();
    cri.containers().unwrap();
    sleep(Duration::from_secs(1).saturating_sub(began.elapsed()));
}

fn watch(node: &Node, seconds: usize) -> Vec<Resident> {
    let cri = node.cri();
    let sample = |_| {
        list(&cri);
        Resident::of(node)
    };
    (0..seconds).map(sample).collect()
}

fn beside_kubelet(node: &Node, work: fn(&Cri)) {
    let cri = node.cri();
    scope(|scope| {
        let working = scope.spawn(|| work(&cri));
        while !working.is_finished() {
            list(&cri);
        }
    });
}

fn remove_all(cri: &Cri) {
    for sandbox in cri.sandboxes().unwrap() {
        let request = v1::RemovePodSandboxRequest { pod_sandbox_id: sandbox.id };
        TOKIO.block_on(cri.client().remove_pod_sandbox(request)).unwrap();
    }
}
