//! The node's own settings file, at its usual path.

use crate::simulated::reload::{AT_ONCE, FLAGS, KEEP};
use crate::support::cri::Shape;
use crate::support::node::Node;
use crate::support::process::{Daemon, Process, product};
use crate::support::until;

#[test]
#[ignore = "real node"]
fn the_node_s_file_may_be_away_for_a_while_under_a_daemon_a_restart_and_a_sweep() {
    let node = Node::with_runtime("1.6");
    node.cri().fill(0..1, Shape { containers: 1, container_padding: 0, sandbox_padding: 0 });
    node.write("/etc/bilgepump/config.toml", &format!("{AT_ONCE}{KEEP}"));
    let command = |words: &str| {
        let mut command = node.command(product());
        command.args(format!("{words} --proof runtime --retention 0s").split(' '));
        command
    };
    let mut daemon = Daemon::start_settling(&mut command(FLAGS), Some(node.pid));
    node.write("/etc/bilgepump/config.toml", KEEP);
    daemon.http.await_metric("config_reloads_total", |reloads| reloads == 1.0);
    node.sh("mv /etc/bilgepump/config.toml /run");
    for _ in ["as it runs", "restarted"] {
        (0..8).for_each(|_| daemon.http.await_pass());
        assert_eq!(node.cri().sandboxes().unwrap().len(), 1);
        daemon = Daemon::start_settling(&mut command(FLAGS), Some(node.pid));
    }
    let mut sweep = Process::spawn(&mut command("sweep"));
    until("the sweep waits", || sweep.log().contains("in the middle of a save") || !sweep.is_running());
    node.write("/etc/bilgepump/config.toml", &format!("gc.settle_time = '1s'\n{KEEP}"));
    assert_eq!(sweep.wait(), Some(0));
    assert_eq!(node.cri().sandboxes().unwrap().len(), 1);
}
