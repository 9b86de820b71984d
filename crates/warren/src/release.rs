//! `warren release`: saving or deleting what a job has left.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use warren_api::dws::WorkflowState::{DataOut, PreRun};
use warren_client::Job;
use warren_client::kept::Kept;
use warren_directive::{MARKER, SAVE_KEPT, words};
use warren_host::identity::Identity;
use warren_kit::Meta;
use warren_storage_common::processes;

use crate::arguments::Release;
use crate::kept;
use crate::run::{self, JobRequest};
use crate::target::Target;
use crate::terminal::{confirm, say};

pub async fn release(arguments: Release) -> Result<ExitCode> {
    let Release { place, namespace, stage_out, to, yes, name } = arguments;
    let target = Target::find(&place).await?.within(namespace);
    let job = target.follow(name.clone()).await?;
    let (is_live, kept) = (job.workflow().is_ok(), target.kept().await?.called(&name));
    ensure!(
        is_live || !kept.is_empty(),
        "there is no workflow or kept storage called {name}; `{}` lists what is kept",
        target.command("kept", "")
    );
    if let Ok(workflow) = job.workflow() {
        target.check_not_running(&job).await?;
        // On any other machine the job's agent waits for them, and the job's message says so.
        let running = processes::of(&workflow)?;
        ensure!(
            running.is_empty(),
            "the job {name} is still running as {}; wait for that or end it, and try again",
            processes::listed(&running, running.len())
        );
    }
    if stage_out || to.is_some() {
        // A relative path stays so, as a directive may have `..` only at its start.
        let to = to.map(|path| Path::new(".").join(path));
        let to =
            to.map(|path| path.into_os_string().into_string().ok().context("--to must be UTF-8"));
        save(&target, &job, &name, to.transpose()?).await
    } else {
        free(&target, &job, &name, &kept, yes).await.map(|()| ExitCode::SUCCESS)
    }
}

/// A job that still exists is ended first, which keeps whatever it has not saved.
async fn save(target: &Target, job: &Job, name: &str, to: Option<String>) -> Result<ExitCode> {
    if let Ok(workflow) = job.workflow() {
        let state = workflow.spec.desired_state;
        ensure!(state >= PreRun, "a workflow in {state} has no results to stage out");
        ensure!(
            job.directives()?.has_copy_out(),
            "the job has no copy_out, so ending it would save nothing; take its files from its storage with `warren copy`"
        );
        job.delete().await?;
        run::await_deletion(target, job).await?;
    }
    let (all, mut status) = (target.kept().await?.await_ready(name).await, 0);
    if all.is_empty() {
        say("The job has ended, and had no results left to save");
    }
    for kept in &all {
        if kept.results.job_failed {
            say("Note: the job failed, or its end was not seen, so its files may be unfinished");
        }
        // Several storages of one job could have files of the same name.
        let folder = to
            .as_ref()
            .map(|to| if all.len() > 1 { format!("{to}/{}", kept.name) } else { to.clone() });
        let destination = folder.map(|it| format!(" destination={}", words::quoted(&it)));
        let line =
            format!("{MARKER} {SAVE_KEPT} name={}{}", kept.name, destination.unwrap_or_default());
        let identity = Identity { user: kept.user, group: kept.results.group_id };
        let request = JobRequest {
            identity,
            directives: vec![line],
            computes: Vec::new(),
            command: None,
            waits_for_space: true,
        };
        status = status.max(run::execute(target, request).await?);
    }
    Ok(status.into())
}

async fn free(target: &Target, job: &Job, name: &str, kept: &[Kept], is_sure: bool) -> Result<()> {
    let mut losses = Vec::from_iter(kept.iter().map(kept::summary));
    if let Some(workflow) = job.workflow().ok().filter(|it| it.spec.desired_state >= PreRun)
        && job.directives()?.has_copy_out()
        && !workflow.has_reached(DataOut)
    {
        losses.push(format!("{}: whatever the job has not staged out", workflow.name()));
    }
    if !losses.is_empty() {
        say(format_args!("This deletes results that exist nowhere else:\n{}", losses.join("\n")));
        if !is_sure && !confirm("Delete them?") {
            bail!("nothing was deleted; `{}` says how to save them", target.command("kept", ""));
        }
    }
    if job.workflow().is_ok() && job.discard().await? {
        run::await_deletion(target, job).await?;
    }
    // The job may have had its storage kept before it was given up.
    let storage = target.kept().await?;
    for kept in storage.called(name) {
        storage.free(&kept).await?;
    }
    say(format_args!("Released {name}"));
    Ok(())
}
