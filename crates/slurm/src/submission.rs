//! Judging a job at `sbatch`.

use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;
use warren_api::dws::WorkflowState;
use warren_storage::client::{self, Job, Share};
use warren_storage::identity::Identity;

use crate::hooks::{Hooks, directives_in};
use crate::nodes::{self, NodeRequest};
use crate::{Error, Result, controller};

/// All of slurmctld waits meanwhile, and sbatch gives up after ten seconds.
const DEADLINE: Duration = Duration::from_secs(6);
/// In place of an id, which the job does not have yet.
const TRIAL: &str = "trial";

pub enum Verdict {
    NoStorage,
    /// The job may be queued, provided that it is kept off these nodes.
    Accepted {
        excluded: Vec<String>,
    },
}

/// Takes a workflow through Proposal and deletes it, so that the verdict is the cluster's own.
pub async fn judge(script: &Path, owner: Identity, nodes: NodeRequest) -> Result<Verdict> {
    let directives = directives_in(script)?;
    if directives.is_empty() {
        return Ok(Verdict::NoStorage);
    }
    let judged = async {
        let hooks = Hooks::connect().await?;
        // Slurm judges one job at a time, so any other trial was cut short.
        hooks.remove_all(TRIAL).await?;
        let job = hooks.submit(TRIAL, owner, directives.clone()).await?;
        let shares = try_out(&hooks, &job, &directives).await;
        // Or the job's own `create_persistent` would find its name taken.
        job.delete().await?;
        job.gone().await?;
        shares
    };
    let shares = match timeout(DEADLINE, judged).await {
        Ok(Err(Error::Job(error))) if error.is_outage() => return Err(Error::Busy),
        Ok(judged) => judged?,
        Err(_) => return Err(Error::Busy),
    };
    let Some(shares) = shares else { return Ok(Verdict::Accepted { excluded: Vec::new() }) };
    let request = NodeRequest {
        among: controller::expand(&nodes.among).await?,
        required: controller::expand(&nodes.required).await?,
        excluded: controller::expand(&nodes.excluded).await?,
        fewest: nodes.fewest,
        most: nodes.most,
    };
    Ok(Verdict::Accepted { excluded: nodes::to_exclude(&request, &shares)? })
}

async fn try_out(hooks: &Hooks, job: &Job, directives: &[String]) -> Result<Option<Vec<Share>>> {
    job.reach(WorkflowState::Proposal, |_| {}).await?;
    Ok(client::shares(hooks.client.clone(), &job.key().namespace, directives).await?)
}
