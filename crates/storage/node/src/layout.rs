//! The one place where a type of storage is turned into the code that serves it.

use warren_api::dws::Mount;
use warren_api::nnf::FileSystemType;
use warren_plan::layout::{self, Layout};
use warren_pool::Pool;

use crate::job_wide::Engine;
use crate::job_wide::lustre::Lustre;
use crate::reach::{self, Attachment, Place};
use crate::volume::mkfs::Mkfs;
use crate::volume::zfs::Zfs;
use crate::volume::{Bare, Driver};

pub const ENGINES: [&dyn Engine; 1] = [&Lustre];

pub fn driver(content: FileSystemType) -> &'static dyn Driver {
    match (Layout::of(content), content) {
        (Layout::JobWide(layout::Engine::Lustre), _) => &Lustre,
        (Layout::PerCompute, FileSystemType::Xfs) => &Mkfs(&["mkfs.xfs"]),
        (Layout::PerCompute, FileSystemType::Gfs2) => &Mkfs(&["mkfs.gfs2"]),
        (Layout::PerCompute, FileSystemType::Zfs) => &Zfs,
        (Layout::PerCompute, _) => &Bare,
    }
}

pub fn is_job_wide(mount: &Mount) -> bool {
    ENGINES.iter().any(|engine| engine.client(mount).is_some())
}

/// How this machine gets to what `mount` names.
pub fn attachment<'a>(
    pool: &'a Pool,
    mount: &'a Mount,
    place: &'a Place,
) -> Box<dyn Attachment + 'a> {
    let client = ENGINES.iter().find_map(|engine| engine.client(mount));
    client.unwrap_or_else(|| reach::attachment(pool, mount, place))
}
