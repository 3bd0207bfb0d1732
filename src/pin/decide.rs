//! What to do about the pin, from what was observed. Pure.

use super::lock::LockHolder;
use super::machine::Machine;
use super::record::{Record, Stored, VERSION};
use super::status::{Cause, Refusal, State};
use crate::model::{CpuSet, Cpus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Changes nothing.
    Observer,
    Command,
    Daemon,
}

pub struct CpuLayout {
    pub target: String,
    /// Every CPU that any of etcd's threads may run on.
    pub actual: CpuSet,
    /// Whether all of its threads have that set.
    pub uniform: bool,
    /// Whether kubelet has granted etcd exclusive CPUs.
    pub has_own_cpus: bool,
    pub machine: Machine,
    /// Kubelet's `reservedSystemCPUs`. Read only for [`Cpus::Reserved`].
    pub reserved: Result<CpuSet, String>,
}

#[derive(Debug, PartialEq)]
pub struct PinDecision {
    pub action: Action,
    /// Whether etcd has to be moved for that.
    pub moves: bool,
    /// The state once that is done.
    pub state: State,
    pub wanted: Option<CpuSet>,
    /// Why `wanted` is not what was asked for.
    pub refusal: Option<Refusal>,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Leave,
    /// Have etcd on the record's `wanted`, and keep the record.
    Pin(Record),
    /// Have etcd on these CPUs, and drop the record.
    Undo(CpuSet),
}

impl PinDecision {
    fn leave(state: State, wanted: Option<CpuSet>) -> Self {
        Self { action: Action::Leave, moves: false, state, wanted, refusal: None }
    }
}

/// With no CPUs asked for: whether there may be a pin to undo or to show. `own` says that this process made it.
pub fn may_have_pin(role: Role, stored: &Stored, holder: &LockHolder, own: bool) -> Result<bool, Refusal> {
    let unknown = |why: &String| Err(Cause::Unknown.because(why.clone()));
    match (role, stored) {
        (Role::Daemon, _) if matches!(holder, LockHolder::Daemon(_)) => Ok(false),
        (Role::Daemon, Stored::Found(record)) => Ok(record.by_daemon && (own || *holder == LockHolder::Nobody)),
        // A daemon that is asked for no pin has nothing to report of a slow disk, or of a newer agent's pin.
        (Role::Daemon, Stored::Unavailable(_)) | (Role::Daemon | Role::Observer, Stored::Missing) => Ok(false),
        (Role::Daemon | Role::Observer, Stored::Garbled(why)) => unknown(&format!("{why}; `pin --undo` frees etcd")),
        (_, Stored::Unavailable(why)) => unknown(why),
        (Role::Command, _) | (Role::Observer, Stored::Found(_)) => Ok(true),
    }
}

/// What to report when no etcd was found. `refusal` is the search's own, if it gave one.
pub fn decide_without_etcd(
    cpus: Option<&Cpus>,
    stored: &Stored,
    refusal: Option<Refusal>,
    sees_host: bool,
) -> (State, Option<Refusal>) {
    if !sees_host {
        let why = "the host's processes cannot be seen from here; run this on the host, or in the pod that \
                   the chart's pin.enabled adds";
        return (State::CannotLook, Some(Cause::Unknown.because(why.to_owned())));
    }
    match (cpus, refusal) {
        // Nothing says that there was a pin, and there is no etcd that we would have pinned.
        (None, _) if *stored == Stored::Missing => (State::Off, None),
        (_, None) => (State::NoEtcd, None),
        (None, refusal) => (State::Off, refusal),
        (Some(_), refusal) => (State::Unpinned, refusal),
    }
}

/// How to bring etcd to `cpus` or, with `None`, back to what it had.
pub fn decide(role: Role, cpus: Option<&Cpus>, stored: &Stored, seen: &CpuLayout) -> Result<PinDecision, Refusal> {
    if seen.has_own_cpus {
        return Ok(PinDecision::leave(State::OwnCpus, None));
    }
    let CpuLayout { machine, actual, .. } = seen;
    let record = match stored {
        Stored::Found(record) if record.target == seen.target => Some(record),
        _ => None,
    };
    let garbled = matches!(stored, Stored::Garbled(_));
    let (wanted, refusal) = match (cpus, record) {
        (Some(cpus), _) => match machine.wanted(cpus, || seen.reserved.clone()) {
            // A daemon has no operator at hand to choose other CPUs, so it at least keeps etcd off the exclusive ones.
            Err(refusal)
                if refusal.cause == Cause::AllExclusive && role == Role::Daemon && !machine.shared().is_empty() =>
            {
                (machine.shared(), Some(refusal))
            }
            wanted => (wanted?, None),
        },
        (None, Some(record)) if role == Role::Observer => (record.wanted.clone(), None),
        (None, Some(record)) => (machine.restored(&record.original), None),
        (None, None) if garbled => (machine.shared(), None),
        (None, None) if role == Role::Command && !machine.shared().less(actual).is_empty() => {
            let why =
                "there is no record of a pin, so these CPUs may be etcd's own choice; `pin --cpus shared` frees it";
            return Err(Cause::Unknown.because(why.to_owned()));
        }
        (None, None) => return Ok(PinDecision::leave(State::Off, None)),
    };

    let narrowed = record.is_some_and(|record| record.wanted == wanted && record.granted == *actual);
    let in_place = seen.uniform && (*actual == wanted || narrowed);
    let (action, state) = match (role, cpus) {
        (Role::Observer, _) => {
            return Ok(PinDecision::leave(if in_place { State::Pinned } else { State::Unpinned }, Some(wanted)));
        }
        (_, None) => (Action::Undo(wanted.clone()), State::Restored),
        (_, Some(_)) => {
            // With the record lost, what etcd has now may be our own pin, which must not pass for the original.
            let first_seen = if garbled || in_place { &machine.online } else { actual };
            let next = Record {
                version: VERSION,
                target: seen.target.clone(),
                original: record.map_or(first_seen, |record| &record.original).clone(),
                wanted: wanted.clone(),
                granted: if in_place { actual } else { &wanted }.clone(),
                // A command that finds the daemon's pin in place leaves it the daemon's.
                by_daemon: role == Role::Daemon || (in_place && record.is_some_and(|record| record.by_daemon)),
            };
            (Action::Pin(next), if refusal.is_none() { State::Pinned } else { State::Unpinned })
        }
    };
    Ok(PinDecision { action, moves: !in_place, state, wanted: Some(wanted), refusal })
}

#[cfg(test)]
mod tests {
    use super::Role::{Command, Daemon, Observer};
    use super::*;

    fn found(original: &str, wanted: &str, granted: &str, by_daemon: bool) -> Stored {
        let [original, wanted, granted] = [original, wanted, granted].map(|cpus| cpus.parse().unwrap());
        Stored::Found(Record { version: VERSION, target: "docker:etcd".into(), original, wanted, granted, by_daemon })
    }

    /// On CPUs 0-7, of which 7 is another pod's.
    fn etcd_on(actual: &str) -> CpuLayout {
        CpuLayout {
            target: "docker:etcd".into(),
            actual: actual.parse().unwrap(),
            uniform: true,
            has_own_cpus: false,
            machine: Machine { online: "0-7".parse().unwrap(), exclusive: "7".parse().unwrap() },
            reserved: Err("none".into()),
        }
    }

    fn outcome(decision: Result<PinDecision, Refusal>) -> String {
        let Ok(PinDecision { action, moves, state, .. }) = decision else {
            return decision.unwrap_err().cause.to_string();
        };
        let verb = if moves { "move to" } else { "stay on" };
        match action {
            Action::Leave => format!("{state}"),
            Action::Undo(cpus) => format!("{state}: {verb} {cpus}"),
            Action::Pin(Record { wanted, original, by_daemon, .. }) => {
                format!("{state}: {verb} {wanted}, was {original}{}", if by_daemon { ", daemon's" } else { "" })
            }
        }
    }

    #[test]
    fn each_observation_has_its_decision() {
        let (missing, garbled) = (&Stored::Missing, &Stored::Garbled(String::new()));
        let (pinned, narrowed) = (&found("2-7", "0", "0", true), &found("0-7", "0-1", "0", false));
        let stray_thread = CpuLayout { uniform: false, ..etcd_on("0") };
        let another = || CpuLayout { target: "service:etcd".into(), ..etcd_on("3") };
        let table = [
            (Command, "0", missing, etcd_on("2-7"), "pinned: move to 0, was 2-7"),
            (Daemon, "0", pinned, etcd_on("0"), "pinned: stay on 0, was 2-7, daemon's"),
            (Daemon, "0", pinned, etcd_on("0-6"), "pinned: move to 0, was 2-7, daemon's"),
            (Daemon, "0", pinned, stray_thread, "pinned: move to 0, was 2-7, daemon's"),
            (Daemon, "0", pinned, another(), "pinned: move to 0, was 3, daemon's"),
            (Daemon, "0-1", narrowed, etcd_on("0"), "pinned: stay on 0-1, was 0-7, daemon's"),
            (Command, "0", pinned, etcd_on("0"), "pinned: stay on 0, was 2-7, daemon's"),
            (Command, "1", pinned, etcd_on("0"), "pinned: move to 1, was 2-7"),
            (Daemon, "0", missing, etcd_on("0"), "pinned: stay on 0, was 0-7, daemon's"),
            (Daemon, "1", garbled, etcd_on("0"), "pinned: move to 1, was 0-7, daemon's"),
            (Daemon, "7", pinned, etcd_on("7"), "unpinned: move to 0-6, was 2-7, daemon's"),
            (Command, "7", missing, etcd_on("0-7"), "all_exclusive"),
            (Daemon, "reserved", missing, etcd_on("0-7"), "no_reserved"),
            (Daemon, "0", pinned, CpuLayout { has_own_cpus: true, ..etcd_on("7") }, "own_cpus"),
            (Observer, "0", missing, etcd_on("0-7"), "unpinned"),
            (Observer, "", pinned, etcd_on("0"), "pinned"),
            (Command, "", pinned, etcd_on("0"), "restored: move to 2-6"),
            (Command, "", garbled, etcd_on("0"), "restored: move to 0-6"),
            (Command, "", missing, etcd_on("0"), "unknown"),
            (Command, "", missing, etcd_on("0-6"), "off"),
            (Daemon, "", pinned, another(), "off"),
        ];
        for (row, (role, cpus, stored, seen, expected)) in table.into_iter().enumerate() {
            assert_eq!(outcome(decide(role, cpus.parse().ok().as_ref(), stored, &seen)), expected, "row {row}");
        }
    }

    #[test]
    fn each_search_that_finds_no_etcd_has_its_state() {
        let (missing, pinned) = (&Stored::Missing, &found("0-7", "0", "0", true));
        let ambiguous = Some(Cause::Ambiguous);
        let table = [
            ("0", missing, None, true, (State::NoEtcd, None)),
            ("0", missing, ambiguous, true, (State::Unpinned, ambiguous)),
            ("0", missing, ambiguous, false, (State::CannotLook, Some(Cause::Unknown))),
            ("", missing, None, false, (State::CannotLook, Some(Cause::Unknown))),
            ("", missing, ambiguous, true, (State::Off, None)),
            ("", pinned, None, true, (State::NoEtcd, None)),
            ("", pinned, ambiguous, true, (State::Off, ambiguous)),
        ];
        for (row, (cpus, stored, cause, sees_host, expected)) in table.into_iter().enumerate() {
            let refusal = cause.map(|cause| cause.because(String::new()));
            let (state, refusal) = decide_without_etcd(cpus.parse().ok().as_ref(), stored, refusal, sees_host);
            assert_eq!((state, refusal.map(|refusal| refusal.cause)), expected, "row {row}");
        }
    }

    #[test]
    fn a_daemon_undoes_only_a_daemon_s_pin_that_nobody_enforces() {
        for (by_daemon, holder, own, undoes) in [
            (true, LockHolder::Nobody, false, true),
            (true, LockHolder::Unknown, true, true),
            (true, LockHolder::Unknown, false, false),
            (true, LockHolder::Daemon(None), true, false),
            (false, LockHolder::Nobody, false, false),
        ] {
            let stored = found("0-7", "0", "0", by_daemon);
            assert_eq!(may_have_pin(Daemon, &stored, &holder, own), Ok(undoes), "{by_daemon} {holder:?} {own}");
        }
    }
}
