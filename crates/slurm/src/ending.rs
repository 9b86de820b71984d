//! A job's way from the end of its run to the end of its storage.

use std::time::{Duration, Instant};

use warren_api::dws::WorkflowState::{self, DataOut, PostRun, Teardown};
use warren_api::dws::{StateStatus, Workflow};
use warren_client::Error::Failed;
use warren_client::{Failure, Job, RunResult, has_staged_out, may_have_run, troubles_after_run};
use warren_kit::Meta;
use warren_kit::text::abridged;

use crate::history::{History, LockedHistory, Run};
use crate::hooks::{advance, through_outages};
use crate::outcome::Outcome;
use crate::{Error, Hooks, Result, controller, dependents};

/// How long processes may take to die after KillWait: Slurm's default UnkillableStepTimeout.
const TIME_TO_DIE: Duration = Duration::from_secs(60);
const LONGEST_TROUBLES: usize = 2000;

impl Hooks {
    /// Slurm calls this hook as it sends SIGTERM. The computes unmount once the processes have ended.
    pub async fn post_run(&self, id: u32) -> Result<()> {
        self.continue_to(id, PostRun).await
    }

    pub async fn data_out(&self, id: u32) -> Result<()> {
        self.continue_to(id, DataOut).await
    }

    /// Slurm would hold a requeued job if the hook failed, so what the job can outlive is left for
    /// `teardown` to report.
    async fn continue_to(&self, id: u32, state: WorkflowState) -> Result<()> {
        let history = || History::read(&self.settings.folder_of(id));
        let outcome = through_outages(async || {
            let job = self.job(id).await?;
            self.stage_out(&job, id, history().run_of(&*job.workflow()?), state).await
        });
        // `scancel --hurry` starts the teardown hook beside this one.
        let is_over = || history().run.is_some_and(|run| run.is_over);
        outcome.await.or_else(|error| if is_over() { error.unless_withdrawn() } else { Err(error) })
    }

    /// Goes as far towards `state` as the job can. The Workflow tells what has stopped it.
    async fn stage_out(
        &self,
        job: &Job,
        id: u32,
        run: Option<&Run>,
        state: WorkflowState,
    ) -> Result<()> {
        let (workflow, directives, began) = (job.workflow()?, job.directives()?, Instant::now());
        if !troubles_after_run(&workflow).is_empty() {
            return Ok(());
        }
        // How the script of a `save_kept` ends says nothing of the results that it saves.
        let is_due = directives.submission.saves.is_none() && workflow.spec.desired_state < DataOut;
        let failure = match is_due {
            true if directives.has_copy_out() => failure_of(id, run).await,
            // Only the job's record is at stake, so an outcome that is unknown is no failure.
            true => Outcome::of(id).await.and_then(|outcome| outcome.failure(run)),
            false => None,
        };
        // Processes that Slurm has not killed yet hold up PostRun, and that is no failure.
        let may_be_dying = || {
            let status = job.workflow()?.status.as_ref().map(|it| (it.state, it.status));
            let is_held_up = status == Some((Some(PostRun), Some(StateStatus::TransientCondition)));
            Result::Ok(is_held_up && began.elapsed() <= self.settings.kill_wait + TIME_TO_DIE)
        };
        let reach = async |state| loop {
            match advance(job, &[state]).await {
                Err(Error::Job(Failed { .. })) if may_be_dying()? => {}
                outcome => return outcome,
            }
        };
        match job.stage_out(failure, state, reach).await {
            Err(Error::Job(Failed { .. })) => Ok(()),
            outcome => outcome,
        }
    }

    /// Slurm is in a `hurry` if it believes that the job never ran, or that its results are given up.
    pub async fn teardown(&self, id: u32, hurry: bool) -> Result<()> {
        let mut locked = LockedHistory::acquire(self.settings.folder_of(id)).await;
        let outcome = through_outages(async || {
            self.end_job(&self.job(id).await?, id, hurry, &mut locked).await
        });
        outcome.await.or_else(Error::unless_withdrawn)?;
        let History { remarks, has_pending_remark: true, .. } = &locked.history else {
            return Ok(());
        };
        let (latest, all) =
            (remarks.last().cloned().unwrap_or_default(), locked.history.all_remarks());
        locked.update(|history| history.has_pending_remark = false).ok();
        drop(locked);
        // An ended job's comment can be written only by failing, and Slurm then calls again to no
        // effect. But it would never start a waiting job whose teardown has failed.
        let is_waiting = controller::settled_state(id).await.is_some_and(|it| it == "PENDING");
        match controller::comment(id, &all).await {
            Err(_) if !is_waiting => Err(Error::Remark(latest)),
            _ => Ok(()),
        }
    }

    /// Ends a Workflow whose own teardown never came. Job `id` may since have been requeued or purged.
    pub(crate) async fn end_leftover(
        &self,
        workflow: &Workflow,
        id: u32,
        locked: &mut LockedHistory,
    ) -> Result<()> {
        if !may_have_run(workflow) {
            return Ok(self.workflows.delete(workflow).await?);
        }
        let job = self.follow(workflow.name()).await?;
        self.end_job(&job, id, false, locked).await.or_else(Error::unless_withdrawn)
    }

    /// Stages out and tears down. What the job's owner should be told is left in the history.
    async fn end_job(
        &self,
        job: &Job,
        id: u32,
        hurry: bool,
        locked: &mut LockedHistory,
    ) -> Result<()> {
        let workflow = job.workflow()?;
        let (has_run, run) = (may_have_run(&workflow), locked.history.run_of(&workflow).cloned());
        if !has_run && job.has_users_error()? {
            // Slurm would try twice more, and then hold it so that only an administrator could release it.
            controller::hold(id).await.ok();
        }
        let is_destructive = has_run && !workflow.spec.hurry && job.is_destructive()?;
        let result = if !has_run {
            RunResult::NeverRan
        } else if workflow.spec.hurry || (hurry && is_destructive) {
            RunResult::GivenUp
        } else if is_destructive {
            match controller::settled_state(id).await.as_deref() {
                Some("COMPLETED") => RunResult::Succeeded,
                _ => RunResult::Failed,
            }
        } else if hurry && Outcome::of(id).await.is_some_and(|it| it.is_hurry_meant(run.as_ref())) {
            RunResult::GivenUp
        } else {
            RunResult::Unknown
        };
        let is_given_up = result.gives_up(is_destructive);

        let mut copies = Vec::new();
        if !is_given_up && workflow.spec.desired_state != Teardown {
            // Slurm kills the other hooks of a requeued job that is cancelled.
            self.stage_out(job, id, run.as_ref(), DataOut).await?;
            if job.workflow()?.spec.desired_state == DataOut {
                copies = job.copies_made().await;
            }
        }
        if let Some(run) = run.clone() {
            // A full disk must not keep the storage. Without the note, a later run is only diverted.
            let status = job.workflow()?.status.clone().unwrap_or_default();
            let notes = status.warren.unwrap_or_default().notes;
            let note = |history: &mut History| {
                copies.retain(|copy| !history.copies.contains(copy));
                history.copies.extend(copies);
                history.run = Some(Run { is_over: true, notes, ..run });
            };
            locked.update(note).ok();
        }
        if has_run && !has_staged_out(&*job.workflow()?) && has_succeeded(id, run.as_ref()).await {
            dependents::hold(id).await.ok();
        }

        job.tear_down(result, async || {
            let (remark, is_done) = reach_teardown(job, is_given_up).await?;
            if has_run && !remark.is_empty() {
                locked.update(|history| history.add_remark(remark)).ok();
            }
            Ok(is_done)
        })
        .await
    }
}

/// Returns what the job's owner should be told of the run, and whether Teardown is done.
async fn reach_teardown(job: &Job, is_given_up: bool) -> Result<(String, bool)> {
    let workflow = job.workflow()?;
    let troubles = if is_given_up { Vec::new() } else { troubles_after_run(&workflow) };
    let (words, is_done) = match job.reach(Teardown, |_| {}).await {
        Ok(workflow) => (workflow.status.clone().unwrap_or_default().message, true),
        Err(error) if error.is_outage() => return Err(error.into()),
        // The operator goes on trying, and Slurm can do nothing about it.
        Err(error) if is_given_up || has_staged_out(&workflow) => (error.to_string(), false),
        Err(error) => {
            let advice = "The results are kept, and `scontrol show bbstat kept` lists them once that is mended";
            (format!("{error}. {advice}."), false)
        }
    };
    let troubles = String::from_iter(troubles.into_iter().map(|it| it + ". "));
    Ok(((abridged(&troubles, LONGEST_TROUBLES) + &words).trim().into(), is_done))
}

pub(crate) async fn has_succeeded(id: u32, run: Option<&Run>) -> bool {
    failure_of(id, run).await.is_none()
}

pub(crate) async fn failure_of(id: u32, run: Option<&Run>) -> Option<Failure> {
    Outcome::of(id).await.map_or(Some(Failure::Killed), |outcome| outcome.failure(run))
}
