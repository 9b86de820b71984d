//! A folder with a file for each case that has been begun. Through it, sweeps that run at once
//! share the work, and one that was stopped can be taken up again.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

#[derive(Default)]
pub struct Record {
    folder: Option<PathBuf>,
}

impl Record {
    pub fn from_environment() -> Self {
        let folder = std::env::var_os("WARREN_MISHAPS_RECORD").map(PathBuf::from);
        folder.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        Self { folder }
    }

    /// Whether the case is this sweep's to run.
    pub fn claim(&self, case: &str) -> bool {
        match self.file(case).map(File::create_new) {
            Some(Err(error)) if error.kind() == ErrorKind::AlreadyExists => false,
            outcome => outcome.transpose().map(|_| true).unwrap(),
        }
    }

    pub fn note(&self, case: &str, verdict: &str) {
        if let Some(file) = self.file(case) {
            fs::write(file, format!("{verdict} {case}\n")).unwrap();
        }
    }

    fn file(&self, case: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(case.replace('/', "+")))
    }
}
