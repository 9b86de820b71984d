//! The cluster that a job goes to: the local one if there is one, or else the usual kubeconfig's.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use warren_kit::{Key, connect};
use warren_local::{Folder, Settings};
use warren_storage::client::{Job, OPERATOR_DEADLINE};

use crate::arguments::Place;
use crate::terminal::quoted;

pub struct Target {
    client: kube::Client,
    local: Option<(Folder, Settings)>,
    /// `--dir` and its value, if the user would have to give them again.
    option: String,
}

impl Target {
    pub async fn find(place: &Place) -> Result<Self> {
        let folder = place.folder()?;
        let option = place
            .dir
            .as_ref()
            .map(|_| format!("--dir {} ", quoted(folder.path())))
            .unwrap_or_default();
        let path = folder.path().display();
        let up = format!("warren up {option}").trim_end().to_owned();
        let (client, local) = match folder.settings()? {
            Some(_) if !folder.is_running() => {
                bail!("the cluster in {path} is not running; start it with `{up}`")
            }
            Some(settings) => {
                (connect(Some(&folder.kubeconfig())).await?, Some((folder, settings)))
            }
            None if place.dir.is_some() => {
                bail!("there is no cluster in {path}; start one with `{up}`")
            }
            None => (
                connect(None).await.context(
                    "there is no local cluster (start one with `warren up`), and no other",
                )?,
                None,
            ),
        };
        Ok(Self { client, local, option })
    }

    pub async fn follow(&self, workflow: String) -> Result<Job> {
        let key = Key::new(self.client.default_namespace(), workflow);
        Ok(Job::follow(self.client.clone(), key).await?)
    }

    /// The command runs on this machine, so the compute has to be on it too.
    pub fn compute(&self, named: Option<String>) -> Result<String> {
        let Some((folder, settings)) = &self.local else {
            return Ok(named.unwrap_or_else(warren_local::host_node_name));
        };
        let computes = settings.computes(folder);
        let compute = named.or_else(|| fastrand::choice(&computes).cloned()).unwrap_or_default();
        ensure!(
            computes.contains(&compute),
            "there is no compute {compute:?}; use one of: {}",
            computes.join(", ")
        );
        Ok(compute)
    }

    /// Where on this machine `compute` has the mount that its job knows as `path`.
    pub fn host_path(&self, compute: &str, path: &str) -> String {
        self.local.as_ref().map_or(path.into(), |(folder, settings)| {
            settings.host_path(folder, compute, Path::new(path)).to_string_lossy().into()
        })
    }

    /// Ends when the local cluster has been down for a while. A watch would just go on waiting.
    pub async fn stopped(&self) {
        let Some((folder, _)) = &self.local else { return std::future::pending().await };
        let mut last_seen = Instant::now();
        while last_seen.elapsed() < OPERATOR_DEADLINE {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if folder.is_running() {
                last_seen = Instant::now();
            }
        }
    }

    pub fn as_option(&self) -> &str {
        &self.option
    }
}
