//! Asks the cluster's DNS for a name.
//!
//! simple-dns does the packets. hickory-resolver would also send them, but adds a cache and a server pool to the
//! daemon's binary, for a query that only `doctor` makes and that must not be cached.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, bail};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::net::UdpSocket;

/// Asks as a pod would: under each of the node's search domains, then by the bare name. It asks until it has an answer.
pub async fn resolve(resolver: SocketAddr, name: &str, domains: &[String]) -> Result<Vec<IpAddr>> {
    for name in domains.iter().map(|domain| format!("{name}.{domain}")).chain([name.to_owned()]) {
        for kind in [TYPE::A, TYPE::AAAA] {
            let addresses = query(resolver, &name, kind).await?;
            if !addresses.is_empty() {
                return Ok(addresses);
            }
        }
    }
    Ok(Vec::new())
}

async fn query(resolver: SocketAddr, name: &str, kind: TYPE) -> Result<Vec<IpAddr>> {
    let any: IpAddr = if resolver.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(resolver).await?;
    let mut question = Packet::new_query(fastrand::u16(..));
    question.set_flags(PacketFlag::RECURSION_DESIRED);
    question.questions.push(Question::new(Name::new(name)?, kind.into(), CLASS::IN.into(), false));
    let mut buffer = [0; 4096];
    let length = loop {
        socket.send(&question.build_bytes_vec()?).await?;
        if let Ok(received) = tokio::time::timeout(Duration::from_secs(1), socket.recv(&mut buffer)).await {
            break received?;
        }
    };
    let reply = Packet::parse(&buffer[..length])?;
    if reply.id() != question.id() || !matches!(reply.rcode(), RCODE::NoError | RCODE::NameError) {
        bail!("it answers {:?}", reply.rcode());
    }
    let addresses = reply.answers.iter().filter_map(|answer| match &answer.rdata {
        RData::A(a) => Some(Ipv4Addr::from(a.address).into()),
        RData::AAAA(a) => Some(Ipv6Addr::from(a.address).into()),
        _ => None,
    });
    Ok(addresses.collect())
}
