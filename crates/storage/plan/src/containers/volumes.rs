//! The storage that containers are given, as a pod's volumes and mounts.

use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, PersistentVolumeClaimVolumeSource, Volume, VolumeMount,
};

use super::names::Taken;

/// What one storage key of the directive stands for.
#[derive(Clone, Debug)]
pub struct LentStorage {
    pub key: String,
    /// The same on the node and in the containers.
    pub path: String,
    /// Without one, `path` is a mount of the job's on the node.
    pub claim: Option<Claim>,
}

/// How the job's namespace reaches a global file system.
#[derive(Clone, Debug)]
pub struct Claim {
    pub name: String,
    /// The file system's `mountRoot`, with no slash at its end.
    pub root: String,
    pub is_read_only: bool,
}

impl LentStorage {
    /// The global file system's root, and the name in it that the path lies under. No less than
    /// that can be mounted: the kubelet finds a `subPath` as root, and further down the user could
    /// swap a folder for a link to somewhere that is closed to them.
    fn top_folder(&self) -> Option<(&str, &str)> {
        let root = &self.claim.as_ref()?.root;
        let rest = self.path.strip_prefix(root)?.strip_prefix('/')?;
        Some((root, rest.split('/').next()?))
    }
}

#[derive(Default)]
pub struct Layout {
    pub volumes: Vec<Volume>,
    pub mounts: Vec<VolumeMount>,
    /// The global file systems, each whole and read-only.
    pub wholes: Vec<VolumeMount>,
    /// For each path beneath the root of one: its file system's root, the folder that is mounted, and itself.
    pub parts: Vec<[String; 3]>,
}

/// Keys may repeat a path or a claim. A container can mount a path only once, and a kubelet never
/// starts a pod that has one claim as two volumes.
pub fn lay_out(shares: &[LentStorage], names: &mut Taken) -> Layout {
    let mut layout = Layout::default();
    for share in shares {
        let is_read_only = share.claim.as_ref().is_some_and(|claim| claim.is_read_only);
        let top = share.top_folder();
        let mount_path = top.map_or(share.path.clone(), |(root, name)| format!("{root}/{name}"));
        layout
            .parts
            .extend(top.map(|(root, _)| [root.into(), mount_path.clone(), share.path.clone()]));
        if let Some(same) = layout.mounts.iter().position(|m| m.mount_path == mount_path) {
            if is_read_only || layout.mounts[same].read_only.is_none() {
                continue;
            }
            layout.mounts.remove(same);
        }
        let name = layout.volume_for(share, names);
        let mut mount = VolumeMount { name, mount_path, ..Default::default() };
        mount.read_only = is_read_only.then_some(true);
        if let Some(Claim { root, .. }) = &share.claim
            && layout.wholes.iter().all(|whole| whole.mount_path != *root)
        {
            let (mount_path, read_only) = (root.clone(), Some(true));
            layout.wholes.push(VolumeMount { mount_path, read_only, ..mount.clone() });
        }
        mount.sub_path = top.map(|(_, name)| name.into());
        layout.mounts.push(mount);
    }
    layout
}

impl Layout {
    fn volume_for(&mut self, share: &LentStorage, names: &mut Taken) -> String {
        let mut volume = Volume::default();
        match &share.claim {
            // Mounted before the pod is made and until it has ended, so nothing need propagate.
            None => {
                let (path, type_) = (share.path.clone(), Some("Directory".into()));
                volume.host_path = Some(HostPathVolumeSource { path, type_ });
            }
            Some(claim) => {
                volume.persistent_volume_claim = Some(PersistentVolumeClaimVolumeSource {
                    claim_name: claim.name.clone(),
                    read_only: claim.is_read_only.then_some(true),
                });
            }
        }
        let is_same = |v: &&Volume| Volume { name: String::new(), ..(*v).clone() } == volume;
        if let Some(same) = self.volumes.iter().find(is_same) {
            return same.name.clone();
        }
        let name = names.claim(&share.key.to_lowercase().replace('_', "-"));
        self.volumes.push(Volume { name: name.clone(), ..volume });
        name
    }
}
