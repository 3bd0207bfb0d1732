//! Runs each check for leftovers.

use super::unclaimed::Claims;
use super::{addresses, layers, names, shims, stops};
use crate::cluster::NodeInfo;
use crate::config::Config;
use crate::cri::Runtime;
use crate::doctor::deadline::Deadline;
use crate::doctor::finding::{Code, Finding};
use crate::host::{Host, Kubelet};
use crate::model::{ApiPods, Inventory};

pub async fn check(
    listed: Option<(&Runtime, &Inventory)>,
    api: Option<&ApiPods>,
    node: &NodeInfo,
    kubelet: &Kubelet,
    config: &Config,
    deadline: Deadline,
) -> Vec<Finding> {
    // With only a part of the records, whatever the others hold would look left over.
    let Some((runtime, inventory)) = listed.filter(|(_, inventory)| inventory.gap().is_none()) else {
        return vec![Code::LeftoversUnknown.because("the runtime has not listed all of its records")];
    };
    // Its port shows a kubelet that runs inside a program which we do not know.
    let kubelet_runs = kubelet.is_running() || Host::real().has_listener(node.kubelet_port.unwrap_or(kubelet.port()));
    let claims = Claims::new(inventory, api, kubelet_runs);
    let (addresses, shims, stops, layers) = tokio::join!(
        addresses::check(runtime, &claims, &node.pod_cidrs, deadline),
        shims::check(runtime, &claims, deadline),
        stops::check(inventory, api, kubelet, deadline),
        deadline.bound(layers::check(runtime, inventory, api, config, deadline)),
    );
    let mut findings = addresses.unwrap_or_else(|error| vec![Code::PodAddressesUnknown.failed(&error)]);
    findings.extend(shims);
    findings.extend(stops);
    findings.extend(names::check(inventory, api));
    findings.push(layers.unwrap_or_else(|error| Code::WritableLayersUnknown.failed(&error)));
    findings
}
