//! NVMe drives that a storage node shares with its computes over PCIe. The node attaches a
//! reservation's namespaces to a compute's controller, and the compute activates the logical volume
//! on them.

use warren_api::dws::{Mount, NvmeNamespace};
use warren_api::nnf::FileSystemType;
use warren_pool::mount::MountSource;
use warren_pool::{Connection, Logical, NamedLock, Pool, RemoteVolume};

use super::{Attached, Attachment, Exporter, Hosts, content_of};
use crate::Error;

pub struct SharedDrives;

impl Exporter for SharedDrives {
    fn shares_machine(&self, node: &str, host: &str) -> bool {
        host == node
    }

    fn export(&self, pool: &Pool, id: &str, hosts: &Hosts) -> Result<Connection, Error> {
        let attached = pool.reservation(id)?.unwrap_or_default().hosts;
        let indices = hosts.iter().map(|&(host, listed)| {
            let unlisted = format!(
                "{host} is not among this node's computes; list it in the SystemConfiguration"
            );
            let index =
                attached.get(host).copied().or(listed).ok_or(Error::Unservable(unlisted))?;
            Ok((host.clone(), index))
        });
        Ok(pool.connect(id, &indices.collect::<Result<_, Error>>()?)?)
    }
}

pub struct SharedVolume(RemoteVolume, FileSystemType);

impl SharedVolume {
    /// Gives nothing unless `mount` names a logical volume and the namespaces that it lies on.
    pub fn of(mount: &Mount) -> Option<Self> {
        let device = mount.device.lvm.as_ref()?;
        let mut volume = Logical::named(&device.volume_group, &device.logical_volume);
        let (lines, given) = (&mut volume.lines, device.activation.clone());
        (lines.vg_change.lock_start, lines.vg_change.lock_stop) =
            (given.lock_start, given.lock_stop);
        (lines.lv_change.activate, lines.lv_change.deactivate) = (given.activate, given.deactivate);
        let namespace = |it: &NvmeNamespace| {
            Some((
                it.device_serial.clone(),
                it.namespace_id.parse().ok()?,
                it.namespace_guid.clone(),
            ))
        };
        let namespaces = device.nvme_info.iter().map(namespace).collect::<Option<_>>()?;
        Some(Self(RemoteVolume::new(volume, namespaces)?, content_of(mount)))
    }
}

impl Attachment for SharedVolume {
    fn source(&self) -> Result<Option<MountSource>, Error> {
        Ok(Some(self.0.volume.source()))
    }

    fn attach(&self) -> Result<Attached, Error> {
        Ok(Attached { is_shared: true, ..Attached::new(self.0.activate()?, self.1) })
    }

    fn detach(&self) -> Result<(), Error> {
        Ok(self.0.deactivate()?)
    }

    fn lock(&self) -> Option<NamedLock> {
        Some(NamedLock::take(&self.0.volume.group))
    }
}
