//! Giving up, on a node whose kubelet was restarted over the cap.

use crate::own_cluster::give_up::a_job_survives_its_rescue;

#[test]
#[ignore = "real node"]
fn a_job_completes_after_one_command_also_in_a_dry_run_and_under_a_restarted_kubelet() {
    a_job_survives_its_rescue("1.6", "--set config.gc.dry_run=true", true);
}
