//! Keeping this node's NodeResourceTopology current, while a discovery asks for it.

use std::time::Duration;

use warren_api::topology::NodeResourceTopology;
use warren_discovery::topology::{KUBELET_FOLDER, describe};
use warren_kit::{Key, Meta, Pass, Result};

use super::Agent;
use crate::outcome::DISCOVERY_LABEL;

const REFRESH_EVERY: Duration = Duration::from_secs(60);
/// The kubelet saves its state before its socket tells of the change, and often several times.
const TIME_TO_SETTLE: Duration = Duration::from_secs(1);

pub async fn reconcile(agent: &Agent, pass: &Pass) -> Result<()> {
    // Nothing is watched, since the kind may not be defined.
    let (cache, key) = (&agent.topologies, Key::global(&agent.node));
    let Some(discovery) =
        agent.active_discoveries(pass).into_iter().find(|it| it.spec.topology_updater)
    else {
        report(agent, None);
        return match cache.fetch(&key).await?.filter(|it| it.label(DISCOVERY_LABEL).is_some()) {
            Some(ours) => cache.delete(&ours).await,
            None => Ok(()),
        };
    };
    let Some(node) = agent.own_node(pass) else { return Ok(()) };
    tokio::time::sleep(TIME_TO_SETTLE).await;
    agent.kubelet_state.listen(pass, &agent.machine, KUBELET_FOLDER);
    pass.wake_in(REFRESH_EVERY);
    let described = describe(&agent.machine, &agent.node).await;
    report(agent, described.as_ref().err().map(ToString::to_string));
    let Ok(mut wanted) = described else {
        pass.retry();
        return Ok(());
    };
    let renew = |topology: &mut NodeResourceTopology| {
        wanted.metadata = std::mem::take(&mut topology.metadata);
        *topology = wanted;
        topology.set_owner(node.as_owner());
        topology.set_label(DISCOVERY_LABEL, discovery.uid());
    };
    let blank = NodeResourceTopology::new(&agent.node);
    cache.create_or_update(cache.fetch(&key).await?, blank, renew).await.map(drop)
}

fn report(agent: &Agent, failure: Option<String>) {
    if std::mem::replace(&mut *agent.topology_failure.lock(), failure.clone()) != failure {
        agent.topology_changed.fire();
    }
}
