//! The cluster that a command goes to: the local one if there is one, or else the usual kubeconfig's.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use warren_client::kept::KeptStorage;
use warren_client::lease::JobLease;
use warren_client::nodes::Nodes;
use warren_client::{Job, OPERATOR_DEADLINE};
use warren_kit::{Key, connect};
use warren_local::{Folder, RunLock, Settings, running_jobs};

use crate::arguments::Place;
use crate::run::submission_as;
use crate::terminal::{counted, quoted};
use warren_directive::Directives;
use warren_host::identity::Identity;

pub struct Target {
    client: kube::Client,
    namespace: String,
    local: Option<(Folder, Settings)>,
    /// See [`Place::as_option`].
    option: String,
    /// The job's computes, once they are chosen.
    computes: Vec<String>,
}

impl Target {
    pub async fn find(place: &Place) -> Result<Self> {
        let folder = place.folder()?;
        let option = place.as_option(&folder);
        let path = folder.path().display();
        let local = folder.settings_if_there()?.map(|settings| (folder.clone(), settings));
        let client = if local.is_some() {
            connect(Some(&folder.kubeconfig())).await?
        } else if place.dir.is_some() {
            bail!("there is no cluster in {path}; start one with `warren up {}`", option.trim_end())
        } else {
            let absence = "there is no local cluster (start one with `warren up`), and no other";
            connect(None).await.context(absence)?
        };
        let namespace = client.default_namespace().into();
        let target = Self { client, namespace, local, option, computes: Vec::new() };
        target.check_running()?;
        Ok(target)
    }

    pub fn within(self, namespace: Option<String>) -> Self {
        Self { namespace: namespace.unwrap_or(self.namespace), ..self }
    }

    pub async fn kept(&self) -> Result<KeptStorage> {
        self.check_running()?;
        Ok(KeptStorage::watch(self.client(), &self.namespace).await?)
    }

    pub fn lease(&self, job: &Job) -> JobLease {
        JobLease::new(self.client(), job.key().clone())
    }

    /// The local cluster's kubeconfig, or nothing for the user's usual one.
    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.local.as_ref().map(|(folder, _)| folder.kubeconfig())
    }

    pub async fn follow(&self, workflow: String) -> Result<Job> {
        let key = Key::new(&self.namespace, workflow);
        Ok(Job::follow(self.client.clone(), key).await?)
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub async fn configuration(&self) -> Result<kube::Config> {
        Ok(warren_kit::configuration(self.kubeconfig().as_deref()).await?)
    }

    pub fn nodes(&self) -> Nodes {
        Nodes::new(self.client.clone())
    }

    /// Chooses the job's computes. The command runs on this machine, so they have to be on it.
    pub async fn choose_computes(
        &mut self,
        named: Vec<String>,
        count: usize,
        directives: &[String],
        owner: Identity,
    ) -> Result<Vec<String>> {
        let Some((folder, settings)) = &self.local else {
            ensure!(
                count == 1,
                "--nodes is for a simulated rack; on other machines, use a scheduler"
            );
            return Ok(if named.is_empty() { vec![warren_local::host_node_name()] } else { named });
        };
        let all = settings.computes(folder);
        ensure!(
            count <= all.len(),
            "the cluster has {}; `warren up --storage-nodes N --computes M` makes one with more",
            counted(all.len(), "compute")
        );
        let mut left = all.clone();
        warren_client::retain_reachable(self.client(), &self.namespace, &mut left, directives)
            .await?;
        let (mut chosen, job) = (named, Directives::new(directives.into(), submission_as(owner)));
        while chosen.len() < count {
            ensure!(
                !left.is_empty(),
                "only {} can reach the job's persistent storage",
                counted(chosen.len(), "compute")
            );
            let mut best = left.clone();
            warren_client::retain_best_placed(self.client(), &mut best, &job, owner.user).await?;
            left.retain(|compute| !best.contains(compute));
            fastrand::shuffle(&mut best);
            chosen.extend(best.into_iter().take(count - chosen.len()));
        }
        if let Some(stranger) = chosen.iter().find(|compute| !all.contains(compute)) {
            bail!("there is no compute {stranger:?}; use one of: {}", all.join(", "));
        }
        chosen.sort_by_key(|compute| all.iter().position(|it| it == compute));
        self.computes.clone_from(&chosen);
        self.check_running()?;
        Ok(chosen)
    }

    /// Where on this machine `compute` has the mount that its job knows as `path`.
    pub fn host_path(&self, compute: &str, path: &str) -> String {
        self.local.as_ref().map_or(path.into(), |(folder, settings)| {
            settings.host_path(folder, compute, Path::new(path)).to_string_lossy().into()
        })
    }

    /// Where the jobs on `compute` ask for copies, unless that is the usual socket.
    pub fn offload_socket(&self, compute: &str) -> Option<String> {
        self.local.as_ref().map(|(_, settings)| settings.offload_socket(compute))
    }

    /// Says what has stopped, once part of the local cluster has been down for a while. A watch
    /// would just go on waiting.
    pub async fn stopped(&self) -> String {
        let mut last_seen = Instant::now();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            match self.check_running() {
                Ok(()) => last_seen = Instant::now(),
                Err(stopped) if last_seen.elapsed() >= OPERATOR_DEADLINE => {
                    return stopped.to_string();
                }
                Err(_) => {}
            }
        }
    }

    fn check_running(&self) -> Result<()> {
        let Some((folder, settings)) = &self.local else { return Ok(()) };
        if let Some(process) = folder.stopped_processes(settings, &self.computes).first() {
            let (path, up) = (folder.path().display(), format!("warren up {}", self.option));
            bail!(
                "the {process} of the cluster in {path} is not running; start it with `{}`",
                up.trim_end()
            );
        }
        Ok(())
    }

    /// Keeps `warren down` and `warren release` from taking the job's storage from under it.
    pub fn lock_run(&self, workflow: &str) -> Result<Option<RunLock>> {
        Ok(self.local.as_ref().map(|(folder, _)| RunLock::acquire(folder, workflow)).transpose()?)
    }

    /// Fails if the job's `warren run` is still at work.
    pub async fn check_not_running(&self, job: &Job) -> Result<()> {
        let name = &job.key().name;
        let is_running = match &self.local {
            Some((folder, _)) => running_jobs(folder).contains(name),
            None => self.lease(job).is_live().await?,
        };
        ensure!(!is_running, warren_local::Error::JobRunning(name.clone()));
        Ok(())
    }

    pub fn as_option(&self) -> &str {
        &self.option
    }

    /// A `warren` command, for the user to paste, that goes to the same cluster and namespace.
    pub fn command(&self, verb: &str, name: &str) -> String {
        let is_usual = self.namespace == self.client.default_namespace();
        let namespace =
            if is_usual { String::new() } else { format!("-n {} ", quoted(&self.namespace)) };
        format!("warren {verb} {}{namespace}{name}", self.option).trim_end().into()
    }
}
