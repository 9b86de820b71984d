//! The firewall around a shared file system. MooseFS asks for a password only when a client first
//! mounts. Its chunk servers, its mounts' proxy, and a client's return to a session ask for nothing.
//!
//! So the servers answer only the file system's own machines, and those let only root call them. Each
//! server and each mount has an nftables table of its own, which is named for its path.

use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use warren_host::command::{is_installed, run_program};
use warren_host::files::{During, MemoryFile};

use crate::Result;

/// Where MooseFS listens for its tools. Nothing else uses it, so all of its ports can be closed.
pub const PRIVATE_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 87, 0, 1);

pub struct Rules {
    /// The servers' addresses and ports. Neither list may be empty.
    pub servers: Vec<Ipv4Addr>,
    pub ports: Vec<u16>,
    /// On a server, the machines that may call it besides the other servers.
    pub admitted: Option<Vec<Ipv4Addr>>,
}

impl Rules {
    /// Replaces the rules for `path` in one step.
    pub fn apply(&self, path: &Path) -> Result<()> {
        load(path, &self.chains())
    }

    fn chains(&self) -> String {
        let (servers, ports) = (set(&self.servers), set(&self.ports));
        let target = format!("ip daddr {servers} tcp dport {ports}");
        // While a server is down, any user could listen on its port.
        let answer = format!("ip saddr {servers} tcp sport {ports}");
        let local = format!("ip daddr {PRIVATE_LOOPBACK}");
        let mut input = vec![format!("{local} iif != lo")];
        input.extend(self.admitted.as_ref().map(|admitted| {
            format!("{target} ip saddr != {}", set(&[&self.servers[..], admitted].concat()))
        }));
        let output = [&target, &answer, &local].map(|to| format!("{to} meta skuid != 0"));
        // A container's packets would leave with this machine's address.
        let chains = [("input", &input[..]), ("output", &output), ("forward", &[target])];
        let chains = chains.map(|(hook, refused)| {
            let rules =
                refused.iter().map(|it| format!("{it} meta l4proto tcp reject with tcp reset\n"));
            let rules = String::from_iter(rules);
            format!("chain {hook} {{ type filter hook {hook} priority 0;\n{rules}}}\n")
        });
        chains.concat()
    }
}

pub fn is_possible() -> bool {
    is_installed("nft")
}

pub fn remove(path: &Path) -> Result<()> {
    if is_possible() { load(path, "") } else { Ok(()) }
}

fn load(path: &Path, chains: &str) -> Result<()> {
    let digest = Sha256::digest(path.as_os_str().as_bytes());
    let name = String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}")));
    let table = format!("table ip warren-{name}");
    let mut script = format!("add {table}\ndelete {table}\n");
    if !chains.is_empty() {
        script += &format!("{table} {{\n{chains}}}\n");
    }
    let file = MemoryFile::with(&script).during("write the firewall of", path)?;
    Ok(run_program("nft", &["-f", &file.path()]).map(drop)?)
}

fn set<T: ToString + Ord>(members: &[T]) -> String {
    let distinct = std::collections::BTreeSet::from_iter(members).into_iter();
    format!("{{ {} }}", Vec::from_iter(distinct.map(T::to_string)).join(", "))
}
