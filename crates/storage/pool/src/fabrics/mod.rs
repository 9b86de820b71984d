//! NVMe over the network, by the kernel's own target and host.
//!
//! An [`Export`] is one volume for one compute. `exports` keeps them in the pool's record, [`target`]
//! makes them in the storage node's kernel, and [`host`] connects to them on the compute.
//!
//! Each export has three things of its own:
//!
//! - A host name, because the target keeps one secret for each host name.
//! - A subsystem, because that is what the target admits hosts to.
//! - A port, because a host gives up for good if a port answers and lacks its subsystem. On a shared
//!   port, that would befall those that reconnect while a rebooted node is restoring its exports.

mod exports;
pub mod host;
mod secret;
pub mod target;
pub mod tls;

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use warren_api::site::{NvmeExport, Transport};
use warren_host::files::During;

pub use self::exports::Terms;
pub use self::secret::{KeyPair, Secret, seal};
use crate::{Error, Result};

const NQN_PREFIX: &str = "nqn.2026-12.internal.warren";

/// All that both sides know of an export, but for its secret.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub id: Uuid,
    pub transport: Transport,
    pub address: SocketAddr,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tls: bool,
}

/// An export as the pool's record has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
    /// If a crash can lose writes that the compute was told are done, the boot that it was made in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volatile_in_boot: Option<String>,
}

impl Endpoint {
    /// Reads what another node has said, none of which may reach the kernel as it was written.
    pub fn of(export: &NvmeExport) -> Result<Self> {
        let read = || {
            let (id, address) = (export.id.parse().ok()?, export.address.parse().ok()?);
            Some(Self { id, address, transport: export.transport, tls: export.tls })
        };
        read().ok_or_else(|| {
            Error::Unservable(format!(
                "the export {:?} at {:?} is malformed",
                export.id, export.address
            ))
        })
    }

    pub fn described(&self) -> NvmeExport {
        let export = NvmeExport::default().with_id(self.id.to_string());
        export
            .with_address(self.address.to_string())
            .with_transport(self.transport)
            .with_tls(self.tls)
    }

    fn subsystem_nqn(&self) -> String {
        format!("{NQN_PREFIX}:{}", self.id)
    }

    fn host_nqn(&self) -> String {
        format!("{NQN_PREFIX}:host:{}", self.id)
    }
}

fn set(folder: &Path, attribute: &str, value: impl ToString) -> Result<()> {
    let path = folder.join(attribute);
    Ok(fs::write(&path, value.to_string()).during("write", &path)?)
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(fs::set_permissions(path, Permissions::from_mode(mode)).during("protect", path)?)
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = getrandom::fill(&mut bytes);
    filled.map(|()| bytes).map_err(|error| Error::Device(format!("cannot make a secret: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_node_cannot_slip_an_option_into_an_export() {
        let id = Uuid::from_u128(7);
        for address in ["10.0.0.1:4421", "[fd00::1]:4421"] {
            let endpoint = Endpoint {
                id,
                transport: Transport::Tcp,
                address: address.parse().unwrap(),
                tls: true,
            };
            let export = endpoint.described();
            assert_eq!(Endpoint::of(&export).unwrap(), endpoint);
            assert!(Endpoint::of(&export.clone().with_id(format!("{id},tls"))).is_err());
            assert!(Endpoint::of(&export.with_address(format!("{address},tls"))).is_err());
        }
    }
}
