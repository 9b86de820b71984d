//! NnfLustreMGT, for a management server that runs on this node.

use std::sync::Arc;

use warren_api::dws::labels::{OWNER_NAME, OWNER_NAMESPACE};
use warren_api::nnf::{FsNameClaim, NnfLustreMGT};
use warren_host::command::run_program;
use warren_kit::{Cluster, Key, Meta, Pass, Result, Scope};
use warren_storage_common::fs_names::Registrar;

use crate::{Agent, Error};

pub(super) fn start(cluster: &mut Cluster, agent: &Arc<Agent>, own: Scope) {
    let context = Arc::new((agent.clone(), Registrar::new(cluster, own)));
    cluster.control(&context.1.mgts, &context, reconcile);
}

async fn reconcile(
    context: &(Arc<Agent>, Registrar),
    pass: &Pass,
    mgt: Arc<NnfLustreMGT>,
) -> Result<()> {
    let (agent, registrar) = context;
    let owner =
        mgt.label(OWNER_NAMESPACE).zip(mgt.label(OWNER_NAME)).map(|(ns, name)| Key::new(ns, name));
    let forget = |claim: FsNameClaim| {
        // The server itself goes next, so a failure need not hold that up.
        let is_last = claim.reference.as_ref().map(Key::from) == owner;
        async move {
            let erased = agent
                .on_pool(move |pool| if pool.is_null() { Ok(()) } else { erase(&claim.fsname) });
            Ok(erased.await.or_else(|error| if is_last { Ok(()) } else { Err(error) })?)
        }
    };
    registrar.reconcile(pass, mgt, forget).await
}

fn erase(name: &str) -> Result<(), Error> {
    match run_program("lctl", &["erase_lcfg", name]) {
        Err(error) if error.printed("no such file") => Ok(()),
        other => Ok(other.map(drop)?),
    }
}
