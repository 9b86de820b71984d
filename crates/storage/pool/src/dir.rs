//! The `dir` pool: a plain folder for each file system, and a plain file for each bare device.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use warren_host::command::run;
use warren_host::files::During;

use crate::backend::{Backend, entries_of};
use crate::content::is_bare;
use crate::mount::MountSource;
use crate::{Result, Volume};

/// A job may leave millions of files. A removal goes on at the next attempt after this long.
const WALK_DEADLINE: Duration = Duration::from_secs(240);

pub struct Folders(pub PathBuf);

impl Backend for Folders {
    fn create(&self, id: &str, volume: &Volume) -> Result<()> {
        let path = self.0.join(id);
        let created = match is_bare(volume.content) {
            true => (File::options().write(true).create_new(true).mode(0o600).open(&path))
                .and_then(|file| file.set_len(volume.bytes)),
            false => DirBuilder::new().mode(0o700).create(&path),
        };
        Ok(created.during("create", &path)?)
    }

    fn grow(&self, id: &str, volume: &Volume, _: u64) -> Result<()> {
        let path = self.0.join(id);
        if is_bare(volume.content) {
            let file = File::options().write(true).open(&path).during("open", &path)?;
            // Nothing has kept a job from writing beyond its capacity.
            let length = file.metadata().during("measure", &path)?.len();
            file.set_len(length.max(volume.bytes)).during("enlarge", &path)?;
        }
        Ok(())
    }

    fn source(&self, id: &str, volume: &Volume) -> Result<MountSource> {
        let path = self.0.join(id);
        Ok(if is_bare(volume.content) {
            MountSource::File(path)
        } else {
            MountSource::Folder(path)
        })
    }

    fn measure(&self, id: &str, volume: &Volume) -> Result<u64> {
        let mut du = Command::new("du");
        du.args(["--summarize", "--one-file-system", "--block-size=1", "--", id]);
        let total = run(du.current_dir(&self.0), "du", WALK_DEADLINE)?;
        Ok(total.split_whitespace().next().and_then(|it| it.parse().ok()).unwrap_or(volume.bytes))
    }

    fn location(&self, id: &str, _: &Volume) -> String {
        self.0.join(id).display().to_string()
    }

    fn contents(&self) -> Result<Vec<String>> {
        entries_of(&self.0)
    }

    /// Uses `rm`, since the standard library needs stack and descriptors for each level of a tree
    /// whose depth is the job's choice.
    fn remove(&self, id: &str, _: &Volume) -> Result<()> {
        let folder = self.0.join(id);
        let on_folder = |program: &str, options: &[&str]| {
            run(Command::new(program).args(options).arg(&folder), program, WALK_DEADLINE).map(drop)
        };
        let remove = || on_folder("rm", &["-rf", "--one-file-system", "--"]);
        // Without root, a folder that the job made read-only is in the way.
        if remove().is_err() {
            on_folder("chmod", &["-R", "u+rwX", "--"]).ok();
            remove()?;
        }
        Ok(())
    }
}
