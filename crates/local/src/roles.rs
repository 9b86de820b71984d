//! The command lines of warren's own operator and agents.

use std::path::Path;
use std::process::Command;

use warren_storage::node::pool::Spec;

use crate::certificates::{certificate, name};
use crate::daemon::Daemon;
use crate::{Folder, Settings};

pub const OPERATOR: &str = "operator";

pub struct Agent {
    pub node: String,
    pool: Spec,
    /// Its computes, if it is a storage node.
    serves: Option<Vec<String>>,
}

pub fn operator(warren: &Path, folder: &Folder, settings: &Settings) -> Command {
    let mut command = role(warren, "operator", folder);
    command.arg("--compute-mounts").arg(settings.compute_mounts(folder));
    command.arg("--server-mounts").arg(settings.server_mounts(folder));
    command.arg("--webhook-client-ca").arg(certificate(folder, name::INNER_AUTHORITY));
    command
}

pub fn agents(folder: &Folder, settings: &Settings) -> Vec<Agent> {
    let mut agents = Vec::new();
    for storage in settings.storage_nodes(folder) {
        let agent = |node: &String, serves| Agent {
            node: node.clone(),
            pool: storage.pool.clone(),
            serves,
        };
        agents.push(agent(&storage.name, Some(storage.computes.clone())));
        let others = storage.computes.iter().filter(|compute| **compute != storage.name);
        agents.extend(others.map(|compute| agent(compute, None)));
    }
    agents
}

impl Agent {
    pub fn works_for(&self, compute: &str) -> bool {
        self.node == compute || self.serves.iter().flatten().any(|served| served == compute)
    }

    pub fn daemon(&self, folder: &Folder) -> Daemon {
        Daemon::new(folder, &format!("agent-{}", self.node))
    }

    pub fn command(&self, warren: &Path, folder: &Folder, settings: &Settings) -> Command {
        let mut command = role(warren, "agent", folder);
        command.args(["--register-node", "--node", &self.node, "--pool", &self.pool.to_string()]);
        match &self.serves {
            Some(computes) => command.args(["--serves", &computes.join(",")]),
            None => command.arg("--compute-only"),
        };
        if let Some(private) = settings.private_mounts(folder, &self.node) {
            let is_compute = self.serves.is_none();
            command
                .arg(if is_compute { "--private-mounts" } else { "--private-lustre-mounts" })
                .arg(private);
        }
        command
    }
}

fn role(warren: &Path, role: &str, folder: &Folder) -> Command {
    let mut command = Command::new(warren);
    command.arg(role).arg("--kubeconfig").arg(folder.kubeconfig());
    command
}
