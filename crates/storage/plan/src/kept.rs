//! Storage that is kept because its results were not saved: its name, what its user is told, and
//! the job that saves them. All of it is pure.

use warren_api::dws::{KeptResults, PersistentStorageInstance as Instance, Workflow};
use warren_directive::copy::Location;
use warren_directive::path::{JOB_PREFIX, PERSISTENT_PREFIX};
use warren_directive::record::{Record, Unreadable};
use warren_directive::request::{KEPT_PREFIX, Request};
use warren_directive::save_kept::SaveKept;
use warren_directive::submission::{JOB_ID, Saving, Submission};
use warren_directive::{Directive, Directives, MARKER, SAVE_KEPT, words};
use warren_meta::{Key, Meta};

/// On kept storage, the name of the Workflow that it was made for.
pub const KEPT_FROM: &str = "warren.internal/kept-from";
/// When persistent or kept storage is destroyed, unless it is in use then.
pub const EXPIRES: &str = "warren.internal/expires";
/// What `warren run` calls itself as a scheduler.
pub const WARREN_RUN: &str = "warren-run";
/// The scheduler of pods' jobs.
pub const KUBERNETES: &str = "kubernetes";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("there is no kept storage called {0}")]
    Missing(String),
    #[error("{name} belongs to user {owner}")]
    Anothers { name: String, owner: u32 },
    #[error("it is not recorded where the results in {0} were to go; give a destination")]
    NoDestination(String),
    #[error(transparent)]
    Record(#[from] Unreadable),
}

/// From the UID, since a workflow's name need not be one that a directive can spell.
pub fn name_for(workflow: &Workflow, directive: usize) -> String {
    let start: String = workflow.uid().chars().take(8).collect();
    format!("{KEPT_PREFIX}{start}-{directive}")
}

/// What is recorded of `instance`, if it is kept storage. Of some, only the job's name is known.
pub fn results_in(instance: &Instance) -> Option<KeptResults> {
    let unrecorded = || Some(KeptResults::default().with_workflow(instance.annotation(KEPT_FROM)?));
    instance.spec.kept.clone().or_else(unrecorded)
}

const FLUX: &str = "flux";

/// What the error of a `copy_out` adds about the storage `name`. It is all that Flux shows its user.
pub fn announcement(wlm_id: &str, name: &str) -> String {
    let command =
        submitting(wlm_id, &format!("{SAVE_KEPT} name={name}")).filter(|_| wlm_id == FLUX);
    let advice =
        command.map(|command| format!(". Once the cause is mended, save it with `{command}`"));
    format!(". At Teardown the storage is kept as {name}{}", advice.unwrap_or_default())
}

/// The command that saves the results in `name`, for a user of the scheduler that ran the job.
pub fn saving_command(name: &str, kept: &KeptResults) -> String {
    let (option, key) = match kept.needs_destination() {
        true => ("--to FOLDER", " destination=FOLDER"),
        false => ("--stage-out", ""),
    };
    let submitted = submitting(&kept.wlm_id, &format!("{SAVE_KEPT} name={name}{key}"));
    submitted.unwrap_or_else(|| format!("warren release {name} {option}"))
}

/// The command that deletes them.
pub fn freeing_command(name: &str, kept: &KeptResults) -> String {
    let submitted = submitting(&kept.wlm_id, &format!("destroy_persistent name={name}"));
    submitted.unwrap_or_else(|| format!("warren release {name}"))
}

/// A scheduler's users have no credentials for the cluster, so for them each of these is a job.
fn submitting(wlm_id: &str, directive: &str) -> Option<String> {
    match wlm_id {
        "slurm" => Some(format!("sbatch --bb='{MARKER} {directive}' --wrap=true")),
        // Fluxion takes storage only for a job that asks for nodes.
        FLUX => Some(format!("flux run -N1 -S dw='{MARKER} {directive}' true")),
        KUBERNETES => Some(format!("{MARKER} {directive}")),
        _ => None,
    }
}

/// The directives of a job that makes `copies` again, from the kept storage `name`, and what that
/// job has to know. Nothing if one of them went to storage that is no more.
pub fn owed_copies(job: &Directives, name: &str, copies: &[usize]) -> (Vec<String>, Submission) {
    let mut submission =
        Submission { earlier_copies: Default::default(), ..job.submission.clone() };
    let mut lines = vec![using(name)];
    for &index in copies {
        let Ok(Request::Copy(copy)) = job.request(index) else { continue };
        if let Location::Storage { directive, .. } = copy.destination {
            let Ok(Request::Use(used)) = job.request(directive) else {
                return (Vec::new(), submission);
            };
            lines.extend(Some(using(&used.name)).filter(|line| !lines.contains(line)));
        }
        for earlier in job.submission.earlier_copies_of(index) {
            submission.add_earlier_copy(lines.len(), earlier.clone());
        }
        lines.push(reading_from(name, &job.lines[index]));
    }
    (lines, submission)
}

/// Turns a `save_kept` into the directives and the submission of the job that does it.
pub fn saving_job(
    asked: &SaveKept,
    instance: Option<&Instance>,
    user: u32,
    own: Submission,
) -> Result<(Vec<String>, Submission), Error> {
    let name = || asked.name.clone();
    let found = instance.and_then(|instance| Some((instance.spec.user_id, results_in(instance)?)));
    let (owner, kept) = found.ok_or_else(|| Error::Missing(name()))?;
    if owner != user {
        return Err(Error::Anothers { name: name(), owner });
    }
    let recorded = Some(&*kept.submission).filter(|text| !text.is_empty());
    let recorded = recorded.map(Submission::decode).transpose()?;
    let Some(destination) = &asked.destination else {
        let owed = recorded.filter(|_| !kept.directives.is_empty());
        let mut owed = owed.ok_or_else(|| Error::NoDestination(name()))?;
        // A pod has what its namespace is granted now, whatever the job that left the results had.
        if let Some(own) = own.pod {
            let terms = owed.pod.get_or_insert_default();
            (terms.file_systems, terms.groups, terms.secret) =
                (own.file_systems, own.groups, own.secret);
        }
        return Ok((kept.directives, owed));
    };
    let mounted_at = recorded.and_then(|it| it.saves).map(|it| it.mounted_at).unwrap_or_default();
    let saves = Some(Saving { storage: name(), mounted_at, is_redirected: true });
    // Nothing that is in a folder chosen so late is the job's to replace.
    let time = Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime(
        jiff::Timestamp::UNIX_EPOCH,
    ));
    let id = Some(&*kept.job_id).filter(|id| !id.is_empty()).or(own.variable(JOB_ID));
    let submission = Submission { time, saves, pod: own.pod.clone(), ..Submission::default() };
    let copy = format!(
        "{MARKER} copy_out source=${}/ destination={}/",
        variable_of(&asked.name),
        words::quoted(destination)
    );
    Ok((vec![using(&asked.name), copy], submission.with(JOB_ID, id.unwrap_or_default())))
}

/// Kept storage that `user` can save, for checking a `save_kept` with no cluster at hand.
pub fn stand_in(key: &Key, user: u32) -> Instance {
    let mut instance = Instance::new(&key.namespace, &key.name);
    let kept = KeptResults::default().with_directives([using(&key.name)]);
    (instance.spec.user_id, instance.spec.kept) =
        (user, Some(kept.with_submission(Submission::default().encode())));
    instance
}

fn using(name: &str) -> String {
    format!("{MARKER} persistentdw name={name}")
}

fn variable_of(name: &str) -> String {
    format!("{PERSISTENT_PREFIX}{}", name.replace('-', "_"))
}

/// The copy in `line`, with the kept storage `name` in place of its source's storage.
fn reading_from(name: &str, line: &str) -> String {
    let Ok(Directive { command, arguments }) = Directive::parse(line) else { return line.into() };
    let each = arguments.into_iter().map(|(key, word)| {
        let word = word.unwrap_or_default();
        // A storage's variable can only be at the start, so the first one found is it.
        let start = [JOB_PREFIX, PERSISTENT_PREFIX].iter().filter_map(|it| word.find(it)).min();
        let Some(start) = start.filter(|_| key == "source") else {
            return format!(" {key}={word}");
        };
        let rest = word[start..]
            .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
        format!(" {key}={}{}{rest}", &word[..start], variable_of(name))
    });
    format!("{MARKER} {command}{}", String::from_iter(each))
}

#[cfg(test)]
mod tests {
    use warren_api::dws::KeptReason;
    use warren_api::nnf::Arrivals;
    use warren_directive::submission::USER;

    use super::*;

    const NAME: &str = "kept-3f-0";

    fn job() -> Directives {
        let lines = [
            "jobdw type=xfs capacity=1GiB name=my-s",
            "jobdw type=xfs capacity=1GiB name=other",
            "persistentdw name=corpus",
            "copy_out source=\"${DW_JOB_my_s}/DW_JOB_x y\"/*.h5 destination=/d/$USER links=keep",
            "copy_out source=$DW_JOB_my-s destination=$DW_PERSISTENT_corpus/",
            "copy_out source=$DW_JOB_my_s destination=$DW_JOB_other",
        ];
        let mut submission = Submission::default().with(USER, "bob");
        submission.add_earlier_copy(4, Arrivals::default().with_path("/first-try"));
        Directives::new(lines.map(|line| format!("#DW {line}")).into(), submission)
    }

    #[test]
    fn the_owed_copies_read_the_kept_storage_and_land_where_the_job_asked() {
        let (lines, submission) = owed_copies(&job(), NAME, &[3, 4]);
        let expected = [
            "#DW persistentdw name=kept-3f-0",
            "#DW copy_out source=\"${DW_PERSISTENT_kept_3f_0}/DW_JOB_x y\"/*.h5 destination=/d/$USER links=keep",
            "#DW persistentdw name=corpus",
            "#DW copy_out source=$DW_PERSISTENT_kept_3f_0 destination=$DW_PERSISTENT_corpus/",
        ];
        assert_eq!(lines, expected);
        assert_eq!(submission.earlier_copies_of(3)[0].path, "/first-try");
        assert_eq!(
            owed_copies(&Directives::new(lines.clone(), submission), NAME, &[1, 3]).0,
            lines
        );
        assert_eq!(owed_copies(&job(), NAME, &[3, 5]).0, [""; 0]);
    }

    #[test]
    fn only_its_owner_can_save_it_and_an_unrecorded_one_needs_a_destination() {
        let mut instance = Instance::new("default", NAME);
        let save = |instance: &Instance, destination: Option<&str>, user| {
            let asked = SaveKept { name: NAME.into(), destination: destination.map(String::from) };
            saving_job(&asked, Some(instance), user, Submission::default()).map(|(lines, _)| lines)
        };
        assert_eq!(save(&instance, None, 0), Err(Error::Missing(NAME.into())));
        instance.set_annotation(KEPT_FROM, "job");
        assert_eq!(save(&instance, None, 7), Err(Error::Anothers { name: NAME.into(), owner: 0 }));
        assert_eq!(save(&instance, None, 0), Err(Error::NoDestination(NAME.into())));
        assert_eq!(
            save(&instance, Some("/d/$a b"), 0).unwrap()[1],
            "#DW copy_out source=$DW_PERSISTENT_kept_3f_0/ destination='/d/$a b'/"
        );
    }

    #[test]
    fn the_advice_suits_the_scheduler_and_the_reason() {
        let advice = |scheduler, reason| {
            let kept = KeptResults::default().with_wlm_id(scheduler).with_reason(Some(reason));
            saving_command(NAME, &kept.with_directives([String::new()]))
        };
        assert_eq!(
            advice(WARREN_RUN, KeptReason::CopyFailed),
            "warren release kept-3f-0 --stage-out"
        );
        assert_eq!(advice("other", KeptReason::NoSource), "warren release kept-3f-0 --to FOLDER");
        assert_eq!(
            advice("slurm", KeptReason::NeverCopied),
            "sbatch --bb='#DW save_kept name=kept-3f-0' --wrap=true"
        );
    }
}
