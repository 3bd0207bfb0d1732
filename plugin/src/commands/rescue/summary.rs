//! The summary of a sweep, as text.

use std::io;

use bilgepump_common::lists::Bytes;
use serde::Deserialize;
use serde_json::Value;

use crate::output::{self, field};
use crate::text::{count, size};

const LISTS: [&str; 2] = ["containers", "sandboxes"];

pub fn each<'a>(document: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + Clone + use<'a> {
    document[key].as_array().into_iter().flatten()
}

/// The largest messages that kubelet has to receive, `when` is "before" or "after" the sweep. An agent that does not
/// give them takes them to be the lists.
pub fn messages(sweep: &Value, when: &str) -> Bytes {
    let bytes = |key: String| Bytes::deserialize(&sweep[key]).ok();
    bytes(format!("{when}_message_bytes")).or_else(|| bytes(format!("{when}_bytes"))).unwrap_or_default()
}

pub fn stays_over_the_cap(sweep: &Value) -> bool {
    messages(sweep, "after").over_cap()
}

pub fn print(sweep: &Value) -> io::Result<()> {
    let removed = |key: &str, noun| count(sweep["removed"][key].as_u64().unwrap_or(0) as usize, noun);
    let records = format!("{} and {}", removed("containers", "container"), removed("sandboxes", "sandbox"));
    output::print(&format!("Removed {} on {}: {records}.", removed("pods", "pod"), field(&sweep["node"])))?;
    each(sweep, "given_up").try_for_each(|pod| output::print(&format!("Gave up {}.", name(pod))))?;
    output::print("\n")?;
    let share = |bytes: &Value| match bytes.as_u64().zip(sweep["limit_bytes"].as_u64()) {
        Some((bytes, limit)) => format!("{} ({}%)", size(bytes), bytes.saturating_mul(100) / limit.max(1)),
        None => "-".to_owned(),
    };
    let row = |list: &str| [list.to_owned(), share(&sweep["before_bytes"][list]), share(&sweep["after_bytes"][list])];
    output::table(["LIST", "BEFORE", "AFTER"], LISTS.into_iter().map(row))?;
    print_shortfall(sweep)
}

pub fn print_shortfall(sweep: &Value) -> io::Result<()> {
    let Some(shortfall) = sweep.get("shortfall").filter(|shortfall| shortfall.is_object()) else { return Ok(()) };
    let bytes = |it: &Value| size(it["bytes"].as_u64().unwrap_or(0));
    let (list, left) = (field(&shortfall["list"]), bytes(shortfall));
    output::print(&format!("\nSafe removals are not enough: the list of {list} stays at {left}.\n\n"))?;
    let groups =
        each(shortfall, "kept").map(|it| [field(&it["reason"]), field(&it["pods"]), bytes(it), field(&it["remedy"])]);
    output::table(["KEPT FOR", "PODS", "SIZE", "REMEDY"], groups)?;
    output::print("\n")?;
    let pods = each(shortfall, "largest_pods").map(|pod| [name(pod), bytes(pod), field(&pod["reason"])]);
    output::table(["LARGEST POD", "SIZE", "KEPT FOR"], pods)?;
    shortfall["last_resort"].as_str().map_or(Ok(()), |advice| output::print(&format!("\n{advice}")))
}

pub fn print_next_steps(sweep: &Value) -> io::Result<()> {
    let steps: String = each(sweep, "next_steps").map(|step| format!("- {}\n", field(step))).collect();
    if steps.is_empty() { Ok(()) } else { output::print(&format!("\nNext steps:\n{steps}")) }
}

fn name(pod: &Value) -> String {
    format!("{}/{}", field(&pod["namespace"]), field(&pod["pod"]))
}
