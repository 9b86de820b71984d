//! Where one shared file system's processes run, and who can reach them there.
//!
//! Between machines they are on each machine's own network, behind a firewall. On a cluster of one
//! machine they share a network namespace, since MooseFS refuses loopback addresses.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::process::Command;

use warren_api::nnf::{FileSystemType, SharedLocation};
use warren_host::command::{run, run_program, timeout};
use warren_host::files::During;
use warren_pool::Error as PoolError;
use warren_pool::firewall::{self, Rules};
use warren_pool::mount::MountSource;

use crate::Error;
use crate::fabrics::{Address, Fabrics, knock};
use crate::requirements::lacking;

/// The first address in a namespace. Its block is reserved for benchmarks, so it shadows nothing.
const PRIVATE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// Each silent node takes seconds to find.
const MOST_NAMED: usize = 3;

/// Runs its arguments outside the agent's cgroup, all of which systemd or the kubelet kills with the agent.
const APART_FROM_AGENT: &str = r#"top=/proc/1/root/sys/fs/cgroup
if [ -e $top/cgroup.controllers ]; then
    mkdir -p $top/warren-shared
    echo $$ >$top/warren-shared/cgroup.procs
else
    for list in $top/*/cgroup.procs; do [ ! -e "$list" ] || echo $$ >"$list"; done
fi
exec "$@""#;

/// A location that other nodes have described, none of which may reach a program as it was written.
pub struct Network<'a> {
    fabrics: &'a Fabrics,
    location: &'a SharedLocation,
    servers: Vec<Ipv4Addr>,
    pub master: Ipv4Addr,
    pub client_port: u16,
    pub server_port: u16,
}

impl<'a> Network<'a> {
    pub fn of(fabrics: &'a Fabrics, location: &'a SharedLocation) -> Result<Self, Error> {
        if fabrics.settings.is_some() != location.network_namespace.is_empty() {
            return Err(Error::Unservable(
                "a shared file system cannot span an agent that reaches Kubernetes on loopback and one that does not; give the former --nvme-network".into(),
            ));
        }
        let servers =
            location.addresses.iter().map(|it| parse(it)).collect::<Result<Vec<_>, _>>()?;
        let is_plain = location.name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
        match (&servers[..], &location.ports[..]) {
            (&[master, ..], &[client_port, server_port, ..]) if is_plain => {
                Ok(Self { fabrics, location, servers, master, client_port, server_port })
            }
            _ => Err(Error::Unservable("the shared file system's location is malformed".into())),
        }
    }

    pub fn source(&self) -> MountSource {
        MountSource::Fuse(self.location.name.clone())
    }

    pub fn name(&self) -> &str {
        &self.location.name
    }

    /// The address that the master sees this machine at.
    pub fn address_towards_master(&self) -> Result<Ipv4Addr, Error> {
        match self.fabrics.settings {
            Some(_) => ipv4(&Address::Towards(format!("{}:{}", self.master, self.client_port))),
            None => Ok(PRIVATE_ADDRESS),
        }
    }

    /// Where the chunk servers of `node`, which has `reported` its address, listen. Different nodes
    /// use the same ports, so in a namespace each needs an address of its own.
    pub fn listening_address(&self, node: &str, reported: &str) -> Result<Ipv4Addr, Error> {
        if self.fabrics.settings.is_some() {
            return parse(reported);
        }
        let earlier = self.location.nodes.iter().take_while(|it| *it != node).count();
        Ok(Ipv4Addr::from_bits(PRIVATE_ADDRESS.to_bits() + earlier as u32))
    }

    /// The storage nodes that do not answer. One that refuses the call is up, and only has no such port.
    pub fn unreachable(&self) -> Vec<String> {
        let is_silent = |address: Ipv4Addr| {
            let answer = knock(&(address, self.server_port).into());
            answer.is_err_and(|error| error.kind() != ErrorKind::ConnectionRefused)
        };
        let nodes = self.location.nodes.iter().zip(&self.servers);
        let nodes = nodes.filter(|_| self.fabrics.settings.is_some());
        let silent = nodes.filter(|(_, address)| is_silent(**address));
        silent.map(|(node, _)| node.clone()).take(MOST_NAMED).collect()
    }

    /// Closes the servers to this machine's users, and a server at `path` to all but `admitted`.
    pub fn guard(&self, path: &Path, admitted: Option<&[String]>) -> Result<(), Error> {
        let Some(settings) = &self.fabrics.settings else { return Ok(()) };
        if !firewall::is_possible() {
            let lack =
                format!("{}, and it has no --trust-network", String::from_iter(lacking(&["nft"])));
            return if settings.trusts_network { Ok(()) } else { Err(lacks(lack)) };
        }
        // One client's nonsense must not keep the others out.
        let admitted = admitted.map(|all| all.iter().filter_map(|it| it.parse().ok()).collect());
        let (servers, ports) = (self.servers.clone(), self.location.ports.clone());
        Ok(Rules { servers, ports, admitted }.apply(path)?)
    }

    /// Makes the namespace at `file`, if the file system needs one and it is not there yet.
    pub fn make_namespace(&self, file: &Path) -> Result<(), Error> {
        if self.fabrics.settings.is_some() {
            return Ok(());
        }
        check_installed(&["ip"])?;
        if MountSource::Vanished(file.into()).mount_points()?.is_empty() {
            File::create(file).during("create", file)?;
            run_program("unshare", &[format!("--net={}", file.display()), "true".into()])?;
        }
        let script = format!("ip link set lo up; ip address replace {PRIVATE_ADDRESS}/15 dev lo");
        self.launch("/".as_ref(), None, &["sh", "-ec", &script]).map(drop)
    }

    /// Runs a program in `folder`, and gives its output. It and whatever it leaves running hold a `flock` on `held`.
    pub fn launch<A: AsRef<OsStr>>(
        &self,
        folder: &Path,
        held: Option<&Path>,
        words: &[A],
    ) -> Result<String, Error> {
        let mut command =
            Command::new(if self.fabrics.settings.is_some() { "sh" } else { "nsenter" });
        match self.fabrics.settings {
            Some(_) => command.args(["-ec", APART_FROM_AGENT, "sh"]),
            None => command.arg(format!("--net={}", self.location.network_namespace)),
        };
        held.into_iter().for_each(|held| _ = command.args(["flock", "--shared"]).arg(held));
        let shown = Vec::from_iter(words.iter().map(|word| word.as_ref().to_string_lossy()));
        Ok(run(command.args(words).current_dir(folder), &shown.join(" "), timeout())?)
    }
}

/// The address that this node's servers listen at.
pub fn own_address(fabrics: &Fabrics) -> Result<Ipv4Addr, Error> {
    fabrics.settings.as_ref().map_or(Ok(PRIVATE_ADDRESS), |settings| ipv4(&settings.address))
}

fn parse(address: &str) -> Result<Ipv4Addr, Error> {
    address.parse().map_err(|_| Error::Unservable(format!("{address:?} is not an IPv4 address")))
}

pub fn check_installed(programs: &[&str]) -> Result<(), Error> {
    let missing = Vec::from_iter(lacking(programs));
    if missing.is_empty() { Ok(()) } else { Err(lacks(missing.join(", "))) }
}

fn ipv4(address: &Address) -> Result<Ipv4Addr, Error> {
    match address.find().map_err(PoolError::Device)? {
        IpAddr::V4(address) => Ok(address),
        other => Err(lacks(format!("its address is {other}, and MooseFS has only IPv4"))),
    }
}

fn lacks(lack: String) -> Error {
    PoolError::Lacks { content: FileSystemType::Shared, lack }.into()
}
