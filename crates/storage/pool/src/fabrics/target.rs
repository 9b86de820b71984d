//! The kernel's NVMe target, through configfs. Every step is safe to repeat.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount};
use warren_host::files::{During, if_present};

use super::{Endpoint, Export, NQN_PREFIX, set, set_mode, tls};
use crate::Result;

const CONFIGFS: &str = "/sys/kernel/config";
const NVMET: &str = "/sys/kernel/config/nvmet";
/// The state of a connected socket in `/proc/net/tcp`.
const ESTABLISHED: &str = "01";

/// The folders and the links that make up an export.
struct Parts {
    host: PathBuf,
    subsystem: PathBuf,
    namespace: PathBuf,
    admission: PathBuf,
    port: PathBuf,
    listener: PathBuf,
}

impl Parts {
    fn of(endpoint: &Endpoint) -> Self {
        let (top, name, host) = (Path::new(NVMET), endpoint.subsystem_nqn(), endpoint.host_nqn());
        let subsystem = top.join("subsystems").join(&name);
        let port = port_folder(endpoint.address.port());
        Self {
            host: top.join("hosts").join(&host),
            namespace: subsystem.join("namespaces/1"),
            admission: subsystem.join("allowed_hosts").join(host),
            listener: port.join("subsystems").join(name),
            subsystem,
            port,
        }
    }
}

fn port_folder(port: u16) -> PathBuf {
    Path::new(NVMET).join(format!("ports/{port}"))
}

/// Makes the target visible to this process, which in a container it is not. Its module has to be
/// loaded first.
pub fn open() -> Result<()> {
    if !Path::new(NVMET).exists() {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("configfs", CONFIGFS, "configfs", flags, None).during("mount", CONFIGFS.as_ref())?;
    }
    Ok(())
}

/// Whether the target can demand a secret, which shows only on a host that it has been told of.
pub fn can_authenticate() -> Result<bool> {
    let host = Path::new(NVMET).join(format!("hosts/{NQN_PREFIX}:trial"));
    fs::create_dir_all(&host).during("create", &host)?;
    let has_key = host.join("dhchap_key").exists();
    fs::remove_dir(&host).during("remove", &host)?;
    Ok(has_key)
}

/// Whether somebody else has configured the target's port of this number.
pub(super) fn has_port(port: u16) -> bool {
    port_folder(port).exists()
}

pub(super) fn is_serving(endpoint: &Endpoint) -> bool {
    Parts::of(endpoint).listener.is_symlink()
}

pub(super) fn serve(export: &Export, device: &Path) -> Result<()> {
    let Endpoint { id, transport, address, .. } = export.endpoint;
    withdraw(&export.endpoint)?;
    let Parts { host, subsystem, namespace, admission, port, listener } =
        Parts::of(&export.endpoint);
    let create = |folder: &Path| fs::create_dir(folder).during("create", folder);
    create(&subsystem)?;
    // A host goes on after a reboot only if it finds the same serial number and UUID.
    set(&subsystem, "attr_serial", &id.simple().to_string()[..16])?;
    create(&namespace)?;
    set(&namespace, "device_path", device.display())?;
    set(&namespace, "device_uuid", id)?;
    set(&namespace, "enable", 1)?;
    create(&host)?;
    // Any user could read the keys otherwise.
    set_mode(&host, 0o700)?;
    if let Some([own, controller]) = export.secret.as_ref().map(|secret| secret.keys()) {
        set(&host, "dhchap_key", own)?;
        set(&host, "dhchap_ctrl_key", controller)?;
    }
    symlink(&host, &admission).during("create", &admission)?;
    create(&port)?;
    set(&port, "addr_trtype", transport)?;
    if export.endpoint.tls {
        tls::add_key(&export.endpoint, export.secret.as_ref())?;
        set(&port, "addr_tsas", "tls1.3")?;
    }
    set(&port, "addr_adrfam", if address.is_ipv4() { "ipv4" } else { "ipv6" })?;
    set(&port, "addr_traddr", address.ip())?;
    set(&port, "addr_trsvcid", address.port())?;
    Ok(symlink(&subsystem, &listener).during("listen on", address.to_string().as_ref())?)
}

/// Once this succeeds, no write of the export's host can reach the device any more.
pub(super) fn withdraw(endpoint: &Endpoint) -> Result<()> {
    let Parts { host, subsystem, namespace, admission, port, listener } = Parts::of(endpoint);
    let unlink = |link: &Path| if_present(fs::remove_file(link)).during("remove", link);
    // This ends the host's connections, which taking it off the list of hosts would not.
    unlink(&listener)?;
    unlink(&admission)?;
    if namespace.exists() {
        // This waits for the writes that the target has accepted.
        set(&namespace, "enable", 0)?;
    }
    for folder in [port, namespace, subsystem, host] {
        if_present(fs::remove_dir(&folder)).during("remove", &folder)?;
    }
    tls::remove_key(endpoint)
}

/// This machine's TCP ports that have a connection. The target drops one whose host falls silent.
pub fn connected_ports() -> Result<HashSet<u16>> {
    let mut ports = HashSet::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"].map(Path::new) {
        let text = if_present(fs::read_to_string(table)).during("read", table)?;
        ports.extend(text.unwrap_or_default().lines().filter_map(|line| {
            let mut fields = line.split_whitespace();
            let (_, port) = fields.nth(1)?.rsplit_once(':')?;
            u16::from_str_radix(port, 16).ok().filter(|_| fields.nth(1) == Some(ESTABLISHED))
        }));
    }
    Ok(ports)
}
