//! The unit in deploy/host, under a real systemd.

use crate::support::systemd;

#[test]
#[ignore = "real node"]
fn in_its_sandbox_the_unit_collects_deletes_logs_pins_reloads_and_stops() {
    let cluster = systemd::boot();
    systemd::start_control_plane(&cluster);
    systemd::exercise_the_unit(&cluster);
}
