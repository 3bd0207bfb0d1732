//! What a dead record costs each runtime in memory. benches/README.md has the measurements.

use super::runtime::{Identity, Runtime};
use crate::model::MemoryCost;

const CONTAINERD_1_6: MemoryCost = MemoryCost { container: 35_000, sandbox: 30_000, per_listed_byte: 7 };
const CONTAINERD_1_7: MemoryCost = MemoryCost { container: 110_000, sandbox: 30_000, per_listed_byte: 7 };
const CONTAINERD_2: MemoryCost = MemoryCost { container: 140_000, sandbox: 50_000, per_listed_byte: 15 };

impl Runtime {
    pub fn memory_cost(&self) -> MemoryCost {
        measured(self.identity()).unwrap_or_else(|| fallback(self.identity()))
    }

    pub fn memory_cost_is_measured(&self) -> bool {
        measured(self.identity()).is_some()
    }
}

fn measured(runtime: &Identity) -> Option<MemoryCost> {
    match containerd_release(runtime)? {
        (1, 6) => Some(CONTAINERD_1_6),
        (1, 7) => Some(CONTAINERD_1_7),
        (2, 1) => Some(CONTAINERD_2),
        _ => None,
    }
}

/// With no near relative to go by, the lowest cost: a guess should take the least from tenants.
fn fallback(runtime: &Identity) -> MemoryCost {
    if containerd_release(runtime) >= Some((2, 0)) { CONTAINERD_2 } else { CONTAINERD_1_6 }
}

fn containerd_release(runtime: &Identity) -> Option<(u32, u32)> {
    let mut numbers = runtime.version.trim_start_matches('v').split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?).filter(|_| runtime.name == "containerd")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_is_found_by_name_and_minor_version_however_the_build_spells_it() {
        let of = |name: &str, version: &str| {
            measured(&Identity { name: name.into(), version: version.into(), ..Identity::default() })
        };
        assert_eq!(of("containerd", "1.6.20~ds1"), Some(CONTAINERD_1_6));
        assert_eq!(of("containerd", "v1.7.23-k3s2"), Some(CONTAINERD_1_7));
        assert_eq!(of("containerd", "v2.1.9"), Some(CONTAINERD_2));
        for (name, version) in [("containerd", "2.10.0"), ("containerd", ""), ("cri-o", "1.6.0"), ("docker", "28.1")] {
            assert_eq!(of(name, version), None, "{name} {version}");
        }
    }

    #[test]
    fn a_newer_containerd_costs_what_the_newest_measured_does_and_another_runtime_the_least() {
        let of = |name: &str, version: &str| {
            fallback(&Identity { name: name.into(), version: version.into(), ..Identity::default() })
        };
        assert_eq!([of("containerd", "v2.4.0-beta.1"), of("containerd", "3.0.0")], [CONTAINERD_2; 2]);
        assert_eq!([of("cri-o", "1.36.3"), of("docker", "28.1.0"), of("containerd", "")], [CONTAINERD_1_6; 3]);
    }
}
