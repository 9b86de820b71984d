//! Marking each Node. One pass speaks for every discovery, so that no two undo each other.

use std::sync::Arc;

use warren_api::nfd_operator::NodeFeatureDiscovery;
use warren_kit::{BriefNode, Key, Meta, Pass, Result};

use super::marking::{Claim, Force, advertise, mark};
use super::{Operator, status};
use crate::outcome::{Marks, Outcome};
use crate::policy::Policy;
use crate::standing::{instance, is_built_in};

pub async fn reconcile(operator: &Operator, pass: &Pass, node: Arc<BriefNode>) -> Result<()> {
    let claims = claims(operator, pass, node.name());
    if claims.iter().all(|claim| claim.force == Force::Silent) {
        return Ok(());
    }
    let node = operator.nodes.update(&node, |node| mark(node, &claims)).await?;
    operator.nodes.update_status_fields(&node, |node| advertise(node, &claims)).await.map(drop)
}

/// Whether [`reconcile`] has nothing left to write.
pub fn is_settled(operator: &Operator, pass: &Pass, node: &BriefNode) -> bool {
    let (claims, mut wanted) = (claims(operator, pass, node.name()), node.clone());
    mark(&mut wanted, &claims);
    advertise(&mut wanted, &claims);
    wanted == *node
}

fn claims(operator: &Operator, pass: &Pass, node: &str) -> Vec<Claim> {
    let claim = |discovery: &NodeFeatureDiscovery, (marks, force)| Claim {
        instance: instance(discovery).into(),
        marks,
        force,
    };
    let mut claims = Vec::new();
    for discovery in operator.in_force(pass) {
        let said = say(operator, pass, &discovery, node);
        claims.push(claim(&discovery, said.unwrap_or((Marks::default(), Force::Silent))));
    }
    for leaving in operator.discoveries.all(pass).iter().filter(|it| status::is_pruning(it)) {
        // A successor inherits the marks, which must not go and come back.
        if claims.iter().all(|claim| claim.instance != instance(leaving)) {
            claims.push(claim(leaving, (Marks::default(), Force::Prune)));
        }
    }
    claims
}

fn say(
    operator: &Operator,
    pass: &Pass,
    discovery: &NodeFeatureDiscovery,
    node: &str,
) -> Option<(Marks, Force)> {
    let feature = operator.features.get(pass, &Key::new(discovery.namespace(), node))?;
    let outcome = Outcome::on(&feature, discovery.uid()).filter(|_| is_built_in(discovery))?;
    let (marks, _) = Policy::of(&discovery.spec).ok()?.admit(outcome.marks);
    Some((marks, if outcome.failures.is_empty() { Force::Whole } else { Force::Partial }))
}
