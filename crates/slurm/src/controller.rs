//! What warren asks of Slurm, through its own programs. The hooks are told little but a job's id.

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::process::Command;
use warren_kit::retry::{BACKOFF, Retryable};

use crate::{Error, Result};

/// Slurm has no way to wait for a job's state.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_EPILOG: Duration = Duration::from_secs(600);
/// squeue is retried for a slurmctld that is starting or overloaded. Each try waits ten seconds.
const RETRIES: usize = 5;
/// Where warren's part of an AdminComment begins. `warren-task-prolog` knows it too.
const MARK: &str = "warren:";

/// The names in a list such as `node[1-3],login`. It asks nothing of slurmctld, so it is safe under
/// slurmctld's locks.
pub async fn expand(list: &str) -> Result<Vec<String>> {
    let list = list.trim_matches([',', ' ']);
    if list.is_empty() {
        return Ok(Vec::new());
    }
    // With a slash, `list` would be the name of a file to read. From 25.05, a brace has scontrol ask
    // slurmctld.
    if list.starts_with('-') || list.contains(['/', '{']) {
        let reason = format!("{list:?} is not a list of nodes");
        return Err(Error::Slurm { program: "scontrol", reason });
    }
    let names = run("scontrol", &["show", "hostnames", list]).await?;
    Ok(String::from_utf8_lossy(&names).lines().map(String::from).collect())
}

/// Some of squeue's fields, or nothing if Slurm has forgotten the job. A value that is unset, or is
/// not UTF-8, is empty.
pub async fn fields<const N: usize>(job: u32, names: [&str; N]) -> Result<Option<[String; N]>> {
    // The id of an array's last task is also the array's, and so lists all of its tasks.
    let listed = list(names, &["--states=all", "--jobs", &job.to_string()]).await?;
    Ok(listed.into_iter().find(|(id, _)| *id == job).map(|(_, values)| values))
}

pub async fn field(job: u32, name: &str) -> Result<Option<String>> {
    Ok(fields(job, [name]).await?.map(|[value]| value))
}

/// Like [`fields`], for each job that passes squeue's options in `filter`.
pub async fn list<const N: usize>(
    names: [&str; N],
    filter: &[&str],
) -> Result<Vec<(u32, [String; N])>> {
    // squeue escapes nothing, so only what no user can foresee can end a value.
    let end = format!("|{:032x}|", fastrand::u128(..));
    let format = Vec::from_iter(["JobID"].iter().chain(&names).map(|name| format!("{name}:{end}")));
    Ok(rows(&squeue(&[&["--Format", &format.join(",")], filter].concat()).await?, &end))
}

fn rows<const N: usize>(mut output: &[u8], end: &str) -> Vec<(u32, [String; N])> {
    let values = Vec::from_iter(std::iter::from_fn(|| {
        let length = output.windows(end.len()).position(|it| it == end.as_bytes())?;
        let value = str::from_utf8(&output[..length]).ok().filter(|value| *value != "(null)");
        output = &output[length + end.len()..];
        Some(value.unwrap_or_default().to_owned())
    }));
    let row =
        |row: &[String]| Some((row[0].trim().parse().ok()?, row[1..].to_vec().try_into().ok()?));
    values.chunks(N + 1).filter_map(row).collect()
}

pub async fn nodes(job: u32) -> Result<Vec<String>> {
    expand(&field(job, "NodeList").await?.unwrap_or_default()).await
}

/// Whether Slurm is of this release, given as its year and month, or of a later one.
pub async fn is_at_least(release: (u32, u32)) -> bool {
    let printed = run("squeue", &["--version"]).await.unwrap_or_default();
    let printed = String::from_utf8_lossy(&printed);
    let mut numbers = printed.split([' ', '.']).filter_map(|word| word.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|own| own >= release)
}

/// The state that COMPLETING or STAGE_OUT hides.
pub async fn hidden_state(job: u32) -> Option<String> {
    if !is_at_least((23, 11)).await {
        return hidden_state_from_lua(job).await;
    }
    let printed = squeue(&["--json", "--states=all", "--jobs", &job.to_string()]).await.ok()?;
    let listed: Value = serde_json::from_str(&String::from_utf8_lossy(&printed)).ok()?;
    let own = listed["jobs"].as_array()?.iter().find(|it| it["job_id"] == job)?;
    own["job_state"][0].as_str().map(String::from)
}

/// No program of a Slurm before 23.11 shows the hidden state. But `warren.lua` can see it while
/// it validates a job, and answers this one with a refusal.
async fn hidden_state_from_lua(job: u32) -> Option<String> {
    let question = format!("--comment=warren-state-of-{job}");
    match run("sbatch", &["--test-only", "--wrap=true", &question]).await {
        Err(Error::Slurm { reason, .. }) => {
            Some(reason.split_once("warren-state=")?.1.split_whitespace().next()?.into())
        }
        _ => None,
    }
}

/// Waits until the job is no longer COMPLETING, and returns its state if it can be had.
pub async fn settled_state(job: u32) -> Option<String> {
    let settled = async {
        loop {
            match field(job, "State").await.ok()? {
                Some(state) if state == "COMPLETING" => tokio::time::sleep(LOOK_EVERY).await,
                state => return state,
            }
        }
    };
    tokio::time::timeout(LONGEST_EPILOG, settled).await.ok()?
}

/// Holds a job in a way that its owner can release.
pub async fn hold(job: u32) -> Result<()> {
    run("scontrol", &["uhold", &own_id(job).await?]).await.map(drop)
}

/// Replaces warren's part of the AdminComment, the one field that a job's owner can read but not
/// write. Slurm refuses that once the job has ended.
pub async fn comment(job: u32, text: &str) -> Result<()> {
    let existing = field(job, "admin_comment").await?.unwrap_or_default();
    let id = format!("JobId={}", own_id(job).await?);
    let comment = format!("AdminComment={}", amended(&existing, text));
    run("scontrol", &["update", &id, &comment]).await.map(drop)
}

fn amended(existing: &str, text: &str) -> String {
    let sites = existing.split_once(MARK).map_or(existing, |(sites, _)| sites);
    format!("{} {MARK} {}", sites.trim(), text.replace(char::is_control, " ")).trim().to_owned()
}

/// The ids of the array and of the task, if `job` is one task of an array.
pub async fn task(job: u32) -> Result<Option<[String; 2]>> {
    let ids = fields(job, ["ArrayJobID", "ArrayTaskID"]).await?;
    Ok(ids.filter(|[_, task]| task.parse::<u32>().is_ok()))
}

/// An id that stands for this job alone, even if it is one task of an array.
async fn own_id(job: u32) -> Result<String> {
    Ok(task(job).await?.map_or(job.to_string(), |ids| ids.join("_")))
}

/// Prints nothing for a job that Slurm has forgotten.
async fn squeue(options: &[&str]) -> Result<Vec<u8>> {
    let arguments = [&["--noheader", "--all"], options].concat();
    let ask = async || match run("squeue", &arguments).await {
        Err(Error::Slurm { reason, .. }) if reason.contains("Invalid job id") => Ok(Vec::new()),
        answer => answer,
    };
    ask.retry(BACKOFF.with_max_times(RETRIES)).await
}

async fn run(program: &'static str, arguments: &[&str]) -> Result<Vec<u8>> {
    let failed = |reason: String| Error::Slurm { program, reason };
    let mut command = Command::new(program);
    command.args(arguments).env("SLURM_TIME_FORMAT", "%s").stdin(Stdio::null()).kill_on_drop(true);
    let output = command.output().await.map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(output.stdout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_cannot_pass_for_another_field_or_job() {
        let output = b"120<>b<>(null)<>\n12<> a|c\n13|x <>caf\xe9<>\n";
        let expected = [(120, ["b", ""]), (12, [" a|c\n13|x ", ""])];
        assert_eq!(rows(output, "<>"), expected.map(|(id, row)| (id, row.map(String::from))));
    }

    #[test]
    fn our_part_of_a_comment_is_replaced_and_the_sites_is_kept() {
        assert_eq!(amended("", "a\nb"), "warren: a b");
        assert_eq!(amended("billed=7 warren: A=/old", "A=/a"), "billed=7 warren: A=/a");
    }
}
