//! Storage of the type `shared`, which MooseFS serves. Only warren has these types.

use crate::macros::model;

model! {
    /// The settings for `type=shared`.
    pub struct SharedProfile {
        optional {
            /// How many copies there are of the data, each on another allocation. Default: 1.
            #[schemars(range(min = 1, max = 2))]
            copies: Option<u32>,
            /// The exact number of allocations that hold the data.
            #[schemars(range(min = 1))]
            count: Option<u32>,
            /// The size of the allocation for metadata. Default: a 64th of the capacity, and at
            /// least 256MiB.
            #[schemars(regex(pattern = super::storage_profile::CAPACITY))]
            capacity_metadata: String,
            /// If true, the servers do not wait for their drives. That is faster, but a storage
            /// node's crash can then lose what a job has synced, unnoticed.
            volatile: bool,
            /// Labels, as `key=value`, that a node's Storage must carry to hold any of it.
            storage_labels: Vec<String>,
        }
    }

    /// Where a shared file system is to be found.
    pub struct SharedLocation {
        optional {
            /// The name by which mount tables know it.
            name: String,
            /// The addresses of its storage nodes, that of its master first.
            addresses: Vec<String>,
            /// The names of those nodes, in the same order.
            nodes: Vec<String>,
            /// Its TCP ports: the master's for clients, the master's for chunk servers, and then
            /// those of the chunk servers.
            ports: Vec<u16>,
            /// On a cluster of one machine, the file of the network namespace that it runs in.
            network_namespace: String,
        }
    }

    /// A machine as a shared file system knows it.
    pub struct Peer {
        required {
            /// The IPv4 address from which it connects.
            address: String,
            /// The X25519 key, in base64, to which its secret is sealed.
            public_key: String,
        }
    }

    /// The servers of a shared file system to run on one node, one on each allocation.
    pub struct SharedServerSpec {
        optional {
            /// The file system. Its addresses are filled in once every node has reported its own.
            location: SharedLocation,
            /// The folder beneath which the allocations are mounted.
            mount_prefix: String,
            /// Whether the servers leave it to the kernel when to write.
            volatile: bool,
            /// The addresses of the clients. The firewall refuses all but these and the servers.
            admitted: Vec<String>,
            /// Set for the master.
            master: Option<MasterSpec>,
            /// For chunk servers, the port of each.
            ports: Vec<u16>,
            /// For chunk servers, the secret with which they register, sealed to the node's key.
            sealed_secret: String,
        }
    }

    /// What only the master of a shared file system needs to know.
    pub struct MasterSpec {
        optional {
            /// The bytes that the files may add up to.
            quota: u64,
            /// How many copies there are of the data.
            copies: u32,
            /// The keys of the nodes that have chunk servers.
            server_keys: Vec<String>,
            /// The keys of the clients.
            client_keys: Vec<String>,
            /// Whether all chunk servers have started, so that the file system can go to its user.
            is_complete: bool,
        }
    }

    /// The servers of a shared file system on one node.
    pub struct SharedServerStatus {
        optional {
            /// The node's address and key.
            peer: Option<Peer>,
            /// The generation of the spec that its firewall is in line with.
            observed_generation: i64,
            /// Whether they have started and, for the master, the file system is its user's.
            serving: bool,
            /// From the master, the file of the network namespace that it has made, if any.
            network_namespace: String,
            /// From the master, the chunk servers' secret for each of `serverKeys`.
            server_secrets: Vec<SealedSecret>,
            /// From the master, the clients' secret for each of `clientKeys`.
            client_secrets: Vec<SealedSecret>,
        }
    }

    /// A secret that only the holder of one key can open.
    pub struct SealedSecret {
        required {
            /// That key.
            public_key: String,
            /// The secret, in base64.
            sealed: String,
        }
    }

    /// A shared file system, as one client reaches it.
    pub struct SharedDevice {
        required {
            /// The file system.
            location: SharedLocation,
        }
        optional {
            /// The clients' secret, sealed to this one's key. It comes once the client is admitted.
            sealed_secret: String,
        }
    }
}
