//! Who listens on a port of this host.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use procfs::net::{TcpNetEntries, TcpNetEntry};
use procfs::{FromBufReadSI, current_system_info};

use super::process::Process;
use super::root::Host;

const LISTEN: &str = "0A";

impl Host {
    pub fn has_listener(&self, port: u16) -> bool {
        self.listeners(port).is_ok_and(|listeners| !listeners.is_empty())
    }

    /// It reads every process's descriptors, and finds none that it has no right to.
    pub fn listening_process(&self, port: u16) -> Option<Process> {
        let socket = self.listeners(port).ok()?.first()?.inode;
        self.processes().find(|process| process.has_socket(socket))
    }

    /// Where a server of this machine's that was told to listen on `address` can be reached. If none listens there,
    /// one on the same port will do, since a pod's flags can choose another address than its settings.
    pub fn listener(&self, address: SocketAddr) -> Result<SocketAddr> {
        let mut all = Vec::from_iter(self.listeners(address.port())?.iter().map(|listener| listener.local_address));
        all.sort_by_key(|it| *it != address);
        Ok(reachable(*all.first().with_context(|| format!("nothing listens on port {}", address.port()))?))
    }

    /// An address at which nobody listens on this TCP port but root or our own user, who can read our credentials
    /// anyway.
    pub fn trusted_listener(&self, port: u16) -> Result<SocketAddr> {
        let (listeners, users) = (self.listeners(port)?, [0, nix::unistd::geteuid().as_raw()]);
        ensure!(listeners.iter().all(|it| users.contains(&it.uid)), "another user than root listens on port {port}");
        let address = listeners.first().with_context(|| format!("nothing listens on port {port}"))?.local_address;
        Ok(reachable(address))
    }

    fn listeners(&self, port: u16) -> Result<Vec<TcpNetEntry>> {
        let mut listeners = Vec::new();
        for table in ["tcp", "tcp6"].iter().flat_map(|name| File::open(self.path("/proc/net").join(name))) {
            // The listeners come first, and a busy node has a great many connections after them.
            let lines = BufReader::new(table).lines().map_while(Result::ok);
            let head = lines.take_while(|line| matches!(line.split_whitespace().nth(3), Some("st" | LISTEN)));
            let text: String = head.map(|line| line + "\n").collect();
            listeners.extend(TcpNetEntries::from_buf_read(text.as_bytes(), current_system_info())?.0);
        }
        listeners.retain(|listener| listener.local_address.port() == port);
        Ok(listeners)
    }
}

fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_port_that_root_alone_holds_is_given() {
        let root = tempfile::tempdir().unwrap();
        let line = |address: &str, state: &str, uid: u32| {
            format!("0: {address} 00000000:0000 {state} 00000000:00000000 00:00000000 00000000 {uid} 0 7 1 0 100 0\n")
        };
        let lines = [("00000000:0001", 0), ("0100630A:0002", 0), ("0100630A:0003", 0), ("0100007F:0003", 54321)];
        let listeners = lines.map(|(address, uid)| line(address, LISTEN, uid)).concat();
        let table = format!("sl local_address rem_address st\n{listeners}{}", line("0100007F:0004", "01", 0));
        std::fs::create_dir_all(root.path().join("proc/net")).unwrap();
        std::fs::write(root.path().join("proc/net/tcp"), table).unwrap();
        let found =
            [1, 2, 3, 4].map(|port| Host::under(root.path()).trusted_listener(port).ok().map(|it| it.to_string()));
        assert_eq!(found, [Some("127.0.0.1:1".into()), Some("10.99.0.1:2".into()), None, None]);
    }
}
