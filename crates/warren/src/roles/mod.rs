//! `warren operator` and `warren agent`, and the life of a process that they have in common.

pub mod agent;
mod families;
pub mod operator;
mod renewal;

use anyhow::{Context, Result};
use warren_host::logging;
use warren_host::signals::Signals;
use warren_kit::probes::Probes;

use crate::arguments::roles::{Common, LogFormat};

struct Lifecycle {
    role: &'static str,
    probes: Probes,
}

impl Lifecycle {
    async fn begin(role: &'static str, arguments: &Common) -> Result<(Self, Signals)> {
        logging::start(arguments.log_format == LogFormat::Json)?;
        let (probes, signals) = (Probes::default(), Signals::listen()?);
        if let Some(address) = arguments.metrics_address {
            let served = probes.serve(address).await;
            let address = served.with_context(|| format!("cannot serve metrics on {address}"))?;
            tracing::info!("serving metrics on {address}");
        }
        Ok((Self { role, probes }, signals))
    }

    fn set_ready(&self) {
        self.probes.set_ready(true);
        tracing::info!("warren {} is running as the {}", env!("CARGO_PKG_VERSION"), self.role);
    }

    /// Does `work`, and then waits for a signal. One that comes sooner cuts it short.
    async fn run_until_signal(
        &self,
        signals: &mut Signals,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let for_ever = async {
            work.await?;
            std::future::pending().await
        };
        tokio::select! {
            failure = for_ever => failure,
            signal = signals.next() => {
                tracing::info!("stopping on signal {}", signal.as_raw());
                self.probes.set_ready(false);
                Ok(())
            }
        }
    }
}

/// Any step can be the last, so a second signal need not wait for `drain`.
async fn end(mut signals: Signals, drain: impl Future<Output = ()>) {
    tokio::select! {
        () = drain => {}
        _ = signals.next_deliberate() => std::process::exit(0),
    }
}
