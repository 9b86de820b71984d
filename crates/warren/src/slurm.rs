//! `warren slurm`: writing Slurm's files, and being what they call.

use std::ffi::OsString;

use anyhow::Result;
use warren_slurm::{Hooks, Installation, NodeRequest, SubmitOptions, Verdict};

use crate::arguments::slurm::{Command, Hook, Install, Submit};
use crate::target::Target;
use crate::terminal::{escape_controls, print, say};

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Install(arguments) => install(arguments).await?,
        Command::Submit(arguments) => submit(*arguments).await?,
        Command::Prolog { id } => warren_slurm::prolog(id).await?,
        Command::Epilog { id, stock_plugin: false } => warren_slurm::epilog(id).await?,
        Command::Epilog { id, stock_plugin: true } => warren_slurm::stock_epilog(id).await?,
        Command::Hook(hook) => serve(&Hooks::connect().await?, hook).await?,
    }
    Ok(())
}

async fn serve(hooks: &Hooks, hook: Hook) -> Result<()> {
    match hook {
        Hook::Setup { id, job, environment } => {
            hooks.setup(id, job.owner(), &job.script, &environment).await?;
        }
        Hook::DataIn { id } => hooks.data_in(id).await?,
        Hook::PreRun { id } => hooks.pre_run(id).await?,
        Hook::PostRun { id } => hooks.post_run(id).await?,
        Hook::DataOut { id } => hooks.data_out(id).await?,
        Hook::Teardown { id, hurry } => hooks.teardown(id, hurry).await?,
        Hook::Sweep => hooks.sweep().await?,
        Hook::Status { arguments } => {
            let status = escape_controls(&hooks.status(&arguments).await?);
            print(|out| writeln!(out, "{status}"))?;
        }
    }
    Ok(())
}

async fn submit(arguments: Submit) -> Result<()> {
    let Submit { job, among, required, excluded, fewest, most, .. } = arguments;
    let (required, excluded) = (required.unwrap_or_default(), excluded.unwrap_or_default());
    let nodes = NodeRequest { among, required, excluded, fewest, most };
    // Text in another encoding is refused only if a path names it.
    let text =
        |given: Option<OsString>| given.and_then(|it| it.into_string().ok()).unwrap_or_default();
    let options = SubmitOptions {
        name: text(arguments.name),
        folder: text(arguments.folder),
        submit_folder: text(arguments.submit_folder),
        home: text(arguments.home),
        is_array: arguments.array.is_some(),
        component: arguments.component,
        is_for_every_job: arguments.every_job == Some(true),
    };
    let verdict = warren_slurm::validate(&job.script, job.owner(), options, nodes).await?;
    Ok(print(|out| match verdict {
        Verdict::NoStorage => writeln!(out, "storage=no"),
        Verdict::Accepted { excluded, stamp, flash } => {
            let (excluded, flash) = (excluded.join(","), flash.unwrap_or_default());
            writeln!(out, "storage=yes\nexclude={excluded}\nflash={flash}\nstamp={stamp}")
        }
    })?)
}

async fn install(arguments: Install) -> Result<()> {
    let Install { folder, user, namespace, stock_plugin, every_job, place } = arguments;
    let administrator = Target::find(&place).await?.configuration().await?;
    let installation = Installation {
        folder,
        user,
        namespace,
        is_for_stock_plugin: stock_plugin,
        is_for_every_job: every_job,
    };
    let installed = installation.install(administrator).await?;
    installed.files.iter().for_each(|file| say(format_args!("Wrote {}", file.display())));
    say(match &installed.expiry {
        Some(expiry) => format!("The credentials last until {expiry}; run this again to renew them."),
        None => "The cluster issues only brief tokens, so the credentials are those in the Secret warren-slurm. They last until that is deleted.".into(),
    });
    installed.advice.iter().for_each(say);
    say("See that slurm.conf has these lines, and restart slurmctld if it did not:");
    Ok(print(|out| installed.settings.iter().try_for_each(|line| writeln!(out, "{line}")))?)
}
