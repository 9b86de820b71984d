//! What `scontrol show bbstat` tells. It is all that a user who has no credentials can ask.

use warren_client::kept::{Kept, KeptStorage};
use warren_host::identity::{Identity, describe_user};
use warren_kit::Meta;
use warren_plan::kept::{freeing_command, saving_command};

use crate::history::History;
use crate::{Error, Hooks, Result, controller};

const USAGE: &str = "Usage: scontrol show bbstat JOB-ID\n       scontrol show bbstat kept";

impl Hooks {
    /// `arguments` are those of Slurm's hook. From 23.02 on, the caller's user and group come first.
    /// Before that they are all the caller's own words, and prove nothing.
    pub async fn status(&self, arguments: &[String]) -> Result<String> {
        let caller = match arguments {
            [user, _, _] if controller::is_at_least((23, 2)).await => user.parse().ok(),
            _ => None,
        };
        match arguments.last().filter(|_| arguments.len() != 2).map(|it| (&**it, it.parse())) {
            Some(("kept", _)) => self.list_kept(caller).await,
            Some((_, Ok(id))) => self.describe_job(id, caller).await,
            _ => Ok(USAGE.into()),
        }
    }

    /// Where the job's storage stands, or what was said at its end.
    async fn describe_job(&self, id: u32, caller: Option<u32>) -> Result<String> {
        let is_shown = |owner| !self.settings.are_jobs_private || is_entitled(caller, owner);
        if let Some(workflow) = self.find(&id.to_string()).await?.pop() {
            let status = workflow.status.clone().unwrap_or_default();
            let progress = status.status.map_or("", |status| status.as_str());
            let message = if is_shown(workflow.spec.user_id) { &*status.message } else { "" };
            let (name, state) = (workflow.name(), workflow.spec.desired_state);
            return Ok(format!("{name} {state} {progress} {message}").trim().to_owned());
        }
        let history = History::read(&self.settings.folder_of(id));
        match history.run.as_ref().filter(|run| run.is_over) {
            Some(run) if is_shown(run.user) => {
                let end = match history.remarks.is_empty() {
                    true => format!("{} is over", run.workflow),
                    false => history.all_remarks(),
                };
                Ok(run.notes.iter().fold(end, |text, note| format!("{text}\n{note}")))
            }
            Some(run) => Ok(format!("{} is over", run.workflow)),
            None => Err(Error::NoWorkflow(id)),
        }
    }

    async fn list_kept(&self, caller: Option<u32>) -> Result<String> {
        if caller.is_none() && self.settings.are_jobs_private {
            return Ok("This release of Slurm does not say who asks, and jobs are private here. `scontrol show job` names what was kept of a job, and an administrator can list it all with `warren kept`.".into());
        }
        let mut all = KeptStorage::watch(self.client.clone(), self.namespace()).await?.all();
        all.retain(|kept| caller.is_none() || is_entitled(caller, kept.user));
        let each = Vec::from_iter(all.iter().map(|kept| described(kept, caller.is_some())));
        Ok(if each.is_empty() { "No results are kept for you".into() } else { each.join("\n\n") })
    }
}

/// The hook runs as SlurmUser, who may see everything, as root may.
fn is_entitled(caller: Option<u32>, owner: u32) -> bool {
    caller.is_some_and(|caller| [owner, 0, Identity::own().user].contains(&caller))
}

/// A cause names files, so it is only for those who are entitled. The rest is what squeue shows
/// everyone, and commands that work only for the owner.
fn described(kept: &Kept, has_cause: bool) -> String {
    let mut kept = kept.clone();
    kept.results.message.retain(|_| has_cause);
    // Whichever scheduler ran the job, this one can save its results.
    let (name, results) = (&kept.name, kept.results.clone().with_wlm_id("slurm"));
    let job = match &*kept.results.job_id {
        "" => results.workflow.clone(),
        id => format!("job {id}"),
    };
    let user = describe_user(kept.user);
    let times = [("since", &kept.since), ("until", &kept.expires)];
    let times =
        times.iter().filter_map(|(word, time)| Some(format!(", {word} {}", time.as_ref()?)));
    format!(
        "{name}: the results of {job}, for {user}{}\n  Kept because {}\n  To save them:\n    {}\n  To delete them:\n    {}",
        String::from_iter(times),
        kept.why(),
        saving_command(name, &results),
        freeing_command(name, &results),
    )
}
