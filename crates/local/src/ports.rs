//! The ports on loopback that a cluster's Kubernetes listens on.

use std::net::{Ipv4Addr, TcpListener};

use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    pub api: u16,
    pub etcd: u16,
    pub etcd_peer: u16,
}

impl Ports {
    /// From below the range that the kernel gives to outgoing connections, so that they are
    /// likely to be free at the next start too.
    pub fn choose() -> Result<Self, Error> {
        let candidates = std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).take(1000);
        let mut each = candidates.map(|api| Self { api, etcd: api + 1, etcd_peer: api + 2 });
        each.find(|ports| [ports.api, ports.etcd, ports.etcd_peer].into_iter().all(is_free))
            .ok_or(Error::NoPort)
    }
}

pub fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}
