//! The `dir` pool: a plain folder for each volume.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::Backend;
use crate::node::Error;
use crate::node::command::run;
use crate::node::mount::Medium;
use warren_kit::files::During;

/// A job may leave millions of files. What is left after this long goes at the next attempt.
const REMOVAL_DEADLINE: Duration = Duration::from_secs(240);

pub struct Folders(pub PathBuf);

impl Backend for Folders {
    fn create(&self, id: &str, _: u64) -> Result<(), Error> {
        let folder = self.0.join(id);
        Ok(DirBuilder::new().mode(0o700).create(&folder).during("create", &folder)?)
    }

    fn medium(&self, id: &str) -> Result<Medium, Error> {
        Ok(Medium::Folder(self.0.join(id)))
    }

    /// By `rm`, since the standard library needs stack and descriptors for each level of a tree
    /// whose depth is the job's choice.
    fn remove(&self, id: &str) -> Result<(), Error> {
        let folder = self.0.join(id);
        let on_folder = |program: &str, options: &[&str]| {
            run(Command::new(program).args(options).arg(&folder), program, REMOVAL_DEADLINE)
        };
        let remove = || on_folder("rm", &["-rf", "--one-file-system", "--"]);
        // Without root, a folder that the job made read-only is in the way.
        remove().or_else(|_| {
            on_folder("chmod", &["-R", "u+rwX", "--"]).ok();
            remove()
        })
    }
}
