//! The options of `warren status`, `why` and `dashboard`.

use clap::Args;
use warren_insight::Query;

use super::{Listing, Place};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, jobs, GPUs, machines and TPUs on one screen, problems first
    Status(Status),
    /// Show what lies beneath an object, what blocks it, and what to do
    Why(Why),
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
    /// KIND/NAME or KIND/NAMESPACE/NAME. KIND is as for kubectl, or one of job, persistent, copy,
    /// features, gpu, machine and tpu
    #[arg(value_name = "KIND/NAME")]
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
pub struct Serve {
    #[command(flatten)]
    pub place: Place,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
}
