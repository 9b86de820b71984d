use crate::crd::Column;
use crate::macros::{model, resource, words};

/// The name of a node's [`NvmeTarget`] and of its [`NvmeHost`], in the node's namespace.
pub const FABRICS_NAME: &str = "nvme";

resource! {
    /// Where a storage node serves its pool over the network. Its agent writes this.
    pub struct NvmeTarget in site as "nvmetargets" {
        /// What the agent has found.
        spec: NvmeTargetSpec,
    }
    columns: [
        Column::text("ADDRESS", ".spec.address"),
        Column::text("TRANSPORT", ".spec.transport"),
        Column::text("PROBLEM", ".spec.problem"),
        Column::AGE,
    ];
}

resource! {
    /// Whether a node can use other nodes' flash over the network. Its agent writes this.
    pub struct NvmeHost in site as "nvmehosts" {
        /// What the agent has found.
        spec: NvmeHostSpec,
    }
    columns: [
        Column::text("TRANSPORTS", ".spec.transports"),
        Column::text("UNREACHABLE", ".spec.unreachable"),
        Column::text("PROBLEM", ".spec.problem"),
        Column::AGE,
    ];
}

words! {
    /// What carries NVMe between machines.
    pub enum Transport {
        /// TCP.
        Tcp = "tcp",
        /// InfiniBand, RoCE or iWARP.
        Rdma = "rdma",
    }
}

model! {
    /// A storage node's side of the network.
    pub struct NvmeTargetSpec {
        required {
            /// The node.
            node: String,
        }
        optional {
            /// The IP address and the TCP port at which its agent answers computes' probes. The
            /// exports have the same address, and the ports that follow.
            address: String,
            /// What its exports use.
            transport: Option<Transport>,
            /// Whether its kernel can demand a secret of a compute.
            can_authenticate: bool,
            /// Whether its exports demand TLS.
            tls: bool,
            /// Whether it also exports where one side cannot authenticate.
            trusts_network: bool,
            /// Its lock manager, if one is running.
            lock_manager: Option<LockManager>,
            /// Why it can export nothing, if that is so.
            problem: String,
        }
    }

    /// A compute's side of the network.
    pub struct NvmeHostSpec {
        required {
            /// The node.
            node: String,
        }
        optional {
            /// The transports that its kernel has.
            transports: Vec<Transport>,
            /// Whether its kernel can prove that it has a secret.
            can_authenticate: bool,
            /// Whether it has what TLS takes. It looks only while some storage node demands TLS.
            can_encrypt: bool,
            /// The X25519 key, in base64, to which its secrets are sealed. It changes whenever the
            /// agent starts.
            public_key: String,
            /// Its lock manager, if one is running.
            lock_manager: Option<LockManager>,
            /// The storage nodes that did not answer its latest probe.
            unreachable: Vec<String>,
            /// Why it can connect to nothing, if that is so.
            problem: String,
        }
    }

    /// A node's place in a cluster of the kernel's lock manager, DLM, which GFS2 needs.
    pub struct LockManager {
        required {
            /// The cluster's name.
            cluster: String,
            /// The node itself, as `ID@ADDRESS`.
            member: String,
        }
        optional {
            /// The other members that are up, in the same form.
            peers: Vec<String>,
        }
    }

    /// One volume as one compute reaches it over the network.
    pub struct NvmeExport {
        required {
            /// A UUID, from which the names of the subsystem and of its one host are made.
            id: String,
            /// The IP address and the port.
            address: String,
            /// What carries it.
            transport: Transport,
        }
        optional {
            /// Whether it demands TLS, with a key that is made from its secret.
            tls: bool,
            /// The storage node.
            node: String,
            /// The file system's position in the NnfNodeStorage.
            index: usize,
            /// The export's secret, in base64, which only the holder of `sealedTo` can open. An
            /// export on a trusted network may have none.
            sealed_secret: String,
            /// The compute's public key.
            sealed_to: String,
            /// Whether it will never be back, so that the compute need wait no longer. Its node has
            /// been given up, or has crashed with writes in a volatile cache.
            abandoned: bool,
        }
    }
}
