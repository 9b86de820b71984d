use crate::macros::words;

words! {
    /// The states of a workflow, in order.
    #[derive(PartialOrd, Ord)]
    pub enum WorkflowState {
        /// Directives are checked and turned into storage requirements.
        Proposal = "Proposal",
        /// File systems are made.
        Setup = "Setup",
        /// Input is staged in.
        DataIn = "DataIn",
        /// Computes mount; the job can then run.
        PreRun = "PreRun",
        /// Computes unmount.
        PostRun = "PostRun",
        /// Results are staged out.
        DataOut = "DataOut",
        /// Everything is released. It can be asked for at any time.
        Teardown = "Teardown",
    }

    /// How the current state is going, over all drivers, from best to worst.
    #[derive(PartialOrd, Ord)]
    pub enum StateStatus {
        /// Every driver has finished.
        Completed = "Completed",
        /// Some driver is still at work.
        DriverWait = "DriverWait",
        /// Some driver has a problem that may pass.
        TransientCondition = "TransientCondition",
        /// Some driver cannot go on.
        Error = "Error",
    }

    /// How one driver is getting on with one directive in one state.
    pub enum DriverStatus {
        /// Not started.
        Pending = "Pending",
        /// Waiting its turn.
        Queued = "Queued",
        /// At work.
        Running = "Running",
        /// Finished.
        Completed = "Completed",
        /// Held up by a problem that may pass.
        TransientCondition = "TransientCondition",
        /// Unable to go on.
        Error = "Error",
        /// Waiting for something else.
        DriverWait = "DriverWait",
    }
}

impl From<DriverStatus> for StateStatus {
    fn from(status: DriverStatus) -> Self {
        use DriverStatus::{DriverWait, Pending, Queued, Running};
        match status {
            DriverStatus::Completed => Self::Completed,
            Pending | Queued | Running | DriverWait => Self::DriverWait,
            DriverStatus::TransientCondition => Self::TransientCondition,
            DriverStatus::Error => Self::Error,
        }
    }
}
