//! A volume's exports. Each is on record before the kernel has it, and until the kernel has let it go.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{StatVfsMountFlags, statvfs};
use warren_api::nnf::FileSystemType;
use warren_api::site::Transport;
use warren_host::command::run_program;
use warren_host::files::During;

use super::{Endpoint, Export, Secret, random, target};
use crate::mount::MountSource;
use crate::{Error, NamedLock, Pool, Record, Result, Seal};

/// How many ports after the node's own may be given to exports.
const PORTS: u16 = 1000;

/// What a new export is to be like.
pub struct Terms {
    pub transport: Transport,
    /// The node's own address and port.
    pub base: SocketAddr,
    pub has_secret: bool,
    pub tls: bool,
}

impl Export {
    /// Whether writes that its compute takes for done may have gone with a crash. The compute's file
    /// system would not notice, and would go on as if they were there, so the export does not come back.
    pub fn is_spoilt(&self) -> Result<bool> {
        self.volatile_in_boot.as_ref().map_or(Ok(false), |boot| Ok(*boot != boot_id()?))
    }

    /// Whether its host has a connection. The kernel does not say that of RDMA.
    pub fn is_connected(&self, connected_ports: &HashSet<u16>) -> Option<bool> {
        let Endpoint { transport, address, .. } = self.endpoint;
        (transport == Transport::Tcp).then(|| connected_ports.contains(&address.port()))
    }
}

impl Pool {
    /// Serves the volume `id` to `host`. `terms` are asked for only if the export is new.
    pub fn export(
        &self,
        id: &str,
        host: &str,
        terms: impl FnOnce() -> Result<Terms>,
    ) -> Result<Export> {
        let _lock = NamedLock::take(id);
        if let Some(export) = self.known(id)?.exports.remove(host) {
            return self.serve(id, &export).map(|()| export);
        }
        let began = Instant::now();
        let export = self.record_export(id, host, &terms()?)?;
        self.serve(id, &export)?;
        let (address, took) = (export.endpoint.address, began.elapsed().as_millis());
        tracing::info!("exported {id} to {host} at {address} in {took} ms");
        Ok(export)
    }

    /// Cuts off the hosts that `is_going` picks. The caller holds the volume's lock.
    pub fn withdraw(&self, id: &str, is_going: impl Fn(&str, &Export) -> bool) -> Result<()> {
        let exports = self.volume(id)?.unwrap_or_default().exports;
        for (host, export) in exports.iter().filter(|(host, export)| is_going(host, export)) {
            let began = Instant::now();
            target::withdraw(&export.endpoint)?;
            if exports.len() == 1 {
                self.backend.write_back(id)?;
            }
            self.amend(id, |volume| drop(volume.exports.remove(host)))?;
            tracing::info!("withdrew {id} from {host} in {} ms", began.elapsed().as_millis());
        }
        Ok(())
    }

    /// Fails while a compute is known to be connected, as an unmount does while a process is in the mount.
    pub fn withdraw_deserted(&self, id: &str) -> Result<()> {
        if self.known(id)?.exports.is_empty() {
            return Ok(());
        }
        let connected = target::connected_ports()?;
        self.withdraw(id, |_, export| export.is_connected(&connected) != Some(true))?;
        self.check_unexported(id)
    }

    /// Brings back what a reboot has taken, without a word from the cluster, which may be away too.
    pub fn restore_exports(&self) -> Result<()> {
        let restore = |id: &String| {
            let _lock = NamedLock::take(id);
            let exports = self.volume(id)?.unwrap_or_default().exports;
            Vec::from_iter(exports.values().map(|it| self.serve(id, it))).into_iter().collect()
        };
        // One that fails must not keep the others away.
        Vec::from_iter(self.snapshot()?.volumes.keys().map(restore)).into_iter().collect()
    }

    /// Fails while another machine may be using the volume.
    pub fn check_unexported(&self, id: &str) -> Result<()> {
        let host = self.known(id)?.exports.into_keys().next();
        host.map_or(Ok(()), |host| Err(Error::StillNeeded(format!("the export to {host}"))))
    }

    fn serve(&self, id: &str, export: &Export) -> Result<()> {
        if target::is_serving(&export.endpoint) || export.is_spoilt()? {
            return Ok(());
        }
        target::serve(export, &self.device(id)?)
    }

    fn device(&self, id: &str) -> Result<PathBuf> {
        match self.attach(id)? {
            MountSource::Device(device) => Ok(device),
            _ => Err(Error::Unservable(format!("the volume {id} has no device to export"))),
        }
    }

    fn record_export(&self, id: &str, host: &str, terms: &Terms) -> Result<Export> {
        let volume = self.known(id)?;
        if !volume.is_ready || volume.seal == Some(Seal::Begun) || volume.growing_from.is_some() {
            return Err(Error::Device(format!("the volume {id} is being changed")));
        }
        let device = self.device(id)?;
        match volume.content {
            FileSystemType::Raw => {}
            FileSystemType::Gfs2 => check_locked(&device)?,
            _ => check_unwritten(&device)?,
        }
        let is_durable = volume.seal.is_some() || self.backend.write_through(id, &device)?;
        let (volatile_in_boot, secret) = (
            (!is_durable).then(boot_id).transpose()?,
            terms.has_secret.then(Secret::new).transpose()?,
        );
        let uuid = uuid::Builder::from_random_bytes(random()?).into_uuid();
        self.store.write(|record| {
            let address = free_address(record, terms.base)?;
            let endpoint =
                Endpoint { id: uuid, transport: terms.transport, address, tls: terms.tls };
            let export = Export { endpoint, secret, volatile_in_boot };
            let volume = record.volumes.get_mut(id).ok_or_else(|| Error::Lost(id.into()))?;
            volume.exports.insert(host.into(), export.clone());
            Ok(export)
        })
    }
}

/// Fails unless a GFS2 takes its locks from a lock manager. Two kernels would destroy any other.
fn check_locked(device: &Path) -> Result<()> {
    let superblock = run_program("tunegfs2", &["-l".as_ref(), device])?;
    match superblock.lines().any(|line| line == "Lock protocol: lock_dlm") {
        true => Ok(()),
        false => Err(Error::Unservable(
            "this gfs2 was made without lock_dlm, so no other machine can mount it".into(),
        )),
    }
}

/// Fails while this machine has the device mounted for writing.
fn check_unwritten(device: &Path) -> Result<()> {
    for path in MountSource::Device(device.into()).mount_points()? {
        if !statvfs(&path).during("inspect", &path)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
            return Err(Error::StillNeeded(format!("the mount at {}", path.display())));
        }
    }
    Ok(())
}

fn free_address(record: &Record, base: SocketAddr) -> Result<SocketAddr> {
    let exports = record.volumes.values().map(|it| &it.exports).flat_map(BTreeMap::values);
    let taken: HashSet<_> = exports.map(|it| it.endpoint.address.port()).collect();
    let (first, last) = (base.port().saturating_add(1), base.port().saturating_add(PORTS));
    let ports = (first..=last).filter(|port| !taken.contains(port) && !target::has_port(*port));
    let mut addresses = ports.map(|port| SocketAddr::new(base.ip(), port));
    addresses.find(|address| TcpListener::bind(address).is_ok()).ok_or_else(|| {
        Error::Device(format!("none of the ports {first} to {last} is free on {}", base.ip()))
    })
}

fn boot_id() -> Result<String> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(fs::read_to_string(path).during("read", path)?.trim().into())
}
