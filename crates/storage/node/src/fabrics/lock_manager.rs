//! The kernel's lock manager, DLM. The site runs it, and warren only reads what it has been told.

use std::path::Path;
use std::{fs, io};

use warren_api::site::LockManager;

use crate::Host;

/// `dlm_controld` makes this folder when it starts, and removes it when it ends.
const CLUSTER: &str = "/sys/kernel/config/dlm/cluster";

pub fn find(host: &Host) -> Option<LockManager> {
    let found = host.find(CLUSTER.as_ref()).and_then(|folder| read(&folder)).ok();
    found.filter(|it| !it.cluster.is_empty() && !it.member.is_empty())
}

fn read(cluster: &Path) -> io::Result<LockManager> {
    // Each address has its family and a tab before it.
    let first_value = |folder: &Path, name| {
        let text = fs::read_to_string(folder.join(name))?;
        io::Result::Ok(String::from_iter(
            text.lines().take(1).filter_map(|it| it.rsplit('\t').next()),
        ))
    };
    let mut manager = LockManager::default().with_cluster(first_value(cluster, "cluster_name")?);
    for entry in fs::read_dir(cluster.join("comms"))? {
        let folder = entry?.path();
        let (id, address) = (first_value(&folder, "nodeid")?, first_value(&folder, "addr_list")?);
        match &*first_value(&folder, "local")? {
            "1" => manager.member = format!("{id}@{address}"),
            _ => manager.peers.push(format!("{id}@{address}")),
        }
    }
    manager.peers.sort();
    Ok(manager)
}
