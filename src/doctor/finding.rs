//! What a check can say. The codes are stable, and `docs/troubleshooting.md` lists them.

use std::time::Duration;

use serde::Serialize;

use crate::text::{causes, printable};

/// An exit or a kill that is older than this says nothing about now.
pub const RECENT: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Ok,
    Unknown,
    Warning,
    Failure,
}

macro_rules! codes {
    ($($variant:ident, $severity:ident $(, $remedy:literal)?;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case", const_into_str)]
        pub enum Code { $($variant,)+ }

        impl Code {
            fn meaning(self) -> (Severity, Option<&'static str>) {
                match self { $(Self::$variant => (Severity::$severity, None$(.or(Some($remedy)))?),)+ }
            }
        }
    };
}

codes! {
    ListOk, Ok;
    ListNearCap, Warning;
    ListOverCap, Failure;
    ListStreamed, Warning;
    ListUnknown, Unknown, "Get the runtime to answer in full. A very full node may need a longer --timeout; runtime.max_message_size and runtime.max_records bound a list too.";
    FinishedPodsFew, Ok;
    FinishedPodsPileUp, Warning;
    ContainerStateUnknown, Warning, "Such a container may still run, so its pod is kept. If the pod is finished or deleted, run `crictl stop ID`: that kills whatever is left of it, and containerd then reports it as exited.";
    ContainerStatusHangs, Failure, "Kubelet makes the same call, so PLEG hangs too. Look for a process of that container that waits for a dead disk or mount. Then end its shim or conmon, or restart the runtime.";
    RuntimeMemoryOk, Ok;
    RuntimeMemoryHigh, Warning, "It grows with each record. Lower gc.max_memory, or shorten gc.retention.";
    RuntimeMemoryGrowing, Warning, "Sweep soon, and then restart CRI-O, which keeps that memory until then: `systemctl restart crio`.";
    RuntimeMemoryUnknown, Unknown, "Get the runtime to answer, on a socket that it has made itself.";
    OomKillsNone, Ok;
    OomKillsOld, Ok;
    OomKills, Warning, "`dmesg | grep -i 'killed process'` names them. If the runtime or the CNI is among them, sweep first.";
    OomKillsUnknown, Unknown, "Look with `journalctl -k --since -1h`.";
    NetworkReady, Ok;
    NetworkNotReady, Failure, "Restore the CNI's config in /etc/cni/net.d; restarting its pod, such as Multus's, rewrites it. A node over the cap must be swept first.";
    NetworkUnknown, Unknown, "Get the runtime to answer.";

    PodAddressesOk, Ok;
    PodAddressesStale, Warning;
    PodAddressesExhausted, Failure;
    PodAddressesUnknown, Unknown, "Get the runtime and the API server to answer, and see that the CNI's folders can be read.";
    ShimsOk, Ok;
    ShimsOrphaned, Warning;
    ShimsUnknown, Unknown, "Get the runtime and the API server to answer.";
    PodStopFailing, Warning, "Mend what the error names, most often the CNI plugin, and kubelet finishes the pod by itself. Deleting the pod by force would leave its sandbox and its address behind.";
    PodStuckTerminating, Warning, "`kubectl describe pod` has kubelet's error, as FailedKillPod. If there is none, look for a process or a CNI plugin that hangs, or a volume that cannot be unmounted.";
    PodStopUnknown, Unknown, "`kubectl describe pod` has kubelet's error, as FailedKillPod.";
    NameReserved, Warning, "Run `bilgepump doctor --items name_reserved | xargs -r crictl rm`, which removes only the misdated dead attempts. Or delete the pod.";
    WritableLayersOk, Ok;
    WritableLayersFillDisk, Warning;
    WritableLayersUnknown, Unknown, "Look on the host with `du` under the runtime's root folder. A sweep with a shorter --retention frees what dead containers hold.";
    LeftoversUnknown, Unknown, "Get kubelet's runtime to answer in full.";

    NodeReady, Ok;
    NodeNotReady, Failure, "Go by kubelet's message. For `PLEG is not healthy`, see the findings on the lists and the runtime; for the network plugin, the one on the network.";
    NodeUnderPressure, Warning, "Kubelet evicts pods until this ends. Free what is short; `kubectl describe node` has its events.";
    NodeNetworkUnavailable, Failure, "The network plugin or the cloud's route controller has not set this node up. Read its log.";
    ContainerListPressure, Warning;
    NodeConditionsUnknown, Unknown, "Get the API server to answer, with credentials that may get this node, and kubelet to report.";

    ControlPlaneAbsent, Ok;
    ControlPlaneOk, Ok;
    ControlPlaneDown, Failure, "Read its log, under /var/log/pods or in the journal. Begin with etcd, then the API server: the others follow them.";
    ControlPlaneRestarting, Warning, "Read its last log. The scheduler and the controller manager exit when the API server or etcd is too slow to renew their lease.";
    ShortOfCpu, Failure, "Raise or drop its CPU limit, and raise its request. Move other work off this node or add CPUs. If it is pinned, widen pin.cpus.";
    ShortOfMemory, Failure, "Raise its memory limit, or give the node more memory. Finished pods that stay in the API cost the API server memory too.";
    ShortOfDisk, Failure, "Give etcd a fast disk of its own, and move other writers off it. More CPUs will not help, and nor will pinning.";
    ControlPlaneUnknown, Unknown, "Get the runtime to answer in full.";
    EtcdQuotaOk, Ok;
    EtcdNearQuota, Warning, "Have finished pods deleted sooner, and run `etcdctl defrag` on each member in turn. Or raise --quota-backend-bytes.";
    EtcdOverQuota, Failure, "Run `etcdctl compact REVISION`, with the revision of `etcdctl endpoint status -w fields`, then `etcdctl defrag` on each member, then `etcdctl alarm disarm`. If it stays full, raise --quota-backend-bytes first. Then have finished pods deleted sooner.";
    EtcdQuotaUnknown, Unknown, "Give etcd --listen-metrics-urls=http://127.0.0.1:2381. Or ask it with `etcdctl alarm list`.";

    PodSlotsOk, Ok;
    PodSlotsLow, Warning, "Raise kubelet's maxPods, as far as the node's pod addresses allow. Collecting frees no slot: finished pods take none.";
    PodSlotsFull, Failure, "Raise kubelet's maxPods, as far as the node's pod addresses allow, before adding nodes. Collecting frees no slot: finished pods take none.";
    PodMemoryFull, Warning, "Lower the pods' memory requests, or add memory or nodes. A higher maxPods will not help.";
    PodSlotsUnknown, Unknown, "Get the API server to answer.";

    NodeNameResolves, Ok;
    NodeNameNotFound, Warning, "Give metrics-server --kubelet-preferred-address-types=InternalIP, or add the nodes' names to DNS.";
    NodeNameElsewhere, Warning, "Correct the DNS record, or give metrics-server --kubelet-preferred-address-types=InternalIP.";
    DnsFailed, Warning, "Check the cluster's DNS pods, their upstream servers, and this node's way to the Service network.";
    DnsUnknown, Unknown, "Name the cluster's DNS server with --resolver.";
    KubeletReachable, Ok;
    KubeletRefused, Failure, "Start kubelet. If it runs, check its address and port settings.";
    KubeletTimedOut, Failure, "Look for a firewall that drops this port, or a kubelet that is stuck or starved.";
    KubeletTlsFailed, Failure, "Kubelet may have no serving certificate: look for a pending request in `kubectl get csr`.";
    KubeletCertificateLacksAddress, Warning, "Set serverTLSBootstrap: true for kubelet and approve its request. Failing that, give metrics-server --kubelet-insecure-tls.";
    KubeletUnknown, Unknown, "Run this on the node's own network, with the right --node-name.";

    RuntimeOk, Ok;
    RuntimeUnreachable, Failure, "Start the runtime, or name its socket with --runtime-endpoint.";
    RuntimeNotKubelets, Failure, "Nothing is collected. Name kubelet's socket with --runtime-endpoint, or in the chart with host.runtimeSocket.";
    RuntimeLosesLogs, Warning, "Set gc.allow_log_loss, or nothing is collected.";
    ApiOk, Ok;
    ApiUnused, Warning, "Use proof = \"api\" wherever an API server is in reach.";
    ApiUnreachable, Failure, "No pod is collected until it answers. Run `bilgepump doctor` on the control plane's nodes, and check --kubeconfig.";
    ApiForbidden, Failure, "The credentials must list and watch pods. Kubelet's own may, for its own --node-name only.";
    CertificateExpired, Failure, "If the node's clock is right, the certificate has to be renewed. Kubelet cannot renew one that has expired: join the node again, or give it a new kubeconfig, and restart it.";
    ApiLimited, Warning, "Collection works. For the rest, allow get on nodes, and create on events in every namespace.";
    NodeNotInCluster, Failure, "Check --node-name and --kubeconfig.";
    ConfigOk, Ok;
    ConfigInvalid, Failure, "Fix it before the daemon restarts: it does not start on a bad file of the node's. For a bad cluster layer it uses its last good copy.";
    CollectionOn, Ok;
    DryRun, Warning, "`bilgepump sweep --no-dry-run` removes once. To end the dry run, set gc.dry_run = false in /etc/bilgepump/config.toml, or through Helm, which cannot reach a node that is over the cap.";
    CollectionOff, Warning, "Set gc.enabled = true in /etc/bilgepump/config.toml, unless this host has no pods to collect.";
    StateDirOk, Ok;
    StateDirUnusable, Warning, "Run this as root, make room, or correct state_dir. Removals go on meanwhile, but the journal misses them.";
    DaemonOk, Ok;
    DaemonFailing, Warning;
    DaemonStalled, Failure, "Look for a disk or a mount that has stalled, or a daemon that is stopped or starved.";
    DaemonUnknown, Unknown, "Start the daemon. If it runs on another port, name that with --set metrics.listen=PORT.";
    LogDiskOk, Ok;
    LogDiskShort, Warning, "Live pods suffer if it gets much fuller. `bilgepump sweep --dry-run` lists any logs that can still go. Otherwise find what fills it, or enlarge it.";
    LogDiskReadOnly, Warning, "Mount the folder writable, or add it to the unit's ReadWritePaths.";
    EvictionAssumed, Unknown, "Allow the agent's pod `get nodes/configz`, which kubelet honours from 1.33. Or set gc.log_min_free to two points above kubelet's threshold.";
    LogDiskUnknown, Unknown, "Name kubelet's podLogsDir in kubelet.pod_logs_dir.";
    PinOk, Ok;
    PinNotInPlace, Failure, "Run `bilgepump pin`, and see that the daemon runs here with the host's PID namespace.";
    PinRefused, Failure, "Correct pin.cpus or pin.target, as the evidence says.";
    PinUnknown, Unknown, "Get etcd's runtime to answer, and see that kubelet's files can be read.";
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// Which list, component or namespace, where a check has several.
    pub subject: Option<String>,
    pub evidence: String,
    pub remedy: Option<String>,
    /// The files, processes or records that the remedy is for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<String>,
}

impl Code {
    /// Whether it only says that the agent's pod cannot see the host's files or, unless it `sees_processes`, those.
    pub fn is_hidden_from_a_pod(self, sees_processes: bool) -> bool {
        match self {
            Self::OomKillsUnknown | Self::PodAddressesUnknown => true,
            Self::RuntimeMemoryUnknown
            | Self::ShimsUnknown
            | Self::ControlPlaneUnknown
            | Self::EtcdQuotaUnknown
            | Self::PinUnknown => !sees_processes,
            _ => false,
        }
    }

    /// Whether root on the host may be able to tell, where another cannot.
    pub fn needs_the_host(self) -> bool {
        self.is_hidden_from_a_pod(false) || matches!(self, Self::PodStopUnknown | Self::PodSlotsUnknown)
    }

    pub fn because(self, evidence: impl AsRef<str>) -> Finding {
        let (severity, remedy) = self.meaning();
        let evidence = printable(evidence.as_ref()).into_owned();
        Finding { code: self, severity, subject: None, evidence, remedy: remedy.map(str::to_owned), items: Vec::new() }
    }

    pub fn failed(self, error: &anyhow::Error) -> Finding {
        self.because(causes(error.as_ref()))
    }
}

impl Finding {
    /// For a code whose remedy depends on the node.
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn with_items(self, items: impl Iterator<Item = impl ToString>) -> Self {
        Self { items: items.map(|item| printable(&item.to_string()).into_owned()).collect(), ..self }
    }

    pub fn about(self, subject: &str) -> Self {
        Self { subject: Some(printable(subject).into_owned()), ..self }
    }
}

/// A share as a whole percentage, rounded down.
pub fn percent(part: u64, whole: u64) -> u64 {
    part.saturating_mul(100) / whole.max(1)
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    #[test]
    fn every_released_code_is_still_there_with_its_severity() {
        for released in include_str!("../../tests/released/interface/doctor.txt").lines() {
            let is_it = |code: &super::Code| format!("{code} {}", code.meaning().0) == released;
            assert!(super::Code::VARIANTS.iter().any(is_it), "{released}");
        }
    }

    #[test]
    fn the_manual_has_every_code_under_its_severity() {
        let manual = include_str!("../../docs/troubleshooting.md");
        for code in super::Code::VARIANTS {
            let (name, severity) = (format!("`{code}`"), format!("| {} |", code.meaning().0));
            assert!(manual.lines().any(|line| line.contains(&name) && line.contains(&severity)), "{code}");
        }
    }
}
