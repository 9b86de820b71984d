//! What the stock DWS plugin leaves undone: naming the job's nodes, and passing on its variables.

use std::collections::BTreeMap;

use warren_api::dws::WorkflowState;
use warren_kit::Key;
use warren_storage::client::Job;

use crate::{Result, comment, controller};

/// Runs as PrologSlurmctld, which Slurm starts beside the plugin's `pre_run`.
pub async fn prolog(id: u32) -> Result<()> {
    // Other jobs must start whether or not the cluster answers.
    if controller::field(id, "BurstBuffer").await?.is_none_or(|lines| lines.is_empty()) {
        return Ok(());
    }
    let client = warren_kit::connect(None).await?;
    let key = Key::new(client.default_namespace(), format!("bb{id}"));
    let job = Job::follow(client, key).await?;
    if job.workflow().is_err() {
        return Ok(());
    }
    job.run_on(&controller::nodes(id).await?).await?;
    let workflow = job.witness(WorkflowState::PreRun).await?;
    // A prolog cannot set variables, and a compute has no credentials to ask the cluster with.
    comment::set(id, &words(&workflow.status.clone().unwrap_or_default().env)).await
}

/// The variables that can be told apart by spaces. All of warren's own can.
fn words(variables: &BTreeMap<String, String>) -> String {
    let words = variables.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(words.filter(|word| !word.contains(char::is_whitespace))).join(" ")
}
