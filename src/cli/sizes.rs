//! The lists' sizes before and after a sweep.

use std::io::{self, Write};

use strum::VariantArray;

use super::output::{Out, share_of_cap};
use crate::gc::once::Summary;
use crate::model::List;

pub fn print_sizes(summary: &Summary, out: &mut Out) -> io::Result<()> {
    let Summary { before_bytes: before, after_bytes: after, dry_run, ref shortfall, .. } = *summary;
    writeln!(out)?;
    let rows =
        List::VARIANTS.iter().map(|&list| [list.to_string(), share_of_cap(before[list]), share_of_cap(after[list])]);
    out.table(["LIST", "BEFORE", "AFTER"], rows)?;
    if summary.gets_under_the_cap() {
        let (are, can) = if dry_run { ("would be", "could") } else { ("are", "can") };
        writeln!(out, "\nBoth lists {are} under the cap, so kubelet {can} list again.")?;
    }
    shortfall.as_ref().map_or(Ok(()), |shortfall| writeln!(out, "\n{shortfall:#}"))
}
