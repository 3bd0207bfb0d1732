//! Works out the set that etcd should have. Pure.

use super::status::{Cause, Refusal};
use crate::model::{CpuSet, Cpus};

pub struct Machine {
    pub online: CpuSet,
    /// Granted to pods other than etcd.
    pub exclusive: CpuSet,
}

impl Machine {
    pub fn shared(&self) -> CpuSet {
        self.online.less(&self.exclusive)
    }

    /// `reserved` is asked only if it is needed.
    pub fn wanted(&self, cpus: &Cpus, reserved: impl FnOnce() -> Result<CpuSet, String>) -> Result<CpuSet, Refusal> {
        let asked = match cpus {
            Cpus::List(list) => list.clone(),
            Cpus::Reserved => reserved().map_err(|why| Cause::NoReserved.because(why))?,
            Cpus::Shared => self.online.clone(),
        };
        let offline = asked.less(&self.online);
        if !offline.is_empty() {
            return Err(Cause::Offline.because(format!("CPU {offline} is not online; this node has {}", self.online)));
        }
        let why = || format!("kubelet has granted all of CPU {asked} to other pods; choose others, or \"reserved\"");
        Some(asked.less(&self.exclusive))
            .filter(|left| !left.is_empty())
            .ok_or_else(|| Cause::AllExclusive.because(why()))
    }

    /// What undoing the pin gives back. An empty set would change nothing, so it is never that.
    pub fn restored(&self, original: &CpuSet) -> CpuSet {
        Some(original.shared_with(&self.shared())).filter(|left| !left.is_empty()).unwrap_or_else(|| self.shared())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exclusive_cpus_are_taken_out_of_any_set() {
        let machine = Machine { online: "0-7".parse().unwrap(), exclusive: "2-3".parse().unwrap() };
        let wanted = |cpus: &str| {
            let wanted = machine.wanted(&cpus.parse().unwrap(), || "0,3".parse());
            wanted.map(String::from).map_err(|refusal| refusal.cause)
        };
        assert_eq!(wanted("0-4"), Ok("0-1,4".into()));
        assert_eq!(wanted("reserved"), Ok("0".into()));
        assert_eq!(wanted("Shared"), Ok("0-1,4-7".into()));
        assert_eq!(wanted("2"), Err(Cause::AllExclusive));
        assert_eq!(wanted("7-8"), Err(Cause::Offline));
        let restored = |original: &str| machine.restored(&original.parse().unwrap()).to_string();
        assert_eq!([restored("1-9"), restored("2")], ["1,4-7", "0-1,4-7"]);
    }
}
