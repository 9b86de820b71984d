//! Keeping the jobs that depend on a job from starting without its results.
//!
//! Slurm counts a dependency as met when the script has ended, which is before the results are
//! copied, and it cannot be told that the copy has failed. But a job is COMPLETING, with its nodes
//! free for others, for as long as an EpilogSlurmctld runs.

use warren_api::dws::WorkflowState;

use crate::history::History;
use crate::hooks::through_outages;
use crate::settings::Settings;
use crate::{Hooks, Result, controller};

/// Runs as EpilogSlurmctld, for every job. Returns once the job's results are saved, or its teardown
/// has held the jobs that needed them.
pub async fn epilog(id: u32) -> Result<()> {
    let run = History::read(&Settings::find()?.folder_of(id)).run;
    let Some(run) = run.filter(|run| run.has_copy_out) else { return Ok(()) };
    through_outages(async || {
        let job = Hooks::connect().await?.follow(&run.workflow).await?;
        // Slurm may have set up the next run already, and that cannot start before this has ended.
        if job.workflow().is_ok_and(|it| it.spec.desired_state >= WorkflowState::PreRun) {
            job.await_stage_out().await;
        }
        Ok(())
    })
    .await
}

/// Holds the jobs that were to start only if job `id` succeeded.
pub async fn hold(id: u32) -> Result<()> {
    let task = controller::task(id).await?;
    let mut names = vec![id.to_string()];
    names.extend(
        task.iter().flat_map(|[array, task]| [format!("{array}_{task}"), format!("{array}_*")]),
    );
    let reason = format!(
        "held because the results of job {id} were not saved; `scontrol show job {id}` says why. Save them, and then `scontrol release` this job."
    );
    for (job, [dependency]) in controller::list(["Dependency"], &["--states=PENDING"]).await? {
        // A job that has been cancelled meanwhile must not spare the others.
        if needs_success(&dependency, &names) && controller::hold(job).await.is_ok() {
            controller::comment(job, &reason).await.ok();
        }
    }
    Ok(())
}

/// `dependency` is as squeue prints it.
fn needs_success(dependency: &str, names: &[String]) -> bool {
    dependency.split([',', '?']).filter_map(|one| one.split_once(':')).any(|(kind, rest)| {
        let job = rest.split(['(', '+']).next().unwrap_or_default();
        ["afterok", "aftercorr"].contains(&kind) && names.iter().any(|name| name == job)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_asked_for_success_is_held() {
        let cases = [
            ("afterok:12(unfulfilled)", true),
            ("afterany:3(unfulfilled),aftercorr:10_*(unfulfilled)", true),
            ("afterok:4(unfulfilled)?afterok:10_2(unfulfilled)", true),
            ("afterok:120(unfulfilled),afterok:10_3(unfulfilled)", false),
            ("afterany:12(unfulfilled),afternotok:12(unfulfilled),singleton(unfulfilled)", false),
            ("", false),
        ];
        for (dependency, expected) in cases {
            let names = ["12", "10_2", "10_*"].map(String::from);
            assert_eq!(needs_success(dependency, &names), expected, "{dependency}");
        }
    }
}
