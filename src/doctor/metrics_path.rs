//! The way that metrics-server takes to this node: its name in DNS, then kubelet's port.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::Result;

use super::deadline::Deadline;
use super::finding::{Code, Finding};
use super::kubelet_probe::Reply;
use super::{dns_probe, kubelet_probe};
use crate::cluster::NodeInfo;
use crate::host::Kubelet;
use crate::text::causes;

/// For the DNS query, and for the request to kubelet.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn check(
    name: Result<String>,
    node: &NodeInfo,
    kubelet: &Kubelet,
    resolver: Option<SocketAddr>,
    deadline: Deadline,
) -> [Finding; 2] {
    let deadline = deadline.or_after(PROBE_TIMEOUT);
    let resolver = resolver.or_else(|| Some((kubelet.cluster_dns()?, 53).into()));
    let dns = async {
        match (name, resolver) {
            (Err(error), _) => Code::DnsUnknown.failed(&error),
            (_, None) => Code::DnsUnknown.because("found no clusterDNS in kubelet's settings"),
            (Ok(name), Some(resolver)) => {
                let answer = deadline.bound(dns_probe::resolve(resolver, &name, &kubelet.search_domains())).await;
                judge_name(&name, resolver, answer, node)
            }
        }
    };
    let port = async {
        let known = node.internal_ip.or_else(|| kubelet.node_ip());
        let address = SocketAddr::from((
            known.unwrap_or(Ipv4Addr::LOCALHOST.into()),
            node.kubelet_port.unwrap_or_else(|| kubelet.port()),
        ));
        match is_local(address.ip()) {
            true => match deadline.bound(async { Ok(kubelet_probe::probe(address).await) }).await {
                Ok(reply) => judge_port(address, known.is_some(), reply),
                Err(error) => Code::KubeletTimedOut.because(format!("{address} gives {error}")),
            },
            false => Code::KubeletUnknown.because(format!("{} is not an address of this machine", address.ip())),
        }
    };
    tokio::join!(dns, port).into()
}

fn is_local(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

fn judge_name(name: &str, resolver: SocketAddr, answer: Result<Vec<IpAddr>>, node: &NodeInfo) -> Finding {
    let addresses = match answer {
        Ok(addresses) if addresses.is_empty() => {
            return Code::NodeNameNotFound.because(format!("{resolver} says of {name}: no such host"));
        }
        Ok(addresses) => addresses,
        Err(error) => {
            return Code::DnsFailed.because(format!("asked {resolver} for {name}: {}", causes(error.as_ref())));
        }
    };
    let here = |address: &IpAddr| !address.is_loopback() && (node.addresses.contains(address) || is_local(*address));
    let code = if addresses.iter().any(here) { Code::NodeNameResolves } else { Code::NodeNameElsewhere };
    code.because(format!("{resolver} resolves {name} to {addresses:?}"))
}

fn judge_port(address: SocketAddr, is_node_address: bool, reply: Reply) -> Finding {
    match reply {
        Reply::Refused(why) => Code::KubeletRefused.because(format!("{address}: {why}")),
        Reply::Broken(why) => Code::KubeletTlsFailed.because(format!("{address}: {why}")),
        Reply::Answered { status, .. } if !is_node_address => {
            Code::KubeletUnknown.because(format!("{address} answers {status}, but the node's own address is unknown"))
        }
        Reply::Answered { status, names_address: false } => Code::KubeletCertificateLacksAddress
            .because(format!("{address} answers {status}, with a certificate that does not name {}", address.ip())),
        Reply::Answered { status, .. } => {
            Code::KubeletReachable.because(format!("{address} answers {status} to a request without credentials"))
        }
    }
}
