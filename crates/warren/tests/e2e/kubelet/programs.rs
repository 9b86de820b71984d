//! The programs that only the tests run, pinned like those of `warren up`.

use std::path::PathBuf;

use warren_local::programs::{self, Origin, Package, SERVER, Sum};

/// The scheduler is cached apart from the rest of its package, so that a cache without it is still whole.
pub const SCHEDULER: Package =
    Package { name: "kube-scheduler", programs: &["kube-scheduler"], ..SERVER };
pub const NODE: Package = Package {
    name: "kubernetes-node",
    origin: Origin::Conda("kubernetes-node-1.34.3-h6950dcc_0.conda"),
    sum: Sum::Sha256("d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16"),
    programs: &["kubelet"],
};
pub const HELM: Package = Package {
    name: "kubernetes-helm",
    origin: Origin::Conda("kubernetes-helm-3.19.0-h519d9b9_0.conda"),
    sum: Sum::Sha256("fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899"),
    programs: &["helm"],
};

/// Fetches the package's one program if it is not on this machine yet.
pub fn find(package: &Package) -> PathBuf {
    programs::find(package.programs[0], std::slice::from_ref(package), &mut |_| {}).unwrap()
}
