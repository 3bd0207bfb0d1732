//! Which process is this node's kubelet.

use super::host_process::{Trust, host_processes};
use crate::config;
use crate::host::{Host, Kubelet};

pub fn find_kubelet(host: &Host, overrides: &config::Kubelet) -> Kubelet {
    // A kubeconfig can name a program to run, so a tenant's "kubelet" must never be believed.
    Kubelet::find(host, overrides, |names| host_processes(host, names, Trust::HostRoot).collect())
}

/// Like [`find_kubelet`], for a loop: /proc is searched only while the `known` kubelet is not running.
/// Edits to its config files are seen either way.
pub fn refresh_kubelet(known: Option<Kubelet>, host: &Host, overrides: &config::Kubelet) -> Kubelet {
    let Some(mut known) = known else { return find_kubelet(host, overrides) };
    known.refresh();
    if known.is_running() {
        return known;
    }
    // While kubelet restarts, its last flags are the best guess.
    Some(find_kubelet(host, overrides)).filter(Kubelet::is_running).unwrap_or(known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubelet_s_config_is_read_once_until_it_is_refreshed() {
        let root = tempfile::tempdir().unwrap();
        let write = |text: &str| std::fs::write(root.path().join("config"), text).unwrap();
        let host = Host::under(root.path());
        let overrides = config::Kubelet { config: Some("/config".into()), ..Default::default() };
        let kubelet = find_kubelet(&host, &overrides);
        write("maxPods: 7");
        assert_eq!(kubelet.max_pods(), Some(7));
        write("maxPods: 8");
        assert_eq!(kubelet.max_pods(), Some(7));
        assert_eq!(refresh_kubelet(Some(kubelet), &host, &overrides).max_pods(), Some(8));
    }
}
