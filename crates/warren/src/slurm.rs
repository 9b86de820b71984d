//! `warren slurm`: writing Slurm's files, and being what they call.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use warren_host::identity::Identity;
use warren_slurm::{Circumstances, Hooks, Installation, NodeRequest, Verdict};

use crate::arguments::Place;
use crate::target::Target;
use crate::terminal::{inert, print, say};

#[derive(Subcommand)]
pub enum Command {
    /// Write warren's hooks and their credentials beside slurm.conf
    Install(Install),
    /// At sbatch: check a script's #DW lines, and print the nodes to keep the job off
    Submit(Box<Submit>),
    /// The stock DWS plugin's PrologSlurmctld: name the job's nodes, and note its variables
    Prolog { id: u32 },
    /// EpilogSlurmctld: wait until the job's results are saved
    Epilog {
        id: u32,
        /// The stock DWS plugin has made the job's Workflow
        #[arg(long)]
        stock_plugin: bool,
    },
    #[command(flatten)]
    Hook(Hook),
}

#[derive(Subcommand)]
pub enum Hook {
    /// Make a queued job's Workflow, and write its variables to a file
    Setup {
        id: u32,
        #[command(flatten)]
        job: Submitted,
        environment: PathBuf,
    },
    /// Stage in, if that can be done before the job has nodes
    DataIn { id: u32 },
    /// Make, fill and mount the storage on the nodes that the job has been given
    PreRun { id: u32 },
    /// Unmount
    PostRun { id: u32 },
    /// Stage out
    DataOut { id: u32 },
    /// Free the storage
    Teardown {
        id: u32,
        /// Slurm believes that the job never ran, or that its results are not wanted
        #[arg(long)]
        hurry: bool,
    },
    /// Free the storage of jobs that Slurm has done with, but did not tear down
    Sweep,
    /// Print a job's Workflow, state and message, or list the kept results
    Status {
        /// A job's id or `kept`, after the caller's user and group if Slurm gives those
        arguments: Vec<String>,
    },
}

#[derive(Args)]
pub struct Install {
    /// The folder that holds slurm.conf
    #[arg(default_value = "/etc/slurm")]
    folder: PathBuf,
    /// Slurm's SlurmUser
    #[arg(long, default_value = "slurm")]
    user: String,
    /// The namespace for this Slurm's Workflows
    #[arg(long, default_value = "default")]
    namespace: String,
    /// Write only the prologs that the stock DWS plugin needs
    #[arg(long)]
    stock_plugin: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct Submitted {
    uid: u32,
    gid: u32,
    script: PathBuf,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    job: Submitted,
    /// Every node that Slurm could give the job
    #[arg(long, value_name = "NODES")]
    among: String,
    /// The nodes that the job must have
    #[arg(long, value_name = "NODES")]
    required: Option<String>,
    /// The nodes that it must not have
    #[arg(long, value_name = "NODES")]
    excluded: Option<String>,
    /// The fewest nodes that it will take
    #[arg(long, value_name = "N")]
    fewest: Option<usize>,
    /// The most nodes that it will take
    #[arg(long, value_name = "N")]
    most: Option<usize>,
    /// The job's name
    #[arg(long)]
    name: Option<OsString>,
    /// Where its script will start
    #[arg(long)]
    folder: Option<OsString>,
    /// Where it was submitted
    #[arg(long, value_name = "FOLDER")]
    submit_folder: Option<OsString>,
    /// The $HOME that it was submitted with
    #[arg(long, value_name = "FOLDER")]
    home: Option<OsString>,
    /// Its tasks, if it is an array
    #[arg(long, value_name = "INDICES")]
    array: Option<OsString>,
    /// Which part of a heterogeneous job it is
    #[arg(long, value_name = "N", default_value_t = 0)]
    component: u32,
}

impl Submitted {
    fn owner(&self) -> Identity {
        Identity { user: self.uid, group: self.gid }
    }
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Install(arguments) => install(arguments).await?,
        Command::Submit(arguments) => submit(*arguments).await?,
        Command::Prolog { id } => warren_slurm::prolog(id).await?,
        Command::Epilog { id, stock_plugin: false } => warren_slurm::epilog(id).await?,
        Command::Epilog { id, stock_plugin: true } => warren_slurm::stock_epilog(id).await?,
        Command::Hook(hook) => serve(&Hooks::connect().await?, hook).await?,
    }
    Ok(ExitCode::SUCCESS)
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
            let status = inert(&hooks.status(&arguments).await?);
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
    let circumstances = Circumstances {
        name: text(arguments.name),
        folder: text(arguments.folder),
        submit_folder: text(arguments.submit_folder),
        home: text(arguments.home),
        is_array: arguments.array.is_some(),
        component: arguments.component,
    };
    let verdict = warren_slurm::judge(&job.script, job.owner(), circumstances, nodes).await?;
    Ok(print(|out| match verdict {
        Verdict::NoStorage => writeln!(out, "storage=no"),
        Verdict::Accepted { excluded, stamp } => {
            writeln!(out, "storage=yes\nexclude={}\nstamp={stamp}", excluded.join(","))
        }
    })?)
}

async fn install(arguments: Install) -> Result<()> {
    let Install { folder, user, namespace, stock_plugin, place } = arguments;
    let administrator = Target::find(&place).await?.configuration().await?;
    let installation = Installation { folder, user, namespace, is_for_stock_plugin: stock_plugin };
    let installed = installation.carry_out(administrator).await?;
    installed.files.iter().for_each(|file| say(format_args!("Wrote {}", file.display())));
    say(format_args!(
        "The credentials last until {}; run this again to renew them.",
        installed.expiry
    ));
    installed.advice.iter().for_each(say);
    say("See that slurm.conf has these lines, and restart slurmctld if it did not:");
    Ok(print(|out| installed.settings.iter().try_for_each(|line| writeln!(out, "{line}")))?)
}
