//! A mount of a shared file system, which is a process of its own.

use std::path::Path;

use warren_api::nnf::{FileSystemType, Peer, SharedDevice};
use warren_host::files::{During, MemoryFile};
use warren_pool::fabrics::Secret;
use warren_pool::firewall::{self, PRIVATE_LOOPBACK};
use warren_pool::mount::{MountSource, lock_beside};

use super::network::{Network, check_installed};
use crate::Error;
use crate::reach::{Attached, Attachment, Place};

const OPTIONS: [&str; 4] = [
    // Left to MooseFS, a folder's mode would not stop a user for whom the kernel has a name cached.
    "nosuid,nodev,default_permissions",
    // Another node may have replaced a folder.
    "mfsdirentrycacheto=0,mfsxattrcacheto=1",
    // About a quarter of an hour, for a storage node to reboot in.
    "mfsioretries=100",
    "mfsnice=0,subtype=mfs",
];

pub struct Client<'a> {
    pub device: &'a SharedDevice,
    pub place: &'a Place,
}

#[derive(PartialEq)]
pub enum Use {
    Reading,
    /// warren's own writing, which is synced before the unmount.
    Copying,
    /// A job's writing. What it wrote to a mapped file may be on its way until the process has ended.
    Writing,
}

impl Client<'_> {
    fn network(&self) -> Result<Network<'_>, Error> {
        Network::of(&self.place.fabrics, &self.device.location)
    }
}

impl Attachment for Client<'_> {
    fn source(&self) -> Result<Option<MountSource>, Error> {
        Ok(Some(MountSource::Fuse(self.device.location.name.clone())))
    }

    fn join(&self) -> Result<Option<Peer>, Error> {
        check_installed(&["mfsmount"])?;
        let network = self.network()?;
        network.guard(&self.place.path, None)?;
        let peer = Peer::default().with_address(network.address_towards_master()?.to_string());
        Ok(Some(peer.with_public_key(self.place.fabrics.keys.public())))
    }

    fn unreachable(&self) -> Result<Vec<String>, Error> {
        Ok(self.network()?.unreachable())
    }

    fn leave(&self) -> Result<(), Error> {
        let is_on_network = self.place.fabrics.settings.is_some();
        if is_on_network { Ok(firewall::remove(&self.place.path)?) } else { Ok(()) }
    }

    fn attach(&self) -> Result<Attached, Error> {
        let (network, Place { path, fabrics, read_only, is_for_job, .. }) =
            (self.network()?, self.place);
        let purpose = match (read_only, is_for_job) {
            (true, _) => Use::Reading,
            (false, false) => Use::Copying,
            (false, true) => Use::Writing,
        };
        let secret = fabrics.keys.open(&self.device.sealed_secret);
        if secret.is_none() && !network.source().is_at(path)? {
            return Err(Error::Unadmitted);
        }
        if let Some(secret) = secret {
            network.source().mount_with(path, || mount(&network, path, &secret, purpose))?;
        }
        Ok(Attached::new(network.source(), FileSystemType::Shared))
    }
}

pub fn mount(network: &Network, path: &Path, secret: &Secret, purpose: Use) -> Result<(), Error> {
    // MooseFS 3 drops the last letter of a password that has a file to itself.
    let password = MemoryFile::with(&format!("mfspassword={}\n", secret.password()));
    let password = password.during("write the password for", path)?;
    let Network { master, client_port, .. } = network;
    let options: [&str; 4] = [
        &format!("mfscfgfile={},mfsmaster={master},mfsport={client_port}", password.path()),
        &format!("mfsproxy={PRIVATE_LOOPBACK},fsname={}", network.name()),
        &OPTIONS.join(","),
        if purpose == Use::Reading { "ro" } else { "rw" },
    ];
    let options = options.join(",");
    let words = ["mfsmount".as_ref(), "-o".as_ref(), options.as_ref(), path.as_os_str()];
    let held = (purpose == Use::Writing).then(|| lock_beside(path)).transpose()?;
    network.launch("/".as_ref(), held.as_deref(), &words).map(drop)
}
