//! The options of `warren copy` and `warren offload`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use warren_node::offload::USUAL_SOCKET;
use warren_plan::names::OFFLOAD_SOCKET_VARIABLE;

use super::Listing;

#[derive(Args)]
pub struct Copy {
    /// Leave out the names that match this, or with a slash in it the paths; repeatable
    #[arg(long = "exclude", value_name = "PATTERN")]
    pub excluded: Vec<String>,
    /// Leave a file alone that is newer at the destination, or has the same size and time
    #[arg(short, long)]
    pub update: bool,
    /// Read back what was written, and compare checksums
    #[arg(long)]
    pub verify: bool,
    /// List what would be copied, and copy nothing
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    pub output: Listing,
    /// A file, a folder, or s3://BUCKET/KEY
    pub source: PathBuf,
    /// The same. Only one end can be in an object store
    pub destination: PathBuf,
}

#[derive(Args)]
#[command(group(ArgGroup::new("action").required(true).args(["source", "list", "wait", "cancel"])))]
pub struct Offload {
    /// A file or a folder in the job's storage. With a slash at its end, a folder's contents
    #[arg(requires = "destination")]
    pub source: Option<PathBuf>,
    /// A path in a global file system, or s3://BUCKET/KEY. The copy lands there as a copy_out's does
    pub destination: Option<PathBuf>,
    /// Print the copy's id and return at once. The job does not end before the copy does
    #[arg(long, requires = "source")]
    pub no_wait: bool,
    /// Put no folder for this compute between the destination and the copy
    #[arg(long, requires = "source")]
    pub merge: bool,
    /// Leave out the names that match this, or with a slash in it the paths; repeatable
    #[arg(long = "exclude", value_name = "PATTERN", requires = "source")]
    pub excluded: Vec<String>,
    /// The copy profile to follow [default: the site's]
    #[arg(long, value_name = "NAME", requires = "source")]
    pub profile: Option<String>,
    /// List the job's copies on this compute
    #[arg(long)]
    pub list: bool,
    /// Wait for these copies [default: all of the job's on this compute]
    #[arg(long, value_name = "ID", num_args = 0..)]
    pub wait: Option<Vec<String>>,
    /// Stop a copy, or dismiss one that has failed, so that the job's storage is not kept for it
    #[arg(long, value_name = "ID")]
    pub cancel: Option<String>,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    pub output: Listing,
    /// The socket of this compute's agent
    #[arg(long, env = OFFLOAD_SOCKET_VARIABLE, value_name = "SOCKET", default_value = USUAL_SOCKET)]
    pub socket: String,
}
