use std::time::Duration;

use warren_api::dws::WorkflowState;
use warren_kit::Key;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("{state} failed: {message}{}", .directive.as_ref().map_or_else(String::new, |line| format!("\n  in {line}")))]
    Failed { state: WorkflowState, message: String, directive: Option<String> },
    #[error("the cluster has not answered for {} s; is it running, with warren's operator in it?", .0.as_secs())]
    Unresponsive(Duration),
    #[error("warren's operator is not running: {0}")]
    NoOperator(String),
    #[error(
        "warren's operator is older than this program, and would not keep the job's results; upgrade the cluster first, which for a local one is `warren up`"
    )]
    OlderOperator,
    #[error("there is no workflow {0}")]
    Gone(Key),
    #[error("somebody else has deleted the workflow or torn it down")]
    Withdrawn,
    #[error(transparent)]
    Api(#[from] warren_kit::Error),
}

impl Error {
    /// Whether the cluster is away, so that the same step may work later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unresponsive(_))
            || matches!(self, Self::Api(error) if error.is_outage())
    }
}
