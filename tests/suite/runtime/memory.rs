//! A node whose memory cannot be read.

use std::process::Command;

use crate::simulated::memory::{estimate, two_tenants};
use crate::support::process::run;

#[test]
#[ignore = "real node"]
fn where_the_node_s_memory_cannot_be_read_a_share_removes_nothing_and_a_size_still_works() {
    let sim = two_tenants();
    let without_meminfo = |arguments: &str| {
        let (product, mut command) = (sim.command(arguments), Command::new("unshare"));
        command.args(["--mount", "sh", "-c", r#"mount --bind /dev/null /proc/meminfo && exec "$@""#, "sh"]);
        command.arg(product.get_program()).args(product.get_args()).current_dir(&sim.dir);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        run(command.envs(product.get_envs().filter_map(|(name, value)| Some((name, value?))))).ok()
    };
    sim.configure("gc.max_memory = '0.0001%'");
    without_meminfo("status").says("gc.max_memory works only as a size");
    without_meminfo("sweep");
    assert!(!sim.world().was_touched());

    sim.configure("gc.max_memory = '1MiB'");
    assert!(estimate(&sim) > 1 << 20);
    without_meminfo("sweep");
    assert!(estimate(&sim) <= 1 << 20);
}
