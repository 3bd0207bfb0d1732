//! The registry of Prometheus metrics. Each subsystem declares its own.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};

use prometheus_client::collector::Collector;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge;
use prometheus_client::registry::{Metric, Registry};

pub type Gauge = gauge::Gauge<f64, AtomicU64>;
/// A metric with `N` labels, none of which comes from outside.
pub type By<const N: usize, M> = Family<[(&'static str, &'static str); N], M>;

/// Every name in it begins with `bilgepump_`, but for the standard `process_` ones.
#[derive(Default)]
pub struct Metrics(Registry);

impl Metrics {
    /// A counter's name gets `_total` added.
    pub fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.register(name, help, M::default())
    }

    pub fn register<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(format!("bilgepump_{name}"), help, metric.clone());
        metric
    }

    /// The names that it gives get no prefix.
    pub fn add_collector(&mut self, collector: impl Collector) {
        self.0.register_collector(Box::new(collector));
    }

    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let (_whole, mut text) = (hold_scrapes(), String::new());
        prometheus_client::encoding::prometheus_text::encode(&mut text, &self.0)?;
        Ok(text)
    }
}

/// No scrape is answered while this lives, so none sees a family between its clearing and its refilling.
/// Whoever holds it must do no I/O.
pub fn hold_scrapes() -> MutexGuard<'static, ()> {
    static SCRAPES: Mutex<()> = Mutex::new(());
    SCRAPES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn set_flag(gauge: &Gauge, on: bool) {
    gauge.set(u8::from(on).into());
}

pub fn is_set(flag: &Gauge) -> bool {
    flag.get() != 0.0
}
