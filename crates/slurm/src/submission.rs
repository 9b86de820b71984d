//! What a job's paths may name, and when the job was submitted.
//!
//! Slurm's record of a job has no submit folder, and has its time only in whole seconds and only
//! until a requeue. So `sbatch`'s trial leaves a stamp with those, as a comment in the script.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use warren_directive::record::Record;
use warren_directive::submission::{
    ARRAY_JOB_ID, ARRAY_TASK_ID, HOME, JOB_ID, SLURM_JOB_ID, SLURM_JOB_NAME, SLURM_SUBMIT_DIR,
    Submission, USER,
};
use warren_host::identity;
use warren_mover::s3::Variables;

use crate::{Error, Result, controller};

/// The stamp has a line of its own, as Slurm would act on a `%` or a `capacity=` in the `#BB_LUA` line.
const STAMP: &str = "#warren-submission ";
/// Stands in the trial for the numbers that the job does not have yet.
const NO_NUMBER: &str = "0";

/// What `job_submit.lua` knows of a new job. What is not known, or is not UTF-8, is empty.
#[derive(Debug, Default)]
pub struct SubmitOptions {
    pub name: String,
    /// Where the script will start, which `--chdir` sets.
    pub folder: String,
    pub submit_folder: String,
    pub home: String,
    pub is_array: bool,
    /// Which part of a heterogeneous job it is, from 0.
    pub component: u32,
    /// Whether a job with no directives gets a Workflow too, for the site's default `$TMPDIR`.
    pub is_for_every_job: bool,
}

impl SubmitOptions {
    pub(crate) fn for_trial(&self, user: u32) -> Submission {
        let task = self.is_array.then(|| [NO_NUMBER; 2].map(String::from));
        completed(self.stamp(None), user, NO_NUMBER, [&self.name, &self.folder], task)
    }

    pub(crate) fn stamp_line(&self, time: Option<MicroTime>) -> String {
        format!("{STAMP}{}", self.stamp(time).encode())
    }

    fn stamp(&self, time: Option<MicroTime>) -> Submission {
        let stamp = Submission { time, ..Submission::default() };
        stamp.with(HOME, &self.home).with(SLURM_SUBMIT_DIR, &self.submit_folder)
    }
}

/// Slurm puts the stamp before anything of the user's, so the first is the job's own.
pub fn stamp_in(script: &[u8]) -> Option<Submission> {
    let mut lines = script.split(|&byte| byte == b'\n');
    let text = lines.find_map(|line| line.strip_prefix(STAMP.as_bytes()))?;
    let Submission { time, mut variables, .. } =
        Submission::decode(str::from_utf8(text).ok()?).ok()?;
    variables.retain(|name, _| [HOME, SLURM_SUBMIT_DIR].contains(&&**name));
    Some(Submission { time, variables, ..Submission::default() })
}

/// The name and the folder are the job's present ones, as they are for Slurm's `--output`.
pub async fn of_queued(
    id: u32,
    user: u32,
    script: &Path,
    stamp: Option<Submission>,
) -> Result<Submission> {
    let fields = controller::fields(id, ["Name", "WorkDir", "SubmitTime"]).await?;
    let [name, folder, seconds] = fields.ok_or(Error::NoJob(id))?;
    let mut known = stamp.unwrap_or_default();
    // Slurm rounds down, and the script was written before any requeue. Too early costs no result.
    let listed = seconds.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
    let written = fs::metadata(script).and_then(|it| it.modified()).ok();
    let written = written.and_then(|time| Timestamp::try_from(time).ok());
    known.time.get_or_insert(MicroTime(listed.min(written).unwrap_or(Timestamp::UNIX_EPOCH)));
    Ok(completed(known, user, &id.to_string(), [&name, &folder], controller::task(id).await?))
}

/// What the job's environment has for object stores. Slurm keeps that beside the `script`, as a count and
/// then C strings. A job that exports nothing may have no such file.
pub fn aws_variables(script: &Path, known: &Submission) -> Variables {
    let bytes = fs::read(script.with_file_name("environment")).unwrap_or_default();
    let entries = bytes.get(size_of::<u32>()..).unwrap_or_default().split(|&byte| byte == 0);
    let entries = entries.filter_map(|entry| str::from_utf8(entry).ok()?.split_once('='));
    Variables::of(|name| {
        let exported = entries.clone().find_map(|(other, value)| (other == name).then_some(value));
        exported.or(known.variable(name)).map(String::from)
    })
}

fn completed(
    mut known: Submission,
    user: u32,
    id: &str,
    [name, folder]: [&str; 2],
    task: Option<[String; 2]>,
) -> Submission {
    if known.variable(HOME).is_none_or(|home| !home.starts_with('/')) {
        known = known.with(HOME, identity::home_of(user).unwrap_or_default());
    }
    known = known.with(USER, identity::user_name(user).unwrap_or_default());
    known = known.with(JOB_ID, id).with(SLURM_JOB_ID, id).with(SLURM_JOB_NAME, name);
    if let Some([array, task]) = task {
        known = known.with(ARRAY_JOB_ID, array).with(ARRAY_TASK_ID, task);
    }
    // A refusal would otherwise list the empty variables among those that are known.
    known.variables.retain(|_, value| !value.is_empty());
    Submission { folder: Some(folder.into()), ..known }
}

#[cfg(test)]
mod tests {
    use warren_directive::submission::Saving;

    use super::*;

    #[test]
    fn a_stamp_is_one_line_and_can_say_nothing_else() {
        let folder = "/a\n#DW b \"c\" %j\\";
        let job = SubmitOptions { submit_folder: folder.into(), ..SubmitOptions::default() };
        let time = Some(MicroTime(Timestamp::from_microsecond(1_700_000_000_123_456).unwrap()));
        let forged = Submission { saves: Some(Saving::default()), ..Submission::default() };
        let forged = format!("{STAMP}{}", forged.with(USER, "root").encode());
        let script = format!("#!/bin/sh\n{}\n{forged}\n", job.stamp_line(time.clone()));
        let stamp = stamp_in(script.as_bytes()).unwrap();
        assert_eq!((stamp.variable(SLURM_SUBMIT_DIR), &stamp.time), (Some(folder), &time));
        assert_eq!(script.lines().count(), 3);
        assert_eq!(stamp_in(forged.as_bytes()), Some(Submission::default()));
    }
}
