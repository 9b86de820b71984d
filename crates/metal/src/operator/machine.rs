//! One pass over a TinkerbellMachine, and its status.

use std::sync::Arc;

use warren_api::tinkerbell::{TinkerbellMachine, TinkerbellMachineStatus};
use warren_kit::{Error, Meta, Pass, Result};

use super::Operator;
use super::owners::Lineage;
use super::report::{self, Halt, Tone};
use crate::server::FINALIZERS;

/// `clusterctl move` has made the machine again elsewhere.
const MOVED_ANNOTATION: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// The machine as the pass has left it so far, and the status that it is to get.
pub struct Work<'a> {
    pub operator: &'a Operator,
    pub pass: &'a Pass,
    pub lineage: Lineage,
    pub machine: Arc<TinkerbellMachine>,
    pub status: TinkerbellMachineStatus,
}

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    machine: Arc<TinkerbellMachine>,
) -> Result<()> {
    let (cache, is_moved) = (&operator.machines, machine.annotation(MOVED_ANNOTATION).is_some());
    if !operator.is_ours(&*machine) {
        return Ok(());
    }
    if machine.is_deleting() {
        if !FINALIZERS.iter().any(|finalizer| machine.has_finalizer(finalizer)) {
            return Ok(());
        }
        if is_moved || cache.is_being_uninstalled().await? {
            return let_go(operator, &machine).await;
        }
    }
    let (lineage, earlier) =
        (operator.owners.above(pass, &*machine).await?, machine.status.clone().unwrap_or_default());
    let is_paused = is_moved || lineage.pauses(&*machine);
    let mut work = Work { operator, pass, lineage, machine, status: earlier.clone() };
    let outcome = match work.machine.is_deleting() {
        _ if is_paused => Ok(None),
        true => match work.give_up_server().await {
            Ok(()) => return let_go(operator, &work.machine).await,
            Err(halt) => Err(halt),
        },
        false => work.provision().await.map(Some),
    };
    let report = match outcome {
        Ok(report) => report,
        Err(Halt::Because(report)) => Some(report),
        Err(Halt::Failed(error @ Error::Refused { .. })) => {
            pass.retry();
            Some(Tone::Trouble.report("Refused", error))
        }
        Err(Halt::Failed(error)) => return Err(error),
    };

    let Work { machine, mut status, .. } = work;
    if let Some(report) = &report {
        status.instance_state = report.reason.into();
        status.blocked_by = report.blocked_by.clone();
        (status.error_reason, status.error_message) = match report.tone {
            Tone::Well => Default::default(),
            _ => (report.reason.into(), report.message.clone()),
        };
    }
    let is_ready = status.ready && !machine.is_deleting();
    status.initialization.provisioned = status.ready;
    status.conditions = report::conditions(
        &earlier.conditions,
        machine.metadata.generation,
        report.as_ref(),
        is_ready,
    );
    cache.update_status(pass, &machine, |it| it.status = Some(status)).await?;
    if let Some(report) = report {
        report.announce(cache, &machine, &earlier.conditions).await;
    }
    Ok(())
}

async fn let_go(operator: &Operator, machine: &Arc<TinkerbellMachine>) -> Result<()> {
    let remove =
        |it: &mut TinkerbellMachine| FINALIZERS.iter().for_each(|name| it.remove_finalizer(name));
    operator.machines.update(machine, remove).await.map(drop)
}
