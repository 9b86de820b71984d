//! Jobs that are kept because their results could not be saved, and `warren release`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use warren_api::dws::WorkflowState;
use warren_storage::client::{self, Job};

use super::reach;
use crate::arguments::Release;
use crate::target::Target;
use crate::terminal::{quoted, say};

pub async fn explain(target: &Target, job: &Job, environment: &BTreeMap<String, String>) {
    let release = command(target, job);
    say(format_args!(
        "\nNothing is lost: the workflow {} and its storage have been kept.",
        job.key().name
    ));
    let unsaved = job.unsaved_storage().await;
    if unsaved.is_empty() {
        say("The job's files are on its storage, which it had mounted at:");
        let mounts = environment.iter().filter(|(name, _)| name.starts_with("DW_JOB_"));
        mounts.for_each(|(_, path)| say(format_args!("  {path}")));
    } else {
        say("To take the job's files yourself, on the storage node:");
        // Without root the mount is a link, and without the dot only the link would be copied.
        for mount in unsaved {
            say(format_args!("  warren copy {} NEW-FOLDER", quoted(format!("{mount}/."))));
        }
    }
    say(format_args!("To stage out again, once the cause is mended:\n  {release} --stage-out"));
    say(format_args!("To free the storage, and delete whatever is still on it:\n  {release}"));
}

pub fn command(target: &Target, job: &Job) -> String {
    format!("warren release {}{}", target.as_option(), job.key().name)
}

pub async fn release(arguments: Release) -> Result<()> {
    let target = Target::find(&arguments.place).await?;
    target.check_unattended(arguments.workflow.clone())?;
    let job = target.follow(arguments.workflow).await?;
    let staged = async {
        for state in job.resume_stage_out().await? {
            reach(&target, &job, state).await?;
        }
        Ok::<_, client::Error>(())
    };
    let staged = if arguments.stage_out { staged.await } else { Ok(()) };
    if staged.is_ok() || !job.entrust_results().await? {
        if staged.is_err() && job.has_unsaved_results().await {
            return staged.context("the workflow and its storage are still kept");
        }
        job.give_up_results().await?;
    }
    job.call_off_destruction().await?;
    reach(&target, &job, WorkflowState::Teardown).await?;
    job.delete().await?;
    job.gone().await.context("the workflow is torn down, but not deleted yet")?;
    Ok(staged?)
}
