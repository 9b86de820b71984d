//! The XFS that a server keeps its data, its settings and its secrets on. Only root can enter it.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_api::nnf::{BackFs, FileSystemType, SharedServerSpec};
use warren_host::command::run_line;
use warren_host::durable;
use warren_host::files::During;
use warren_host::shell::Variables;
use warren_pool::mount::MountOptions;
use warren_pool::{Daemon, Error as PoolError, Pool, Server, Volume};

use super::network::Network;
use super::{MooseFs, chunk_server, master};
use crate::Error;
use crate::requirements::Requirements;
use crate::volume::{Driver, VolumeRequest, make_private_to};

const SECRETS: &str = "secrets.json";
const SECRETS_VERSION: u32 = 1;
const SETTINGS: &str = "settings.cfg";
/// MooseFS would otherwise take the machine's highest priority. Paths are relative, so that MooseFS
/// never has to parse a site's.
const COMMON_SETTINGS: &str =
    "WORKING_USER = #0\nWORKING_GROUP = #0\nNICE_LEVEL = 0\nDATA_PATH = .\n";

impl Driver for MooseFs {
    fn requirements(&self, _: Option<BackFs>) -> Requirements {
        Requirements {
            programs: &["mkfs.xfs", "mfsmaster", "mfschunkserver", "mfsmount"],
            needs_device: true,
            sized_as: FileSystemType::Shared,
            ..Requirements::NONE
        }
    }

    fn make(&self, pool: &Pool, request: &VolumeRequest, volume: Volume) -> Result<(), Error> {
        let (id, own) = (request.id(), ServerVolume::of(pool, request)?);
        pool.discard(&id)?;
        let device = pool.create(&id, &Volume { server: Some(own.server.clone()), ..volume })?;
        run_line("mkfs.xfs -q -K $DEVICE", &device.describe(Variables::default()))?;
        let top = &own.server.path;
        device.while_mounted(top, &mount_options(false), || {
            make_private_to(top, 0, 0)?;
            if own.spec.master.is_some() {
                master::prepare(&own)
            } else {
                chunk_server::prepare(&own)
            }
        })
    }
}

pub struct ServerVolume<'a> {
    pub pool: &'a Pool,
    pub request: &'a VolumeRequest,
    pub spec: &'a SharedServerSpec,
    pub server: Server,
}

impl<'a> ServerVolume<'a> {
    pub fn of(pool: &'a Pool, request: &'a VolumeRequest) -> Result<Self, Error> {
        let unspecified = || Error::Unservable("a shared file system needs a sharedServer".into());
        let spec = request.spec().shared_server.as_ref().ok_or_else(unspecified)?;
        let daemon = Daemon {
            lock_file: format!(".{}.lock", program(spec)),
            is_on_network: request.fabrics.settings.is_some(),
        };
        let server = Server {
            path: Path::new(&spec.mount_prefix).join(format!("server-{}", request.id())),
            address: String::new(),
            file_system: spec.location.name.clone(),
            daemon: Some(daemon),
        };
        Ok(Self { pool, request, spec, server })
    }

    /// A client's `fsync` never reaches a chunk server's disk, so each of its writes has to.
    pub fn mount(&self) -> Result<(), Error> {
        let (id, top) = (self.request.id(), &self.server.path);
        if self.pool.source(&id)?.is_at(top)? {
            return Ok(());
        }
        let is_synchronous = self.spec.master.is_none() && !self.spec.volatile;
        Ok(self.pool.attach(&id)?.mount(top, &mount_options(is_synchronous))?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.server.path.join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.path(name);
        Ok(fs::write(&path, text).during("write", &path)?)
    }

    pub fn secrets<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let path = self.path(SECRETS);
        Ok(durable::load(&path, SECRETS_VERSION).during("read", &path)?)
    }

    pub fn save_secrets(&self, secrets: &impl Serialize) -> Result<(), Error> {
        let path = self.path(SECRETS);
        Ok(durable::save(&path, SECRETS_VERSION, secrets).during("write", &path)?)
    }

    pub fn is_running(&self) -> Result<bool, Error> {
        Ok(self.server.process()?.is_some())
    }

    /// Returns once the server listens.
    pub fn launch(&self, network: &Network, settings: &str, options: &[&str]) -> Result<(), Error> {
        self.write(SETTINGS, &format!("{COMMON_SETTINGS}{settings}\n"))?;
        let words = [&[program(self.spec), "-c", SETTINGS], options, &["start"]].concat();
        let said = network.launch(&self.server.path, Some(&self.server.path), &words)?;
        // Some of its failures to start have the status 0.
        let failure = || PoolError::Device(format!("{} did not start: {said}", words[0])).into();
        if self.is_running()? { Ok(()) } else { Err(failure()) }
    }
}

fn program(spec: &SharedServerSpec) -> &'static str {
    if spec.master.is_some() { "mfsmaster" } else { "mfschunkserver" }
}

fn mount_options(is_synchronous: bool) -> MountOptions<'static> {
    let line = match is_synchronous {
        true => "-o nosuid,nodev,noexec,noatime,sync $DEVICE $MOUNT_PATH",
        false => "-o nosuid,nodev,noexec,noatime $DEVICE $MOUNT_PATH",
    };
    MountOptions { content: FileSystemType::Xfs, line, variables: Variables::default() }
}
