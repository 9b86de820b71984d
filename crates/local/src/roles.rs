//! The command lines and the rights of warren's own operator and agents. The rights are those that
//! they have when installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use futures::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use warren_install::{DEFAULT_NAMESPACE, Family, access};
use warren_kit::{Cluster, Key, Scope, webhook};
use warren_pool::Spec;

use crate::certificates::{certificate, name, write_impersonating};
use crate::control_plane::{API_SERVER, CONTROLLER_MANAGER, ETCD};
use crate::daemon::Daemon;
use crate::{Error, Folder, Settings};

pub const OPERATOR: &str = "operator";

pub struct Agent {
    pub node: String,
    pool: Spec,
    /// The node's computes, if it is a storage node.
    serves: Option<Vec<String>>,
}

/// Makes the roles, and a kubeconfig for each process.
pub async fn authorise(
    cluster: &mut Cluster,
    folder: &Folder,
    settings: &Settings,
) -> Result<(), Error> {
    let mut objects = access::common(DEFAULT_NAMESPACE);
    objects
        .extend(Family::ALL.into_iter().flat_map(|family| access::of(family, DEFAULT_NAMESPACE)));
    objects.extend(Family::ALL.into_iter().flat_map(access::without_pods));
    try_join_all(objects.iter().map(|object| cluster.apply_manifest(object))).await?;
    // The operator may fill in the webhook's configuration, but not create it.
    let metadata = Key::global(webhook::NAME).metadata();
    let blank = MutatingWebhookConfiguration { metadata, webhooks: None };
    cluster.cache(Scope::Unwatched).create_if_absent(&blank).await?;

    let write = |process: &str, user: String, groups: &[&str]| {
        write_impersonating(folder, settings.ports.api, &kubeconfig(folder, process), &user, groups)
    };
    write(OPERATOR, access::account_user(DEFAULT_NAMESPACE, warren_install::OPERATOR), &[])?;
    agents(folder, settings).iter().try_for_each(|agent| {
        write(&agent.daemon(folder).name, access::agent_user(&agent.node), &[access::AGENT_GROUP])
    })
}

pub fn operator(warren: &Path, folder: &Folder, settings: &Settings) -> Command {
    let mut command = role(warren, "operator", folder, OPERATOR);
    command.arg("--compute-mounts").arg(settings.compute_mounts(folder));
    command.arg("--server-mounts").arg(settings.server_mounts(folder));
    if let [only] = &settings.computes(folder)[..] {
        command.args(["--offload-socket", &settings.offload_socket(only)]);
    }
    command.arg("--bound-logs").arg(folder.join("log"));
    command.arg("--webhook-client-ca").arg(certificate(folder, name::INNER_AUTHORITY));
    command
}

pub fn agents(folder: &Folder, settings: &Settings) -> Vec<Agent> {
    let mut agents = Vec::new();
    for storage in settings.storage_nodes(folder) {
        let pool = &storage.pool;
        let agent =
            |node: &String, serves| Agent { node: node.clone(), pool: pool.clone(), serves };
        agents.push(agent(&storage.name, Some(storage.computes.clone())));
        let others = storage.computes.iter().filter(|compute| **compute != storage.name);
        agents.extend(others.map(|compute| agent(compute, None)));
    }
    agents
}

impl Folder {
    /// The processes that a job on `computes` needs and that are not running, the most basic first.
    pub fn stopped_processes(&self, settings: &Settings, computes: &[String]) -> Vec<String> {
        let mut agents = agents(self, settings);
        agents.retain(|agent| computes.iter().any(|compute| agent.works_for(compute)));
        let shared = [ETCD, API_SERVER, OPERATOR].map(|name| Daemon::new(self, name));
        let needed = shared.into_iter().chain(agents.iter().map(|agent| agent.daemon(self)));
        needed.filter(|daemon| !daemon.is_running()).map(|daemon| daemon.name).collect()
    }

    /// All of the cluster's processes that are not running, whether or not a job needs them.
    pub fn all_stopped_processes(&self, settings: &Settings) -> Vec<String> {
        let shared =
            [ETCD, API_SERVER, CONTROLLER_MANAGER, OPERATOR].map(|name| Daemon::new(self, name));
        let all = shared
            .into_iter()
            .chain(agents(self, settings).into_iter().map(|agent| agent.daemon(self)));
        all.filter(|daemon| !daemon.is_running()).map(|daemon| daemon.name).collect()
    }

    /// Whether the processes are running without which nothing of the cluster can be read.
    pub fn is_serving(&self) -> bool {
        [ETCD, API_SERVER].iter().all(|name| Daemon::new(self, name).is_running())
    }
}

impl Agent {
    pub fn works_for(&self, compute: &str) -> bool {
        self.node == compute || self.serves.iter().flatten().any(|served| served == compute)
    }

    pub fn daemon(&self, folder: &Folder) -> Daemon {
        Daemon::new(folder, &format!("agent-{}", self.node))
    }

    pub fn command(&self, warren: &Path, folder: &Folder, settings: &Settings) -> Command {
        let mut command = role(warren, "agent", folder, &self.daemon(folder).name);
        command.args(["--register-node", "--node", &self.node, "--pool", &self.pool.to_string()]);
        command.args(["--offload-socket", &settings.offload_socket(&self.node)]);
        match &self.serves {
            Some(computes) => command.args(["--serves", &computes.join(",")]),
            None => command.arg("--compute-only"),
        };
        if let Some(private) = settings.private_mounts(folder, &self.node) {
            let is_compute = self.serves.is_none();
            let option = if is_compute { "--private-mounts" } else { "--private-lustre-mounts" };
            command.arg(option).arg(private);
        }
        command
    }
}

fn role(warren: &Path, role: &str, folder: &Folder, process: &str) -> Command {
    let mut command = Command::new(warren);
    command.arg(role).arg("--kubeconfig").arg(kubeconfig(folder, process));
    command.arg("--families").arg(Family::list(&Family::ALL, ","));
    command
}

fn kubeconfig(folder: &Folder, process: &str) -> PathBuf {
    folder.join(format!("pki/{process}.kubeconfig"))
}
