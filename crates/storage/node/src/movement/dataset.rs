//! A worker's step for a cached dataset.

use std::path::PathBuf;

use rustix::process::{getegid, getgroups};
use serde::{Deserialize, Serialize};
use warren_api::nnf::DatasetFindings;
use warren_mover::dataset::{self, Readers};
use warren_mover::objects::Store;
use warren_mover::{Error, Progress, Staging};
use warren_storage_common::ending::Ending;

use super::protocol::{Report, send};

/// How a volume is filled.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fill {
    /// The root of the volume that has an earlier version.
    pub previous: Option<PathBuf>,
    pub readers: Readers,
    pub listed: DatasetFindings,
}

impl Fill {
    /// Has `copy` fetch the source, and then lists that again to see whether it has changed meanwhile.
    pub fn run(
        &self,
        staging: &Staging,
        store: Option<&Store>,
        copy: impl FnOnce(&Staging) -> Result<PathBuf, Error>,
    ) -> Result<PathBuf, Error> {
        let (landed, files) = dataset::fill(staging, self.previous.as_deref(), self.readers, copy)?;
        let is_same = |now: DatasetFindings| now.fingerprint == self.listed.fingerprint;
        if files <= self.listed.files && survey(staging, store, false).is_ok_and(is_same) {
            send(&Report::Dataset(self.listed.clone()));
        } else if self.readers.has_group {
            // The members' rights have been checked only for what was listed.
            return Err(dataset::has_changed(staging));
        }
        Ok(landed)
    }
}

/// Lists the source, which is published to `groups`.
pub fn list(staging: &Staging, store: Option<&Store>, groups: &[u32]) -> Result<Ending, Error> {
    let own =
        Vec::from_iter(getgroups().into_iter().flatten().chain([getegid()]).map(|it| it.as_raw()));
    let group = groups.iter().copied().find(|group| own.contains(group));
    let mut findings = survey(staging, store, group.is_some())?;
    findings.group = group;
    send(&Report::Dataset(findings));
    Ok(Ending::Done(String::new()))
}

fn survey(
    staging: &Staging,
    store: Option<&Store>,
    is_shared: bool,
) -> Result<DatasetFindings, Error> {
    let survey = match store {
        Some(store) => store.survey(staging)?,
        None => dataset::survey(staging, is_shared, &Progress::default())?,
    };
    Ok(DatasetFindings::default()
        .with_fingerprint(format!("{:x}", survey.fingerprint))
        .with_files(survey.files)
        .with_bytes(survey.bytes.min(i64::MAX as u64))
        .with_capacity(survey.capacity.min(i64::MAX as u64)))
}
