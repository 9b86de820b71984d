//! The one place where a type of storage is turned into the code that serves it.

use warren_api::dws::Mount;
use warren_api::nnf::FileSystemType;
use warren_plan::layout::{self, Layout};
use warren_pool::Pool;

use crate::job_wide::Engine;
use crate::job_wide::lustre::Lustre;
use crate::job_wide::moosefs::MooseFs;
use crate::reach::{self, Attachment, Place};
use crate::volume::mkfs::Mkfs;
use crate::volume::zfs::Zfs;
use crate::volume::{Bare, Driver};

pub const ENGINES: [&dyn Engine; 2] = [&Lustre, &MooseFs];

pub fn engine(content: FileSystemType) -> Option<&'static dyn Engine> {
    match Layout::of(content) {
        Layout::JobWide(layout::Engine::Lustre) => Some(&Lustre),
        Layout::JobWide(layout::Engine::MooseFs) => Some(&MooseFs),
        Layout::PerCompute => None,
    }
}

pub fn driver(content: FileSystemType) -> &'static dyn Driver {
    match (engine(content), content) {
        (Some(engine), _) => engine,
        (None, FileSystemType::Xfs) => &Mkfs(&["mkfs.xfs"]),
        (None, FileSystemType::Gfs2) => &Mkfs(&["mkfs.gfs2"]),
        (None, FileSystemType::Zfs) => &Zfs,
        (None, _) => &Bare,
    }
}

pub fn is_job_wide(mount: &Mount) -> bool {
    ENGINES.iter().any(|engine| engine.serves(mount))
}

/// How this machine gets to what `mount` names.
pub fn attachment<'a>(
    pool: &'a Pool,
    mount: &'a Mount,
    place: &'a Place,
) -> Box<dyn Attachment + 'a> {
    let client = ENGINES.iter().find_map(|engine| engine.client(mount, place));
    client.unwrap_or_else(|| reach::attachment(pool, mount, place))
}
