//! What warren asks of Slurm, through its own programs. The hooks are told little but a job's id.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::{Error, Result};

/// Slurm has no way to wait for a job's state.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_EPILOG: Duration = Duration::from_secs(600);

/// The names in a list such as `node[1-3],login`. It asks nothing of slurmctld, so it is safe under
/// slurmctld's locks.
pub async fn expand(list: &str) -> Result<Vec<String>> {
    let list = list.trim_matches([',', ' ']);
    if list.is_empty() {
        return Ok(Vec::new());
    }
    // With a slash, it would be the name of a file to read.
    if list.starts_with('-') || list.contains('/') {
        let reason = format!("{list:?} is not a list of nodes");
        return Err(Error::Slurm { program: "scontrol", reason });
    }
    let names = run("scontrol", &["show", "hostnames", list]).await?;
    Ok(names.lines().map(String::from).collect())
}

/// One of squeue's fields, or nothing if Slurm has forgotten the job.
pub async fn field(job: u32, name: &str) -> Result<Option<String>> {
    match listed(name, &["--jobs", &job.to_string()]).await {
        // The id of an array's last task is also the array's, and so lists all of its tasks.
        Ok(mut values) => Ok(values.remove(&job)),
        Err(Error::Slurm { reason, .. }) if reason.contains("Invalid job id") => Ok(None),
        Err(error) => Err(error),
    }
}

pub async fn field_of_all(name: &str) -> Result<HashMap<u32, String>> {
    listed(name, &[]).await
}

async fn listed(name: &str, filter: &[&str]) -> Result<HashMap<u32, String>> {
    let format = format!("JobID:|,{name}:");
    let arguments =
        [&["--noheader", "--all", "--states=all", "--Format", &format], filter].concat();
    Ok(values_by_job(&run("squeue", &arguments).await?))
}

fn values_by_job(lines: &str) -> HashMap<u32, String> {
    let entry = |line: &str| {
        let (id, value) = line.split_once('|')?;
        let value = Some(value.trim()).filter(|value| *value != "(null)");
        Some((id.parse().ok()?, value.unwrap_or_default().to_owned()))
    };
    lines.lines().filter_map(entry).collect()
}

pub async fn nodes(job: u32) -> Result<Vec<String>> {
    expand(&field(job, "NodeList").await?.unwrap_or_default()).await
}

/// Whether the job is known to have ended with status 0.
pub async fn has_succeeded(job: u32) -> bool {
    let settled = async {
        loop {
            match field(job, "State").await {
                Ok(Some(state)) if !["COMPLETING", "STAGE_OUT"].contains(&&*state) => {
                    return state == "COMPLETED";
                }
                Ok(None) => return false,
                _ => tokio::time::sleep(LOOK_EVERY).await,
            }
        }
    };
    tokio::time::timeout(LONGEST_EPILOG, settled).await.unwrap_or(false)
}

/// In a way that its owner can release.
pub async fn hold(job: u32) -> Result<()> {
    run("scontrol", &["uhold", &own_id(job).await?]).await.map(drop)
}

/// The one field that a job's owner can read but not write.
pub async fn set_admin_comment(job: u32, comment: &str) -> Result<()> {
    let (id, comment) =
        (format!("JobId={}", own_id(job).await?), format!("AdminComment={comment}"));
    run("scontrol", &["update", &id, &comment]).await.map(drop)
}

/// An id that stands for this job alone, even if it is one task of an array.
async fn own_id(job: u32) -> Result<String> {
    let task = field(job, "ArrayTaskID").await?.filter(|task| task.parse::<u32>().is_ok());
    let Some(task) = task else { return Ok(job.to_string()) };
    Ok(format!("{}_{task}", field(job, "ArrayJobID").await?.unwrap_or_default()))
}

async fn run(program: &'static str, arguments: &[&str]) -> Result<String> {
    let failed = |reason: String| Error::Slurm { program, reason };
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    let output = command.output().await.map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_picked_out_of_its_array() {
        let values = values_by_job("120|b\n12|a|c  \n13|(null)\n");
        let found = [12, 13, 1].map(|job| values.get(&job).map(String::as_str));
        assert_eq!(found, [Some("a|c"), Some(""), None]);
    }
}
