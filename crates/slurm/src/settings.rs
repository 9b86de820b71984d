//! The few values of `slurm.conf` that the hooks need. `scontrol` could tell them too, but not
//! while slurmctld waits for `sbatch`'s trial, and only after it has pinged every controller.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use warren_host::files::During;

use crate::flash::GRES;
use crate::{Error, Result};

const DEEPEST_INCLUDE: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub cluster: String,
    /// StateSaveLocation, which the backup controllers share.
    state: PathBuf,
    /// How long a job's processes have between SIGTERM and SIGKILL.
    pub kill_wait: Duration,
    /// Whether users may see only their own jobs.
    pub are_jobs_private: bool,
    /// Whether the nodes have a count of their flash, for Slurm to schedule by.
    pub counts_flash: bool,
}

impl Settings {
    pub fn find() -> Result<Self> {
        Self::read(Path::new(&env::var_os("SLURM_CONF").unwrap_or("/etc/slurm/slurm.conf".into())))
    }

    pub fn read(file: &Path) -> Result<Self> {
        let mut values = HashMap::new();
        gather(file, &mut values, DEEPEST_INCLUDE)?;
        let value = |key: &str| values.get(key).map(String::as_str);
        Ok(Self {
            cluster: value("clustername").ok_or(Error::NoClusterName(file.into()))?.to_lowercase(),
            state: value("statesavelocation").unwrap_or("/var/spool").into(),
            kill_wait: Duration::from_secs(
                value("killwait").and_then(|it| it.parse().ok()).unwrap_or(30),
            ),
            are_jobs_private: value("privatedata").is_some_and(|kinds| {
                ["job", "all"].iter().any(|kind| kinds.to_lowercase().contains(kind))
            }),
            counts_flash: value("grestypes").is_some_and(|all| all.split(',').any(|it| it == GRES)),
        })
    }

    /// Where Slurm has the job's script. It stays through a requeue, and goes when the job is purged.
    pub fn folder_of(&self, job: u32) -> PathBuf {
        self.state.join(format!("hash.{}/job.{job}", job % 10))
    }
}

/// Adds each value under its key in lower case. As in Slurm, the last one counts.
fn gather(file: &Path, values: &mut HashMap<String, String>, depth: usize) -> Result<()> {
    let bytes = fs::read(file).during("read", file)?;
    for line in String::from_utf8_lossy(&bytes).replace("\\\n", "").lines() {
        let line = line.split('#').next().unwrap_or_default();
        let line = Vec::from_iter(line.split('=').map(str::trim)).join("=");
        let words = shlex::split(&line).unwrap_or_default();
        if let [word, name] = &words[..]
            && word.eq_ignore_ascii_case("include")
            && depth > 0
        {
            let cluster = values.get("clustername").map(|name| name.to_lowercase());
            let name = name.replace("%c", &cluster.unwrap_or_default());
            gather(&file.parent().unwrap_or(file).join(name), values, depth - 1)?;
        }
        let pairs = words.iter().filter_map(|word| word.split_once('='));
        values.extend(pairs.map(|(key, value)| (key.to_lowercase(), value.into())));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_however_slurm_allows_them_to_be_written() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        let read = || Settings::read(&folder.path().join("slurm.conf"));
        write("slurm.conf", "#ClusterName=old\n");
        assert!(matches!(read(), Err(Error::NoClusterName(_))));

        write("slurm.conf", "clustername = Lab # it's ours\r\nKillWait=9\n Include %c.conf\n");
        write("lab.conf", "StateSaveLocation=\"/a b\" KillWait=600\nPrivateData=usage,\\\nJobs");
        let settings = read().unwrap();
        assert_eq!(settings.folder_of(123), Path::new("/a b/hash.3/job.123"));
        let Settings { cluster, kill_wait, are_jobs_private, .. } = settings;
        assert_eq!((&*cluster, kill_wait.as_secs(), are_jobs_private), ("lab", 600, true));
    }
}
