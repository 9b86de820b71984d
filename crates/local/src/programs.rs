//! Finding the Kubernetes programs: in `KUBEBUILDER_ASSETS`, on `PATH`, or in the cache.

use std::path::PathBuf;

use crate::fetch::{self, Package};
use crate::folder::user_folder;
use crate::{Error, Event};

const SERVER: Package = Package {
    name: "kubernetes-server",
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    size: 62_080_794,
    programs: &["kube-apiserver", "kube-controller-manager"],
};
const CLIENT: Package = Package {
    name: "kubernetes-client",
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    size: 26_335_888,
    programs: &["kubectl"],
};
const ETCD: Package = Package {
    name: "etcd",
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    size: 23_939_076,
    programs: &["etcd"],
};
/// The scheduler is cached apart from the rest of its package, so that a cache without it is still whole.
const SCHEDULER: Package =
    Package { name: "kube-scheduler", programs: &["kube-scheduler"], ..SERVER };
const NODE: Package = Package {
    name: "kubernetes-node",
    file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    size: 41_702_021,
    programs: &["kubelet"],
};
const HELM: Package = Package {
    name: "kubernetes-helm",
    file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
    size: 13_138_650,
    programs: &["helm"],
};

pub struct Programs {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub kubectl: PathBuf,
}

impl Programs {
    /// Finds the programs, and fetches any that are not on this machine yet.
    pub fn find(on_event: &mut dyn FnMut(Event)) -> Result<Self, Error> {
        Ok(Self {
            etcd: find("etcd", &ETCD, on_event)?,
            api_server: find("kube-apiserver", &SERVER, on_event)?,
            controller_manager: find("kube-controller-manager", &SERVER, on_event)?,
            kubectl: find("kubectl", &CLIENT, on_event)?,
        })
    }
}

/// Programs that only the tests run.
#[derive(Clone, Copy)]
pub enum TestProgram {
    Scheduler,
    Kubelet,
    Helm,
}

impl TestProgram {
    /// Finds the program, and fetches it if it is not on this machine yet.
    pub fn find(self) -> Result<PathBuf, Error> {
        let package = match self {
            Self::Scheduler => SCHEDULER,
            Self::Kubelet => NODE,
            Self::Helm => HELM,
        };
        find(package.programs[0], &package, &mut |_| {})
    }
}

fn find(
    program: &'static str,
    package: &Package,
    on_event: &mut dyn FnMut(Event),
) -> Result<PathBuf, Error> {
    let assets =
        std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| PathBuf::from(folder).join(program));
    let installed = assets.filter(|path| path.is_file()).or_else(|| which::which(program).ok());
    // Links are resolved, since `PATH` may well hold the link to kubectl that `up` is about to replace.
    if let Some(path) = installed.and_then(|path| path.canonicalize().ok()) {
        return Ok(path);
    }
    if !cfg!(target_arch = "x86_64") {
        return Err(Error::NoPackage(program));
    }
    let cache = user_folder("XDG_CACHE_HOME", ".cache").ok_or(Error::NoHome("XDG_CACHE_HOME"))?;
    Ok(fetch::unpacked(package, &fetch::channel(), &cache, on_event)?.join(program))
}
