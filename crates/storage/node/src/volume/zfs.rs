//! A ZFS dataset, in a ZFS pool of its own.

use bytesize::MIB;
use warren_api::nnf::{BackFs, FileSystemType};
use warren_host::command::run_program;
use warren_pool::mount::{MountOptions, PLAIN_LINE};
use warren_pool::{Dataset, Pool, Volume};

use super::{Driver, VolumeRequest, make_private_to};
use crate::Error;
use crate::requirements::Requirements;

pub struct Zfs;

impl Driver for Zfs {
    fn requirements(&self, _: Option<BackFs>) -> Requirements {
        Requirements {
            programs: &["zpool", "zfs"],
            // ZFS's programs load the module themselves.
            needs_kernel_support: false,
            needs_device: true,
            is_on_zfs: true,
            // Twice the least that ZFS accepts, as it first puts partitions on a device.
            smallest_device: 128 * MIB,
            sized_as: FileSystemType::Zfs,
        }
    }

    fn make(&self, pool: &Pool, request: &VolumeRequest, volume: Volume) -> Result<(), Error> {
        let (id, spec) = (request.id(), request.spec());
        let dataset = Dataset { pool: format!("pool-{id}"), name: "data".into() };
        pool.discard(&id)?;
        pool.create(&id, &Volume { dataset: Some(dataset.clone()), ..volume })?;
        dataset.create_pool("", &pool.devices(&id)?, request.owner_variables())?;
        run_program("zfs", &["create", "-o", "mountpoint=legacy", &dataset.path()])?;

        let path = pool.work_path(&id);
        let options = MountOptions {
            content: spec.file_system_type,
            line: PLAIN_LINE,
            variables: request.owner_variables(),
        };
        let make_private_to = || make_private_to(&path, spec.user_id, spec.group_id);
        pool.source(&id)?.while_mounted(&path, &options, make_private_to)
    }
}
