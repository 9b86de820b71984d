//! The volume that brings a pod the storage of its directives: a tiny tmpfs, with a bind of each
//! storage in it.
//!
//! The pod outlasts its Workflow's PostRun, since its last container waits for the results. So the
//! agent takes the binds away itself, once no container has them. The tmpfs is named for the pod and its
//! Workflows, which is all the record that this takes.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::mount::{MountFlags, UnmountFlags};
use tonic::Status;
use warren_api::dws::{JobIdentity, MountState};
use warren_directive::pod::MOUNTS;
use warren_directive::record::Record;
use warren_host::files::During;
use warren_host::mount_table::{self, Entry};
use warren_host::process_table;
use warren_kit::{Key, Pass, wait_for};
use warren_pods::delivery::{Delivery, Item, Stage};
use warren_pool::mount::{bind_mounted, is_mount_point, remove_mount_point};
use warren_storage_common::client_mounts::{is_wanted, progress};

use super::wire::Publish;
use super::{Plugin, Reply};
use crate::Error;

/// The kubelet gives up after two minutes, and would not hear why.
const LONGEST_WAIT: Duration = Duration::from_secs(110);
/// How the name of such a tmpfs begins. The pod's UID follows, and then its Workflows'.
const PREFIX: &str = "warren-dw:";

pub struct Publication {
    pod: String,
    items: Vec<Item>,
}

/// Waits until the operator has let the pod start, and this node has mounted all of its storage.
pub(super) async fn await_delivery(plugin: &Plugin, asked: &Publish) -> Reply<Publication> {
    let pod = asked.context.get("csi.storage.k8s.io/pod.uid").cloned().unwrap_or_default();
    let is_mounted = |pass: &Pass, item: &Item| {
        plugin.agent.client_mounts.all(pass).iter().any(|client| {
            client.spec.job.as_ref().is_some_and(|job| job.uid == item.workflow)
                && client.spec.mounts.iter().any(|mount| mount.mount_path == item.path)
                && is_wanted(client)
                && progress(client, MountState::Mounted).done
        })
    };
    let items = wait_for(|pass| {
        let volume = plugin.volumes.get(pass, &Key::global(&asked.volume));
        let delivery = volume.and_then(|it| Delivery::on(&*it).ok()?);
        match delivery.map(|it| (it.pod == pod, it.stage)) {
            Some((false, _)) => Some(Err(Status::permission_denied("the volume is another pod's"))),
            Some((_, Stage::Failed)) => Some(Err(Status::failed_precondition("the pod has ended"))),
            Some((_, Stage::Over)) => Some(Ok(Vec::new())),
            Some((_, Stage::Ready(items))) if items.iter().all(|it| is_mounted(pass, it)) => {
                Some(Ok(items))
            }
            _ if pass.has_lasted("unready", LONGEST_WAIT) => Some(Err(Status::unavailable(
                "the storage is still being made or staged in; see the pod's other Events",
            ))),
            None if pass.has_lasted("missing", Duration::from_secs(10)) => {
                Some(Err(Status::not_found(format!("there is no volume {}", asked.volume))))
            }
            _ => None,
        }
    });
    Ok(Publication { items: items.await?, pod })
}

impl Publication {
    pub fn make(&self, path: &Path) -> Result<(), Error> {
        if !is_mount_point(path)? {
            let workflows = self.items.iter().map(|it| &*it.workflow);
            let name = format!(
                "{PREFIX}{}",
                Vec::from_iter([&*self.pod].into_iter().chain(workflows)).join(":")
            );
            // With no inode to spare, a misspelt path fails, and does not take results into memory.
            let options =
                CString::new(format!("mode=755,size=4k,nr_inodes={}", self.items.len() + 1));
            let flags = MountFlags::NOSUID | MountFlags::NODEV;
            fs::create_dir_all(path).during("create", path)?;
            rustix::mount::mount(name, path, "tmpfs", flags, options.ok().as_deref())
                .during("mount", path)?;
        }
        for item in &self.items {
            let (storage, inner) = (Path::new(&item.path), path.join(&item.name));
            if is_mount_point(&inner)? {
                continue;
            } else if !is_mount_point(storage)? {
                return Err(Error::Unservable(format!("{} is not mounted yet", item.path)));
            }
            if item.is_open {
                let mode = fs::metadata(storage).during("inspect", storage)?.mode();
                fs::set_permissions(storage, Permissions::from_mode(mode | 0o070))
                    .during("open", storage)?;
            }
            bind_mounted(storage, &inner, false)?;
        }
        Ok(())
    }
}

pub(super) fn remove(path: &Path) -> Result<(), Error> {
    // The path itself is not looked at, as with any mount point.
    let real = path.parent().and_then(|it| it.canonicalize().ok()).zip(path.file_name());
    let Some(real) = real.map(|(folder, name)| folder.join(name)) else { return Ok(()) };
    let table = mount_table::read()?.into_iter().rev();
    let mut within =
        Vec::from_iter(table.map(|it| it.mount_point).filter(|it| it.starts_with(&real)));
    within.sort_by_key(|it| *it == real);
    within.iter().try_for_each(|it| unbind(it))?;
    Ok(remove_mount_point(path).during("remove", path)?)
}

/// Removing the mount point takes the mount from other namespaces too.
fn unbind(path: &Path) -> Result<(), Error> {
    match rustix::mount::unmount(path, UnmountFlags::NOFOLLOW) {
        // The kubelet and the Workflow may both be taking it away.
        Ok(()) | Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOENT) => {}
        failed => failed.during("unmount", path)?,
    }
    Ok(remove_mount_point(path).during("remove", path)?)
}

/// One bind of a job's storage for a pod.
pub struct Bind {
    pod: String,
    volume: PathBuf,
    path: PathBuf,
}

impl Bind {
    /// Those in the `kubelet`'s folder of what `job` has mounted at `storage`.
    pub fn all(kubelet: &Path, job: &JobIdentity, storage: &Path) -> Result<Vec<Self>, Error> {
        let table = mount_table::read()?;
        let Some(own) = table.iter().rfind(|it| it.mount_point == storage) else {
            return Ok(Vec::new());
        };
        let volumes =
            table.iter().filter(|it| it.fs_type == "tmpfs" && it.mount_point.starts_with(kubelet));
        let each = volumes.filter_map(|volume| {
            let mut uids = volume.source.to_str()?.strip_prefix(PREFIX)?.split(':');
            let pod = uids.next().filter(|_| uids.any(|uid| uid == job.uid))?;
            let is_bind = |it: &&Entry| {
                (it.device, &it.root) == (own.device, &own.root)
                    && it.mount_point.parent() == Some(&volume.mount_point)
            };
            let path = table.iter().find(is_bind)?.mount_point.clone();
            Some(Self { pod: pod.into(), volume: volume.source.clone(), path })
        });
        Ok(each.collect())
    }

    /// The processes of the containers that have any of `binds`, whatever their user and environment.
    pub fn users(binds: &[Self]) -> Result<Vec<process_table::Entry>, Error> {
        if binds.is_empty() {
            return Ok(Vec::new());
        }
        let found = process_table::scan(|process| {
            binds.iter().any(|bind| {
                let mounts = process.mounts_in_pod(&bind.pod);
                mounts
                    .iter()
                    .any(|it| it.source == bind.volume && it.mount_point == Path::new(MOUNTS))
            })
        });
        let found = found.during("read", Path::new("/proc"))?.into_iter();
        Ok(found.filter_map(|(process, is_user)| is_user.then_some(process)).collect())
    }

    pub fn remove(&self) -> Result<(), Error> {
        unbind(&self.path)
    }
}
