//! Resolving the API server's name outside this process.
//!
//! A static glibc loads the host's NSS modules, and crashes in some, such as systemd's `myhostname`.
//! The host's own `getent` does not. The image has neither it nor any module, so there glibc is safe.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

const GETENT: &str = "/usr/bin/getent";

/// Puts an address in the name's place. The certificate is still checked against the name. Blocks.
pub fn resolve(config: &mut kube::Config) -> Result<()> {
    let mut url = config.cluster_url.clone().into_parts();
    let named = |authority: &http::uri::Authority| authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_err();
    let Some(authority) = url.authority.take().filter(|authority| named(authority) && Path::new(GETENT).exists())
    else {
        return Ok(());
    };
    let name = authority.host();
    let port = authority.port_u16().unwrap_or(if url.scheme == Some(http::uri::Scheme::HTTP) { 80 } else { 443 });
    let answer = Command::new(GETENT).args(["ahosts", "--", name]).output().context(GETENT)?.stdout;
    let answer = String::from_utf8_lossy(&answer);
    let mut addresses: Vec<SocketAddr> =
        answer.lines().filter_map(|line| Some(SocketAddr::new(line.split(' ').next()?.parse().ok()?, port))).collect();
    addresses.dedup();

    let (last, others) = addresses.split_last().with_context(|| format!("cannot resolve {name}"))?;
    let address = others.iter().find(|address| TcpStream::connect_timeout(address, Duration::from_secs(2)).is_ok());
    url.authority = Some(address.unwrap_or(last).to_string().parse()?);
    config.cluster_url = url.try_into()?;
    config.tls_server_name.get_or_insert_with(|| name.to_owned());
    config.headers.push((http::header::HOST, authority.as_str().parse()?));
    Ok(())
}
