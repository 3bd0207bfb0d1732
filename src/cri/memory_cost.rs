//! What a dead record costs each runtime in its own anonymous memory. benches/README.md has the measurements.

use super::runtime::{Identity, Runtime};
use crate::model::MemoryCost;

const CONTAINERD_1_6: MemoryCost = MemoryCost { container: 35_000, sandbox: 20_000, per_listed_byte: 7 };
const CONTAINERD_1_7: MemoryCost = MemoryCost { container: 30_000, sandbox: 35_000, per_listed_byte: 7 };
const CONTAINERD_2_1: MemoryCost = MemoryCost { container: 25_000, sandbox: 45_000, per_listed_byte: 15 };
const CONTAINERD_2_3: MemoryCost = MemoryCost { container: 45_000, sandbox: 45_000, per_listed_byte: 11 };
/// With the files that it keeps on tmpfs in `/run`.
const CRI_O: MemoryCost = MemoryCost { container: 100_000, sandbox: 100_000, per_listed_byte: 17 };

impl Runtime {
    pub fn memory_cost(&self) -> MemoryCost {
        cost(self.identity())
    }

    pub fn memory_cost_is_measured(&self) -> bool {
        measured(self.identity()).is_some()
    }
}

fn cost(runtime: &Identity) -> MemoryCost {
    measured(runtime).unwrap_or_else(|| fallback(runtime))
}

fn measured(runtime: &Identity) -> Option<MemoryCost> {
    match release(runtime)? {
        ("containerd", 1, 6) => Some(CONTAINERD_1_6),
        ("containerd", 1, 7) => Some(CONTAINERD_1_7),
        ("containerd", 2, 1) => Some(CONTAINERD_2_1),
        ("containerd", 2, 3) => Some(CONTAINERD_2_3),
        ("cri-o", 1, 34 | 36) => Some(CRI_O),
        _ => None,
    }
}

fn fallback(runtime: &Identity) -> MemoryCost {
    match release(runtime) {
        _ if runtime.is_cri_o() => CRI_O,
        Some(("containerd", 2, ..3)) => CONTAINERD_2_1,
        Some(("containerd", 2.., _)) => CONTAINERD_2_3,
        // With no near relative to go by, a guess should take the least from tenants.
        _ => CONTAINERD_1_6,
    }
}

fn release(runtime: &Identity) -> Option<(&str, u32, u32)> {
    let mut numbers = runtime.version.trim_start_matches('v').split('.').map(|number| number.parse().ok());
    Some((&runtime.name, numbers.next()??, numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(name: &str, version: &str) -> Identity {
        Identity { name: name.into(), version: version.into(), ..Identity::default() }
    }

    #[test]
    fn a_cost_is_found_by_name_and_minor_version_however_the_build_spells_it() {
        let of = |name, version| measured(&identity(name, version));
        assert_eq!(of("containerd", "1.6.20~ds1"), Some(CONTAINERD_1_6));
        assert_eq!(of("containerd", "v1.7.23-k3s2"), Some(CONTAINERD_1_7));
        assert_eq!(of("containerd", "v2.1.9"), Some(CONTAINERD_2_1));
        for (name, version) in [("containerd", "2.10.0"), ("containerd", ""), ("cri-o", "1.6.0"), ("docker", "28.1")] {
            assert_eq!(of(name, version), None, "{name} {version}");
        }
    }

    #[test]
    fn a_newer_containerd_costs_what_the_newest_measured_does_and_an_unknown_runtime_the_least() {
        let of = |name, version| cost(&identity(name, version));
        assert_eq!([of("containerd", "v2.4.0-beta.1"), of("containerd", "3.0.0")], [CONTAINERD_2_3; 2]);
        assert_eq!([of("docker", "28.1.0"), of("containerd", "")], [CONTAINERD_1_6; 2]);
    }

    #[test]
    fn the_estimate_for_a_pod_is_within_a_factor_of_one_and_a_half_of_each_measurement() {
        // A pod's containers, its bytes of annotations, and the kilobytes that it was seen to cost.
        type Seen = (u64, u64, u64);
        let measurements: [(_, _, &[Seen]); 6] = [
            ("containerd", "1.6.20", &[(3, 0, 139), (0, 0, 22), (3, 250_000, 1879)]),
            ("containerd", "1.7.24", &[(3, 0, 138), (0, 0, 41), (3, 250_000, 1833)]),
            // The last is from 2,000 pods beside a real kubelet.
            ("containerd", "2.1.9", &[(3, 0, 178), (0, 0, 51), (3, 250_000, 3945), (3, 0, 139)]),
            ("containerd", "2.3.4", &[(3, 0, 242), (0, 0, 50), (3, 250_000, 3024)]),
            ("cri-o", "1.36.3", &[(3, 0, 390), (0, 0, 111), (3, 250_000, 4912)]),
            // The last two are the growth over 100 pods, with their files in /run.
            (
                "cri-o",
                "1.34.11",
                &[(3, 0, 412), (0, 0, 136), (3, 250_000, 5090), (1, 250_000, 3680), (4, 250_000, 5280)],
            ),
        ];
        for (name, version, pods) in measurements {
            let MemoryCost { container, sandbox, per_listed_byte } = cost(&identity(name, version));
            for &(containers, annotations, kilobytes) in pods {
                let listed = containers * 694 + 333 + annotations;
                let estimate = containers * container + sandbox + listed * per_listed_byte;
                let ratio = estimate as f64 / (kilobytes * 1000) as f64;
                assert!(ratio.max(ratio.recip()) <= 1.5, "{name} {version}: {estimate} bytes for {kilobytes} KB");
            }
        }
    }
}
