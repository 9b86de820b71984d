//! Putting warren's files beside `slurm.conf`.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::unistd::User;
use warren_host::files::{During, if_present};

use crate::settings::Settings;
use crate::{Error, Result, account, flash};

/// This text is near the top of each file that a later installation may replace.
const MARK: &str = "Written by `warren slurm install`";
const KUBECONFIG: &str = "warren.kubeconfig";
const PLUGIN: &str = "burst_buffer.lua";

macro_rules! shipped {
    ($name:literal, $mode:literal, $if_foreign:expr) => {
        File {
            name: $name,
            text: include_str!(concat!("../files/", $name)),
            mode: $mode,
            if_foreign: $if_foreign,
        }
    };
}

struct File {
    name: &'static str,
    text: &'static str,
    mode: u32,
    /// What to do by hand if the site has its own. With no such way, nothing is installed.
    if_foreign: Option<&'static str>,
}

const WRAPPER: File = shipped!("warren-slurm", 0o755, None);
const OWN_PLUGIN: &[File] = &[
    WRAPPER,
    shipped!("warren-epilog", 0o755, None),
    shipped!("warren.lua", 0o644, None),
    shipped!("burst_buffer.lua", 0o644, None),
    shipped!(
        "burst_buffer.conf",
        0o644,
        Some(
            "see that it has Directive=BB_LUA and Flags=TeardownFailure,\n  and an OtherTimeout that is long enough for any stage-in"
        )
    ),
    shipped!(
        "job_submit.lua",
        0o644,
        Some(
            "end its slurm_job_submit with\n  return dofile(\"@FOLDER@/warren.lua\")(\"@FOLDER@\").admit(job_desc, part_list)"
        )
    ),
];
const FOR_STOCK_PLUGIN: &[File] = &[
    WRAPPER,
    shipped!("warren-prolog", 0o755, None),
    shipped!("warren-task-prolog", 0o755, None),
    shipped!("warren-stock-epilog", 0o755, None),
];

pub struct Installation {
    /// Where `slurm.conf` is.
    pub folder: PathBuf,
    /// Slurm's SlurmUser, who alone may read the credentials.
    pub user: String,
    pub namespace: String,
    pub is_for_stock_plugin: bool,
    /// Whether a job with no directives gets a Workflow too.
    pub is_for_every_job: bool,
}

pub struct Installed {
    pub files: Vec<PathBuf>,
    /// Lines that `slurm.conf` needs.
    pub settings: Vec<String>,
    /// What is left to do to files that are the site's.
    pub advice: Vec<String>,
    /// When the credentials expire, if they do.
    pub expiry: Option<String>,
}

impl Installation {
    pub async fn install(&self, administrator: kube::Config) -> Result<Installed> {
        let settings = Settings::read(&self.folder.join("slurm.conf"))?;
        let folder = self.folder.canonicalize().during("find", &self.folder)?;
        let user = User::from_name(&self.user).ok().flatten();
        let user = user.ok_or_else(|| Error::NoUser(self.user.clone()))?;
        let values = values(&folder)?;

        let (mut wanted, mut advice) = (Vec::new(), Vec::new());
        for file in if self.is_for_stock_plugin { FOR_STOCK_PLUGIN } else { OWN_PLUGIN } {
            let path = folder.join(file.name);
            let existing = if_present(fs::read(&path)).during("read", &path)?;
            let is_foreign =
                existing.is_some_and(|it| !String::from_utf8_lossy(&it).contains(MARK));
            match file.if_foreign {
                _ if !is_foreign => wanted.push((path, file)),
                Some(step) => {
                    let step = step.replace("@FOLDER@", &folder.to_string_lossy());
                    advice.push(format!("{} is the site's own, so {step}", path.display()));
                }
                None if file.name == PLUGIN => return Err(Error::ForeignPlugin(path)),
                None => return Err(Error::ForeignFile(path)),
            }
        }

        if !settings.counts_flash && !self.is_for_stock_plugin {
            advice.extend(flash::advice(account::connect(&administrator)?).await?);
        }
        let credentials = account::open(&administrator, &self.namespace).await?;
        let mut files = vec![folder.join(KUBECONFIG)];
        replace(&files[0], &format!("{:#}\n", credentials.kubeconfig), 0o600, Some(&user))?;
        for (path, file) in wanted {
            let text = file.text.replace("@EVERY_JOB@", &self.is_for_every_job.to_string());
            replace(&path, &filled(&text, &values), file.mode, None)?;
            files.push(path);
        }
        let script = |key: &str, name: &str| format!("{key}={}", folder.join(name).display());
        let settings = match self.is_for_stock_plugin {
            true => vec![
                script("PrologSlurmctld", "warren-prolog"),
                script("TaskProlog", "warren-task-prolog"),
                script("EpilogSlurmctld", "warren-stock-epilog"),
            ],
            false => vec![
                "BurstBufferType=burst_buffer/lua".into(),
                "JobSubmitPlugins=lua".into(),
                script("EpilogSlurmctld", "warren-epilog"),
            ],
        };
        Ok(Installed { files, settings, advice, expiry: credentials.expiry })
    }
}

/// The values of the scripts' placeholders, each as one shell word. Slurm gives its hooks no PATH.
fn values(folder: &Path) -> Result<[(&'static str, String); 3]> {
    let word = |path: &Path| {
        let word = path.to_str().and_then(|text| shlex::try_quote(text).ok());
        word.map(String::from).ok_or_else(|| Error::OddPath(path.into()))
    };
    let squeue = which::which("squeue").map_err(|_| Error::NoProgram("squeue"))?;
    let warren = std::env::current_exe().during("find", Path::new("warren"))?;
    let programs = squeue.parent().unwrap_or(&squeue);
    Ok([("FOLDER", word(folder)?), ("PROGRAMS", word(programs)?), ("WARREN", word(&warren)?)])
}

/// Fills a script's placeholders in one pass, so that a value is never taken for one.
fn filled(text: &str, values: &[(&str, String)]) -> String {
    let line = |line: &str| {
        let gap = line.strip_suffix('@').and_then(|line| line.split_once("=@"));
        let known = gap.and_then(|(variable, gap)| {
            values.iter().find(|(name, _)| *name == gap).map(|(_, value)| (variable, value))
        });
        known.map_or(format!("{line}\n"), |(variable, value)| format!("{variable}={value}\n"))
    };
    text.lines().map(line).collect()
}

/// Replaces a file atomically, as Slurm may be running.
pub(crate) fn replace(path: &Path, text: &str, mode: u32, owner: Option<&User>) -> Result<()> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.write_all(text.as_bytes())?;
        fchown(draft.as_file(), owner.map(|it| it.uid.as_raw()), owner.map(|it| it.gid.as_raw()))?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    Ok(write().during("write", path)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_marked_and_has_its_gaps_filled() {
        let values = ["FOLDER", "PROGRAMS", "WARREN"].map(|name| (name, "/x".into()));
        for file in OWN_PLUGIN.iter().chain(FOR_STOCK_PLUGIN) {
            assert!(file.text.contains(MARK), "{}", file.name);
            assert!(!filled(file.text, &values).contains("=@"), "{}", file.name);
        }
    }
}
