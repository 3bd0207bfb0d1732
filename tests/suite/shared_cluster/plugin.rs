//! `kubectl bilgepump` with the chart's agent, on a node that is well.

use std::io::Read;
use std::process::Stdio;

use k8s_cri::v1;

use crate::simulated::fleet::{GONE, column};
use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::process::{row, run, run_on_a_full_disk, run_unread};
use crate::support::shared::Case;
use crate::support::{TOKIO, until};

/// The log has 9 MB, and the runtime splits its last line. Its pod's records are gone afterwards.
fn a_long_log_is_whole_or_said_to_be_cut(cluster: &Cluster) {
    let script = "yes $(printf %0999d 0) | head -9000; printf %040000d 1; echo";
    cluster.create(&[pod("long", "Never", &[container("main", script)])]);
    cluster.await_dead("long");
    let (whole, logs) = (cluster.kubectl("logs long").bytes, || cluster.plugin_command("logs long"));
    assert_eq!(whole.len(), 9_040_001);
    for tail in ["--tail 1", "--tail 2", "--tail 4 --timestamps"] {
        let arguments = format!("logs long {tail}");
        assert!(cluster.plugin(&arguments).ok().bytes == cluster.kubectl(&arguments).bytes, "{tail}");
    }
    let under_a_restart_of = |service: &str| {
        assert!(run(&mut logs()).ok().bytes == whole);
        run_unread(&mut logs()).ok();
        run_on_a_full_disk(&mut logs()).exits(1).says("was cut short");
        let mut slow = logs().stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        slow.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        cluster.start(service, &[]);
        let rest = slow.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&rest.stderr);
        // The sockets on the way may have held all of it.
        match rest.status.code() {
            Some(0) => assert!(rest.stdout == whole[1..], "{service}: exit 0 with {} bytes", rest.stdout.len()),
            code => assert!(code == Some(1) && said.contains("was cut short"), "{service}: {said}"),
        }
        until("the agent answers", || cluster.plugin("why job").code == Some(0));
    };
    under_a_restart_of("kubelet");

    // As `crictl rmp` does, so that the journal knows nothing of it.
    let pod_sandbox_id = cluster.sandboxes_of("long").remove(0).id;
    TOKIO.block_on(cluster.cri().client().remove_pod_sandbox(v1::RemovePodSandboxRequest { pod_sandbox_id })).unwrap();
    cluster.kubectl("logs long").says(GONE);
    ["kubelet", "containerd"].into_iter().for_each(under_a_restart_of);
}

/// The pod `job`, on a node whose agent is in a dry run, and what kubectl printed of its logs.
pub struct Logs<'a> {
    cluster: &'a Cluster,
    expected: [Vec<u8>; 4],
}

impl<'a> Logs<'a> {
    const FLAGS: [&'static str; 4] = ["", "-c mimic", "--tail 1 --timestamps", "--all-containers"];

    /// Installs the agent, and runs the pod.
    pub fn new(cluster: &'a Cluster) -> Self {
        let mimic = format!("printf '{GONE}x'");
        let scripts = [("main", "echo one; echo two; head -c 5000 /bin/busybox"), ("mimic", &mimic)];
        cluster.create(&[pod("job", "Never", &scripts.map(|(name, script)| container(name, script)))]);
        load_image(cluster);
        apply(cluster, &manifest_at_once("--set config.gc.dry_run=true,config.gc.interval=2s"));
        await_agent(cluster, "agent");
        cluster.await_dead("job");
        let mut expected = Self::FLAGS.map(|flags| cluster.kubectl(&format!("logs job {flags}")).bytes);
        // Kubectl takes the containers in no fixed order.
        expected[3] = expected[..2].concat();
        assert!(expected[0].len() == 5008 && expected[1].starts_with(GONE.as_bytes()));
        Self { cluster, expected }
    }

    pub fn collect(&self) {
        self.cluster.plugin("rescue n1 --set gc.retention=0s").ok().says("Removed 1 pod on n1");
        self.cluster.kubectl("logs job").says(GONE);
    }

    #[track_caller]
    pub fn assert_the_same(&self) {
        for (flags, expected) in Self::FLAGS.iter().zip(&self.expected) {
            assert!(self.cluster.plugin(&format!("logs job {flags}")).ok().bytes == *expected, "logs {flags}");
        }
    }
}

#[test]
#[ignore = "real node"]
fn from_kubectl_alone_a_tenant_is_answered_before_and_after_collection() {
    let cluster = Case::begin("plugin");
    let logs = Logs::new(&cluster);
    a_long_log_is_whole_or_said_to_be_cut(&cluster);

    assert!(row(&cluster.plugin("nodes").ok(), "n1").starts_with("n1 Ready 0% 0% dry run 0"));
    assert_eq!(cluster.plugin("doctor n1 -o json").says("api_ok").json()["node"], "n1");
    cluster.plugin("why job").ok().says("plugin/job is on").says("retention");
    logs.assert_the_same();
    logs.collect();
    logs.assert_the_same();
    cluster.plugin("why job").ok().says("plugin/job was collected on");
    assert_eq!(column(&cluster.plugin("history -o json").ok().json()["entries"], "pod"), ["job"]);
}
