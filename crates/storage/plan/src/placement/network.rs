//! Which computes can use which nodes' flash over the network, from what their agents report.

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_api::dws::ComputeNode;
use warren_api::nnf::{FileSystemType, NetworkClient};
use warren_api::node_namespace;
use warren_api::site::{
    FABRICS_NAME, NvmeHost, NvmeHostSpec, NvmeTarget, NvmeTargetSpec, Transport,
};
use warren_meta::Meta;

use crate::names::on_node;
use crate::observed::Observed;

/// Why a compute cannot use a node's flash over the network.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("{0} is not served over the network")]
    Content(FileSystemType),
    #[error("gfs2 needs both to be members of one cluster of the lock manager, DLM")]
    NoLockManager,
    #[error("a job with containers cannot use flash over the network")]
    Containers,
    #[error("the compute's agent has not said that it can use the network")]
    NoHost,
    #[error("the compute cannot connect: {0}")]
    Host(String),
    #[error("that node has no file or lvm pool to serve over the network")]
    NoTarget,
    #[error("that node cannot export: {0}")]
    Target(String),
    #[error("the compute's kernel lacks the module nvme-{0}")]
    Transport(Transport),
    #[error("the compute's kernel cannot authenticate, and that node has no --trust-network")]
    Unauthenticated,
    #[error(
        "that node demands TLS, for which the compute needs a kernel that has it, and tlshd running"
    )]
    Unencrypted,
}

/// The default has no computes and no storage nodes.
#[derive(Default)]
pub struct Network {
    targets: BTreeMap<String, Arc<NvmeTarget>>,
    hosts: BTreeMap<String, Arc<NvmeHost>>,
    /// What keeps the storage in question off the network, whichever its nodes.
    pub ban: Option<Obstacle>,
    /// Whether the storage in question is mounted by a compute and its storage node at once.
    needs_lock_manager: bool,
}

/// Why `host` could not connect to `target` even with a route to it.
pub fn obstacle(host: &NvmeHostSpec, target: &NvmeTargetSpec) -> Option<Obstacle> {
    match target.transport {
        _ if !host.problem.is_empty() => Some(Obstacle::Host(host.problem.clone())),
        None => Some(Obstacle::Target(target.problem.clone())),
        Some(it) if !host.transports.contains(&it) => Some(Obstacle::Transport(it)),
        Some(_) if !host.can_authenticate && !target.trusts_network => {
            Some(Obstacle::Unauthenticated)
        }
        Some(_) if target.tls && !(host.can_encrypt && host.can_authenticate) => {
            Some(Obstacle::Unencrypted)
        }
        Some(_) => None,
    }
}

/// The other types lock or cache as if one kernel had the device, and the storage node may have it too.
pub fn is_served(content: FileSystemType) -> bool {
    matches!(content, FileSystemType::Xfs | FileSystemType::Gfs2 | FileSystemType::Raw)
}

/// A name is not enough: Debian makes each machine a cluster of its own, and calls them all `debian`.
fn share_locks(host: &NvmeHostSpec, target: &NvmeTargetSpec) -> bool {
    host.lock_manager.as_ref().zip(target.lock_manager.as_ref()).is_some_and(|(one, other)| {
        one.cluster == other.cluster
            && one.peers.contains(&other.member)
            && other.peers.contains(&one.member)
    })
}

impl Network {
    /// The network as `computes` have it for storage of the type `content`.
    pub fn of(observed: &dyn Observed, content: FileSystemType, computes: &[ComputeNode]) -> Self {
        let hosts = computes.iter().filter_map(|it| observed.get(&on_node(&it.name, FABRICS_NAME)));
        let mut network = Self::new(observed.all(), hosts);
        network.carry(content);
        network
    }

    /// Narrows the network to what can carry storage of the type `content` too.
    pub fn carry(&mut self, content: FileSystemType) {
        self.needs_lock_manager |= content == FileSystemType::Gfs2;
        if !is_served(content) {
            self.ban.get_or_insert(Obstacle::Content(content));
        }
    }

    /// An agent can write only in its own namespace, and so cannot speak for another node.
    pub fn new(
        targets: Vec<Arc<NvmeTarget>>,
        hosts: impl IntoIterator<Item = Arc<NvmeHost>>,
    ) -> Self {
        let targets =
            targets.into_iter().filter(|it| it.namespace() == node_namespace(&it.spec.node));
        let hosts = hosts.into_iter().filter(|it| it.namespace() == node_namespace(&it.spec.node));
        Self {
            targets: targets.map(|it| (it.spec.node.clone(), it)).collect(),
            hosts: hosts.map(|it| (it.spec.node.clone(), it)).collect(),
            ..Self::default()
        }
    }

    pub fn knows(&self, compute: &str) -> bool {
        self.hosts.contains_key(compute)
    }

    pub fn has_target(&self, node: &str) -> bool {
        self.targets.contains_key(node)
    }

    pub fn check(&self, compute: &str, node: &str) -> Result<(), Obstacle> {
        let host = self.hosts.get(compute).ok_or(Obstacle::NoHost)?;
        let target = self.targets.get(node).ok_or(Obstacle::NoTarget)?;
        let lacks_locks = self.needs_lock_manager && !share_locks(&host.spec, &target.spec);
        let obstacle = self.ban.clone().or_else(|| obstacle(&host.spec, &target.spec));
        obstacle.or(lacks_locks.then_some(Obstacle::NoLockManager)).map_or(Ok(()), Err)
    }

    /// The computes that could connect to `node`.
    pub fn computes_of(&self, node: &str) -> impl Iterator<Item = &String> {
        self.hosts.keys().filter(move |compute| self.check(compute, node).is_ok())
    }

    /// A route that is missing may come back, so this only guides a choice, and refuses no job.
    pub fn has_route(&self, compute: &str, node: &str) -> bool {
        self.hosts
            .get(compute)
            .is_some_and(|host| !host.spec.unreachable.iter().any(|it| it == node))
    }

    /// What a storage node needs to know to serve `compute`.
    pub fn client(&self, compute: &str) -> Option<NetworkClient> {
        let host = &self.hosts.get(compute).filter(|host| host.spec.problem.is_empty())?.spec;
        let client = NetworkClient::default().with_public_key(&host.public_key);
        Some(client.with_can_authenticate(host.can_authenticate))
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn object<K: serde::de::DeserializeOwned>(node: &str, mut spec: Value) -> Arc<K> {
        spec["node"] = node.into();
        Arc::new(from_value(json!({ "metadata": { "namespace": node }, "spec": spec })).unwrap())
    }

    /// Each compute, with the nodes that it has no route to.
    pub type Hosts<'a> = &'a [(&'a str, &'a [&'a str])];

    /// `a` and `b` serve.
    pub fn network(computes: Hosts) -> Network {
        let targets =
            ["a", "b"].map(|it| object(it, json!({ "transport": "tcp", "canAuthenticate": true })));
        let host = |(name, unreachable): &(&str, &[&str])| {
            object(
                name,
                json!({ "transports": ["tcp"], "canAuthenticate": true, "unreachable": unreachable }),
            )
        };
        Network::new(targets.into(), computes.iter().map(host))
    }

    #[test]
    fn nothing_is_exported_without_a_secret_unless_the_network_is_trusted() {
        let (able, old) = (
            json!({ "transports": ["tcp"], "canAuthenticate": true }),
            json!({ "transports": ["tcp"] }),
        );
        let (tcp, broken) = (json!({ "transport": "tcp" }), json!({ "problem": "no module" }));
        let cases = [
            (&able, &tcp, Ok(())),
            (&old, &tcp, Err(Obstacle::Unauthenticated)),
            (&old, &json!({ "transport": "tcp", "trustsNetwork": true }), Ok(())),
            (&able, &json!({ "transport": "rdma" }), Err(Obstacle::Transport(Transport::Rdma))),
            (&able, &json!({ "transport": "tcp", "tls": true }), Err(Obstacle::Unencrypted)),
            (&able, &broken, Err(Obstacle::Target("no module".into()))),
            (&broken, &tcp, Err(Obstacle::Host("no module".into()))),
        ];
        for (host, target, expected) in cases {
            let network =
                Network::new(vec![object("a", target.clone())], [object("c", host.clone())]);
            assert_eq!(network.check("c", "a"), expected, "{host} {target}");
        }
    }

    #[test]
    fn gfs2_is_served_only_between_members_of_one_lock_manager() {
        let member = |cluster, member, peers: &[&str]| json!({ "cluster": cluster, "member": member, "peers": peers });
        let cases = [
            ("one cluster", member("site", "1@a", &["2@c"]), member("site", "2@c", &["1@a"]), true),
            ("none on the compute", member("site", "1@a", &["2@c"]), Value::Null, false),
            ("each by itself", member("debian", "1@lo", &[]), member("debian", "1@lo", &[]), false),
            ("namesakes", member("pair", "1@a", &["2@b"]), member("pair", "2@c", &["1@d"]), false),
            ("twins", member("one", "1@a", &["2@c"]), member("two", "2@c", &["1@a"]), false),
        ];
        for (name, target, host, is_served) in cases {
            let target = object("a", json!({ "transport": "tcp", "lockManager": target }));
            let host =
                json!({ "transports": ["tcp"], "canAuthenticate": true, "lockManager": host });
            let mut network = Network::new(vec![target], [object("c", host)]);
            assert_eq!(network.check("c", "a"), Ok(()));
            network.carry(FileSystemType::Gfs2);
            let expected = if is_served { Ok(()) } else { Err(Obstacle::NoLockManager) };
            assert_eq!(network.check("c", "a"), expected, "{name}");
        }
    }

    #[test]
    fn an_agent_cannot_offer_its_key_for_another_compute() {
        let mut forged =
            Arc::unwrap_or_clone(object::<NvmeHost>("c", json!({ "publicKey": "mine" })));
        forged.metadata.namespace = Some("stranger".into());
        assert_eq!(Network::new(Vec::new(), [Arc::new(forged)]).client("c"), None);
    }
}
