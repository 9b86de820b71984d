//! What is particular to a `shared` file system, which MooseFS serves: one master, and a chunk server
//! on each allocation of data.
//!
//! Its nodes meet only through objects, in this order:
//!
//! 1. Each reports its address and its public key. [`introduce`] tells them of each other.
//! 2. The master starts, makes the secrets, and seals one to each chunk server's key.
//! 3. The chunk servers start, and the master then gives the file system to its user.
//! 4. A client closes the servers to its own users, and asks to be let in. [`admit`] tells the servers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytesize::MIB;
use warren_api::dws::{AllocationLabel, Cause, ClientMount, ErrorType, Reason, Severity};
use warren_api::nnf::{
    MasterSpec, NnfNodeStorage, NnfStorage, NnfStorageProfileData, Peer, SealedSecret,
    SharedLocation, SharedProfile, SharedServerSpec, SharedServerStatus,
};
use warren_meta::Meta;

use crate::nodes::OnNode;
use crate::outcome::Fault;
use crate::shares::{Share, left_out};

pub const METADATA: AllocationLabel = AllocationLabel::Mdt;
pub const DATA: AllocationLabel = AllocationLabel::Ost;
/// Less would not be worth a chunk server's memory and reserve.
pub const SMALLEST_SHARE: u64 = 256 * MIB;
/// How many storage nodes the data is spread over, unless the job's computes have more.
pub const USUAL_WIDTH: usize = 4;
/// The master's object has an entry for each, and has to fit in etcd.
pub const MOST_CLIENTS: usize = 4096;
const MASTER_PORTS: usize = 2;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "a shared file system needs one allocation in the set {METADATA}, and no sets but that and {DATA}"
    )]
    Malformed,
    #[error("the set {DATA} has {given} allocations, and needs one for each of {copies} copies")]
    TooNarrow { given: usize, copies: u32 },
    #[error("a shared file system can have at most {MOST_CLIENTS} clients")]
    TooManyClients,
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::Wlm, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Cause::InvalidPlacement.into()
    }
}

/// All of one file system's NnfNodeStorages.
pub type Servers = [Arc<NnfNodeStorage>];

pub fn copies(profile: &SharedProfile) -> u32 {
    profile.copies.unwrap_or(1).max(1)
}

pub fn data_nodes(storage: &NnfStorage) -> impl Iterator<Item = &str> {
    let sets = storage.spec.allocation_sets.iter().filter(|set| set.name == DATA.as_str());
    let nodes =
        sets.flat_map(|set| &set.nodes).filter(|node| node.count > 0).map(|node| &*node.name);
    nodes.filter(|node| left_out(storage).all(|other| other != *node))
}

/// Whether a file system that has been made still has all of its data without `node`.
pub fn can_spare(storage: &NnfStorage, all: &Servers, node: &str) -> bool {
    let master = master(all).filter(|it| it.node() != node && is_serving(it));
    let spec = master.and_then(|it| it.spec.shared_server.as_ref()?.master.as_ref());
    let held: usize = all.iter().filter(|it| it.node() == node).map(|it| it.spec.count).sum();
    spec.is_some_and(|it| it.copies > 1) && held == 1 && left_out(storage).all(|it| it == node)
}

/// Servers on different nodes use the same ports.
pub fn port_count(shares: &[Share]) -> usize {
    MASTER_PORTS + shares.iter().map(|share| share.earlier + share.count).max().unwrap_or(0)
}

/// The servers of each share, as they are before their nodes know of each other.
pub fn servers(
    (storage, shares): (&NnfStorage, &[Share]),
    profile: &NnfStorageProfileData,
    ports: &[u16],
    mount_prefix: &str,
) -> Result<Vec<NnfNodeStorage>, Error> {
    let (data, other): (Vec<_>, Vec<_>) =
        shares.iter().partition(|it| it.set.name == DATA.as_str());
    if !matches!(other[..], [only] if only.set.name == METADATA.as_str() && only.count == 1) {
        return Err(Error::Malformed);
    }
    let (given, copies) = (data.iter().map(|it| it.count).sum(), copies(&profile.shared_storage));
    if given + left_out(storage).count() < copies as usize {
        return Err(Error::TooNarrow { given, copies });
    }
    let bytes = data.iter().map(|it| it.capacity() * it.count as u64).fold(0, u64::saturating_add);
    let master = MasterSpec::default().with_copies(copies).with_quota(bytes / u64::from(copies));
    let location = SharedLocation::default().with_name(format!("shared-{}", storage.uid()));
    let common = SharedServerSpec::default()
        .with_location(location.with_ports(ports))
        .with_mount_prefix(mount_prefix)
        .with_volatile(profile.shared_storage.volatile);
    let server = |share: &Share| {
        let own = ports.iter().skip(MASTER_PORTS + share.earlier).take(share.count);
        let mut made = share.node_storage(profile, &Default::default());
        made.spec.shared_server = Some(match share.set.name == DATA.as_str() {
            true => common.clone().with_ports(Vec::from_iter(own.copied())),
            false => common.clone().with_master(master.clone()),
        });
        made
    };
    Ok(shares.iter().map(server).collect())
}

/// Tells `server` what it needs of the reports of `all`. Clients go by the location, so that is set once,
/// and afterwards only loses a node that has been given up.
pub fn introduce(server: &mut NnfNodeStorage, all: &Servers) {
    let own_key = peer(server).map(|it| it.public_key.clone());
    let (Some(spec), Some(master)) = (&mut server.spec.shared_server, master(all)) else { return };
    let chunk_servers = || all.iter().filter(|it| !is_master(it));
    let peers = [master].into_iter().chain(chunk_servers()).map(|it| peer(it));
    let (Some(peers), Some(told)) = (peers.collect::<Option<Vec<_>>>(), status(master)) else {
        return;
    };
    if spec.location.addresses.is_empty() {
        let (mut seen, servers) = (BTreeSet::new(), [master].into_iter().chain(chunk_servers()));
        let firsts = servers.zip(&peers).filter(|(server, _)| seen.insert(server.node()));
        (spec.location.nodes, spec.location.addresses) =
            firsts.map(|(server, peer)| (server.node().into(), peer.address.clone())).unzip();
        spec.location.network_namespace.clone_from(&told.network_namespace);
    }
    // A namespace has no firewall, and its servers' addresses go by their places in the list.
    if spec.location.network_namespace.is_empty() {
        let SharedLocation { nodes, addresses, .. } = &mut spec.location;
        let listed = nodes.drain(..).zip(addresses.drain(..));
        (*nodes, *addresses) =
            listed.filter(|(node, _)| all.iter().any(|it| it.node() == node)).unzip();
    }
    if let Some(master) = &mut spec.master {
        master.server_keys = distinct(peers[1..].iter().map(|it| &it.public_key));
        master.is_complete |= chunk_servers().all(|it| is_serving(it));
    } else if let Some(secret) = own_key.and_then(|key| by_key(&told.server_secrets).remove(&key)) {
        spec.sealed_secret = secret;
    }
}

/// Has `server` let in those of `clients` that ask for it, and no others.
pub fn admit(server: &mut NnfNodeStorage, clients: &[Arc<ClientMount>]) {
    let Some(spec) = &mut server.spec.shared_server else { return };
    let peers = clients.iter().filter_map(|client| client.status.as_ref()?.peer.as_ref());
    spec.admitted = distinct(peers.clone().map(|peer| &peer.address));
    if let Some(master) = &mut spec.master {
        master.client_keys = distinct(peers.map(|peer| &peer.public_key));
    }
}

/// The clients' secret by the key that it is sealed to. A client that has it can mount, so there is
/// none while any server has yet to open its firewall.
pub fn client_secrets(all: &Servers) -> HashMap<String, String> {
    let master = master(all).filter(|_| all.iter().all(|it| is_current(it)));
    master.and_then(|it| status(it)).map(|it| by_key(&it.client_secrets)).unwrap_or_default()
}

pub fn location(all: &Servers) -> Option<&SharedLocation> {
    Some(&master(all)?.spec.shared_server.as_ref()?.location)
}

pub fn is_master(server: &NnfNodeStorage) -> bool {
    server.spec.shared_server.as_ref().is_some_and(|spec| spec.master.is_some())
}

/// Whether it is the master that the start waits for: at first, and again once the others are up.
pub fn is_masters_turn(all: &Servers) -> bool {
    let has_started =
        master(all).and_then(|it| status(it)).is_some_and(|it| !it.server_secrets.is_empty());
    !has_started || all.iter().all(|it| is_master(it) || is_serving(it))
}

pub fn is_serving(server: &NnfNodeStorage) -> bool {
    status(server).is_some_and(|status| status.serving)
}

/// Whether its node has acted on the spec as it is now.
pub fn is_current(server: &NnfNodeStorage) -> bool {
    status(server).map(|status| status.observed_generation) == server.metadata.generation
}

pub fn by_key(secrets: &[SealedSecret]) -> HashMap<String, String> {
    secrets.iter().map(|it| (it.public_key.clone(), it.sealed.clone())).collect()
}

fn master(all: &Servers) -> Option<&Arc<NnfNodeStorage>> {
    all.iter().find(|it| is_master(it))
}

fn status(server: &NnfNodeStorage) -> Option<&SharedServerStatus> {
    server.status.as_ref()?.shared_server.as_ref()
}

fn peer(server: &NnfNodeStorage) -> Option<&Peer> {
    status(server)?.peer.as_ref()
}

fn distinct<'a>(all: impl Iterator<Item = &'a String>) -> Vec<String> {
    BTreeSet::from_iter(all).into_iter().cloned().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::shares::shares;

    type Nodes<'a> = &'a [(&'a str, usize)];

    fn planned(metadata: Nodes, data: Nodes, copies: u32) -> Result<Vec<NnfNodeStorage>, Error> {
        let set = |name, nodes: Nodes| {
            let nodes = nodes.iter().map(|(name, count)| json!({ "name": name, "count": count }));
            json!({ "name": name, "capacity": 100, "nodes": Vec::from_iter(nodes) })
        };
        let sets = [set("mdt", metadata), set("ost", data)];
        let storage = json!({ "spec": { "fileSystemType": "shared", "allocationSets": sets } });
        let storage = from_value(storage).unwrap();
        let shares = shares(&storage).unwrap();
        let ports = Vec::from_iter((1..).take(port_count(&shares)));
        let profile = from_value(json!({ "sharedStorage": { "copies": copies } })).unwrap();
        servers((&storage, &shares), &profile, &ports, "/mnt")
    }

    fn report(server: &mut Arc<NnfNodeStorage>, status: Value) {
        Arc::make_mut(server).status = Some(from_value(json!({ "sharedServer": status })).unwrap());
    }

    fn introduced(all: &mut Servers) -> Vec<SharedServerSpec> {
        let before = all.to_vec();
        all.iter_mut().for_each(|server| introduce(Arc::make_mut(server), &before));
        all.iter().map(|it| it.spec.shared_server.clone().unwrap()).collect()
    }

    #[test]
    fn no_two_servers_on_a_node_share_a_port_and_copies_do_not_count_as_capacity() {
        let all = planned(&[("a", 1)], &[("a", 2), ("b", 1), ("a", 1)], 2).unwrap();
        let specs = Vec::from_iter(all.iter().flat_map(|it| &it.spec.shared_server));
        assert_eq!(
            Vec::from_iter(specs.iter().map(|it| &it.ports[..])),
            [&[][..], &[4, 5], &[3], &[6]]
        );
        assert_eq!(specs[0].master.as_ref().unwrap().quota, 200);
        assert_eq!(planned(&[("a", 2)], &[("a", 1)], 1).err(), Some(Error::Malformed));
        let narrow = Error::TooNarrow { given: 1, copies: 2 };
        assert_eq!(planned(&[("a", 1)], &[("b", 1)], 2).err(), Some(narrow));
    }

    #[test]
    fn servers_learn_of_each_other_once_and_each_gets_only_its_own_secret() {
        let all = planned(&[("b", 1)], &[("a", 1), ("b", 1)], 1).unwrap();
        let mut all = Vec::from_iter(all.into_iter().map(Arc::new));
        let peer = |name| json!({ "address": name, "publicKey": name });
        report(&mut all[0], json!({ "peer": peer("b") }));
        report(&mut all[1], json!({ "peer": peer("a"), "serving": true }));
        assert!(introduced(&mut all).iter().all(|it| it.location.addresses.is_empty()));

        report(&mut all[2], json!({ "peer": peer("b") }));
        let master = introduced(&mut all).remove(0).master.unwrap();
        assert_eq!((master.server_keys, master.is_complete), (vec!["a".into(), "b".into()], false));

        let secrets = ["a", "b"].map(|it| json!({ "publicKey": it, "sealed": format!("to {it}") }));
        report(&mut all[0], json!({ "peer": peer("moved"), "serverSecrets": secrets }));
        let specs = introduced(&mut all);
        assert_eq!(Vec::from_iter(specs.iter().map(|it| &*it.sealed_secret)), ["", "to a", "to b"]);
        assert!(specs.iter().all(|it| it.location.addresses == ["b", "a"]));

        all.remove(1);
        assert!(introduced(&mut all).iter().all(|it| it.location.addresses == ["b"]));
    }

    #[test]
    fn a_client_has_no_secret_until_every_server_admits_it() {
        let all = planned(&[("a", 1)], &[("b", 1)], 1).unwrap();
        let mut all = Vec::from_iter(all.into_iter().map(Arc::new));
        let asking = json!({ "status": { "peer": { "address": "c", "publicKey": "key" } } });
        let clients = [asking, json!({})].map(|it| Arc::new(from_value(it).unwrap()));
        for server in all.iter_mut().map(Arc::make_mut) {
            admit(server, &clients);
            server.metadata.generation = Some(2);
            assert_eq!(server.spec.shared_server.as_ref().unwrap().admitted, ["c"]);
        }
        let secrets = json!([{ "publicKey": "key", "sealed": "secret" }]);
        report(&mut all[0], json!({ "observedGeneration": 2, "clientSecrets": secrets }));
        report(&mut all[1], json!({ "observedGeneration": 1 }));
        assert_eq!(client_secrets(&all), [].into());
        report(&mut all[1], json!({ "observedGeneration": 2 }));
        assert_eq!(client_secrets(&all), [("key".into(), "secret".into())].into());
    }
}
