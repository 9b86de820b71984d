//! The command line. Scripts depend on its spelling, so it only ever grows.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use jiff::{Span, SpanRelativeTo};
use warren_local::Folder;
use warren_storage::deadline;
use warren_storage::identity::Identity;
use warren_storage::node::movement::worker;
use warren_storage::node::pool::Spec;

const RUN_EXAMPLES: &str = "\
Examples:
  warren run --dw 'jobdw type=xfs capacity=1GiB name=scratch' \\
    --dw 'copy_in source=/data/input destination=$DW_JOB_scratch' \\
    --dw 'copy_out source=$DW_JOB_scratch/result destination=/data/out/' \\
    -- sh -c 'cd $DW_JOB_scratch && sha256sum input/* > result'
  warren run job.sh";

/// Gives batch jobs scratch storage beside their nodes, from Kubernetes.
#[derive(Parser)]
#[command(name = "warren", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a job at work in a temporary cluster, and clean up
    Demo,
    /// Start a private cluster on this machine, or restart what has died in it
    Up(Up),
    /// Stop the cluster and unmount its storage
    Down(Down),
    /// Run one job: make its storage, stage in, run it, stage out, tear down
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),
    /// Tear down a job that `warren run` left in place, and delete what it holds
    Release(Release),
    /// Stop waiting for a dead compute to unmount, and cut it off from the storage
    Abandon(Abandon),
    /// Show how full the pools are and what no job accounts for, or free that
    Pool(Pool),
    /// Copy as `cp -a` does, with many threads, and sync
    Copy(Copy),
    /// Print the CustomResourceDefinitions
    Crds(Crds),
    /// Run the cluster-wide controllers and the admission webhook
    Operator(Operator),
    /// Run one node's agent
    Agent(Agent),
    #[command(name = worker::SUBCOMMAND, hide = true)]
    CopyWorker,
}

#[derive(Args)]
pub struct Place {
    /// The local cluster's folder [default: ~/.local/state/warren]
    #[arg(long, env = "WARREN_DIR", value_name = "D")]
    pub dir: Option<PathBuf>,
}

impl Place {
    pub fn folder(&self) -> Result<Folder, warren_local::Error> {
        Folder::new(self.dir.as_deref())
    }
}

#[derive(Args)]
pub struct Up {
    #[command(flatten)]
    pub place: Place,
    /// Where storage comes from: file[:DIR], dir[:DIR], lvm:VG, nvme:DEVICE,... or null, each with
    /// an optional ,size=N
    /// [default: file, or dir without root or mkfs.xfs]
    #[arg(long, value_name = "P")]
    pub pool: Option<Spec>,
    /// A folder that jobs may stage from and to; repeatable [default: the current folder]
    #[arg(long = "global", value_name = "DIR")]
    pub globals: Vec<PathBuf>,
    /// Simulate a rack of S storage nodes
    #[arg(long, value_name = "S", requires = "computes", value_parser = value_parser!(u16).range(1..=32))]
    pub storage_nodes: Option<u16>,
    /// Give each simulated storage node C computes
    #[arg(long, value_name = "C", requires = "storage_nodes", value_parser = value_parser!(u16).range(1..=32))]
    pub computes: Option<u16>,
}

#[derive(Args)]
pub struct Down {
    #[command(flatten)]
    pub place: Place,
    /// Also delete the cluster, and all the data in its pool
    #[arg(long)]
    pub purge: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub place: Place,
    /// A directive, with or without its #DW; repeatable
    #[arg(long = "dw", value_name = "DIRECTIVE", required_unless_present = "script")]
    pub directives: Vec<String>,
    /// Run as this user, by name or number (needs root) [default: yourself]
    #[arg(long, value_name = "USER[:GROUP]")]
    pub user: Option<Identity>,
    /// The compute to run on [default: this machine, or any of a simulated rack]
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// A job script, whose #DW lines are read before it is run
    pub script: Option<PathBuf>,
    /// The command to run, or the script's arguments
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Release {
    #[command(flatten)]
    pub place: Place,
    /// First try its copy_out directives again, and keep the job if they fail
    #[arg(long)]
    pub stage_out: bool,
    /// The name of the job's workflow
    pub workflow: String,
}

#[derive(Args)]
pub struct Abandon {
    #[command(flatten)]
    pub place: Place,
    /// The compute that a job's message names
    pub compute: String,
}

#[derive(Args)]
pub struct Pool {
    #[command(flatten)]
    pub place: Place,
    /// A storage node [default: all of them]
    pub node: Option<String>,
    /// Delete this unaccounted data for good
    #[arg(long, value_name = "ID", requires = "node")]
    pub free: Option<String>,
}

#[derive(Args)]
pub struct Copy {
    pub source: PathBuf,
    pub destination: PathBuf,
}

#[derive(Args)]
pub struct Crds {
    #[arg(short, long, value_enum, default_value_t = Format::Yaml)]
    pub output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
pub struct Operator {
    /// [default: the usual kubeconfig, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The folder beneath which computes mount jobs' storage
    #[arg(long, value_name = "DIR", default_value = "/mnt/nnf")]
    pub compute_mounts: String,
    /// The folder beneath which storage nodes mount it, to copy data
    #[arg(long, value_name = "DIR", default_value = "/mnt/nnf/servers")]
    pub server_mounts: String,
    /// Where the webhook listens, which is also where the API server is told to call it
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    pub webhook_address: SocketAddr,
    /// Answer only callers that this certificate authority vouches for
    #[arg(long, value_name = "FILE")]
    pub webhook_client_ca: Option<PathBuf>,
    /// How long a node may take over one step before the job names it as a problem
    #[arg(long, env = "WARREN_NODE_DEADLINE", value_name = "SECONDS", value_parser = seconds())]
    #[arg(default_value_t = deadline::NODE.default_seconds)]
    pub node_deadline: u64,
    /// How long to keep a job's storage after its results could not be staged out, such as 36h
    #[arg(long, env = "WARREN_KEEP_RESULTS", value_name = "TIME", default_value = "7d")]
    #[arg(value_parser = duration)]
    pub keep_results: Duration,
    /// Taint the storage nodes, which evicts other pods from them and keeps them off
    #[arg(long, env = "WARREN_TAINT_STORAGE_NODES", value_parser = BoolishValueParser::new())]
    pub taint_storage_nodes: bool,
}

#[derive(Args)]
pub struct Agent {
    /// [default: the usual kubeconfig, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// This node's name [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// Where storage comes from: file:DIR, dir:DIR, lvm:VG, nvme:DEVICE,... or null, each with an
    /// optional ,size=N. A compute that shares a storage node's drives has plain nvme
    #[arg(long, value_name = "P", default_value = "file:/var/lib/warren/pool")]
    pub pool: Spec,
    /// The computes that use the pool, in the order of their indices [default: this node]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub serves: Vec<String>,
    /// Only mount; the pool belongs to another agent
    #[arg(long, conflicts_with = "serves")]
    pub compute_only: bool,
    /// The pod that this agent runs in, to be shown in its NnfNode
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    pub pod: Option<String>,
    /// Register a Kubernetes Node and keep it Ready, where no kubelet does
    #[arg(long)]
    pub register_node: bool,
    /// For a simulated node: put its mounts in this folder
    #[arg(long, value_name = "DIR")]
    pub private_mounts: Option<PathBuf>,
    /// For a simulated storage node: put its mounts of Lustre in this folder
    #[arg(long, value_name = "DIR")]
    pub private_lustre_mounts: Option<PathBuf>,
    /// How long one command or unmount may take
    #[arg(long, env = "WARREN_COMMAND_DEADLINE", value_name = "SECONDS", value_parser = seconds())]
    #[arg(default_value_t = deadline::COMMAND.default_seconds)]
    pub command_deadline: u64,
}

fn seconds() -> RangedU64ValueParser {
    value_parser!(u64).range(1..=86_400)
}

fn duration(text: &str) -> Result<Duration, String> {
    let read = || text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours());
    let duration = read().ok().and_then(|duration| Duration::try_from(duration).ok());
    let is_sane = |duration: &Duration| duration.as_secs() <= 3650 * 86_400;
    duration.filter(is_sane).ok_or("write a time such as 90m, 36h or 7d, up to 3650d".into())
}
