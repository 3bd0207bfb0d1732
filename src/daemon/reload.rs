//! Follows the config files. The last good settings hold when those go bad, and settings that remove
//! more count only once they have stood for `gc.settle_time`: a file that is being saved may be valid
//! and yet lack its keep rules.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::metrics::counter::Counter;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tracing::{error, info, warn};

use crate::config::{Config, Layers, Pause, Problems, Seen, Sources, cautious, removes_more};
use crate::errors::{Cause, Errors};
use crate::logging::Reminder;
use crate::metrics::{Gauge, Metrics, set_flag};

/// Polling sees a ConfigMap's swapped link, an editor's rename and a folder that did not exist alike.
const POLL: Duration = Duration::from_secs(1);

/// The last good settings.
pub type Settings = watch::Receiver<Arc<Config>>;

pub struct Reloader {
    seen: Seen,
    state: State,
    /// The layers that were last taken up whole. Commands on the host get the cluster's from these.
    settled: Layers,
    settings: watch::Sender<Arc<Config>>,
    hangup: Signal,
    pub valid: Gauge,
    reloads: Counter,
    errors: Errors,
    unshared: Reminder,
}

/// What has come of the layers that were last seen.
enum State {
    Untried,
    /// They give these settings, which remove more than those in force.
    Settling(Box<Good>),
    /// They were taken up, or refused.
    Done,
}

/// Valid settings, and the layers that give them.
struct Good {
    layers: Layers,
    config: Config,
}

impl Reloader {
    /// Bad settings of the node's own are an error. A bad cluster layer is not, or one edit would stop
    /// every agent that restarts.
    pub fn start(sources: &Sources, metrics: &mut Metrics, errors: Errors) -> Result<(Self, Settings)> {
        let seen = Seen::now(sources);
        let Good { layers: settled, config } = Good::last_in_force(&seen.layers)?;
        let config = match sources.unsettled(&config) {
            Some(pause) => config.paused(pause),
            None => config,
        };
        let mut reloader = Self {
            seen,
            state: State::Untried,
            settled,
            settings: watch::Sender::new(Arc::new(config)),
            hangup: signal(SignalKind::hangup())?,
            valid: metrics.add("config_valid", "0 while the config files are bad and the last good settings hold"),
            reloads: metrics.add("config_reloads", "Times that the config files were read again and found good"),
            errors,
            unshared: Reminder::default(),
        };
        reloader.advance();
        let settings = reloader.settings.subscribe();
        Ok((reloader, settings))
    }

    pub async fn run(&mut self) -> Infallible {
        loop {
            let asked = tokio::time::timeout(POLL, self.hangup.recv()).await.is_ok();
            let changed = self.seen.look_again();
            if changed || asked {
                self.state = State::Untried;
            }
            // Most saves are over by the next look.
            if (asked || !changed) && self.advance() {
                self.reloads.inc();
            }
            self.share();
        }
    }

    /// Returns whether the files' settings have just been taken up whole.
    fn advance(&mut self) -> bool {
        let in_force = self.settings.borrow().clone();
        let has_stood = self.seen.has_stood(in_force.gc.settle_time);
        let next = match std::mem::replace(&mut self.state, State::Done) {
            State::Done => return false,
            State::Settling(next) => next,
            State::Untried => {
                let Some(next) = self.load() else { return false };
                match self.meanwhile(&in_force, &next).filter(|_| !has_stood) {
                    Some(meanwhile) => self.hold(meanwhile),
                    None => return self.take_up(next),
                }
                Box::new(next)
            }
        };
        if has_stood {
            return self.take_up(*next);
        }
        self.state = State::Settling(next);
        false
    }

    /// While only the cluster's layer is bad, the node's own files still count, on top of the last good one.
    fn load(&self) -> Option<Good> {
        let layers = &self.seen.layers;
        let good = Good::load(layers.clone()).inspect_err(|problems| self.refuse(problems));
        set_flag(&self.valid, good.is_ok());
        self.errors.record(Cause::Config, "take up its settings", good.as_ref().err().map(|it| it.0.join("; ")));
        good.ok().or_else(|| Good::load(layers.with_cluster_of(&self.settled)?).ok())
    }

    /// What is to hold while `next` settles, if it has to.
    fn meanwhile(&self, in_force: &Config, next: &Good) -> Option<Config> {
        let meanwhile = cautious(in_force, &next.config);
        if next.layers.has_lost_a_file_of(&self.settled) {
            // Many editors begin a save so, and it is no reason to let go of etcd or of the port.
            return Some(Config { gc: meanwhile.gc, pause: meanwhile.pause, ..in_force.clone() });
        }
        let copies = self.settled.cluster_alone().zip(next.layers.cluster_alone());
        (meanwhile != next.config || copies.is_some_and(|(old, new)| removes_more(&old, &new))).then_some(meanwhile)
    }

    fn hold(&self, meanwhile: Config) {
        let wait = meanwhile.gc.settle_time;
        info!("the settings may remove more than before, so they must first stand for {wait:?}");
        self.settings.send_replace(Arc::new(meanwhile));
    }

    /// Returns whether these are the files as they were seen.
    fn take_up(&mut self, Good { layers, config }: Good) -> bool {
        info!(files = layers.paths().join(", "), "settings loaded");
        config.warnings().for_each(|warning| warn!("{warning}"));
        self.settings.send_replace(Arc::new(config));
        self.settled = layers;
        self.settled == self.seen.layers
    }

    fn refuse(&self, problems: &Problems) {
        let outcome = match self.settings.borrow().pause {
            Some(Pause::BadClusterLayer) => "nothing is removed until it is mended",
            _ => "the last good settings hold",
        };
        problems.0.iter().for_each(|problem| error!(problem, "bad config; {outcome}"));
    }

    /// At every look, since `state_dir` may have been emptied.
    pub fn share(&mut self) {
        let state_dir = self.settings.borrow().state_dir.clone();
        let error = self.settled.share(&state_dir).err();
        self.errors.remember(Cause::StateDir, "store its copy of the cluster's settings", error.as_ref());
        if let Some(error) = self.unshared.due(error) {
            warn!(%error, "commands on the host will not see the cluster's settings; will keep trying");
            self.errors.count(Cause::StateDir, 1);
        }
    }
}

impl Good {
    fn load(layers: Layers) -> Result<Self, Problems> {
        Ok(Self { config: layers.load()?.config, layers })
    }

    /// The best guess at what held before this daemon began.
    fn last_in_force(layers: &Layers) -> Result<Self, Problems> {
        let with_copy = layers.with_stored_copy().and_then(|layers| Self::load(layers).ok());
        with_copy.map_or_else(|| Self::load(layers.clone()), Ok).or_else(|problems| {
            Ok(Self { layers: layers.without_cluster(), config: layers.despite_bad_cluster_layer().ok_or(problems)? })
        })
    }
}
