//! The kernel's NVMe host: a compute's connections to exports.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::fs::OFlags;
use warren_host::files::During;

use super::{Endpoint, NQN_PREFIX, Secret, set, set_mode, tls};
use crate::device::{attribute, entries, node_of, wait_for};
use crate::{Error, Result};

const CONTROL: &str = "/dev/nvme-fabrics";
const CONTROLLERS: &str = "/sys/devices/virtual/nvme-fabrics/ctl";
/// A job's I/O waits for as long as the link is down, and goes on within two seconds of its return.
const RECONNECTING: &str = "ctrl_loss_tmo=-1,reconnect_delay=2";

/// Held while the controllers are hidden.
static CONNECTING: Mutex<()> = Mutex::new(());

/// A controller that is connected to an export, or is trying to be so again.
pub struct Connection {
    endpoint: Endpoint,
    controller: PathBuf,
}

/// Whether the host can prove that it has a secret. Its module has to be loaded first.
pub fn can_authenticate() -> bool {
    // Some kernels list the option for a secret without having the code, so this looks for the code.
    static HAS_CODE: LazyLock<bool> = LazyLock::new(|| {
        fs::read_to_string("/proc/kallsyms").is_ok_and(|it| it.contains(" nvme_auth_negotiate"))
    });
    *HAS_CODE
}

impl Connection {
    pub fn find(endpoint: &Endpoint) -> Option<Self> {
        let is_it = |controller: &PathBuf| {
            let state = attribute(controller, "state");
            attribute(controller, "subsysnqn") == endpoint.subsystem_nqn()
                && !(state.starts_with("deleting") || state == "dead")
        };
        let controller = entries(CONTROLLERS).into_iter().find(is_it)?;
        Some(Self { endpoint: *endpoint, controller })
    }

    pub fn make(endpoint: &Endpoint, secret: Option<&Secret>) -> Result<Self> {
        let Endpoint { id, transport, address, .. } = endpoint;
        let mut options = format!(
            "transport={transport},traddr={},trsvcid={},nqn={},hostnqn={},hostid={id},{RECONNECTING}",
            address.ip(),
            address.port(),
            endpoint.subsystem_nqn(),
            endpoint.host_nqn(),
        );
        if let Some([own, controller]) = secret.map(Secret::keys) {
            options += &format!(",dhchap_secret={own},dhchap_ctrl_secret={controller}");
        }
        if endpoint.tls {
            tls::add_key(endpoint, secret)?;
            options += ",tls";
        }
        // The kernel shows a new controller's keys to every user, until they are protected.
        let (_connecting, began) = (CONNECTING.lock(), Instant::now());
        set_mode(CONTROLLERS.as_ref(), 0o700)?;
        let control = File::options().write(true).open(CONTROL);
        let connected = control.and_then(|mut control| control.write_all(options.as_bytes()));
        protect_keys()?;
        set_mode(CONTROLLERS.as_ref(), 0o755)?;
        connected.during("connect to", address.to_string().as_ref())?;
        tracing::info!("connected to {address} in {} ms", began.elapsed().as_millis());
        Self::find(endpoint).ok_or_else(|| Error::Device(format!("{address} has hung up")))
    }

    pub fn is_live(&self) -> bool {
        attribute(&self.controller, "state") == "live"
    }

    pub fn device(&self) -> Option<PathBuf> {
        let wwid = format!("uuid.{}", self.endpoint.id);
        let disks = entries("/sys/block").into_iter();
        // Each of a disk's paths is listed too, but has no file in /dev.
        let own = disks.filter(|disk| attribute(disk, "wwid") == wwid);
        own.map(|disk| node_of(&disk)).find(|device| device.exists())
    }

    pub fn await_device(&self) -> Result<PathBuf> {
        wait_for(&format!("the device of {}", self.endpoint.address), || self.device())
    }

    /// Whether a file system still lives on the device. It can do so with no mount in sight: in
    /// another mount namespace, or while an unmount is writing it out.
    pub fn is_claimed(&self) -> Result<bool> {
        let Some(device) = self.device() else { return Ok(false) };
        let exclusive = OFlags::EXCL.bits().cast_signed();
        match File::options().read(true).custom_flags(exclusive).open(&device) {
            Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => Ok(true),
            other => Ok(other.map(|_| false).during("open", &device)?),
        }
    }

    /// Writes that have not crossed the network yet fail.
    pub fn end(self) -> Result<()> {
        let ended = set(&self.controller, "delete_controller", 1);
        ended.or_else(|error| Self::find(&self.endpoint).map_or(Ok(()), |_| Err(error)))
    }
}

/// Does so for all of warren's controllers, as an agent may have died just after it made one.
fn protect_keys() -> Result<()> {
    let is_own = |it: &PathBuf| attribute(it, "subsysnqn").starts_with(NQN_PREFIX);
    for controller in entries(CONTROLLERS).into_iter().filter(is_own) {
        for key in ["dhchap_secret", "dhchap_ctrl_secret"].map(|name| controller.join(name)) {
            set_mode(&key, 0o600)
                .or_else(|error| if Path::exists(&key) { Err(error) } else { Ok(()) })?;
        }
    }
    Ok(())
}
