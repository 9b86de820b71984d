//! `warren run`: being the scheduler for one job.

mod command;
mod display;
mod processes;
pub mod watchdog;

use std::collections::BTreeMap;
use std::env;
use std::process::ExitCode;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::{WorkflowSpec, WorkflowState};
use warren_client::Job;
use warren_directive::script::from_option;
use warren_directive::submission::{self, Submission};
use warren_host::identity::{self, Identity};
use warren_host::process::Signal;
use warren_host::signals::Signals;
use warren_kit::Meta;
use warren_plan::failure;
use warren_plan::kept::WARREN_RUN;

use self::command::JobCommand;
use self::display::StateDisplay;
use self::processes::Ended;
use self::watchdog::Watchdog;
use crate::arguments::Run;
use crate::kept;
use crate::target::Target;
use crate::terminal::{complain, say};

/// A job to run.
pub struct Order {
    pub identity: Identity,
    pub directives: Vec<String>,
    /// A job that only saves kept results needs none.
    pub compute: Option<String>,
    pub command: Option<JobCommand>,
}

/// What ended a step early.
enum Halt {
    Failed(warren_client::Error),
    Signal(Signal),
}

impl From<warren_client::Error> for Halt {
    fn from(error: warren_client::Error) -> Self {
        Self::Failed(error)
    }
}

struct Scheduler<'a> {
    job: Job,
    target: &'a Target,
    compute: Option<String>,
    signals: Signals,
}

pub async fn run(arguments: Run) -> Result<ExitCode> {
    let identity = arguments.user.unwrap_or_else(Identity::own);
    let (command, mut directives) =
        JobCommand::new(arguments.script.as_deref(), arguments.command, identity)?;
    directives.extend(arguments.directives.iter().flat_map(|option| from_option(option)));
    if directives.is_empty() {
        say("Note: the script has no #DW lines, so the job gets no storage");
    }
    let mut target = Target::find(&arguments.place).await?;
    let compute = Some(target.choose_compute(arguments.node, &directives).await?);
    Ok(conduct(&target, Order { identity, directives, compute, command }).await?.into())
}

/// Takes a job through all its states, and returns the exit status.
pub async fn conduct(target: &Target, order: Order) -> Result<u8> {
    let Order { identity, directives, compute, command } = order;
    let id = format!("{:010x}", fastrand::u64(..1 << 40));
    let job = target.follow(format!("run-{id}")).await?;
    let spec = WorkflowSpec::default()
        .with_wlm_id(WARREN_RUN)
        .with_job_id(IntOrString::String(id))
        .with_user_id(identity.user)
        .with_group_id(identity.group)
        .with_dw_directives(directives);

    // From here on there is something to clean up, so a signal must not simply end the process.
    let signals = Signals::listen()?;
    let _presence = target.announce(&job.key().name)?;
    let _watchdog = Watchdog::start(job.key(), target.kubeconfig().as_deref())?;
    job.submit(spec, &submission_as(identity)).await?;
    let place = compute.as_ref().map(|compute| format!(" on {compute}")).unwrap_or_default();
    say(format_args!("Workflow {}{place}", job.key().name));
    if let Err(error) = target.attendance(&job).begin(&*job.workflow()?).await {
        say(format_args!(
            "Note: if this machine stops, the job stays until it is released, since it has no Lease: {error}"
        ));
    }
    Ok(Scheduler { job, target, compute, signals }.conduct(command).await)
}

/// What the command's own shell would know. Within a Slurm job, that includes the job's variables.
fn submission_as(identity: Identity) -> Submission {
    use submission::{HOME, JOB_ID, USER, VARIABLES};
    let is_own = identity.user == Identity::own().user;
    let value = |name| match name {
        JOB_ID => None,
        USER => {
            identity::user_name(identity.user).or_else(|| env::var(USER).ok().filter(|_| is_own))
        }
        HOME => env::var(HOME).ok().filter(|_| is_own).or_else(|| identity::home_of(identity.user)),
        _ => env::var(name).ok(),
    };
    Submission {
        folder: env::current_dir()
            .ok()
            .and_then(|folder| folder.into_os_string().into_string().ok()),
        variables: VARIABLES
            .into_iter()
            .filter_map(|name| Some((name.into(), value(name)?)))
            .collect(),
        ..Submission::default()
    }
}

impl Scheduler<'_> {
    /// Returns the exit status.
    async fn conduct(mut self, command: Option<JobCommand>) -> u8 {
        let ended = match (self.prepare().await, command) {
            (Err(halt), _) => Err(report(halt)),
            (Ok(_), None) => Ok(Ended::default()),
            (Ok(environment), Some(command)) => {
                let ended = command.run(&environment, &mut self.signals).await;
                ended.inspect_err(|not_run| complain(not_run)).map_err(|not_run| not_run.status)
            }
        };
        let directives = self.job.directives().ok();
        let saves = directives.as_ref().and_then(|it| it.submission.saves.as_ref());
        let kept_under = saves.map_or(self.job.key().name.clone(), |saving| saving.storage.clone());
        let status = match ended {
            Ok(ended) => judge(ended, directives.as_ref().is_none_or(|it| it.has_results())),
            Err(status) => {
                // The command never ran, so its storage holds nothing to keep.
                self.job.give_up().await.ok();
                self.tear_down().await;
                self.explain_kept(&kept_under).await;
                return status;
            }
        };

        let staged = self.stage_out(status != 0).await;
        let (is_interrupted, staged) =
            (matches!(staged, Err(Halt::Signal(_))), staged.map_err(report));
        let is_cut = self.job.workflow().is_ok_and(|it| failure::cut_short(&it).is_some())
            && directives.as_ref().is_some_and(|it| it.has_copy_out());
        // A plain Teardown would destroy, and deleting the workflow never does.
        let is_to_spare = status != 0 && self.job.is_destructive().unwrap_or(false);
        let is_finished = if is_interrupted || (is_to_spare && self.job.give_up().await.is_err()) {
            self.job.delete().await.ok();
            false
        } else {
            self.tear_down().await
        };
        if staged.is_err() && !self.explain_kept(&kept_under).await && self.may_yet_keep() {
            say(format_args!(
                "Nothing is lost: a copy that is under way goes on, and results that are not saved are kept. To save them:\n  {} --stage-out",
                self.target.command("release", &kept_under)
            ));
        }
        if status == 0 { staged.err().unwrap_or(u8::from(is_cut || !is_finished)) } else { status }
    }

    fn may_yet_keep(&self) -> bool {
        self.job.workflow().is_ok_and(|workflow| !workflow.spec.hurry)
            && self.job.directives().is_ok_and(|directives| directives.has_copy_out())
    }

    async fn explain_kept(&self, name: &str) -> bool {
        kept::explain(self.target, name).await.unwrap_or(false)
    }

    /// Takes the job to where it can run, and returns its variables.
    async fn prepare(&mut self) -> Result<BTreeMap<String, String>, Halt> {
        let (target, job, compute) = (self.target, &self.job, &self.compute);
        let steps = async {
            reach(target, job, WorkflowState::Proposal).await?;
            if compute.is_some() {
                job.run_on(compute.as_slice()).await?;
            }
            for state in [WorkflowState::Setup, WorkflowState::DataIn, WorkflowState::PreRun] {
                reach(target, job, state).await?;
            }
            job.workflow()
        };
        let workflow = tokio::select! {
            biased;
            signal = self.signals.next() => return Err(Halt::Signal(signal)),
            workflow = steps => workflow?,
        };
        let mut environment = workflow.status.clone().unwrap_or_default().env;
        let is_mount =
            |name: &str| ["DW_JOB_", "DW_PERSISTENT_"].iter().any(|p| name.starts_with(p));
        for (_, path) in environment.iter_mut().filter(|(name, _)| is_mount(name)) {
            *path = self.target.host_path(compute.as_deref().unwrap_or_default(), path);
        }
        Ok(environment)
    }

    /// The first signal only earns a warning, since there are results at stake.
    async fn stage_out(&mut self, has_failed: bool) -> Result<(), Halt> {
        let steps = async {
            if has_failed {
                self.job.mark_failed().await?;
            }
            reach(self.target, &self.job, WorkflowState::PostRun).await?;
            reach(self.target, &self.job, WorkflowState::DataOut).await
        };
        let insisted = async {
            self.signals.next_deliberate().await;
            complain("saving the results first; press Ctrl-C again to stop waiting");
            self.signals.next_deliberate().await
        };
        tokio::select! {
            outcome = steps => Ok(outcome?),
            signal = insisted => Err(Halt::Signal(signal)),
        }
    }

    /// Returns whether all is gone. If not, the operator still has the order to remove it.
    async fn tear_down(&mut self) -> bool {
        let torn_down = tokio::select! {
            outcome = reach(self.target, &self.job, WorkflowState::Teardown) => outcome.map_err(Halt::from),
            signal = self.signals.next_deliberate() => Err(Halt::Signal(signal)),
        };
        let deleted = self.job.delete().await.map_err(Halt::from);
        let outcome = match torn_down.and(deleted) {
            Ok(()) => self.job.gone().await.map_err(Halt::from),
            halted => halted,
        };
        if let Err(halt) = outcome {
            // That somebody else has ended the job was said when it was noticed.
            if !matches!(
                halt,
                Halt::Failed(warren_client::Error::Withdrawn | warren_client::Error::Gone(_))
            ) {
                report(halt);
            }
            if self.job.workflow().is_ok_and(|workflow| workflow.is_deleting()) {
                say("The rest of the job's storage is freed as soon as that is possible.");
            } else if self.job.workflow().is_ok() {
                say("When the cluster is back, it ends the job by itself.");
            }
            return false;
        }
        true
    }
}

async fn reach(
    target: &Target,
    job: &Job,
    state: WorkflowState,
) -> Result<(), warren_client::Error> {
    let mut display = StateDisplay::new(state);
    let workflow = tokio::select! {
        reached = job.reach(state, |news| display.update(&news)) => reached?,
        reason = target.stopped() => return Err(warren_client::Error::Refused(reason)),
    };
    display.finish(&job.finished_movements(state).await);
    // What Teardown says of the results has been said already, or is about to be in more detail.
    let is_news = state != WorkflowState::Teardown || job.is_destructive()?;
    let remark = workflow.status.as_ref().filter(|status| is_news && !status.message.is_empty());
    remark.iter().for_each(|status| say(format_args!("{:10} {}", "", status.message)));
    Ok(())
}

/// Deletes a job that nobody is running, and shows what that waits for.
pub async fn end(target: &Target, job: &Job) -> Result<(), warren_client::Error> {
    job.delete().await?;
    let mut display = StateDisplay::new(WorkflowState::Teardown);
    tokio::select! {
        () = job.await_end(|news| display.update(&news)) => display.finish(&[]),
        reason = target.stopped() => return Err(warren_client::Error::Refused(reason)),
    }
    Ok(())
}

/// The job's exit status. A result that may have been cut short is no success.
fn judge(ended: Ended, has_results: bool) -> u8 {
    if ended.status != 0 {
        complain(format_args!("the command ended with status {}", ended.status));
    } else if ended.were_leftovers_stopped && has_results {
        complain(
            "the job has failed, since its results may be cut short; have the command `wait` for what it starts, or end it",
        );
        return 1;
    }
    ended.status
}

/// Says what happened, and returns the exit status for it.
fn report(halt: Halt) -> u8 {
    match halt {
        Halt::Failed(error) => {
            complain(error);
            1
        }
        Halt::Signal(signal) => {
            complain("interrupted");
            processes::status_for_signal(signal.as_raw())
        }
    }
}
