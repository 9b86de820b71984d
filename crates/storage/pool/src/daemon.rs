//! A server that is a process. It outlives the agent, so it is known only by the locks that it holds
//! on its own volume.

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use serde::{Deserialize, Serialize};
use warren_host::command::timeout;
use warren_host::files::{During, if_present};
use warren_host::process::{Process, Signal};

use crate::{Error, Result, Server, firewall};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Daemon {
    /// The file on the volume on which the process holds a POSIX lock. It and its children also hold
    /// a `flock` on the volume's top folder.
    pub lock_file: String,
    /// Whether it is on the machine's own network, behind a [`firewall`].
    pub is_on_network: bool,
}

impl Server {
    /// The file of the network namespace that this server makes, if it makes one.
    pub fn namespace(&self) -> PathBuf {
        self.path.with_added_extension("net")
    }

    pub fn process(&self) -> Result<Option<Process>> {
        let Some(daemon) = &self.daemon else { return Ok(None) };
        let path = self.path.join(&daemon.lock_file);
        let Some(file) = if_present(File::open(&path)).during("open", &path)? else {
            return Ok(None);
        };
        let lock = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).during("test", &path)?;
        let id = lock.and_then(|lock| lock.pid).map(|id| id.as_raw_pid().cast_unsigned());
        Ok(id.map_or(Ok(None), Process::open).during("find the holder of", &path)?)
    }

    /// Returns once the process and its children have ended.
    pub fn end_process(&self, signal: Signal) -> Result<()> {
        let Some(process) = self.process()? else { return Ok(()) };
        process.signal(signal).during("stop the server of", &self.path)?;
        if !process.ends_within(timeout()) {
            return Err(Error::Busy(self.path.clone()));
        }
        Ok(File::open(&self.path).and_then(|top| top.lock()).during("lock", &self.path)?)
    }

    /// Ends the process, and removes what was set up around it.
    pub fn stop(&self, signal: Signal) -> Result<()> {
        let Some(daemon) = &self.daemon else { return Ok(()) };
        self.end_process(signal)?;
        if daemon.is_on_network {
            return firewall::remove(&self.path);
        }
        let namespace = self.namespace();
        match unmount(&namespace, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Ok(()) | Err(Errno::INVAL | Errno::NOENT) => {}
            failed => failed.during("unmount", &namespace)?,
        }
        Ok(if_present(fs::remove_file(&namespace)).map(drop).during("remove", &namespace)?)
    }
}
