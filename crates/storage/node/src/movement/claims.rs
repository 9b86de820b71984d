//! Reaching a pod's claim through the job's [holder](warren_plan::holder), whatever its driver.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree};
use warren_api::nnf::HeldClaim;
use warren_directive::pod::CLAIMS_ON_NODE;
use warren_host::process_table::{Entry, scan};

/// The holder's process, once its container has the claim.
pub fn holder_of(claim: &HeldClaim) -> io::Result<Option<Entry>> {
    let holds = |process: &Entry| {
        process
            .mounts_in_pod(&claim.holder)
            .iter()
            .any(|it| it.mount_point == Path::new(&claim.held_at))
    };
    Ok(scan(holds)?.into_iter().find_map(|(process, holds)| holds.then_some(process)))
}

/// Gives this process the claim at its root. The process must have a mount namespace of its own.
pub fn graft(claim: &HeldClaim) -> io::Result<()> {
    let holder = holder_of(claim)?
        .ok_or_else(|| io::Error::other("the pod that mounts the claim has gone"))?;
    let namespace = holder.mount_namespace()?;
    // Only a member of a mount's namespace can clone it, so a thread goes there.
    let clone = || -> io::Result<OwnedFd> {
        unshare(CloneFlags::CLONE_FS)?;
        setns(namespace, CloneFlags::CLONE_NEWNS)?;
        Ok(open_tree(
            CWD,
            &claim.held_at,
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
        )?)
    };
    let tree = std::thread::scope(|scope| scope.spawn(clone).join())
        .map_err(|_| io::ErrorKind::Other)??;
    if !Path::new(&claim.root).starts_with(CLAIMS_ON_NODE)
        || claim.root.split('/').any(|it| it == "..")
    {
        return Err(io::Error::other(format!("a claim has to be beneath {CLAIMS_ON_NODE}")));
    }
    fs::create_dir_all(CLAIMS_ON_NODE)?;
    mount("claims", CLAIMS_ON_NODE, "tmpfs", MountFlags::empty(), c"mode=755")?;
    fs::create_dir_all(&claim.root)?;
    Ok(move_mount(tree, "", CWD, &claim.root, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}
