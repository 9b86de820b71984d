//! The cluster that a command goes to: the local one if there is one, or else the usual kubeconfig's.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use warren_kit::{Key, connect};
use warren_local::{Folder, Presence, Settings, running_jobs};
use warren_storage::client::nodes::Nodes;
use warren_storage::client::{Job, OPERATOR_DEADLINE};

use crate::arguments::Place;

pub struct Target {
    client: kube::Client,
    local: Option<(Folder, Settings)>,
    /// See [`Place::as_option`].
    option: String,
    /// The job's compute, once it is chosen.
    compute: Option<String>,
}

impl Target {
    pub async fn find(place: &Place) -> Result<Self> {
        let folder = place.folder()?;
        let option = place.as_option(&folder);
        let path = folder.path().display();
        let (client, local) = match folder.settings_if_there()? {
            Some(settings) => {
                (connect(Some(&folder.kubeconfig())).await?, Some((folder, settings)))
            }
            None if place.dir.is_some() => {
                bail!(
                    "there is no cluster in {path}; start one with `warren up {}`",
                    option.trim_end()
                )
            }
            None => (
                connect(None).await.context(
                    "there is no local cluster (start one with `warren up`), and no other",
                )?,
                None,
            ),
        };
        let target = Self { client, local, option, compute: None };
        target.check_running()?;
        Ok(target)
    }

    pub async fn follow(&self, workflow: String) -> Result<Job> {
        let key = Key::new(self.client.default_namespace(), workflow);
        Ok(Job::follow(self.client.clone(), key).await?)
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub async fn configuration(&self) -> Result<kube::Config> {
        let kubeconfig = self.local.as_ref().map(|(folder, _)| folder.kubeconfig());
        Ok(warren_kit::configuration(kubeconfig.as_deref()).await?)
    }

    pub fn nodes(&self) -> Nodes {
        Nodes::new(self.client.clone())
    }

    /// The command runs on this machine, so the compute has to be on it too.
    pub async fn choose_compute(
        &mut self,
        named: Option<String>,
        job: &mut Job,
        directives: &[String],
    ) -> Result<String> {
        let Some((folder, settings)) = &self.local else {
            return Ok(named.unwrap_or_else(warren_local::host_node_name));
        };
        let computes = settings.computes(folder);
        let mut suitable = computes.clone();
        job.narrow(&mut suitable, directives).await?;
        let compute = named.or_else(|| fastrand::choice(suitable)).unwrap_or_default();
        ensure!(
            computes.contains(&compute),
            "there is no compute {compute:?}; use one of: {}",
            computes.join(", ")
        );
        self.compute = Some(compute.clone());
        self.check_running()?;
        Ok(compute)
    }

    /// Where on this machine `compute` has the mount that its job knows as `path`.
    pub fn host_path(&self, compute: &str, path: &str) -> String {
        self.local.as_ref().map_or(path.into(), |(folder, settings)| {
            settings.host_path(folder, compute, Path::new(path)).to_string_lossy().into()
        })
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
        if let Some(process) = folder.stopped_processes(settings, self.compute.as_deref()).first() {
            let (path, up) = (folder.path().display(), format!("warren up {}", self.option));
            bail!(
                "the {process} of the cluster in {path} is not running; start it with `{}`",
                up.trim_end()
            );
        }
        Ok(())
    }

    /// Keeps `warren down` and `warren release` from taking the job's storage from under it.
    pub fn announce(&self, workflow: &str) -> Result<Option<Presence>> {
        Ok(self
            .local
            .as_ref()
            .map(|(folder, _)| Presence::announce(folder, workflow))
            .transpose()?)
    }

    pub fn check_unattended(&self, workflow: String) -> Result<()> {
        let is_running =
            self.local.as_ref().is_some_and(|(folder, _)| running_jobs(folder).contains(&workflow));
        ensure!(!is_running, warren_local::Error::JobRunning(workflow));
        Ok(())
    }

    pub fn as_option(&self) -> &str {
        &self.option
    }
}
