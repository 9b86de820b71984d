//! A queued job's way through the states of its Workflow.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::WorkflowState::{
    self, DataIn, DataOut, PostRun, PreRun, Proposal, Setup, Teardown,
};
use warren_api::dws::{Workflow, WorkflowSpec};
use warren_kit::files::During;
use warren_kit::retry::Backoff;
use warren_kit::{Cache, Cluster, Key, Meta, Scope};
use warren_storage::client::{self, Job};
use warren_storage::directive::script::{LARGEST_SCRIPT, Script};
use warren_storage::identity::Identity;

use crate::{Error, Result, controller};

/// On a Workflow, the id of its job. A job that is requeued gets a workflow of another name, since
/// the last may still be waiting for a dead node.
pub(crate) const JOB_LABEL: &str = "warren.internal/slurm-job";

pub struct Hooks {
    pub(crate) client: kube::Client,
    workflows: Cache<Workflow>,
}

impl Hooks {
    pub async fn connect() -> Result<Self> {
        let client = warren_kit::connect(None).await?;
        Ok(Self { workflows: Cluster::new(client.clone()).cache(Scope::Unwatched), client })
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
        let (label, directives) = (id.to_string(), directives_in(script)?);
        let (job, workflow) = through_outages(async || {
            self.remove_all(&label).await?;
            let job = self.submit(&label, owner, directives.clone()).await?;
            let workflow = job.reach(Proposal, |_| {}).await?;
            Ok((job, workflow))
        })
        .await?;
        // Slurm tears a cancelled job down at once, which may have been before there was a workflow.
        let state = controller::field(id, "State").await;
        if state.is_ok_and(|state| state.is_none_or(|state| state == "CANCELLED")) {
            return Ok(job.delete().await?);
        }
        let variables = workflow.status.iter().flat_map(|status| &status.env);
        let lines = variables.map(|(name, value)| format!("{name}={value}"));
        let lines = String::from_iter(lines.filter(|it| !it.contains('\n')).map(|it| it + "\n"));
        Ok(fs::write(environment, lines).during("write", environment)?)
    }

    /// Stages in while the job waits for nodes, if its storage does not depend on which it gets.
    pub async fn data_in(&self, id: u32) -> Result<()> {
        through_outages(async || {
            let job = self.job(id).await?;
            match client::is_independent_of_computes(&job.directives()?) {
                true => advance(&job, &[Setup, DataIn]).await,
                false => Ok(()),
            }
        })
        .await
    }

    /// The first call that comes after Slurm has chosen the nodes.
    pub async fn pre_run(&self, id: u32) -> Result<()> {
        let job = self.job(id).await?;
        job.run_on(&controller::nodes(id).await?).await?;
        advance(&job, &[Setup, DataIn, PreRun]).await
    }

    pub async fn post_run(&self, id: u32) -> Result<()> {
        through_outages(async || advance(&self.job(id).await?, &[PostRun]).await).await
    }

    pub async fn data_out(&self, id: u32) -> Result<()> {
        through_outages(async || advance(&self.job(id).await?, &[DataOut]).await).await
    }

    /// Slurm is in a `hurry` if the job never ran, or its owner has given up its results.
    pub async fn teardown(&self, id: u32, hurry: bool) -> Result<()> {
        through_outages(async || {
            let outcome = async { take_down(&self.job(id).await?, id, hurry).await }.await;
            match outcome {
                Err(Error::NoWorkflow(_) | Error::Job(client::Error::Gone(_))) => Ok(()),
                outcome => outcome,
            }
        })
        .await
    }

    /// One line on where the job's storage stands.
    pub async fn status(&self, id: u32) -> Result<String> {
        let workflow = self.find(&id.to_string()).await?.pop().ok_or(Error::NoWorkflow(id))?;
        let status = workflow.status.clone().unwrap_or_default();
        let progress = status.status.map_or("", |status| status.as_str());
        let (name, state) = (workflow.name(), workflow.spec.desired_state);
        Ok(format!("{name} {state} {progress} {}", status.message).trim().to_owned())
    }

    pub(crate) async fn submit(
        &self,
        id: &str,
        owner: Identity,
        directives: Vec<String>,
    ) -> Result<Job> {
        let name = format!("slurm-{id}-{:04x}", fastrand::u16(..));
        let job = Job::follow(self.client.clone(), Key::new(self.namespace(), name)).await?;
        let spec = WorkflowSpec::default()
            .with_wlm_id("slurm")
            .with_job_id(IntOrString::String(id.into()))
            .with_user_id(owner.user)
            .with_group_id(owner.group)
            .with_dw_directives(directives);
        job.submit_early(spec, &Default::default(), (JOB_LABEL, id)).await?;
        Ok(job)
    }

    pub(crate) async fn remove_all(&self, id: &str) -> Result<()> {
        for workflow in self.find(id).await? {
            self.delete(&workflow).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete(&self, workflow: &Workflow) -> Result<()> {
        self.workflows.delete(workflow).await?;
        Ok(())
    }

    /// Of this workflow, even if job `id` has since been requeued and has another.
    pub(crate) async fn tear_down_unhurried(&self, workflow: &Workflow, id: u32) -> Result<()> {
        take_down(&Job::follow(self.client.clone(), workflow.key()).await?, id, false).await
    }

    async fn job(&self, id: u32) -> Result<Job> {
        let workflow = self.find(&id.to_string()).await?.pop().ok_or(Error::NoWorkflow(id))?;
        Ok(Job::follow(self.client.clone(), workflow.key()).await?)
    }

    async fn find(&self, id: &str) -> Result<Vec<Arc<Workflow>>> {
        self.matching(&format!("{JOB_LABEL}={id}")).await
    }

    pub(crate) async fn matching(&self, selector: &str) -> Result<Vec<Arc<Workflow>>> {
        let mut found = self.workflows.fetch_all(self.namespace(), selector, "").await?;
        found.retain(|workflow| !workflow.is_deleting());
        Ok(found)
    }

    fn namespace(&self) -> &str {
        self.client.default_namespace()
    }
}

pub(crate) fn directives_in(script: &Path) -> Result<Vec<String>> {
    let (file, mut bytes) = (File::open(script).during("open", script)?, Vec::new());
    file.take(LARGEST_SCRIPT + 1).read_to_end(&mut bytes).during("read", script)?;
    // Slurm stores it as a C string.
    Ok(Script::read(bytes.strip_suffix(b"\0").unwrap_or(&bytes))?.directives)
}

/// Reaches those of `states` that have not been passed.
async fn advance(job: &Job, states: &[WorkflowState]) -> Result<()> {
    for &state in states {
        let now = job.workflow()?.spec.desired_state;
        if now <= state || now == Teardown {
            job.reach(state, |_| {}).await?;
        }
    }
    Ok(())
}

/// Whether the storage has ever been mounted for the job. One in Teardown no longer says.
pub(crate) fn may_have_run(workflow: &Workflow) -> bool {
    let is_mounted =
        workflow.status.as_ref().is_some_and(|it| it.state == Some(PreRun) && it.ready);
    is_mounted || workflow.spec.desired_state > PreRun
}

async fn take_down(job: &Job, id: u32, hurry: bool) -> Result<()> {
    // After a restart, Slurm is in no hurry even with a job that never ran.
    let has_run = may_have_run(&*job.workflow()?);
    let is_explained = has_run && job.has_users_error()?;
    if !has_run && job.has_users_error()? {
        // Slurm would try twice more, and then hold it so that only an administrator could release it.
        controller::hold(id).await.ok();
    }
    if hurry || (job.is_destructive()? && !controller::has_succeeded(id).await) {
        job.give_up().await?;
    }
    let (remark, is_done) = match job.reach(Teardown, |_| {}).await {
        Ok(workflow) => (workflow.status.clone().unwrap_or_default().message, true),
        Err(error) if error.is_outage() => return Err(error.into()),
        // The operator goes on trying, and Slurm can do nothing about it.
        Err(error) => (error.to_string(), false),
    };
    job.delete().await?;
    if is_done {
        job.gone().await?;
    }
    // An ended job's comment can be written only by failing. Slurm then calls again, to no effect.
    if hurry || is_explained || remark.is_empty() { Ok(()) } else { Err(Error::Remark(remark)) }
}

/// For hooks that hold no nodes. Slurm's own timeouts bound the wait.
async fn through_outages<T>(mut step: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match step().await {
            Err(Error::Job(error)) if error.is_outage() => backoff.wait().await,
            outcome => return outcome,
        }
    }
}
