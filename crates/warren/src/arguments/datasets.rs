//! The options of `warren dataset`.

use std::num::NonZeroUsize;

use clap::{Args, Subcommand};
use warren_host::identity::Identity;

use super::{Listing, Place};

#[derive(Subcommand)]
pub enum Command {
    /// Show each cached copy, with its node, its size and its last use
    List(List),
    /// Bring a dataset up to date on a node, ahead of the jobs that need it
    Warm(Warm),
    /// Remove the cached copies that no job is using
    Drop(Remove),
    /// Let the members of a group share one cache of a source
    Publish(Publish),
    /// Give each user a cache of their own again
    Unpublish(Source),
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub place: Place,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    pub output: Listing,
}

#[derive(Args)]
pub struct Source {
    #[command(flatten)]
    pub place: Place,
    /// A path in a global file system, or s3://BUCKET/KEY
    pub source: String,
}

#[derive(Args)]
pub struct Warm {
    #[command(flatten)]
    pub of: Source,
    /// The directive's other keys, such as exclude=*.tmp, as the jobs will have them
    #[arg(value_name = "KEY=VALUE")]
    pub keys: Vec<String>,
    /// Warm this user's cache, by name or number (needs root) [default: your own]
    #[arg(long, value_name = "USER[:GROUP]")]
    pub user: Option<Identity>,
    /// A compute whose storage node is to have it; repeatable [default: the one that `warren run` takes]
    #[arg(long = "node", value_name = "NAME")]
    pub computes: Vec<String>,
    /// Warm it for this many computes of a simulated rack
    #[arg(long, value_name = "N", default_value = "1", conflicts_with = "computes")]
    pub nodes: NonZeroUsize,
}

#[derive(Args)]
pub struct Remove {
    #[command(flatten)]
    pub place: Place,
    /// The source whose copies are to go. Root drops every user's, and others their own
    #[arg(required_unless_present = "all")]
    pub source: Option<String>,
    /// Drop those of every source
    #[arg(long, conflicts_with = "source")]
    pub all: bool,
    /// Drop only those on this storage node
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
}

#[derive(Args)]
pub struct Publish {
    #[command(flatten)]
    pub of: Source,
    /// The user who fetches the copies and the group that shares them, by name or number
    #[arg(long, value_name = "USER:GROUP", value_parser = with_group)]
    pub owner: Identity,
}

fn with_group(text: &str) -> Result<Identity, String> {
    match text.contains(':') {
        true => text.parse::<Identity>().map_err(|error| error.to_string()),
        false => Err("name the group too, as in curator:vision".into()),
    }
}
