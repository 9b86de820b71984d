//! The two questions about a piece of storage that everything else depends on: who sees the same
//! files ([`Layout`]), and how a compute gets to them ([`Reach`]).
//!
//! Each is answered here, once. Other code matches on the answer, and does not ask whether storage is
//! Lustre.

use warren_api::nnf::{FileSystemType, NnfNodeBlockStorage, NnfStorage};

/// Who sees the same files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// Each compute has a file system or a raw device to itself, on one storage node.
    PerCompute,
    /// All of the job's computes share one file system, which the storage nodes serve.
    JobWide(Engine),
}

/// The software that serves a job-wide file system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Lustre,
    /// It serves the type `shared`.
    MooseFs,
}

/// How the computes that are attached to a node get to the blocks of its [`Layout::PerCompute`]
/// storage. Other computes use the [network](crate::placement::network). A job-wide file system is
/// reached through its engine's own client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// The compute is the storage node, or shares its kernel.
    SameMachine,
    /// The compute sees the storage node's NVMe namespaces over PCIe.
    SharedDrives,
}

impl Layout {
    pub fn of(content: FileSystemType) -> Self {
        match content {
            FileSystemType::Lustre => Self::JobWide(Engine::Lustre),
            FileSystemType::Shared => Self::JobWide(Engine::MooseFs),
            _ => Self::PerCompute,
        }
    }

    pub fn of_storage(storage: &NnfStorage) -> Self {
        Self::of(storage.spec.file_system_type)
    }

    pub fn is_job_wide(self) -> bool {
        self != Self::PerCompute
    }
}

impl Reach {
    /// The reach of the space that a node has reserved for `block`.
    pub fn of(block: &NnfNodeBlockStorage) -> Self {
        let mut pieces = block.status.iter().flat_map(|status| &status.allocations);
        match pieces.any(|piece| !piece.devices.is_empty()) {
            true => Self::SharedDrives,
            false => Self::SameMachine,
        }
    }
}
