//! The source keeps to the layout in `src/README.md`. These tests read its imports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Each part may use only those in the rows above it.
const LAYERS: &[&[&str]] = &[
    &["backoff", "interrupt", "text", "metrics", "logging"],
    &["errors", "model", "file"],
    &["clock"],
    &["config"],
    &["host", "cri"],
    &["contract"],
    &["cri::removal", "cluster"],
    &["inventory"],
    &["node"],
    &["gc::policy"],
    &["gc::journal"],
    &["gc::sweep"],
    &["gc"],
    &["gc::logs", "gc::once"],
    &["pin"],
    &["doctor"],
    &["daemon"],
    &["cli"],
    &["lib", "main"],
];
/// These files and folders do no I/O and read no clock, except for those that `ASK` the runtime.
const PURE: [&str; 6] = ["model", "contract", "gc::policy", "gc::logs::level", "gc::logs::plan", "daemon::schedule"];
const ASK: [&str; 2] = ["contract::recheck", "contract::runtime"];
/// All that they may use besides each other. These are plain values, whatever else their parts do.
const PLAIN: [&str; 6] =
    ["text", "config::Gc", "config::Rule", "config::show_retention", "cluster::Activity", "gc::Relist"];
const IMPURE: [&str; 8] =
    ["std::fs", "std::io", "std::env", "std::process", "tokio", "async ", "::now()", ".elapsed()"];

/// Each file's code, without comments and tests, by its module's path. A `mod.rs` is `folder::mod`.
type Sources = BTreeMap<String, String>;

fn sources() -> Sources {
    fn walk(folder: &Path, prefix: &str, found: &mut Sources) {
        let declarations = std::fs::read_to_string(folder.join("mod.rs")).unwrap_or_default();
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            if path.is_dir() {
                walk(&path, &format!("{prefix}{name}::"), found);
            } else if path.ends_with("README.md") {
                continue;
            } else if !declarations.replace("pub mod", "mod").contains(&format!(")]\nmod {name};")) {
                let text = std::fs::read_to_string(&path).unwrap();
                let lines = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
                let code: Vec<&str> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
                found.insert(format!("{prefix}{name}"), code.join("\n"));
            }
        }
    }
    let mut found = Sources::new();
    walk(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut found);
    found
}

fn is_within(path: &str, module: &str) -> bool {
    path == module || path.starts_with(&format!("{module}::"))
}

/// The paths in this crate that a file names, from the crate's root.
fn imports(file: &str, code: &str) -> BTreeSet<String> {
    let folder = file.rsplit_once("::").map_or(String::new(), |(folder, _)| format!("{folder}::"));
    let mut paths = BTreeSet::new();
    for (keyword, root) in [("crate::", ""), ("super::", &*folder)] {
        for rest in code.split(keyword).skip(1) {
            let (path, rest) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap());
            let names = rest.strip_prefix('{').map_or("", |group| group.split(';').next().unwrap());
            paths.extend(names.split(',').map(|name| format!("{root}{path}{}", name.trim_matches([' ', '\n', '}']))));
        }
    }
    paths
}

fn part_of(path: &str) -> Option<(usize, &'static str)> {
    let parts = LAYERS.iter().enumerate().flat_map(|(row, parts)| parts.iter().map(move |part| (row, *part)));
    parts.filter(|(_, part)| is_within(path, part)).max_by_key(|(_, part)| part.len())
}

fn breaches(sources: &Sources) -> Vec<String> {
    let (mut breaches, mut uses) = (Vec::new(), BTreeMap::<&str, BTreeSet<&str>>::new());
    for (file, code) in sources {
        let Some((row, part)) = part_of(file) else {
            breaches.push(format!("{file} has no place in the layout"));
            continue;
        };
        if file.ends_with("::mod")
            && ["fn ", "struct ", "enum ", "const ", "type "].iter().any(|item| code.contains(item))
        {
            breaches.push(format!("{file} does more than declare and export"));
        }
        let is_pure = PURE.iter().any(|pure| is_within(file, pure)) && !ASK.contains(&&**file);
        let impure = IMPURE.iter().filter(|word| is_pure && code.contains(**word));
        breaches.extend(impure.map(|word| format!("{file} must be pure, but has {word}")));
        for path in imports(file, code) {
            let is_above = part_of(&path).is_some_and(|(used_row, used)| used == part || used_row < row);
            let is_any_of = |modules: &[&str]| modules.iter().any(|module| is_within(&path, module));
            let is_plain = is_any_of(&PLAIN) || (is_any_of(&PURE) && !is_any_of(&ASK));
            if !is_above || (is_pure && !is_plain) {
                breaches.push(format!("{file} may not use {path}"));
            }
            let used = sources.keys().find(|used| is_within(&path, used));
            // Through its own folder's exports, a file could hide a circle.
            if used.is_none() && path.rsplit_once("::").map(|p| p.0) == file.rsplit_once("::").map(|p| p.0) {
                breaches.push(format!("{file} should name the file that {path} is in"));
            }
            uses.entry(file).or_default().extend(used.map(String::as_str));
        }
    }
    // What is left after taking away the files that use none of the rest is a circle, or leads to one.
    while let Some(last) = uses.iter().find(|(_, used)| used.iter().all(|u| !uses.contains_key(u))).map(|(f, _)| *f) {
        uses.remove(last);
    }
    breaches.extend((!uses.is_empty()).then(|| format!("there is a circle among {:?}", uses.keys())));
    breaches
}

#[test]
fn imports_run_one_way_and_the_policy_is_pure() {
    assert_eq!(breaches(&sources()), Vec::<String>::new());
}

#[test]
fn each_kind_of_breach_is_noticed() {
    for (file, line, breach) in [
        ("config::schema", "use crate::pin::Pinner;", "may not use pin::Pinner"),
        ("cri::list", "use crate::{file, host};", "may not use host"),
        ("gc::journal::files", "use crate::gc::sweep::{End, Outcome};", "may not use gc::sweep::End"),
        ("gc::policy::plan", "use crate::clock;", "may not use clock"),
        ("gc::policy::plan", "use crate::cluster::PodWatcher;", "may not use cluster::PodWatcher"),
        ("gc::policy::plan", "use crate::inventory::Lister;", "may not use inventory::Lister"),
        ("contract::ruling", "use crate::config::Sources;", "may not use config::Sources"),
        ("gc::logs::plan", "use super::deleter;", "may not use gc::logs::deleter"),
        ("gc::policy::plan", "Instant::now();", "must be pure"),
        ("cli::args", "use super::generate;", "circle"),
        ("cli::args", "use super::main;", "should name the file"),
        ("cli::mod", "fn main() {}", "does more than declare"),
        ("misc", "", "has no place"),
    ] {
        let mut sources = sources();
        sources.entry(file.to_owned()).or_default().push_str(line);
        assert!(breaches(&sources).iter().any(|found| found.contains(breach)), "{line} in {file}");
    }
}
