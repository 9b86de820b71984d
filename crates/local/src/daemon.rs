//! The cluster's long-running processes, which outlive the command that starts them.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use warren_host::files::{During, if_present, tail};
use warren_host::process::{Process, Signal, stat};

use crate::{Error, Folder};

const KILL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Daemon {
    pub name: String,
    pid_file: PathBuf,
    /// Holds the boot id and start time, which tell the process from a later one with the same id.
    start_file: PathBuf,
    log: PathBuf,
}

impl Daemon {
    pub fn new(folder: &Folder, name: &str) -> Self {
        Self {
            name: name.into(),
            pid_file: folder.join(format!("run/{name}.pid")),
            start_file: folder.join(format!("run/{name}.birth")),
            log: folder.join(format!("log/{name}.log")),
        }
    }

    pub fn is_running(&self) -> bool {
        self.process().is_some()
    }

    /// Whether the daemon is running from a file other than `program`, or one that `program` has replaced.
    pub fn runs_other_than(&self, program: &Path) -> bool {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let running = self.id().and_then(|id| identity(format!("/proc/{id}/exe").as_ref()));
        self.is_running() && running.zip(identity(program)).is_some_and(|(old, new)| old != new)
    }

    pub fn start(&self, mut command: Command) -> Result<(), Error> {
        let program = PathBuf::from(command.get_program());
        let log = File::options().create(true).append(true).open(&self.log);
        let log = log.during("open", &self.log)?;
        // If a job's shell runs `warren up`, its variables would have the cluster taken for part of that job.
        let variables = std::env::vars_os().map(|(name, _)| name);
        for name in variables.filter(|name| name.as_encoded_bytes().starts_with(b"DW_")) {
            command.env_remove(name);
        }
        let mut child = command
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(log.try_clone().during("open", &self.log)?)
            .stderr(log)
            // Out of reach of the terminal's Ctrl-C and hangup.
            .process_group(0)
            .spawn()
            .during("run", &program)?;
        let noted = fs::write(&self.start_file, start_of(child.id()).unwrap_or_default())
            .and_then(|()| fs::write(&self.pid_file, format!("{}\n", child.id())));
        if noted.is_err() {
            // Without its files, nothing could ever find the process again.
            child.kill().ok();
        }
        Ok(noted.during("write", &self.pid_file)?)
    }

    /// An error that quotes the log, if the process is not running.
    pub fn check(&self) -> Result<(), Error> {
        if self.is_running() {
            return Ok(());
        }
        let log_end = File::open(&self.log).and_then(|log| tail(&log, 1500)).unwrap_or_default();
        Err(Error::Died { name: self.name.clone(), log: self.log.clone(), log_end })
    }

    fn id(&self) -> Option<u32> {
        fs::read_to_string(&self.pid_file).ok()?.trim().parse().ok()
    }

    fn process(&self) -> Option<Process> {
        let id = self.id()?;
        let process = Process::open(id).ok()??;
        let is_same = start_of(id)? == fs::read_to_string(&self.start_file).ok()?;
        (is_same && !process.ends_within(Duration::ZERO)).then_some(process)
    }
}

/// Asks all of `daemons` to stop, and kills those that have not done so after `grace`.
pub fn stop(daemons: &[Daemon], grace: Duration) -> Result<(), Error> {
    let running: Vec<_> =
        daemons.iter().filter_map(|daemon| Some((daemon, daemon.process()?))).collect();
    for (daemon, process) in &running {
        process.signal(Signal::TERM).during("stop the process in", &daemon.pid_file)?;
    }
    let asked = Instant::now();
    for (daemon, process) in &running {
        if !process.ends_within(grace.saturating_sub(asked.elapsed())) {
            process.signal(Signal::KILL).during("stop the process in", &daemon.pid_file)?;
            if !process.ends_within(KILL_DEADLINE) {
                return Err(Error::Unstoppable(daemon.name.clone()));
            }
        }
    }
    for path in daemons.iter().flat_map(|daemon| [&daemon.pid_file, &daemon.start_file]) {
        if_present(fs::remove_file(path)).during("remove", path)?;
    }
    Ok(())
}

fn start_of(id: u32) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}\n", boot.trim(), stat(id)?.starttime))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_with_the_recorded_id_is_left_alone() {
        let place = tempfile::tempdir().unwrap();
        ["run", "log"].iter().for_each(|name| fs::create_dir(place.path().join(name)).unwrap());
        let folder = Folder::new(Some(place.path())).unwrap();
        let (ours, stale) = (Daemon::new(&folder, "ours"), Daemon::new(&folder, "stale"));
        let mut sleep = Command::new("sleep");
        sleep.arg("60");
        ours.start(sleep).unwrap();
        fs::copy(&ours.pid_file, &stale.pid_file).unwrap();
        fs::write(&stale.start_file, "another-boot 1\n").unwrap();

        stop(&[stale], Duration::ZERO).unwrap();
        let process = ours.process().unwrap();
        stop(&[ours], Duration::from_secs(10)).unwrap();
        assert!(process.ends_within(Duration::ZERO));
    }
}
