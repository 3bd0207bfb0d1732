//! A busy neighbour on an exclusive CPU, beside an etcd under write load: pinned against unpinned.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Read, Write};
use std::thread::scope;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::Pid;

use crate::support::node::Node;
use crate::support::process::Endpoint;
use crate::support::{etcd, until};
use crate::{Target, quantile, row, seconds};

const PORT: u16 = 3379;
const WRITERS: usize = 8;
const ROUNDS: u32 = 4;
const ROUND: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Sample {
    preemptions: f64,
    steps: Vec<f64>,
    writes: Vec<f64>,
}

pub fn run() {
    let node = Node::bare();
    node.start_service("etcd", &etcd::command(PORT));
    let etcd = node.etcd_on(PORT);
    until("etcd is healthy", || etcd.get("/health").is_some_and(|(status, _)| status == 200));
    let [mut quiet, mut loose, mut pinned] = <[Sample; 3]>::default();
    for _ in 0..ROUNDS {
        measure(etcd, WRITERS, &mut loose);
        node.grant("1");
        node.bilgepump("pin --cpus shared").ok();
        measure(etcd, WRITERS, &mut pinned);
        measure(etcd, 0, &mut quiet);
        node.grant("");
        node.bilgepump("pin --undo").ok();
    }

    let elapsed = (ROUND * ROUNDS).as_secs_f64();
    let compare = |what: &str, unit: &str, figure: &dyn Fn(&Sample) -> f64, target| {
        let (before, after) = (figure(&loose), figure(&pinned));
        let result = if before > after { (before / after, "× less") } else { (after / before, "× more") };
        row(what, &format!("{before:.0}{unit}"), &format!("{after:.0}{unit}"), result, target);
    };
    let what = format!("The neighbour's preemptions, of which {:.0}/s come without etcd", quiet.preemptions / elapsed);
    compare(&what, "/s", &|sample| sample.preemptions / elapsed, Target::AtLeast(2.0));
    compare("Its step, 99th percentile", " µs", &|sample| 1e6 * quantile(sample.steps.clone(), 0.99), Target::None);
    compare("Its step, 99.9th percentile", " µs", &|sample| 1e6 * quantile(sample.steps.clone(), 0.999), Target::None);
    compare("etcd's writes", "/s", &|sample| sample.writes.len() as f64 / elapsed, Target::None);
    compare("A write, 99th percentile", " µs", &|sample| 1e6 * quantile(sample.writes.clone(), 0.99), Target::None);
}

fn measure(etcd: Endpoint, writers: usize, sample: &mut Sample) {
    let end = Instant::now() + ROUND;
    let repeat_on = |cpu: usize, work: &mut dyn FnMut()| {
        let mut cpus = CpuSet::new();
        cpus.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus)).unwrap();
        std::iter::from_fn(|| (Instant::now() < end).then(|| seconds(&mut *work))).collect::<Vec<f64>>()
    };
    scope(|scope| {
        let writer = || {
            let mut connection = BufReader::new(etcd.connect().unwrap());
            repeat_on(0, &mut || put(&mut connection))
        };
        let writers: Vec<_> = (0..writers).map(|_| scope.spawn(writer)).collect();
        let neighbour = scope.spawn(|| {
            let steps = repeat_on(1, &mut || _ = black_box((0..100_000u64).map(black_box).sum::<u64>()));
            (steps, getrusage(UsageWho::RUSAGE_THREAD).unwrap().involuntary_context_switches())
        });
        let (steps, preemptions) = neighbour.join().unwrap();
        sample.steps.extend(steps);
        sample.preemptions += preemptions as f64;
        sample.writes.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
    });
}

fn put(connection: &mut BufReader<std::net::TcpStream>) {
    let body = format!(r#"{{"key":"a2V5{:04}","value":"{}"}}"#, fastrand::u16(..10_000), "dmFs".repeat(256));
    let request = format!("POST /v3/kv/put HTTP/1.1\r\nHost: etcd\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    connection.get_mut().write_all(request.as_bytes()).unwrap();
    let head: Vec<String> = connection.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(head[0].contains("200"), "{head:?}");
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap().parse().unwrap();
    connection.read_exact(&mut vec![0; length]).unwrap();
}
