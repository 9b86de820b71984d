//! What the stock DWS plugin leaves undone: naming the job's nodes, and passing on its variables.

use std::collections::BTreeMap;

use warren_api::dws::WorkflowState;
use warren_kit::Key;
use warren_storage::client::Job;

use crate::{Result, controller};

/// Where warren's part of an AdminComment begins. `warren-task-prolog` knows it too.
const MARK: &str = "warren:";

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
    let existing = controller::field(id, "admin_comment").await?.unwrap_or_default();
    let variables = workflow.status.clone().unwrap_or_default().env;
    controller::set_admin_comment(id, &amended(&existing, &variables)).await
}

/// What the site wrote, and then the variables that spaces can separate. All of warren's own can.
fn amended(existing: &str, variables: &BTreeMap<String, String>) -> String {
    let sites = existing.split_once(MARK).map_or(existing, |(sites, _)| sites);
    let words = variables.iter().map(|(name, value)| format!("{name}={value}"));
    let words = Vec::from_iter(words.filter(|word| !word.contains(char::is_whitespace)));
    format!("{} {MARK} {}", sites.trim(), words.join(" ")).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_part_is_replaced_and_the_sites_is_kept() {
        let variables = [("A", "/a"), ("B", "b C=c")].map(|(k, v)| (k.into(), v.into())).into();
        assert_eq!(amended("", &variables), "warren: A=/a");
        assert_eq!(amended("billed=7 warren: A=/old", &variables), "billed=7 warren: A=/a");
    }
}
