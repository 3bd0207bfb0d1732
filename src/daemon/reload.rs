//! Follows the config files, and keeps the last good settings when they go bad.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::metrics::counter::Counter;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::Settings;
use crate::config::{Config, Layers, Sources};
use crate::telemetry::{Cause, Errors, Gauge, Metrics, set_flag};

/// Polling sees a ConfigMap's swapped link, an editor's rename and a folder that did not exist alike.
const POLL: Duration = Duration::from_secs(1);

pub struct Reloader {
    sources: Sources,
    /// What was last tried, whether it was good or not.
    tried: Layers,
    /// Good layers that commands on the host cannot see yet.
    unshared: Option<Layers>,
    settings: watch::Sender<Arc<Config>>,
    hangup: Signal,
    valid: Gauge,
    reloads: Counter,
    errors: Errors,
}

impl Reloader {
    /// At the start there are no good settings to fall back on, so bad ones are an error.
    pub fn start(sources: Sources, metrics: &mut Metrics, errors: Errors) -> Result<(Self, Settings)> {
        let tried = sources.read();
        let (settings, receiver) = watch::channel(Arc::new(tried.load()?.config));
        let mut reloader = Self {
            sources,
            tried,
            unshared: None,
            settings,
            hangup: signal(SignalKind::hangup())?,
            valid: metrics.add("config_valid", "0 while the config files are bad and the last good settings hold"),
            reloads: metrics.add("config_reloads", "Times that the config files were read again and found good"),
            errors,
        };
        reloader.adopted();
        Ok((reloader, receiver))
    }

    pub async fn run(&mut self) -> Infallible {
        let mut last = self.tried.clone();
        loop {
            let asked = tokio::time::timeout(POLL, self.hangup.recv()).await.is_ok();
            let layers = self.sources.read();
            // A file that is being written may be valid and lack its keep rules, so wait until it rests.
            if asked || (layers == last && layers != self.tried) {
                self.reload(layers.clone());
            }
            last = layers;
            self.unshared.take_if(|good| good.share(&self.settings.borrow().state_dir).is_ok());
        }
    }

    fn reload(&mut self, layers: Layers) {
        self.tried = layers;
        match self.tried.load() {
            Ok(loaded) => {
                self.settings.send_replace(Arc::new(loaded.config));
                self.reloads.inc();
                self.adopted();
            }
            Err(problems) => {
                problems.0.iter().for_each(|problem| error!(problem, "bad config; the last good settings hold"));
                set_flag(&self.valid, false);
                self.errors.add(Cause::Config, 1);
            }
        }
    }

    fn adopted(&mut self) {
        let config = self.settings.borrow();
        set_flag(&self.valid, true);
        info!(files = self.tried.paths().join(", "), "settings loaded");
        config.warnings().for_each(|warning| warn!("{warning}"));
        self.unshared = None;
        if let Err(error) = self.tried.share(&config.state_dir) {
            warn!(%error, "commands on the host will not see the cluster's settings; will keep trying");
            self.unshared = Some(self.tried.clone());
            self.errors.add(Cause::State, 1);
        }
    }
}
