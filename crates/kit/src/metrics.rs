//! This process's figures, for Prometheus.
//!
//! A label's value is one of a few words and never an object's name, so the number of series is bounded.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
pub use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub type Labels = Vec<(&'static str, &'static str)>;
pub type Counters<V = &'static str> = Family<Vec<(&'static str, V)>, Counter>;
pub type Gauges = Family<Labels, Gauge>;
pub type Durations = Family<Labels, Histogram>;

static REGISTRY: LazyLock<Mutex<Registry>> =
    LazyLock::new(|| Mutex::new(Registry::with_prefix("warren")));

type Measure = Box<dyn Fn() + Send>;
static MEASURES: Mutex<BTreeMap<&str, Measure>> = Mutex::new(BTreeMap::new());

/// Has `measure` set its gauges whenever they are asked for. It replaces any other of that name.
pub fn before_each_scrape(name: &'static str, measure: impl Fn() + Send + 'static) {
    MEASURES.lock().insert(name, Box::new(measure));
}

/// Registers a metric, in the initialiser of a static. A counter's name gets `_total` added.
pub fn register<M: Metric + Clone + Default>(name: &str, help: &str) -> M {
    enter(name, help, M::default())
}

/// Histograms in seconds, from a tenth of one to nearly two hours.
pub fn register_durations(name: &str, help: &str) -> Durations {
    let new: fn() -> Histogram = || Histogram::new(exponential_buckets(0.1, 2.0, 17));
    enter(name, help, Family::new_with_constructor(new))
}

fn enter<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

pub(crate) fn text() -> Result<String, std::fmt::Error> {
    let measures = MEASURES.lock();
    measures.values().for_each(|measure| measure());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &REGISTRY.lock()).map(|()| text)
}
