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
}

/// Lists the source, which is published to `groups`.
pub fn list(staging: &Staging, store: Option<&Store>, groups: &[u32]) -> Result<Ending, Error> {
    let own =
        Vec::from_iter(getgroups().into_iter().flatten().chain([getegid()]).map(|it| it.as_raw()));
    let group = groups.iter().copied().find(|group| own.contains(group));
    let survey = match store {
        Some(store) => store.survey(staging)?,
        None => dataset::survey(staging, group.is_some(), &Progress::default())?,
    };
    let mut findings = DatasetFindings::default()
        .with_fingerprint(format!("{:x}", survey.fingerprint))
        .with_files(survey.files)
        .with_bytes(survey.bytes.min(i64::MAX as u64))
        .with_capacity(survey.capacity.min(i64::MAX as u64));
    findings.group = group;
    send(&Report::Dataset(findings));
    Ok(Ending::Done(String::new()))
}
