//! A job's way from the end of its run to the end of its storage.

use std::time::{Duration, Instant};

use warren_api::dws::WorkflowState::{self, DataOut, PostRun, PreRun, Teardown};
use warren_api::dws::{StateStatus, Workflow};
use warren_client::{Job, has_staged_out, troubles_after_run};
use warren_kit::Meta;
use warren_kit::text::abridged;

use crate::history::{Custody, History, Run};
use crate::hooks::{advance, through_outages};
use crate::outcome::Outcome;
use crate::{Error, Hooks, Result, controller, dependents};

/// Beyond KillWait: Slurm's default UnkillableStepTimeout.
const TIME_TO_DIE: Duration = Duration::from_secs(60);
const LONGEST_TROUBLES: usize = 2000;

impl Hooks {
    /// Slurm calls this as it sends SIGTERM. The computes unmount once the processes have ended.
    pub async fn post_run(&self, id: u32) -> Result<()> {
        self.go_on(id, PostRun).await
    }

    pub async fn data_out(&self, id: u32) -> Result<()> {
        self.go_on(id, DataOut).await
    }

    /// Slurm would hold a requeued job if this failed, so what the job can outlive is left for
    /// `teardown` to report.
    async fn go_on(&self, id: u32, state: WorkflowState) -> Result<()> {
        let history = || History::read(&self.settings.folder_of(id));
        let outcome = through_outages(async || {
            let job = self.job(id).await?;
            self.stage_out(&job, id, history().run_of(&*job.workflow()?), state).await
        });
        match outcome.await {
            // `scancel --hurry` starts the teardown hook beside this one.
            Err(error)
                if error.is_about_a_withdrawn_job()
                    && history().run.is_some_and(|it| it.is_over) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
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
        let is_at_stake = directives.has_copy_out() && directives.submission.saves.is_none();
        if is_at_stake && workflow.spec.desired_state < DataOut && !has_succeeded(id, run).await {
            job.mark_failed().await?;
        }
        loop {
            match advance(job, &[PostRun, state]).await {
                Err(Error::Job(warren_client::Error::Failed { .. })) => {}
                outcome => return outcome,
            }
            let status = job.workflow()?.status.as_ref().map(|it| (it.state, it.status));
            let may_be_grace =
                status == Some((Some(PostRun), Some(StateStatus::TransientCondition)));
            if !may_be_grace || began.elapsed() > self.settings.kill_wait + TIME_TO_DIE {
                return Ok(());
            }
        }
    }

    /// Slurm is in a `hurry` if it believes that the job never ran, or that its results are given up.
    pub async fn teardown(&self, id: u32, hurry: bool) -> Result<()> {
        let mut custody = Custody::take(self.settings.folder_of(id)).await;
        let outcome = through_outages(async || {
            self.take_down(&self.job(id).await?, id, hurry, &mut custody).await
        });
        unless_withdrawn(outcome.await)?;
        let History { remarks, has_news: true, .. } = &custody.history else { return Ok(()) };
        let (latest, all) =
            (remarks.last().cloned().unwrap_or_default(), custody.history.all_remarks());
        custody.amend(|history| history.has_news = false).ok();
        drop(custody);
        // An ended job's comment can be written only by failing, and Slurm then calls again to no
        // effect. But it would never start a waiting job whose teardown has failed.
        let is_waiting = controller::settled_state(id).await.is_some_and(|it| it == "PENDING");
        match controller::comment(id, &all).await {
            Err(_) if !is_waiting => Err(Error::Remark(latest)),
            _ => Ok(()),
        }
    }

    /// Ends a Workflow whose own teardown never came. Job `id` may since have been requeued or purged.
    pub(crate) async fn clear_away(
        &self,
        workflow: &Workflow,
        id: u32,
        custody: &mut Custody,
    ) -> Result<()> {
        if !may_have_run(workflow) {
            return self.delete(workflow).await;
        }
        let job = self.follow(workflow.name()).await?;
        unless_withdrawn(self.take_down(&job, id, false, custody).await)
    }

    /// Leaves what the job's owner should be told in the history.
    async fn take_down(
        &self,
        job: &Job,
        id: u32,
        hurry: bool,
        custody: &mut Custody,
    ) -> Result<()> {
        let workflow = job.workflow()?;
        let (has_run, run) = (may_have_run(&workflow), custody.history.run_of(&workflow).cloned());
        if !has_run && job.has_users_error()? {
            // Slurm would try twice more, and then hold it so that only an administrator could release it.
            controller::hold(id).await.ok();
        }
        let is_given_up = if !has_run || workflow.spec.hurry {
            true
        } else if job.is_destructive()? {
            hurry || controller::settled_state(id).await.is_none_or(|it| it != "COMPLETED")
        } else {
            hurry && Outcome::of(id).await.is_some_and(|it| it.is_hurry_meant(run.as_ref()))
        };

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
            let note = |history: &mut History| {
                history.copies.extend(copies);
                history.run = Some(Run { is_over: true, ..run });
            };
            custody.amend(note).ok();
        }
        if has_run && !has_staged_out(&*job.workflow()?) && has_succeeded(id, run.as_ref()).await {
            dependents::hold(id).await.ok();
        }

        let (remark, is_done) = last_words(job, is_given_up).await?;
        if has_run && !remark.is_empty() {
            custody.amend(|history| history.add_remark(remark)).ok();
        }
        job.delete().await?;
        if is_done {
            job.gone().await?;
        }
        Ok(())
    }
}

/// Goes through Teardown. Returns what there is to say of the run, and whether Teardown is done.
async fn last_words(job: &Job, is_given_up: bool) -> Result<(String, bool)> {
    let workflow = job.workflow()?;
    let mut troubles = troubles_after_run(&workflow);
    if is_given_up {
        troubles.clear();
        job.give_up().await?;
    }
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

/// Whether the storage has ever been mounted for the job. One in Teardown no longer says.
pub(crate) fn may_have_run(workflow: &Workflow) -> bool {
    workflow.has_reached(PreRun) || workflow.spec.desired_state > PreRun
}

pub(crate) async fn has_succeeded(id: u32, run: Option<&Run>) -> bool {
    Outcome::of(id).await.is_some_and(|outcome| outcome.is_success(run))
}

fn unless_withdrawn(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_about_a_withdrawn_job() { Ok(()) } else { Err(error) })
}
