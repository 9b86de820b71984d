//! An export's key for TLS. The kernel leaves the handshake to the daemon `tlshd`, which finds the key
//! in the kernel's keyring for NVMe.
#![allow(
    unsafe_code,
    reason = "no crate adds a key of the type psk to a keyring that it did not make"
)]

use std::ffi::CString;
use std::path::Path;
use std::{fs, io};

use nix::libc::{KEYCTL_UNLINK, SYS_add_key, SYS_keyctl, c_long, syscall};
use warren_host::files::During;
use warren_host::process_table;

use super::{Endpoint, Secret};
use crate::{Error, Result};

const KEYS: &str = "/proc/keys";
const KEYRING: &str = ".nvme";

/// What keeps this machine from using TLS, if anything. The NVMe modules have to be loaded first.
pub fn obstacle_to_tls() -> Option<&'static str> {
    let is_daemon_running =
        || process_table::scan(|it| it.name == "tlshd").is_ok_and(|all| all.iter().any(|it| it.1));
    match find(KEYRING) {
        Ok(Some(_)) => (!is_daemon_running()).then_some("tlshd is not running"),
        _ => Some("its kernel has no TLS for NVMe"),
    }
}

/// Does nothing for an export without TLS.
pub(super) fn add_key(endpoint: &Endpoint, secret: Option<&Secret>) -> Result<()> {
    if !endpoint.tls {
        return Ok(());
    }
    let key = secret.ok_or_else(|| Error::Unservable("TLS needs a secret".into()))?.tls_key();
    let keyring =
        find(KEYRING)?.ok_or_else(|| Error::Device("the kernel has no TLS for NVMe".into()))?;
    let name = CString::new(identity(endpoint)).during("name a key in", KEYRING.as_ref())?;
    // SAFETY: both names end in a zero byte, the length is the key's own, and the kernel only reads them.
    checked(unsafe {
        syscall(SYS_add_key, c"psk".as_ptr(), name.as_ptr(), key.as_ptr(), key.len(), keyring)
    })
}

pub fn remove_key(endpoint: &Endpoint) -> Result<()> {
    if endpoint.tls
        && let Some((key, keyring)) = find(&identity(endpoint))?.zip(find(KEYRING)?)
    {
        // SAFETY: this request takes only numbers.
        let outcome = unsafe { syscall(SYS_keyctl, c_long::from(KEYCTL_UNLINK), key, keyring) };
        // A key is listed for a moment after it has left its keyring.
        if io::Error::last_os_error().kind() != io::ErrorKind::NotFound {
            checked(outcome)?;
        }
    }
    Ok(())
}

/// The name under which the kernel looks for a retained key for SHA-256.
fn identity(endpoint: &Endpoint) -> String {
    format!("NVMe0R01 {} {}", endpoint.host_nqn(), endpoint.subsystem_nqn())
}

/// The serial number of root's key or keyring `name`. Any user can make one of the same name.
fn find(name: &str) -> Result<Option<c_long>> {
    let listing = fs::read(KEYS).during("read", Path::new(KEYS))?;
    Ok(String::from_utf8_lossy(&listing).lines().find_map(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        let [serial, _, _, _, _, "0", _, _, description @ .., _] = &fields[..] else { return None };
        c_long::from_str_radix(serial, 16)
            .ok()
            .filter(|_| description.join(" ").strip_suffix(':') == Some(name))
    }))
}

fn checked(outcome: c_long) -> Result<()> {
    let outcome = if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    Ok(outcome.during("change the keyring", KEYRING.as_ref())?)
}
