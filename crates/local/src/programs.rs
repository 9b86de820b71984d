//! Finding the Kubernetes programs: in `KUBEBUILDER_ASSETS`, on `PATH`, or in the cache.

use std::path::PathBuf;

pub use crate::fetch::Package;
use crate::folder::user_folder;
use crate::{Error, Event, fetch};

pub const SERVER: Package = Package {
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

/// Finds one program of `package`, and fetches the package if the program is not on this machine.
pub fn find(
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
