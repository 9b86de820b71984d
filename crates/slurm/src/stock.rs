//! What the stock DWS plugin leaves undone: naming the job's nodes, passing on its variables, and
//! telling how it ended.

use warren_api::dws::WorkflowState;
use warren_client::Job;
use warren_kit::Key;

use crate::ending::failure_of;
use crate::{Result, controller, dependents};

/// Runs as PrologSlurmctld, which Slurm starts beside the plugin's `pre_run`.
pub async fn prolog(id: u32) -> Result<()> {
    let Some(job) = job(id).await? else { return Ok(()) };
    job.run_on(&controller::nodes(id).await?).await?;
    let workflow = job.await_reached(WorkflowState::PreRun).await?;
    // A prolog cannot set variables, and a compute has no credentials to ask the cluster with.
    let variables = workflow.status.iter().flat_map(|status| &status.env);
    let words = variables.map(|(name, value)| format!("{name}={value}"));
    // Spaces separate them. None of warren's own holds one.
    let words = Vec::from_iter(words.filter(|word| !word.contains(char::is_whitespace)));
    controller::comment(id, &words.join(" ")).await
}

/// Runs as EpilogSlurmctld, which Slurm starts beside the plugin's `post_run`.
pub async fn stock_epilog(id: u32) -> Result<()> {
    let Some(job) = job(id).await? else { return Ok(()) };
    let (directives, state) = (job.directives()?, job.workflow()?.spec.desired_state);
    if !(directives.has_copy_out() || job.is_destructive()?) || state < WorkflowState::PreRun {
        return Ok(());
    }
    let failure = failure_of(id, None).await;
    if let Some(failure) = failure.filter(|_| directives.submission.saves.is_none()) {
        job.mark_failed(failure).await?;
    }
    if !job.await_stage_out().await && failure.is_none() {
        dependents::hold(id).await?;
    }
    Ok(())
}

async fn job(id: u32) -> Result<Option<Job>> {
    // Other jobs must start and end whether or not the cluster answers.
    if controller::field(id, "BurstBuffer").await?.is_none_or(|lines| lines.is_empty()) {
        return Ok(None);
    }
    let client = warren_kit::connect(None).await?;
    let key = Key::new(client.default_namespace(), format!("bb{id}"));
    Ok(Some(Job::follow(client, key).await?).filter(|job| job.workflow().is_ok()))
}
