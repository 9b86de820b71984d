//! Finding the Kubernetes programs: in `KUBEBUILDER_ASSETS`, on `PATH`, or in the cache.

use std::path::PathBuf;

pub use crate::fetch::{Origin, Package, Sum};
use crate::folder::user_folder;
use crate::{Error, Event, fetch};

pub const SERVER: Package = Package {
    name: "kubernetes-server",
    origin: Origin::Conda("kubernetes-server-1.34.3-h6950dcc_0.conda"),
    sum: Sum::Sha256("631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907"),
    programs: &["kube-apiserver", "kube-controller-manager"],
};
const CLIENT: Package = Package {
    name: "kubernetes-client",
    origin: Origin::Conda("kubernetes-client-1.34.3-h6950dcc_0.conda"),
    sum: Sum::Sha256("1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e"),
    programs: &["kubectl"],
};
const ETCD: Package = Package {
    name: "etcd",
    origin: Origin::Conda("etcd-3.4.16-ha8f183a_0.tar.bz2"),
    sum: Sum::Sha256("0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4"),
    programs: &["etcd"],
};

const ARM64: [Package; 2] = [
    Package {
        name: "kubernetes-server",
        origin: Origin::Release {
            address: "https://dl.k8s.io/v1.34.3/kubernetes-server-linux-arm64.tar.gz",
            folder: "kubernetes/server/bin",
        },
        sum: Sum::Sha512(
            "788e89509219b22e08ec436bc4ba39ccf47237b78253bdb26b1d2287c22d2eda\
             bacb8f2102d657fd259e3c7d2d2b671ba33ca60383beabd480873bcc30773d7b",
        ),
        programs: &["kube-apiserver", "kube-controller-manager", "kubectl"],
    },
    Package {
        name: "etcd",
        origin: Origin::Release {
            address: "https://github.com/etcd-io/etcd/releases/download/v3.5.33/etcd-v3.5.33-linux-arm64.tar.gz",
            folder: "etcd-v3.5.33-linux-arm64",
        },
        sum: Sum::Sha256("0764c5c0acef155f4bfa0487791cc5776adef66315bf16ec0653883bfd463a90"),
        programs: &["etcd"],
    },
];

pub struct Programs {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub kubectl: PathBuf,
}

impl Programs {
    /// Finds the programs, and fetches any that are not on this machine yet.
    pub fn find(on_event: &mut dyn FnMut(Event)) -> Result<Self, Error> {
        let packages: &[Package] = match std::env::consts::ARCH {
            "x86_64" => &[ETCD, SERVER, CLIENT],
            "aarch64" => &ARM64,
            _ => &[],
        };
        Ok(Self {
            etcd: find("etcd", packages, on_event)?,
            api_server: find("kube-apiserver", packages, on_event)?,
            controller_manager: find("kube-controller-manager", packages, on_event)?,
            kubectl: find("kubectl", packages, on_event)?,
        })
    }
}

/// Finds a program on this machine, or else fetches whichever of `packages` has it.
pub fn find(
    program: &'static str,
    packages: &[Package],
    on_event: &mut dyn FnMut(Event),
) -> Result<PathBuf, Error> {
    let assets =
        std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| PathBuf::from(folder).join(program));
    let installed = assets.filter(|path| path.is_file()).or_else(|| which::which(program).ok());
    // Links are resolved, since `PATH` may well hold the link to kubectl that `up` is about to replace.
    if let Some(path) = installed.and_then(|path| path.canonicalize().ok()) {
        return Ok(path);
    }
    let package = packages.iter().find(|package| package.programs.contains(&program));
    let package = package.ok_or(Error::NoPackage(program))?;
    let cache = user_folder("XDG_CACHE_HOME", ".cache").ok_or(Error::NoHome("XDG_CACHE_HOME"))?;
    Ok(fetch::unpacked(package, &cache, on_event)?.join(program))
}
