//! A Lustre target, and the node's address on Lustre's network.

use std::path::{Path, PathBuf};

use warren_api::nnf::{BackFs, FileSystemType, LustreTarget, LustreTargetSpec};
use warren_plan::names::SMALLEST_LUSTRE_TARGET;

use super::{Order, discard};
use crate::command::{is_installed, or_else, run_hooks, run_line, run_program};
use crate::mount::{Medium, Recipe};
use crate::pool::{Dataset, Pool, Target, Volume};
use crate::shell::Variables;
use crate::{Error, needs};

/// The arguments for a client's `mount` where a profile gives none.
pub const CLIENT_LINE: &str = "-o nosuid,nodev $MGS_NID:/$FS_NAME $MOUNT_PATH";

/// This node's address, if it runs Lustre's network.
pub fn address() -> Option<String> {
    let listed = is_installed("lctl").then(|| run_program("lctl", &["list_nids"]).ok())??;
    listed.split_whitespace().rfind(|word| word.contains('@')).map(String::from)
}

pub fn client_variables(mgs_address: &str, name: &str) -> Variables {
    Variables::default().with("MGS_NID", mgs_address).with("FS_NAME", name)
}

/// Goes on from where an earlier attempt stopped. Starting over would bring the management
/// server a second target with an index that it has seen, which it refuses.
pub fn make(pool: &Pool, order: &Order, mut volume: Volume) -> Result<(), Error> {
    let (id, plan) = (order.id(), Plan::of(order)?);
    let is_begun = pool.volume(&id)?.is_some()
        && match &plan.dataset {
            Some(_) => pool.attach(&id).is_ok(),
            None => pool.medium(&id)?.is_at(&plan.target.path)?,
        };
    if !is_begun {
        discard(pool, &id)?;
        let capacity = order.spec().capacity.max(SMALLEST_LUSTRE_TARGET);
        volume.bytes = needs::footprint(pool, FileSystemType::Lustre, capacity);
        (volume.dataset, volume.target) = (plan.dataset.clone(), Some(plan.target.clone()));
        pool.create(&id, &volume)?;
    }
    let (lines, variables) = (&plan.spec.commandlines, plan.variables(&pool.medium(&id)?)?);
    if let Some(dataset) = plan.dataset.as_ref().filter(|_| !is_begun) {
        dataset.create_pool(&lines.zpool_create, &pool.devices(&id)?, variables.clone())?;
    }
    if !is_begun || plan.dataset.as_ref().is_some_and(|dataset| !dataset.exists()) {
        let line = format!("mkfs -t lustre {}", or_else(&lines.mkfs, &plan.plain_mkfs_line()));
        run_line(&line, &variables)?;
    }
    plan.mount(&pool.medium(&id)?)?;
    run_hooks(&lines.post_activate, &variables)?;
    plan.run_in_client(pool, &lines.post_mount, variables)
}

/// Starts the target, unless it is running.
pub fn start(pool: &Pool, order: &Order) -> Result<(), Error> {
    let (id, plan) = (order.id(), Plan::of(order)?);
    if pool.medium(&id)?.is_at(&plan.target.path)? {
        return Ok(());
    }
    plan.mount(&pool.attach(&id)?)
}

pub fn run_last_hooks(pool: &Pool, order: &Order) -> Result<(), Error> {
    let plan = Plan::of(order)?;
    let lines = &plan.spec.commandlines;
    if lines.pre_unmount.is_empty() && lines.pre_deactivate.is_empty() {
        return Ok(());
    }
    start(pool, order)?;
    let variables = plan.variables(&pool.medium(&order.id())?)?;
    let unmounting = plan.run_in_client(pool, &lines.pre_unmount, variables.clone());
    run_hooks(&lines.pre_deactivate, &variables).and(unmounting)
}

/// The names of one target.
struct Plan<'a> {
    order: &'a Order,
    spec: &'a LustreTargetSpec,
    role: LustreTarget,
    index: usize,
    dataset: Option<Dataset>,
    target: Target,
}

impl<'a> Plan<'a> {
    fn of(order: &'a Order) -> Result<Self, Error> {
        let spec = &order.spec().lustre_storage;
        let no_role = || Error::Unservable("a Lustre target needs a targetType".into());
        let role = spec.target_type.ok_or_else(no_role)?;
        let index = spec.start_index.saturating_add(order.index);
        let name = format!("{}-{role}-{index}", order.storage_uid());
        let dataset = Dataset { pool: format!("pool-{name}"), name: role.to_string() };
        let target = Target {
            path: PathBuf::from(or_else(&spec.mount_prefix, "/mnt/nnf")).join(name),
            mgs_address: spec.mgs_address.clone(),
            file_system: spec.file_system_name.clone(),
        };
        let dataset = (spec.back_fs != Some(BackFs::Ldiskfs)).then_some(dataset);
        Ok(Self { order, spec, role, index, dataset, target })
    }

    fn variables(&self, medium: &Medium) -> Result<Variables, Error> {
        let (spec, parts) = (self.spec, &self.spec.lustre_components);
        let role = self.role.as_str().to_uppercase();
        let variables = client_variables(&spec.mgs_address, &spec.file_system_name)
            .with("USERID", self.order.spec().user_id)
            .with("GROUPID", self.order.spec().group_id)
            .with("INDEX", self.index)
            .with("BACKFS", spec.back_fs.unwrap_or(BackFs::Zfs))
            .with("TARGET_NAME", format!("{}-{role}{:04}", spec.file_system_name, self.index))
            .with("NUM_MDTS", parts.mdts.len())
            .with("NUM_MGTS", parts.mgts.len())
            .with("NUM_MGTMDTS", parts.mgtmdts.len())
            .with("NUM_OSTS", parts.osts.len())
            .with("NUM_NNFNODES", parts.nnf_nodes.len())
            .with_path("MOUNT_PATH", &self.target.path)?;
        let variables = medium.describe(variables)?;
        match (&self.dataset, medium) {
            (Some(dataset), _) => {
                Ok(variables.with("POOL_NAME", &dataset.pool).with("ZVOL_NAME", dataset.path()))
            }
            (None, Medium::Device(device)) => variables.with_path("ZVOL_NAME", device),
            (None, _) => Ok(variables),
        }
    }

    fn plain_mkfs_line(&self) -> String {
        let roles = match self.role {
            LustreTarget::Mgt => "--mgs",
            LustreTarget::MgtMdt => "--mgs --mdt --fsname=$FS_NAME --index=$INDEX",
            LustreTarget::Mdt => "--mdt --fsname=$FS_NAME --index=$INDEX --mgsnode=$MGS_NID",
            _ => "--ost --fsname=$FS_NAME --index=$INDEX --mgsnode=$MGS_NID",
        };
        format!("{roles} --backfstype=$BACKFS $DEVICE")
    }

    fn mount(&self, medium: &Medium) -> Result<(), Error> {
        let recipe = Recipe {
            content: FileSystemType::Lustre,
            line: or_else(&self.spec.commandlines.mount_target, "$DEVICE $MOUNT_PATH"),
            variables: self.variables(medium)?,
        };
        medium.mount(&self.target.path, &recipe)
    }

    /// Runs `hooks` in a client's mount, if this is the first object target: the one that is
    /// made last and removed first.
    fn run_in_client(
        &self,
        pool: &Pool,
        hooks: &[String],
        variables: Variables,
    ) -> Result<(), Error> {
        if hooks.is_empty() || self.role != LustreTarget::Ost || self.index != 0 {
            return Ok(());
        }
        let path: &Path = &pool.work_path(&self.order.id());
        let recipe = Recipe {
            content: FileSystemType::Lustre,
            line: or_else(&self.order.spec().commandlines.mount_rabbit, CLIENT_LINE),
            variables: variables.with_path("MOUNT_PATH", path)?,
        };
        self.target.clients().while_mounted(path, &recipe, || run_hooks(hooks, &recipe.variables))
    }
}
