//! NnfPortManager: hands out a SystemConfiguration's ports, and lets them rest when they return.

mod list;
mod plan;

use std::sync::Arc;

use jiff::Timestamp;
use warren_api::dws::SystemConfiguration;
use warren_api::nnf::{NnfPortManager, PROFILE_NAMESPACE};
use warren_kit::{Key, Pass, Result, wait_for};
use warren_plan::names::{port_manager_key, system_key, system_named};

pub use self::list::PortList;
use super::Operator;

/// Waits for its namespace, which is made along with the other defaults.
pub async fn create_missing(operator: &Operator) -> Result<()> {
    wait_for(|pass| operator.namespaces.get(pass, &Key::global(PROFILE_NAMESPACE))).await;
    let mut manager = NnfPortManager::default().with_metadata(port_manager_key().metadata());
    manager.spec.system_configuration = system_key().reference::<SystemConfiguration>();
    operator.port_managers.create_if_absent(&manager).await.map(drop)
}

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    manager: Arc<NnfPortManager>,
) -> Result<()> {
    let key = system_named(Some(&manager.spec.system_configuration));
    let system = operator.systems.get(pass, &key);
    let system = system.as_ref().map(|system| &system.spec);
    let earlier = manager.status.as_ref().map_or(&[][..], |status| &status.allocations);
    let plan = plan::plan(system, &manager.spec.allocations, earlier, Timestamp::now());
    if let Some(delay) = plan.next_expiry {
        pass.wake_in(delay);
    }
    let write = |manager: &mut NnfPortManager| manager.status = Some(plan.status);
    operator.port_managers.update_status(pass, &manager, write).await.map(drop)
}
