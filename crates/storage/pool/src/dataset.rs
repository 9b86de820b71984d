//! The ZFS pool that a volume may carry, and the one dataset in it.

use std::ffi::OsStr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use warren_api::nnf::FileSystemType;
use warren_host::command::{or_else, run_line, run_program};
use warren_host::shell::Variables;

use crate::Result;
use crate::content::blame_kernel;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    pub pool: String,
    pub name: String,
}

impl Dataset {
    pub fn path(&self) -> String {
        format!("{}/{}", self.pool, self.name)
    }

    /// `line` is a profile's arguments for `zpool create`, and may be empty.
    pub fn create_pool(&self, line: &str, devices: &[PathBuf], variables: Variables) -> Result<()> {
        let line = or_else(line, "-m none -o cachefile=none $POOL_NAME $DEVICE_LIST");
        let variables = variables.with("POOL_NAME", &self.pool).with_devices(devices);
        run_line(&format!("zpool create {line}"), &variables)
            .map_err(|error| blame_kernel(FileSystemType::Zfs, error))
    }

    pub fn exists(&self) -> bool {
        run_program("zfs", &["list", &self.path()]).is_ok()
    }

    pub(crate) fn import(&self, devices: &[PathBuf]) -> Result<()> {
        if self.is_imported() {
            return Ok(());
        }
        // Forced, since a pool that was in use at a crash still counts as another host's.
        let mut arguments = ["import", "-f", "-N", "-o", "cachefile=none"].map(OsStr::new).to_vec();
        arguments.extend(devices.iter().flat_map(|device| [OsStr::new("-d"), device.as_os_str()]));
        arguments.push(self.pool.as_ref());
        Ok(run_program("zpool", &arguments).map(drop)?)
    }

    pub(crate) fn export(&self) -> Result<()> {
        self.if_imported("export")
    }

    /// A ZFS pool that is not imported needs no destroying, as its devices go next.
    pub(crate) fn destroy(&self) -> Result<()> {
        self.if_imported("destroy")
    }

    fn if_imported(&self, verb: &str) -> Result<()> {
        if self.is_imported() {
            run_program("zpool", &[verb, &self.pool])?;
        }
        Ok(())
    }

    fn is_imported(&self) -> bool {
        run_program("zpool", &["list", &self.pool]).is_ok()
    }
}
