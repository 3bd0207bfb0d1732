//! The runtimes that can be simulated.

use crate::support::CAP;

/// The runtime handler of a sandbox that has no pause container, and so is not in containerd's store.
pub const NO_PAUSE: &str = "no-pause";

/// How runtimes differ on the wire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flavor {
    pub name: &'static str,
    /// For each message as it is sent, so after any compression.
    pub send_limit: usize,
    pub gzip: bool,
    /// Items in each batch of the Stream calls, if it has them.
    pub batch: Option<usize>,
    pub store: bool,
}

impl Flavor {
    pub fn is_cri_o(self) -> bool {
        self.name == CRI_O.name
    }

    pub fn is_docker(self) -> bool {
        self.name == CRI_DOCKERD.name
    }
}

pub const CONTAINERD_1_6: Flavor =
    Flavor { name: "containerd", send_limit: CAP, gzip: false, batch: None, store: true };
pub const CONTAINERD_2: Flavor = Flavor { gzip: true, ..CONTAINERD_1_6 };
pub const CONTAINERD_2_4: Flavor = Flavor { batch: Some(5000), ..CONTAINERD_2 };
pub const CRI_O: Flavor = Flavor { name: "cri-o", send_limit: 80 << 20, gzip: true, batch: None, store: false };
pub const CRI_O_1_36: Flavor = Flavor { batch: Some(3000), ..CRI_O };
pub const CRI_DOCKERD: Flavor = Flavor { name: "docker", send_limit: CAP, gzip: true, batch: None, store: false };
