use std::path::PathBuf;

use warren_host::files::FileError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Job(#[from] warren_client::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Nodes(#[from] crate::nodes::Error),
    #[error(transparent)]
    Script(#[from] crate::script::Error),
    #[error("{} sets no ClusterName", .0.display())]
    NoClusterName(PathBuf),
    #[error("Slurm has no job {0}")]
    NoJob(u32),
    #[error("{program} failed: {reason}")]
    Slurm { program: &'static str, reason: String },
    /// What the job's owner should know of its teardown.
    #[error("{0}")]
    Remark(String),
    #[error("job {0} has no workflow; somebody may have deleted it")]
    NoWorkflow(u32),
    #[error(
        "the storage service is not answering, so the #DW lines cannot be checked; try again later"
    )]
    Busy,
    #[error("the sweep ran out of time; the next one goes on with it")]
    SweepUnfinished,
    #[error("{0} is not on PATH; run this on Slurm's controller")]
    NoProgram(&'static str),
    #[error("there is no user {0:?}; give Slurm's SlurmUser with --user")]
    NoUser(String),
    #[error("{} is not warren's; move it away, or keep it and use --stock-plugin", .0.display())]
    ForeignPlugin(PathBuf),
    #[error("{} is not warren's; move it away", .0.display())]
    ForeignFile(PathBuf),
    #[error("{} cannot be written in a script; use a path in UTF-8", .0.display())]
    OddPath(PathBuf),
    #[error("the cluster gave no token for Slurm's account: {0}")]
    NoToken(String),
}

impl Error {
    /// This error, unless it is only that somebody else has torn down or deleted the Workflow.
    pub(crate) fn unless_withdrawn(self) -> Result<(), Self> {
        use warren_client::Error::{Gone, Withdrawn};
        let is_withdrawn = matches!(self, Self::NoWorkflow(_) | Self::Job(Gone(_) | Withdrawn));
        if is_withdrawn { Ok(()) } else { Err(self) }
    }
}

impl From<warren_kit::Error> for Error {
    fn from(error: warren_kit::Error) -> Self {
        Self::Job(error.into())
    }
}
