//! Each reason, in words that can be passed on to the pod's owner.

use crate::gc::policy::Reason;
use crate::model::Keep;

pub fn of_keeping(why: Keep) -> &'static str {
    match why {
        Keep::Running => "a container of it is running",
        Keep::UnknownState => "the runtime cannot tell whether a container of it runs",
        Keep::Static => "it is a static pod, which kubelet would run again",
        Keep::NotFinished => "it is starting or restarting, or kubelet has not seen it end",
        Keep::ExitUnreported => "its phase is final, but kubelet has not reported how each container ended",
        Keep::SandboxReady => "kubelet has yet to stop its sandbox",
        Keep::NoProof => "the API server could not be asked whether it has finished",
        Keep::UnknownOrigin => "nothing shows that it came from the API server",
        Keep::UnconfirmedDeletion => "the API server does not show it, but no list has confirmed that it was deleted",
        Keep::Rebooted => "a reboot may have ended it, so kubelet may run it again",
        Keep::Incomplete => "not all of its records could be listed",
        Keep::LogLoss => "Docker would delete its logs with it",
        Keep::Rule => "a keep rule covers it",
        Keep::Retention => "it has finished, and is within its retention",
        Keep::Newest => "it is among its namespace's ten newest finished pods on this node",
        Keep::MinAge => "a budget needs its room, but it ended too recently",
        Keep::BackingOff => "its last removal failed",
    }
}

pub fn of_removal(why: Reason) -> &'static str {
    match why {
        Reason::Deleted => "the pod was deleted from the API",
        Reason::Retention => "its retention had ended",
        Reason::Superseded => "a newer attempt had replaced these records",
        Reason::Pressure => "a list of the runtime's was too near kubelet's cap of 16 MiB",
        Reason::Count => "the node held more finished pods than gc.max_finished_pods",
        Reason::Memory => "finished pods cost the runtime more memory than gc.max_memory",
        Reason::Resumed => "an earlier sweep had removed a part of it",
        Reason::GivenUp => {
            "the node was over the cap, and a person gave the pod up before kubelet had finished with it"
        }
    }
}
