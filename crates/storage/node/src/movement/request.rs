//! Everything that a worker needs to know of one copy.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use warren_api::dws::labels::OWNER_UID;
use warren_api::nnf::{
    BUILT_IN_COMMAND, CheckpointAction, CommandStatus, DATA_MOVEMENT_NAMESPACE, DatasetStep,
    HeldClaim, MovementEnd, NnfDataMovement, NnfDataMovementSpec,
};
use warren_host::identity::Identity;
use warren_host::logging;
use warren_kit::text::given;
use warren_kit::{Meta, Pass};
use warren_mover::dataset::Readers;
use warren_mover::{Original, Progress, Split, Staging};
use warren_plan::names::{self, SSH_PRIVATE_KEY};
use warren_plan::outcome::Step;
use warren_pool::mount::may_mount;
use warren_storage_common::ending::{Ending, Failure};
use warren_storage_common::{figures, profiles};

use super::checkpoint::CheckpointTask;
use super::command_lines::CommandLines;
use super::dataset::Fill;
use super::ends::{self, full_path};
use super::ledgers::key_of;
use super::protocol::{Report, send};
use super::stores::{self, StoreRequest};
use super::{Mover, rules};
use crate::Host;

const REPORT_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Serialize, Deserialize)]
pub struct CopyRequest {
    pub identity: Identity,
    pub staging: Staging,
    pub host: Host,
    /// The roots of those ends that are in a global file system.
    pub globals: Vec<PathBuf>,
    /// The claim that an end is in, if one is.
    pub claim: Option<HeldClaim>,
    /// The user's other groups, if they are not those that the machine knows.
    pub groups: Option<Vec<u32>>,
    /// Set if an end is in an object store.
    pub store: Option<StoreRequest>,
    /// The same copy as it was made for another compute, which is read in place of the source.
    pub original: Option<Original>,
    /// Where the record of the last copy between these ends is, if one is kept.
    pub ledger: Option<PathBuf>,
    /// That record, which has to stay open for its path to hold.
    #[serde(skip)]
    pub(super) _kept: Option<Arc<File>>,
    pub task: Task,
    /// Whether it is fine for the source to be missing.
    pub is_optional: bool,
    /// When the last copy into the source's storage ended.
    pub staged_at: Option<SystemTime>,
    /// How often progress is published. Zero for never.
    pub progress_interval: Duration,
    /// The movement's UID.
    pub uid: String,
    /// What the agent's log calls the copy.
    pub subject: String,
    pub is_log_json: bool,
    /// Whether the output of a copy that succeeds goes to the log, and to the status.
    pub logs_output: bool,
    pub stores_output: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// Only find the source, and where the copy is to land.
    Look,
    /// Find the same and whether the user can write there, for a movement that is only a check.
    Check,
    /// Only find whether the user can write the destination, as there is no source.
    CheckDestination,
    /// Remove the drafts of a copy that will not be resumed.
    Discard,
    /// Copy with the built-in engine. The text is for the message of a copy that succeeds.
    Copy(String),
    /// Copy with the profile's commands.
    Run(CommandLines),
    /// Take a step for a checkpoint, always with the built-in engine.
    Checkpoint(CheckpointTask),
    /// List the source of a dataset that is published to these groups.
    List(Vec<u32>),
    /// Copy a dataset into its volume, always with the built-in engine.
    Fill(Fill),
}

impl CopyRequest {
    /// Writes to the agent's log, which is a worker's stderr.
    pub fn log(&self, line: &str) {
        tracing::info!("{}: {}", self.subject, line.trim_end());
    }

    /// Whether the copy would land elsewhere once an earlier attempt has made its destination.
    pub fn depends_on_destination(&self) -> bool {
        let Staging { create_destination, index_directory, results, .. } = &self.staging;
        let has_subfolder = results.as_ref().is_some_and(|results| results.subfolder.is_some());
        !create_destination && index_directory.is_none() && !has_subfolder
    }

    /// Whether something has to be found out, and recorded, before the copy begins. The first
    /// share of a split copy does that for all of its parts.
    pub fn needs_look(&self) -> bool {
        let may_decide = self.staging.split.is_none_or(|split| split.own == Some(0));
        match self.task {
            Task::Checkpoint(_) | Task::List(_) | Task::Fill(_) => false,
            Task::Run(_) => true,
            _ => self.depends_on_destination() || self.staging.results.is_some() && may_decide,
        }
    }

    /// Whether the engine makes one copy, which can be resumed.
    pub fn is_copy(&self) -> bool {
        matches!(self.task, Task::Copy(_) | Task::Fill(_))
    }

    /// Whether the copy's real source is a checkpoint's generation, which must not be missing.
    pub fn is_restore(&self) -> bool {
        matches!(&self.task, Task::Checkpoint(task) if task.action == CheckpointAction::Restore)
    }

    /// The status to begin with. A command line is known only once the destination is prepared.
    pub fn first_status(&self) -> CommandStatus {
        let Staging { source, destination, .. } = &self.staging;
        CommandStatus::default().with_command(match &self.task {
            Task::Run(_) => String::new(),
            _ => format!("{BUILT_IN_COMMAND} {} {}", full_path(source), full_path(destination)),
        })
    }

    /// Runs `copy`, reports its progress meanwhile, and gives its totals too.
    pub fn measured<T, E>(
        &self,
        progress: &Progress,
        copy: impl FnOnce() -> Result<T, E>,
    ) -> (Result<T, E>, CommandStatus) {
        let (elapsed, mut reported) = (self.clock(), None);
        let report = |totals| {
            if reported.replace(totals) != Some(totals) {
                send(&Report::Figures(
                    figures::progress(self.first_status(), &totals, elapsed()).into(),
                ));
            }
        };
        let outcome = progress.watch(REPORT_EVERY, report, copy);
        let summary =
            figures::summary(self.first_status(), &progress.totals(), elapsed(), outcome.is_ok());
        (outcome, summary)
    }

    /// Tells how long the copy has run. Like the engine's totals, that takes in earlier attempts.
    pub fn clock(&self) -> impl Fn() -> Duration + use<> {
        let earlier = self.staging.resume.filter(|_| self.is_copy());
        let began = earlier.unwrap_or_else(SystemTime::now);
        move || began.elapsed().unwrap_or_default()
    }
}

/// The request for `movement`, or its ending if there is no work for a worker.
pub async fn build(
    mover: &Mover,
    pass: &Pass,
    movement: &NnfDataMovement,
) -> Step<Result<CopyRequest, Ending>> {
    let (spec, reference) = (&movement.spec, movement.spec.profile_reference.as_ref());
    let profile =
        profiles::referred_to(&mover.any_profile, &mover.offered_profiles, pass, reference).await?;
    let (profile, config) = (&profile.data, spec.user_config.clone().unwrap_or_default());
    let part = spec.part.clone().unwrap_or_default();
    if mover.agent.pool.is_null() {
        return Ok(Err(Ending::Skipped("the node has the null pool".into())));
    }
    let from = spec.source.clone().unwrap_or_default();
    let refuse = |failure, why: &dyn ToString| Ok(Err(Ending::Failed(failure, why.to_string())));
    let results = match spec.results.as_ref().map(rules::of).transpose() {
        Ok(results) => results,
        Err(refusal) => return refuse(Failure::BadRequest, &refusal),
    };
    if let Some(refusal) = given(&from.node_folder).and_then(|it| rules::check_name(it).err()) {
        return refuse(Failure::BadRequest, &refusal);
    }
    let staged_at = spec.results.as_ref().and_then(|rules| rules.staged_at.as_ref());
    let staged_at = staged_at.or(spec.checkpoint.as_ref().and_then(|step| step.staged_at.as_ref()));
    let task = if spec.check_only {
        if spec.source.is_some() { Task::Check } else { Task::CheckDestination }
    } else if let Some(step) = &spec.checkpoint {
        match CheckpointTask::new(mover, pass, movement, step) {
            Ok(task) => Task::Checkpoint(task),
            Err(refusal) => return refuse(Failure::BadRequest, &refusal),
        }
    } else if let Some(step) = &spec.dataset {
        dataset_task(mover, pass, spec, step).await?
    } else if profile.is_built_in() {
        let has_options = !(config.dcp_options.clone() + &config.mpirun_options).trim().is_empty();
        let note = "dcpOptions and mpirunOptions have no effect on the built-in engine";
        Task::Copy(if has_options { note.into() } else { String::new() })
    } else if profile.command.trim().is_empty() {
        // A shell would run it, and report success.
        return refuse(Failure::Unprepared, &"the profile's command is empty");
    } else if spec.merge || spec.verify || !from.excluded.is_empty() || stores::is_needed(spec) {
        let why = "to merge, exclude or verify, or to reach an object store, takes warren's own copy engine, but the profile has a command";
        return refuse(Failure::BadRequest, &why);
    } else if part.share.is_some() {
        return Ok(Err(Ending::Skipped("the profile has been given a command of its own".into())));
    } else {
        let ssh_key = workers_key(mover, &part.hosts).await?;
        match CommandLines::new(profile, spec, &config, &part.hosts) {
            Ok(commands) => Task::Run(CommandLines { ssh_key, ..commands }),
            Err(refusal) => return refuse(Failure::BadRequest, &refusal),
        }
    };

    let (source, index_directory) = match task {
        Task::CheckDestination => Default::default(),
        _ => ends::resolve(mover, pass, spec.source.as_ref()).await?,
    };
    let (destination, _) = match task {
        Task::List(_) => Default::default(),
        _ => ends::resolve(mover, pass, spec.destination.as_ref()).await?,
    };
    let store = stores::is_needed(spec).then(|| StoreRequest::of(&mover.agent, movement));
    let store = match store.transpose() {
        Ok(_) if source.bucket().and(destination.bucket()).is_some() => {
            return refuse(
                Failure::BadRequest,
                &"only one end of a copy can be in an object store",
            );
        }
        Ok(store) => store,
        Err(refusal) => return refuse(Failure::BadRequest, &refusal),
    };
    let original = match &spec.original {
        Some(original) => Some(Original {
            root: ends::resolve(mover, pass, Some(&original.destination)).await?.0.root,
            landed: original.copied_to.clone().into(),
            began: original.start_time.as_ref().map_or(UNIX_EPOCH, |time| time.0.into()),
        }),
        None => None,
    };
    let claim_in = |end: &Option<MovementEnd>| end.as_ref()?.claim.clone();
    let globals = [(&spec.source, &source), (&spec.destination, &destination)].into_iter();
    let globals =
        globals.filter(|(end, _)| ends::is_global(end.as_ref()) && claim_in(end).is_none());
    let globals = globals.filter(|(_, end)| end.bucket().is_none());
    let globals = globals.map(|(_, end)| end.root.clone()).collect();
    let number = |uid: &str| u32::from_str_radix(uid.split('-').next()?, 16).ok();
    let copy = movement.label(OWNER_UID).and_then(number).unwrap_or_default();
    // Where a mount is only a link, the job was told the place that it leads to.
    let mounted_at = Some(from.mounted_at).filter(|path| !path.is_empty());
    let real = source.root.read_link().ok();
    let other_storage = from.other_storage.into_iter().map(|path| {
        // With links for mounts, only the folder that holds all of the job's storage is known.
        real.as_ref().and_then(|own| own.parent()).map_or(path.into(), ToOwned::to_owned)
    });
    let other_storage = other_storage.collect();
    let mounted_at = mounted_at.map(|path| real.unwrap_or(path.into()));
    let staging = Staging {
        source,
        pattern: from.pattern,
        excluded: from.excluded,
        leaves_busy_files: spec.round > 0 && spec.checkpoint.is_none(),
        merges: spec.merge,
        measures_room: !ends::is_global(spec.destination.as_ref()),
        followed: rules::followed(spec.followed_links),
        mounted_at,
        other_storage,
        destination,
        index_directory,
        results,
        inherits: !ends::is_global(spec.source.as_ref())
            && ends::is_global(spec.destination.as_ref()),
        id: number(movement.uid()),
        create_destination: profile.create_dest_dir || spec.dataset.is_some(),
        verifies: spec.verify,
        dry_run: config.dryrun,
        resume: part.since.map(|since| since.0.into()),
        split: (part.shares > 0).then_some(Split { copy, shares: part.shares, own: part.share }),
        ..Staging::default()
    };
    let may_recur = spec.may_recur && store.is_none() && staging.split.is_none();
    let both = [spec.source.as_ref(), spec.destination.as_ref()];
    let key =
        (may_recur && matches!(task, Task::Copy(_))).then(|| key_of(spec.user_id, &staging, both));
    let (_kept, ledger) = key.and_then(|key| mover.ledgers.open(key)).unzip();
    Ok(Ok(CopyRequest {
        store,
        original,
        ledger,
        _kept,
        identity: Identity { user: spec.user_id, group: spec.group_id },
        staging,
        host: mover.agent.host.clone(),
        globals,
        claim: claim_in(&spec.source).or(claim_in(&spec.destination)),
        groups: spec.groups.clone(),
        task,
        is_optional: spec.is_optional,
        staged_at: staged_at.map(|time| time.0.into()),
        progress_interval: Duration::from_secs(profile.progress_interval_seconds.into()),
        uid: movement.uid().into(),
        subject: format!("NnfDataMovement {}", movement.key()),
        is_log_json: logging::is_json(),
        logs_output: profile.log_stdout || config.log_stdout,
        stores_output: profile.store_stdout || config.store_stdout,
    }))
}

async fn dataset_task(
    mover: &Mover,
    pass: &Pass,
    spec: &NnfDataMovementSpec,
    step: &DatasetStep,
) -> Step<Task> {
    if spec.destination.is_none() {
        return Ok(Task::List(step.groups.clone()));
    }
    let previous = match &step.previous {
        Some(end) => Some(ends::resolve(mover, pass, Some(end)).await?.0.root),
        None => None,
    };
    let readers = Readers { has_group: !step.groups.is_empty(), could_write: !may_mount() };
    Ok(Task::Fill(Fill { previous, readers, listed: step.listed.clone().unwrap_or_default() }))
}

/// The key that the manager's workers accept, if `hosts` are those.
async fn workers_key(mover: &Mover, hosts: &[String]) -> Step<Option<Vec<u8>>> {
    if !hosts.iter().any(|host| host.ends_with(DATA_MOVEMENT_NAMESPACE)) {
        return Ok(None);
    }
    let secret = mover.secrets.fetch(&names::movement_manager()).await?;
    Ok(secret.and_then(|secret| Some(secret.data.as_ref()?.get(SSH_PRIVATE_KEY)?.0.clone())))
}
