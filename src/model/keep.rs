//! Why a pod stays. The names are stable: they appear in JSON and metrics.

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Keep {
    Running,
    UnknownState,
    Static,
    NotFinished,
    ExitUnreported,
    SandboxReady,
    NoProof,
    UnknownOrigin,
    UnconfirmedDeletion,
    Rebooted,
    Incomplete,
    LogLoss,
    #[serde(rename = "keep_rule")]
    #[strum(serialize = "keep_rule")]
    Rule,
    Retention,
    Newest,
    MinAge,
    BackingOff,
}

impl Keep {
    /// The same as [`Self::advice`], for a node whose kubelet cannot list. It ends no pod, and brings the agent no new
    /// settings.
    pub fn advice_over_the_cap(self) -> &'static str {
        match self {
            Self::Running | Self::NotFinished | Self::ExitUnreported | Self::SandboxReady => {
                "kubelet cannot finish with it now; give such pods up with --give-up"
            }
            Self::Static => {
                "it is a static pod; on the node, stop kubelet, take its manifest away, run `crictl rmp --force` on its \
                 sandbox, and start kubelet"
            }
            Self::Rule => "it has finished, but a keep rule covers it; `kubectl delete` the pod, and run this again",
            Self::Retention | Self::Newest | Self::MinAge => "it goes as soon as that gets the node under the cap",
            Self::BackingOff => "its removal has failed; mend what its error names, and run this again",
            _ => self.advice(),
        }
    }

    /// What it means, and what would free such a pod.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Running => "a container is running; let it finish or move it, and give such pods smaller annotations",
            Self::UnknownState => "the runtime cannot tell whether a container runs; `bilgepump doctor` has the remedy",
            Self::Static => "a static pod would run again; remove its manifest",
            Self::NotFinished => {
                "it is starting, or kubelet has not seen it end and would run it again; wait for kubelet"
            }
            Self::ExitUnreported => "its phase is final, but kubelet has not reported how it ended; wait for kubelet",
            Self::SandboxReady => "kubelet has yet to stop its sandbox, and may run it again; wait for kubelet",
            Self::NoProof => "the API server has not vouched for it; check --kubeconfig and --node-name",
            Self::UnknownOrigin => {
                "nothing shows that it came from the API; on the node, run `crictl rmp` on its sandbox"
            }
            Self::UnconfirmedDeletion => "it is not in the API, but no list has confirmed that; check --node-name",
            Self::Rebooted => "a reboot may have ended it, so it may be live; add --set gc.proof=api",
            Self::Incomplete => "not all of its records could be listed; sweep again once the lists have shrunk",
            Self::LogLoss => {
                "Docker would delete its logs; allow that with gc.allow_log_loss=true, in the settings or by --set"
            }
            Self::Rule => "it has finished, but a keep rule covers it; delete the pod, or narrow the rule",
            Self::Retention => "it is within its retention; wait, or shorten gc.retention",
            Self::Newest => "it is among its namespace's ten newest; set gc.retention to a duration",
            Self::MinAge => "it ended too recently; wait, or shorten gc.min_age",
            Self::BackingOff => "its last removal failed; see the error for it",
        }
    }
}
