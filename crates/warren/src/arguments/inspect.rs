//! The options of the commands that only look at a cluster.

use clap::Args;
use warren_host::identity::Identity;
use warren_insight::Query;

use super::{Listing, Place};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, jobs, GPUs, machines and TPUs on one screen, problems first
    Status(Status),
    /// Show what lies beneath an object, what blocks it, and what to do
    Why(Why),
    /// Show who holds the space, by user and by node, beside their quotas
    Usage(ShowUsage),
    /// List the jobs that have ended, with what they used and how they ended
    History(ShowHistory),
    /// Serve a live, read-only page of the cluster to a browser on this machine
    Dashboard(Serve),
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub place: Place,
    /// Keep showing it as it changes; as JSON, one line for each change
    #[arg(short, long)]
    pub watch: bool,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    pub output: Listing,
}

#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    pub place: Place,
    /// A job's ID, a name, KIND/NAME or KIND/NAMESPACE/NAME. KIND is as for kubectl, or one of job, persistent, copy,
    /// features, gpu, machine and tpu
    #[arg(value_name = "OBJECT")]
    pub object: Query,
    /// Where to look [default: the kubeconfig's namespace, or else any]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Show every object, and not only the worst few of each kind
    #[arg(long)]
    pub all: bool,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    pub output: Listing,
}

#[derive(Args)]
pub struct ShowUsage {
    #[command(flatten)]
    pub place: Place,
    /// List what one user holds, by name or number
    #[arg(short, long, value_name = "USER", value_parser = user_id, conflicts_with = "node")]
    pub user: Option<u32>,
    /// List what one storage node holds
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    pub output: Listing,
}

#[derive(Args)]
pub struct ShowHistory {
    #[command(flatten)]
    pub place: Place,
    /// Only one user's jobs, by name or number
    #[arg(short, long, value_name = "USER", value_parser = user_id)]
    pub user: Option<u32>,
    /// Only the jobs that did not complete
    #[arg(long)]
    pub failed: bool,
    /// How many jobs to list
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub last: usize,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    pub output: Listing,
}

/// A cluster's users need not be known on this machine.
fn user_id(text: &str) -> Result<u32, String> {
    text.parse()
        .or_else(|_| text.parse().map(|it: Identity| it.user).map_err(|error| error.to_string()))
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub place: Place,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
}
