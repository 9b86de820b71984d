//! Validating a job at `sbatch`, by a trial Workflow.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::timeout;
use warren_api::dws::WorkflowState;
use warren_client::{Job, Share};
use warren_directive::submission::Submission;
use warren_host::identity::Identity;
use warren_kit::time;

use crate::hooks::Hooks;
use crate::nodes::{self, NodeRequest};
use crate::{Error, Result, SubmitOptions, controller, flash, script};

/// All of slurmctld waits during a trial, and sbatch gives up after ten seconds.
const DEADLINE: Duration = Duration::from_secs(6);
/// Stands for the job's id, which it does not have yet.
pub(crate) const TRIAL: &str = "trial";

pub enum Verdict {
    NoStorage,
    /// The job may be queued, provided that it is kept off these nodes and its script gets this line.
    Accepted {
        excluded: Vec<String>,
        stamp: String,
        /// The generic resource that it has to ask for, if any.
        flash: Option<String>,
    },
}

/// Takes a workflow through Proposal and deletes it, so that the verdict is the cluster's own.
pub async fn validate(
    file: &Path,
    owner: Identity,
    options: SubmitOptions,
    nodes: NodeRequest,
) -> Result<Verdict> {
    let (now, directives) = (time::now(), script::submitted(&script::load(file)?)?);
    if directives.is_empty() && (!options.is_for_every_job || options.component > 0) {
        return Ok(Verdict::NoStorage);
    } else if options.component > 0 {
        return Err(script::Error::LaterComponent.into());
    }
    let submission = Submission { time: Some(now), ..options.for_trial(owner.user) };
    let validated = async {
        let hooks = Hooks::connect().await?;
        // Slurm validates one job at a time, so any other trial was cut short.
        for workflow in hooks.find(TRIAL).await? {
            hooks.workflows.delete(&workflow).await?;
        }
        let job = hooks.submit(TRIAL, owner, &directives, &submission).await?;
        let findings = try_out(&hooks, &job, &directives).await;
        let state = job.workflow()?.status.as_ref().and_then(|status| status.warren.clone());
        let bytes = state
            .map(|it| it.bytes_per_compute)
            .filter(|it| *it > 0 && hooks.settings.counts_flash);
        // The trial has to be gone, or the job's own `create_persistent` would find its name taken.
        job.delete_and_wait().await?;
        findings.map(|findings| (findings, bytes))
    };
    let ((shares, time), bytes) = match timeout(DEADLINE, validated).await {
        Ok(Err(Error::Job(error))) if error.is_outage() => return Err(Error::Busy),
        Ok(validated) => validated?,
        Err(_) => return Err(Error::Busy),
    };
    let stamp = options.stamp_line(time);
    let flash = match bytes {
        Some(bytes) => Some(flash::request(bytes).await),
        None => None,
    };
    let Some(shares) = shares else {
        return Ok(Verdict::Accepted { excluded: Vec::new(), stamp, flash });
    };
    let request = NodeRequest {
        among: controller::expand(&nodes.among).await?,
        required: controller::expand(&nodes.required).await?,
        excluded: controller::expand(&nodes.excluded).await?,
        fewest: nodes.fewest,
        most: nodes.most,
    };
    Ok(Verdict::Accepted { excluded: nodes::to_exclude(&request, &shares)?, stamp, flash })
}

/// Returns where the job's persistent storage is, and when the job counts as submitted. The operator
/// moves that back if another job is now copying to one of its destinations.
async fn try_out(
    hooks: &Hooks,
    job: &Job,
    directives: &[String],
) -> Result<(Option<Vec<Share>>, Option<MicroTime>)> {
    job.reach(WorkflowState::Proposal, |_| {}).await?;
    let shares =
        warren_client::shares(hooks.client.clone(), &job.key().namespace, directives).await?;
    Ok((shares, job.directives()?.submission.time))
}
