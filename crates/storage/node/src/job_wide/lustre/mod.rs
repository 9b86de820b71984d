//! Lustre: a target on each volume, the kernel's client, and the node's address on LNet.

mod mgt;
mod target;

use std::sync::{Arc, OnceLock};

use warren_api::dws::{LustreDevice, Mount};
use warren_api::nnf::{BackFs, FileSystemType, NnfNodeStatus};
use warren_host::command::{is_installed, run_program};
use warren_kit::{Cluster, Scope};
use warren_pool::mount::MountSource;
use warren_pool::{Pool, Volume};

use self::target::{CLIENT_LINE, Target, client_variables};
use super::Engine;
use crate::reach::{Attached, Attachment};
use crate::requirements::Requirements;
use crate::volume::zfs::Zfs;
use crate::volume::{Driver, VolumeRequest};
use crate::{Agent, Error};

pub struct Lustre;

impl Driver for Lustre {
    fn requirements(&self, back_fs: Option<BackFs>) -> Requirements {
        let (all, is_on_zfs) =
            (&["mkfs.lustre", "lctl", "zpool", "zfs"], back_fs != Some(BackFs::Ldiskfs));
        let programs = if is_on_zfs { all } else { &all[..2] };
        Requirements { programs, is_on_zfs, ..Zfs.requirements(back_fs) }
    }

    fn make(&self, pool: &Pool, request: &VolumeRequest, volume: Volume) -> Result<(), Error> {
        Target::of(pool, request)?.make(volume)
    }

    /// The hooks of the first target must see all the others, when it comes and when it goes.
    fn is_first_made_last(&self) -> bool {
        true
    }

    fn start(&self, pool: &Pool, request: &VolumeRequest) -> Result<(), Error> {
        Target::of(pool, request)?.start()
    }

    fn run_last_hooks(&self, pool: &Pool, request: &VolumeRequest) -> Option<Result<(), Error>> {
        Some(Target::of(pool, request).and_then(|target| target.run_last_hooks()))
    }
}

impl Engine for Lustre {
    fn client<'a>(&self, mount: &'a Mount) -> Option<Box<dyn Attachment + 'a>> {
        Some(Box::new(mount.device.lustre.as_ref()?))
    }

    /// Asks for the node's address until it has one, as LNet may come up after the agent.
    fn describe_node(&self, pool: &Pool, node: &str, status: &mut NnfNodeStatus) -> bool {
        static NID: OnceLock<String> = OnceLock::new();
        if pool.is_null() {
            status.lnet_nid = format!("{node}@null");
            return true;
        }
        let is_awaited = || NID.get().is_none() && is_installed("lctl");
        if is_awaited()
            && let Ok(listed) = run_program("lctl", &["list_nids"])
            && let Some(nid) = listed.split_whitespace().rfind(|word| word.contains('@'))
        {
            NID.get_or_init(|| nid.into());
        }
        status.lnet_nid = NID.get().cloned().unwrap_or_default();
        !is_awaited()
    }

    fn start_controllers(&self, cluster: &mut Cluster, agent: &Arc<Agent>, own: Scope) {
        mgt::start(cluster, agent, own);
    }
}

impl Attachment for &LustreDevice {
    fn source(&self) -> Result<Option<MountSource>, Error> {
        Ok(Some(MountSource::network(&self.mgs_addresses, &self.file_system_name)))
    }

    fn attach(&self) -> Result<Attached, Error> {
        let (address, name) = (&self.mgs_addresses, &self.file_system_name);
        let plain = Attached::new(MountSource::network(address, name), FileSystemType::Lustre);
        Ok(Attached {
            default_line: CLIENT_LINE,
            variables: client_variables(address, name),
            ..plain
        })
    }
}
