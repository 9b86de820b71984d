//! The copy engine. This crate is internal to warren and makes no promise of a stable interface.
//!
//! Start at [`copy()`], which means what `cp -a` means, or at [`stage()`], which moves a job's
//! data between two roots that it cannot leave. Each works out where the copy lands and hands over
//! to one engine, whose threads share the work by folder, by batch of files and by range of a file.
//! For a job's results, [`decide()`] first finds a place where they replace only what they may.
//! A [`checkpoint`] is staged in the same way, one whole generation at a time, and a [`dataset`]
//! into a volume of its own. If one end is in an object store, `objects` has the same calls.
//!
//! A caller may rely on this:
//!
//! - Success means that everything was copied and synced. After a failure the engine carries on,
//!   unless it was a sync of the whole destination that failed. The [`Error`] names the first few
//!   paths that it could not copy.
//! - A file gets its name, and an old one loses it, only once the new one is whole and synced. Until
//!   then it is a hidden draft, or lies in a folder that is one.
//! - Modes, times, extended attributes, symbolic links, hard links and holes are kept, and so are
//!   owners where the process may set them.
//! - Below the top of a copy no symbolic link is followed at the destination, whenever it appears:
//!   every entry is reached by its name in an open folder. In the source, one is followed only if
//!   [`Staging`] asks for that, and only within the root.
//! - Descriptors stay under 1024 and memory does not grow with the number of files, apart from one
//!   record for each file that has names still to be seen, and for each folder that leads to a match.
//! - The engine prints nothing and acts as whoever calls it. [`Progress::stop`] ends a copy tidily.
//!   If the process is killed, the next copy to that place removes its drafts, and
//!   [`Staging::resume`] goes on with them instead.
//!
//! It needs Linux with `/proc` mounted.

#![cfg_attr(not(feature = "objects"), allow(dead_code))]

mod attributes;
pub mod checkpoint;
mod checksum;
mod clock;
mod confine;
mod contents;
mod copy;
pub mod dataset;
mod direct;
mod drafts;
mod durability;
mod ends;
mod engine;
mod error;
mod exclusions;
mod failure;
mod file_system;
mod folder;
mod inheritance;
mod inode;
mod ledger;
mod listing;
mod lock;
#[cfg(feature = "objects")]
pub mod objects;
mod overwrite;
mod pattern;
mod progress;
mod ranges;
mod readable;
mod results;
mod resume;
pub mod s3;
mod scan;
mod size;
mod slices;
mod split;
mod staging;
mod threads;
mod view;
mod warnings;
mod writers;

pub use copy::{CopyOptions, copy, copy_with, preview};
pub use error::Error;
pub use exclusions::Exclusions;
pub use ledger::Ledger;
pub use lock::Lock;
pub use pattern::Pattern;
pub use progress::{Progress, Totals};
pub use readable::make_readable;
pub use results::{Arrivals, Obstacle, ObstacleKind, Results};
pub use split::Split;
pub use staging::{
    Checked, CommandPaths, Confined, Decision, Found, Original, Staging, check, decide, discard,
    stage,
};
pub use view::Followed;
pub use writers::{files_written_by, set_lookout};
