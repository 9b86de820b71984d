//! The names and limits that more than one controller uses, be they the API's or warren's own.

use k8s_openapi::api::core::v1::{Namespace, ObjectReference};
use warren_api::dws::SystemConfiguration;
use warren_api::nnf::{DATA_MOVEMENT_MANAGER_NAME, DATA_MOVEMENT_NAMESPACE};
pub use warren_directive::shipped::DRIVER;
use warren_meta::{Key, Meta};

/// What `--families` calls all of this.
pub const FAMILY: &str = "storage";
/// The namespace of the SystemConfiguration and the Storages.
pub const SYSTEM_NAMESPACE: &str = "default";
/// The type of the storage nodes that warren looks after.
pub const STORAGE_NODE_TYPE: &str = "Rabbit";

/// The most allocations that one directive may have on one node.
pub const MOST_ALLOCATIONS_ON_A_NODE: usize = 1024;

/// Every Lustre target has at least this many bytes, as its own bookkeeping takes a good part.
pub const SMALLEST_LUSTRE_TARGET: u64 = 4_000_000_000;

/// On a node's namespace and the objects in it, the node's name where that is not the namespace's.
pub const NODE_ANNOTATION: &str = "warren.internal/node";

/// On an NnfNode, the ids of the unaccounted data that an administrator wants freed.
pub const FREE_ANNOTATION: &str = "warren.internal/free";

/// On a ClientMount, an administrator's word that its node will not do the unmounting. On an NnfNode,
/// with the value `true`, that the storage node is gone for good.
pub const ABANDONED_ANNOTATION: &str = "warren.internal/abandoned";

/// On a Workflow, with any value: its scheduler's word, before DataOut, that the job has failed.
pub const FAILED_ANNOTATION: &str = "warren.internal/failed";
/// The value of [`FAILED_ANNOTATION`] if the job ended by itself. With any other it may have been killed.
pub const EXITED: &str = "exited";

/// On a Workflow, with any value: it only tries a job's directives out, and leaves no record.
pub const TRIAL_ANNOTATION: &str = "warren.internal/trial";

/// On a Workflow that waits, with the value [`FOR_SPACE`] or [`FOR_QUOTA`].
pub const QUEUED_LABEL: &str = "warren.internal/queued";
pub const FOR_SPACE: &str = "true";
pub const FOR_QUOTA: &str = "quota";

/// On the Workflow and the storage of a pod whose user its namespace has not been granted. They count
/// against the quota of [`NOBODY`], as the pod's author could have named anyone.
pub const UNGRANTED_LABEL: &str = "warren.internal/ungranted";
/// The user and the group that own nothing.
pub const NOBODY: u32 = 65534;

/// On the storage of a PersistentVolumeClaim, the name of its PersistentVolume.
pub const VOLUME_LABEL: &str = "warren.internal/volume";

/// The variable that names a pod's second Workflow, which has the storage that its Job's pods share.
pub const SHARED_WORKFLOW_VARIABLE: &str = "WARREN_SHARED_WORKFLOW";

/// The variable that tells a job where to ask for copies, if that is not the usual socket.
pub const OFFLOAD_SOCKET_VARIABLE: &str = "WARREN_OFFLOAD_SOCKET";

/// On a Workflow, the first compute that was cut off from its storage without having unmounted.
pub const CUT_OFF_ANNOTATION: &str = "warren.internal/cut-off";

/// On a Workflow, with any value: a compute was cut off because it had lost its link, and not on
/// anybody's word. The job's storage is then kept, even if its copies succeed.
pub const LINK_LOST_ANNOTATION: &str = "warren.internal/link-lost";

/// On a Workflow whose scheduler fixes the job's environment before it asks for PreRun. The paths of
/// its storage are then in `status.env` from Proposal on.
pub const EARLY_PATHS_ANNOTATION: &str = "warren.internal/early-paths";

/// On an NnfStorage, the storage nodes that its job was forced to go on without.
pub const LEFT_OUT_ANNOTATION: &str = "warren.internal/left-out";

/// On a Servers that warren filled in because the scheduler did not.
pub const PLACED_ANNOTATION: &str = "warren.internal/placed";
/// The value of [`PLACED_ANNOTATION`] if the job's computes were not known at the time.
pub const GUESSED: &str = "guessed";

/// On a SystemConfiguration, the generation that warren last wrote.
pub const DERIVED_GENERATION: &str = "warren.internal/derived-generation";

/// In the Secret of an NnfDataMovementManager.
pub const SSH_PRIVATE_KEY: &str = "ssh-privatekey";

pub mod finalizer {
    pub const PERSISTENT: &str = "nnf.cray.hpe.com/persistentStorage";
    pub const LUSTRE_MGT: &str = "nnf.cray.hpe.com/nnf_lustre_mgt";
    pub const WORKFLOW: &str = "dataworkflowservices.github.io/workflow";
    pub const WORKFLOW_DRIVER: &str = "nnf.cray.hpe.com/nnf_workflow";
    pub const BREAKDOWN: &str = "nnf.cray.hpe.com/directiveBreakdown";
    pub const SERVERS: &str = "nnf.cray.hpe.com/nnf-servers";
    pub const STORAGE: &str = "nnf.cray.hpe.com/nnf_storage";
    pub const BLOCK_STORAGE: &str = "nnf.cray.hpe.com/nnf_node_block_storage";
    pub const NODE_STORAGE: &str = "nnf.cray.hpe.com/nnf_node_storage";
    pub const ACCESS: &str = "nnf.cray.hpe.com/nnf_access";
    pub const CLIENT_MOUNT: &str = "nnf.cray.hpe.com/nnf_clientmount";
    pub const SYSTEM: &str = "dataworkflowservices.github.io/systemconfiguration";
    pub const SYSTEM_DRIVER: &str = "nnf.cray.hpe.com/nnf_systemconfiguration";
    pub const SYSTEM_STORAGE: &str = "nnf.cray.hpe.com/nnf_system_storage";
    pub const MOVEMENT: &str = "dm.cray.hpe.com";
}

/// An object in the namespace of `node`.
pub fn on_node(node: &str, name: impl Into<String>) -> Key {
    Key::new(warren_api::node_namespace(node), name)
}

/// The namespace of `node`, as it should be made.
pub fn namespace_of(node: &str) -> Namespace {
    let metadata = Key::global(warren_api::node_namespace(node)).metadata();
    let mut namespace = Namespace { metadata, ..Namespace::default() };
    mark_as_home_of(node, &mut namespace);
    namespace
}

/// The policy that holds an agent to its own namespace goes by this, as it cannot compute a digest.
pub fn mark_as_home_of(node: &str, namespace: &mut Namespace) {
    if namespace.name() != node {
        namespace.set_annotation(NODE_ANNOTATION, node);
    }
}

/// The start of the name of something that `key` has on a node, where objects of one name from
/// several namespaces may meet.
pub fn unique_on_node(key: &Key) -> String {
    match key.namespace.as_str() {
        "default" => key.name.clone(),
        namespace => format!("{namespace}-{}", key.name),
    }
}

/// Sixteen hexadecimal digits that stand for `text` in a name or a label.
pub fn short_digest(text: &str) -> String {
    use sha2::{Digest, Sha256};
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The SystemConfiguration that describes this machine.
pub fn system_key() -> Key {
    Key::new(SYSTEM_NAMESPACE, "default")
}

/// The SystemConfiguration that `reference` names. What it leaves out is the machine's own.
pub fn system_named(reference: Option<&ObjectReference>) -> Key {
    let (own, Some(named)) = (system_key(), reference.map(Key::from)) else { return system_key() };
    let or = |given: String, usual| if given.is_empty() { usual } else { given };
    Key::new(or(named.namespace, own.namespace), or(named.name, own.name))
}

/// Whether `system` is as warren last derived it. Any later generation is an administrator's.
pub fn is_derived(system: &SystemConfiguration) -> bool {
    let generation = system.metadata.generation.unwrap_or(0);
    system.annotation(DERIVED_GENERATION) == Some(&generation.to_string())
}

/// The NnfDataMovementManager whose workers copies use, and its Secret.
pub fn movement_manager() -> Key {
    Key::new(DATA_MOVEMENT_NAMESPACE, DATA_MOVEMENT_MANAGER_NAME)
}

/// The NnfPortManager that users' containers ask.
pub fn port_manager_key() -> Key {
    Key::new(warren_api::nnf::PROFILE_NAMESPACE, "nnf-port-manager")
}

/// The Workflow that a consumer of persistent storage belongs to. A consumer is a directive, and its
/// name is the job's with the directive's index.
pub fn workflow_of_consumer(consumer: &Key) -> Key {
    let name = consumer.name.rsplit_once('-').map_or(&*consumer.name, |(job, _)| job);
    Key::new(&consumer.namespace, name)
}

/// The Storage with this name.
pub fn storage_key(name: &str) -> Key {
    Key::new(SYSTEM_NAMESPACE, name)
}

/// The Storage of a storage node, under either of its names.
pub fn find_storage<T>(node: &str, get: impl Fn(&Key) -> Option<T>) -> Option<T> {
    warren_api::dws::storage_names(node).iter().find_map(|name| get(&storage_key(name)))
}
