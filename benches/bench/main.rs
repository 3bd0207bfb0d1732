//! `make bench`: each figure of benches/README.md, beside a baseline from the same run.
//!
//! Arguments choose parts by name. `soak` runs only when it is named.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a benchmark fails")]

#[path = "../../tests/support/mod.rs"]
mod support;

mod admission;
mod agent;
mod burst;
mod chart;
mod dead_pods;
mod fixture;
mod fleet;
mod memory;
mod outages;
mod pin;
mod rescue;
mod runtime;
mod soak;

use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

/// The rows whose targets were missed.
static MISSED: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn main() -> ExitCode {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 21] = [
        ("containerd-1.6", || runtime::run("1.6")),
        ("containerd-2", || runtime::run("2")),
        ("rescue-1.6", rescue::by_time),
        ("rescue-1.7", || rescue::by_rate("1.7")),
        ("rescue-2", || rescue::by_rate("2")),
        ("node", agent::on_an_ordinary_node),
        ("simulated", agent::at_scale),
        ("usual", agent::with_the_usual_shape),
        ("limits", agent::at_the_limits),
        ("order", agent::under_an_order),
        ("refusal", agent::past_the_limits),
        ("http", agent::under_a_flood),
        ("fleet", fleet::run),
        ("memory", memory::run),
        ("dead-pods", dead_pods::run),
        ("dead-pods-chart", chart::draw),
        ("pin", pin::run),
        ("burst", burst::run),
        ("admission", admission::run),
        ("outages", outages::run),
        ("soak", soak::run),
    ];
    let names = parts.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    for (name, part) in parts {
        if chosen.iter().any(|chosen| chosen == name) || (chosen.is_empty() && name != "soak") {
            println!("\n## {name}\n");
            println!("| What | Baseline | bilgepump | Result | Target |\n|---|---|---|---|---|");
            part();
        }
    }
    let missed = MISSED.lock().unwrap();
    missed.iter().for_each(|what| eprintln!("error: missed its target: {what}"));
    if missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

fn row(what: &str, baseline: &str, ours: &str, (result, unit): (f64, &str), target: Target) {
    let verdict = |met: bool| {
        MISSED.lock().unwrap().extend((!met).then(|| what.to_owned()));
        if met { "met" } else { "**missed**" }
    };
    let target = match target {
        Target::AtLeast(least) => format!("≥ {least}{unit}: {}", verdict(result >= least)),
        Target::AtMost(most) => format!("≤ {most}{unit}: {}", verdict(result <= most)),
        Target::None => String::new(),
    };
    println!("| {what} | {baseline} | {ours} | {result:.2}{unit} | {target} |");
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn median_of_three(mut work: impl FnMut()) -> f64 {
    quantile((0..3).map(|_| seconds(&mut work)).collect(), 0.5)
}
