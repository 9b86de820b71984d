//! The subcommands and options of `warren slurm`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use warren_host::identity::Identity;

use super::Place;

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
    pub folder: PathBuf,
    /// Slurm's SlurmUser
    #[arg(long, default_value = "slurm")]
    pub user: String,
    /// The namespace for this Slurm's Workflows
    #[arg(long, default_value = "default")]
    pub namespace: String,
    /// Write only the prologs that the stock DWS plugin needs
    #[arg(long)]
    pub stock_plugin: bool,
    /// Also make a Workflow for a job with no #DW lines, so that it gets the operator's --default-tmpdir
    #[arg(long, conflicts_with = "stock_plugin")]
    pub every_job: bool,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Submitted {
    pub uid: u32,
    pub gid: u32,
    pub script: PathBuf,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pub job: Submitted,
    /// Every node that Slurm could give the job
    #[arg(long, value_name = "NODES")]
    pub among: String,
    /// The nodes that the job must have
    #[arg(long, value_name = "NODES")]
    pub required: Option<String>,
    /// The nodes that it must not have
    #[arg(long, value_name = "NODES")]
    pub excluded: Option<String>,
    /// The fewest nodes that it will take
    #[arg(long, value_name = "N")]
    pub fewest: Option<usize>,
    /// The most nodes that it will take
    #[arg(long, value_name = "N")]
    pub most: Option<usize>,
    /// The job's name
    #[arg(long)]
    pub name: Option<OsString>,
    /// Where its script will start
    #[arg(long)]
    pub folder: Option<OsString>,
    /// Where it was submitted
    #[arg(long, value_name = "FOLDER")]
    pub submit_folder: Option<OsString>,
    /// The $HOME that it was submitted with
    #[arg(long, value_name = "FOLDER")]
    pub home: Option<OsString>,
    /// Its tasks, if it is an array
    #[arg(long, value_name = "INDICES")]
    pub array: Option<OsString>,
    /// Which part of a heterogeneous job it is
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub component: u32,
    /// Whether it gets a Workflow even if it has no directives
    #[arg(long, value_name = "BOOL")]
    pub every_job: Option<bool>,
}

impl Submitted {
    pub fn owner(&self) -> Identity {
        Identity { user: self.uid, group: self.gid }
    }
}
