//! A queued job's way through the states of its Workflow, until it runs.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::WorkflowState::{self, DataIn, PreRun, Proposal, Setup, Teardown};
use warren_api::dws::{Reason, Workflow, WorkflowSpec};
use warren_client::Job;
use warren_directive::Directives;
use warren_directive::submission::Submission;
use warren_host::files::During;
use warren_host::identity::Identity;
use warren_kit::retry::Backoff;
use warren_kit::{Cache, Cluster, Key, Meta, Scope};

use crate::history::{LockedHistory, Run};
use crate::settings::Settings;
use crate::{Error, Result, controller, flash, script, submission};

/// On a Workflow, the id of its job. A job that is requeued gets a workflow of another name, since
/// the last may still be waiting for a dead node.
pub(crate) const JOB_LABEL: &str = "warren.internal/slurm-job";
/// On a Workflow, the ClusterName of the Slurm that made it. Another Slurm has jobs of the same ids.
const CLUSTER_ANNOTATION: &str = "warren.internal/slurm-cluster";

pub struct Hooks {
    pub(crate) client: kube::Client,
    pub(crate) settings: Settings,
    pub(crate) workflows: Cache<Workflow>,
}

impl Hooks {
    pub async fn connect() -> Result<Self> {
        let (settings, client) = (Settings::find()?, warren_kit::connect(None).await?);
        let workflows = Cluster::new(client.clone()).cache(Scope::Unwatched);
        Ok(Self { client, settings, workflows })
    }

    /// Makes the workflow, and writes the job's variables to `environment`. Slurm fixes those
    /// before it lets anything be mounted.
    pub async fn setup(
        &self,
        id: u32,
        owner: Identity,
        script: &Path,
        environment: &Path,
    ) -> Result<()> {
        // Slurm 24.11 gives most tasks of an array no folder, and after a requeue an empty script.
        let folder = self.settings.folder_of(id);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).during("make", &folder)?;
        let array = controller::task(id).await?.and_then(|[array, _]| array.parse().ok());
        let script = &array.map_or(script.into(), |it| self.settings.folder_of(it).join("script"));

        let job = through_outages(async || self.begin_run(id, owner, script).await).await?;
        // Slurm tears a cancelled job down at once, which may have been before there was a workflow.
        let state = controller::field(id, "State").await;
        if state.is_ok_and(|state| state.is_none_or(|state| state == "CANCELLED")) {
            return Ok(job.delete().await?);
        }
        if job.may_get_ports().await? {
            through_outages(async || advance(&job, &[Setup]).await).await?;
        }
        let workflow = job.workflow()?;
        let variables = workflow.status.iter().flat_map(|status| &status.env);
        let lines = variables.map(|(name, value)| format!("{name}={value}"));
        let mut lines =
            String::from_iter(lines.filter(|it| !it.contains('\n')).map(|it| it + "\n"));
        if self.settings.counts_flash {
            lines.extend(flash::variable_for_steps(id).await?);
        }
        Ok(fs::write(environment, lines).during("write", environment)?)
    }

    /// Returns the new Workflow once it has passed Proposal.
    async fn begin_run(&self, id: u32, owner: Identity, file: &Path) -> Result<Job> {
        let (label, text) = (id.to_string(), script::load(file)?);
        let (directives, stamp) = (script::queued(&text)?, submission::stamp_in(&text));
        let is_unstamped = stamp.is_none();
        let mut submission = submission::of_queued(id, owner.user, file, stamp).await?;
        let restarts = controller::field(id, "RestartCnt").await?.ok_or(Error::NoJob(id))?;

        let mut locked = LockedHistory::acquire(self.settings.folder_of(id)).await;
        for workflow in self.find(&label).await? {
            self.end_leftover(&workflow, id, &mut locked).await?;
        }
        for (directive, copy) in &locked.history.copies {
            submission.add_earlier_copy(*directive, copy.clone());
        }
        let job = match self.submit(&label, owner, &directives, &submission).await {
            Err(refusal @ Error::Job(warren_client::Error::Refused(_))) if is_unstamped => {
                let literal = as_plain_text(directives);
                self.submit(&label, owner, &literal, &submission).await.map_err(|_| refusal)?
            }
            submitted => submitted?,
        };
        let run = Run {
            workflow: job.key().name.clone(),
            user: owner.user,
            restarts: restarts.parse().unwrap_or_default(),
            has_copy_out: job.directives()?.has_copy_out(),
            ..Run::default()
        };
        locked.update(|history| history.run = Some(run))?;
        job.hand_over(submission::aws_variables(file, &submission), owner).await?;
        job.reach(Proposal, |_| {}).await?;
        Ok(job)
    }

    /// Stages in while the job waits for nodes, if its storage does not depend on which it gets.
    pub async fn data_in(&self, id: u32) -> Result<()> {
        through_outages(async || {
            let job = self.job(id).await?;
            match warren_client::is_independent_of_computes(&job.directives()?) {
                true => advance(&job, &[Setup, DataIn]).await,
                false => Ok(()),
            }
        })
        .await
    }

    /// Makes and mounts the storage. This is the first hook after Slurm has chosen nodes.
    pub async fn pre_run(&self, id: u32) -> Result<()> {
        let job = self.job(id).await?;
        job.run_on(&controller::nodes(id).await?).await?;
        // The job has its nodes, so it may wait for running jobs to end, but not for a person, nor
        // for a job that needs nodes.
        let is_lasting = |reason: &Reason| reason.blocked_by.iter().any(|it| it.kind != "Workflow");
        tokio::select! {
            ready = advance(&job, &[Setup, DataIn, PreRun]) => ready,
            error = job.await_queued(is_lasting) => Err(error.into()),
        }
    }

    pub(crate) async fn submit(
        &self,
        id: &str,
        owner: Identity,
        directives: &[String],
        submission: &Submission,
    ) -> Result<Job> {
        let job = self.follow(&format!("slurm-{id}-{:04x}", fastrand::u16(..))).await?;
        let spec = WorkflowSpec::default()
            .with_wlm_id("slurm")
            .with_job_id(IntOrString::String(id.into()))
            .with_user_id(owner.user)
            .with_group_id(owner.group)
            .with_dw_directives(directives.to_vec());
        let mark = |workflow: &mut Workflow| {
            workflow.set_label(JOB_LABEL, id);
            workflow.set_annotation(CLUSTER_ANNOTATION, &self.settings.cluster);
            if id == crate::trial::TRIAL {
                workflow.set_annotation(warren_plan::names::TRIAL_ANNOTATION, "true");
            }
        };
        job.submit_early(spec, submission, mark).await?;
        Ok(job)
    }

    pub(crate) async fn follow(&self, workflow: &str) -> Result<Job> {
        Ok(Job::follow(self.client.clone(), Key::new(self.namespace(), workflow)).await?)
    }

    pub(crate) async fn job(&self, id: u32) -> Result<Job> {
        let workflow = self.find(&id.to_string()).await?.pop().ok_or(Error::NoWorkflow(id))?;
        self.follow(workflow.name()).await
    }

    pub(crate) async fn find(&self, id: &str) -> Result<Vec<Arc<Workflow>>> {
        self.matching(&format!("{JOB_LABEL}={id}")).await
    }

    /// This Slurm's Workflows that match `selector`. Those that 4d24e0d made name no Slurm.
    pub(crate) async fn matching(&self, selector: &str) -> Result<Vec<Arc<Workflow>>> {
        let mut found = self.workflows.fetch_all(self.namespace(), selector, "").await?;
        found.retain(|workflow| {
            let cluster = workflow.annotation(CLUSTER_ANNOTATION);
            !workflow.is_deleting() && cluster.is_none_or(|name| name == self.settings.cluster)
        });
        Ok(found)
    }

    pub(crate) fn namespace(&self) -> &str {
        self.client.default_namespace()
    }
}

/// A job with no stamp may have been accepted by 4d24e0d, whose paths had no quotes or variables.
/// Its script can no longer be mended, so its paths stay literal.
fn as_plain_text(directives: Vec<String>) -> Vec<String> {
    let unrecorded =
        Workflow::default().with_spec(WorkflowSpec::default().with_dw_directives(directives));
    Directives::of(&unrecorded).map_or(unrecorded.spec.dw_directives, |read| read.lines)
}

/// Reaches those of `states` that have not been passed.
pub(crate) async fn advance(job: &Job, states: &[WorkflowState]) -> Result<()> {
    for &state in states {
        let now = job.workflow()?.spec.desired_state;
        if now <= state || now == Teardown {
            job.reach(state, |_| {}).await?;
        }
    }
    Ok(())
}

/// Repeats `step` while the cluster or its operator is away, in a hook that holds no nodes. Slurm's
/// own timeouts bound the wait.
pub(crate) async fn through_outages<T>(mut step: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match step().await {
            Err(Error::Job(error)) if error.is_outage() => backoff.wait().await,
            Err(Error::Job(warren_client::Error::NoOperator(_))) => backoff.wait().await,
            outcome => return outcome,
        }
    }
}
