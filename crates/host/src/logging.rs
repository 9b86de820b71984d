//! The log of a long-running process, on stderr.

use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, ParseError, Targets};
use tracing_subscriber::prelude::*;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
#[error("WARREN_LOG should be a level such as debug: {0}")]
pub struct BadFilter(#[from] ParseError);

/// With `as_json`, each line is an object with `timestamp`, `level` and `message`.
pub fn start(as_json: bool) -> Result<(), BadFilter> {
    let filter = std::env::var("WARREN_LOG").ok().map(|filter| filter.parse::<Targets>());
    let filter = filter.transpose()?.unwrap_or_else(|| {
        // kube_client's failures reach whoever made the request, who says more.
        Targets::new().with_default(Level::INFO).with_target("kube_client", LevelFilter::OFF)
    });
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let log = if as_json { log.json().flatten_event(true).boxed() } else { log.boxed() };
    tracing_subscriber::registry().with(log).with(filter).init();
    IS_JSON.store(as_json, Ordering::Relaxed);
    Ok(())
}

/// Whether the log is JSON, which a child that writes to the same log has to know.
pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}
