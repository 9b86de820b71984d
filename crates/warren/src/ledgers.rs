//! What `warren copy` remembers of a large copy, so that making it again skips what is unchanged.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use warren_mover::{Ledger, Totals};
use warren_plan::names::short_digest;

/// A smaller copy is quick to repeat, and leaves no file.
const LEAST_BYTES: u64 = 64 << 20;
const LEAST_FILES: u64 = 1000;
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

pub struct Remembered {
    path: PathBuf,
    pub ledger: Arc<Ledger>,
}

impl Remembered {
    /// Nothing if the user has no folder for caches.
    pub fn of(source: &Path, destination: &Path) -> Option<Self> {
        let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
        let ends = [source, destination].map(|end| std::path::absolute(end).ok());
        let path = cache.join("warren/copies").join(short_digest(&format!("{ends:?}")));
        let ledger = File::open(&path).map(Ledger::read).unwrap_or_default();
        Some(Self { path, ledger: Arc::new(ledger.wary_of_writers().ok()?) })
    }

    /// Call this once the copy has succeeded.
    pub fn save(&self, totals: &Totals) -> io::Result<()> {
        let is_small = totals.bytes_copied < LEAST_BYTES && totals.files < LEAST_FILES;
        let Some(folder) = self.path.parent().filter(|_| !is_small || self.path.exists()) else {
            return Ok(());
        };
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        for other in fs::read_dir(folder)?.flatten() {
            if other.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
                fs::remove_file(other.path())?;
            }
        }
        self.ledger.write(File::create(&self.path)?)
    }
}
