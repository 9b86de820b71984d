//! Turning a job's request for a copy into an NnfDataMovement.

use std::path::Path;
use std::sync::Arc;

use tonic::Status;
use warren_api::dws::{MountTarget, Workflow, WorkflowState, labels};
use warren_api::nnf::labels::{set_initiator, set_teardown_state};
use warren_api::nnf::{
    FollowedLinks, MovementConfig, MovementEnd, MovementResult, NnfDataMovement,
    NnfDataMovementProfile, NnfDataMovementSpec, PROFILE_NAMESPACE,
};
use warren_api::reference_to;
use warren_directive::paths;
use warren_kit::names::LONGEST_LABEL;
use warren_kit::text::{given, head};
use warren_kit::{Meta, Pass, time};
use warren_mover::{Exclusions, s3};
use warren_plan::names::on_node;
use warren_plan::nodes::OnNode;
use warren_plan::{global, profiles, stores};

use super::calls::{Caller, Job};
use super::wire::{CreateReply, CreateRequest, Creation};

/// The most copies that a job has on one node. Those that have succeeded make way for new ones.
const MOST_COPIES: usize = 256;

/// Why no copy was made.
struct Refusal(Creation, String);

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(Creation::Failed, error.to_string())
    }
}

impl Caller {
    pub async fn create(self, asked: CreateRequest) -> Result<CreateReply, Status> {
        let (id, status, message) = match self.make(&asked).await {
            Ok(id) => (id, Creation::Success, String::new()),
            Err(Refusal(status, message)) => (String::new(), status, message),
        };
        Ok(CreateReply { id, status: status.into(), message })
    }

    async fn make(&self, asked: &CreateRequest) -> Result<String, Refusal> {
        let job =
            self.job(asked.workflow.as_ref()).map_err(|why| Refusal(Creation::Failed, why))?;
        let (agent, spec) = (&self.service.agent, self.spec(&job, asked).await?);
        let earlier = self.copies(&Pass::default(), &job);
        let has_succeeded = |copy: &&Arc<NnfDataMovement>| {
            copy.status.as_ref().is_some_and(|it| it.status == Some(MovementResult::Success))
        };
        // A copy that is asked for again takes over from the attempts that have failed.
        let gist = |it: &NnfDataMovementSpec| (it.source.clone(), it.destination.clone());
        let retried = earlier.iter().filter(|it| {
            !asked.dry_run
                && it.is_finished()
                && !has_succeeded(it)
                && gist(&it.spec) == gist(&spec)
        });
        let mut superseded = Vec::from_iter(retried);
        if earlier.len() >= MOST_COPIES && superseded.is_empty() {
            let why =
                format!("the job has {MOST_COPIES} copies here that are unfinished or have failed");
            superseded
                .push(earlier.iter().find(has_succeeded).ok_or(Refusal(Creation::Failed, why))?);
        }

        let mut workflow = Workflow::new(&job.identity.namespace, &job.identity.name);
        workflow.metadata.uid = Some(job.identity.uid.clone());
        // The names sort by age.
        let name = format!("offload-{:x}{:02x}", time::now().0.as_microsecond(), fastrand::u8(..));
        let mut metadata = on_node(&agent.node, &name).metadata();
        metadata.labels = Some(
            labels::owned_by(&workflow).into_iter().chain(labels::serving(&workflow)).collect(),
        );
        set_teardown_state(&mut metadata, WorkflowState::PostRun);
        set_initiator(&mut metadata, head(&agent.node, LONGEST_LABEL).trim_end_matches(['-', '.']));
        let movement = NnfDataMovement::default().with_metadata(metadata).with_spec(spec);
        agent.movements.create(&movement.for_node(&agent.node)).await?;
        for copy in superseded {
            agent.movements.delete(copy).await.ok();
        }
        Ok(name)
    }

    async fn spec(&self, job: &Job, asked: &CreateRequest) -> Result<NnfDataMovementSpec, Refusal> {
        Exclusions::parse(&asked.excluded)?;
        let source =
            self.source(job, &normal(&asked.source)?)?.with_excluded(asked.excluded.clone());
        let destination = self.destination(&asked.destination).await?;
        let offered = self.service.profiles.fetch_all(PROFILE_NAMESPACE, "", "").await?;
        let profile = profiles::choose(offered, given(&asked.profile))?;
        let config = MovementConfig::default()
            .with_dryrun(asked.dry_run)
            .with_log_stdout(asked.log_stdout)
            .with_store_stdout(asked.store_stdout)
            .with_dcp_options(&asked.dcp_options)
            .with_mpirun_options(&asked.mpirun_options)
            .with_slots(i64::from(asked.slots))
            .with_max_slots(i64::from(asked.max_slots));
        // What a link leads to goes with the job's storage, as for a `copy_out`.
        let links = if profile.data.is_built_in() {
            FollowedLinks::FilesAndFolders
        } else {
            FollowedLinks::Files
        };
        Ok(NnfDataMovementSpec::default()
            .with_source(source)
            .with_destination(destination)
            .with_user_id(self.peer.uid())
            .with_group_id(self.peer.gid())
            .with_profile_reference(profile.key().reference::<NnfDataMovementProfile>())
            .with_user_config(config)
            .with_followed_links(links)
            .with_merge(asked.merge)
            .with_is_live(true))
    }

    async fn destination(&self, path: &str) -> Result<MovementEnd, Refusal> {
        if s3::is_address(path) {
            s3::Address::parse(path).map_err(stores::Error::from)?;
            return Ok(MovementEnd::default().with_path(path));
        }
        let (path, all) =
            (normal(path)?, self.service.global_file_systems.fetch_all("", "", "").await?);
        let reference = reference_to(global::holding(&all, &path)?);
        Ok(MovementEnd::default().with_path(path).with_storage_reference(reference))
    }

    /// The end for `path`, which has to lie in one of the job's mounts. The job may know a mount by
    /// the place that it really has on this machine.
    fn source(&self, job: &Job, path: &str) -> Result<MovementEnd, Refusal> {
        let mounts = || {
            job.clients.iter().flat_map(|it| it.spec.mounts.iter().map(move |mount| (it, mount)))
        };
        for (client, mount) in mounts() {
            let real = self.service.agent.path_of(mount);
            let names =
                [real.read_link().ok(), Some(real), Some(Path::new(&mount.mount_path).into())];
            let mut names = names.iter().flatten().filter_map(|it| it.to_str());
            let Some((known_as, rest)) = names.find_map(|it| Some((it, paths::beneath(it, path)?)))
            else {
                continue;
            };
            let invalid = |why: &str| Refusal(Creation::Invalid, why.into());
            if mount.target_type == MountTarget::File {
                return Err(invalid("raw storage has no files to copy"));
            }
            let storage = client.spec.storage.clone();
            let storage =
                storage.ok_or_else(|| invalid("the job began before warren had copy offload"))?;
            let others =
                mounts().map(|(_, it)| it.mount_path.clone()).filter(|it| *it != mount.mount_path);
            return Ok(MovementEnd::default()
                .with_path(format!("{}{rest}", mount.mount_path))
                .with_storage_reference(storage)
                .with_node_folder(&mount.node_folder)
                .with_mounted_at(known_as)
                .with_other_storage(Vec::from_iter(others)));
        }
        Err(Refusal(Creation::Failed, format!("{path} is not in the job's storage")))
    }
}

/// A name before `..` may be a link, so that the path does not mean what it spells.
fn normal(path: &str) -> Result<String, Refusal> {
    let is_plain =
        path.starts_with('/') && !path.contains('\0') && path.split('/').all(|it| it != "..");
    let refusal =
        || Refusal(Creation::Failed, format!("{path:?} has to be an absolute path with no .."));
    paths::normalise(path).filter(|_| is_plain).ok_or_else(refusal)
}
