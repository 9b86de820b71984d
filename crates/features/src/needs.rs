//! What this family needs of a cluster.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use warren_api::nfd::{NodeFeature, NodeFeatureGroup, NodeFeatureRule};
use warren_api::nfd_operator::NodeFeatureDiscovery;
use warren_api::topology::NodeResourceTopology;
use warren_discovery::operand;
use warren_kit::family::{Needs, Rights};
use warren_kit::operands::{Operands, VERBS};
use warren_kit::{OptionalCache, guard};

use crate::FAMILY;

pub fn needs() -> Needs {
    let crds = warren_api::feature_crds();
    Needs { crds, operator: operator(), agent: agent(), ..Needs::default() }
}

fn operator() -> Rights {
    let on_demand = vec![
        OptionalCache::<NodeFeatureGroup>::definition().name,
        OptionalCache::<NodeResourceTopology>::definition().name,
    ];
    Operands::with_rights(guard::with_rights(Rights::default(), FAMILY))
        .on::<DaemonSet>(VERBS)
        .on::<Deployment>(VERBS)
        .on::<NodeFeatureDiscovery>("list watch patch status own")
        .on::<NodeFeatureRule>("list watch")
        .on::<NodeFeature>("list watch patch delete")
        .on::<NodeResourceTopology>("get delete")
        .on::<Node>("get list watch patch status")
        .on::<Pod>("list watch")
        .on::<Event>("create")
        .on::<CustomResourceDefinition>("get")
        .on_named::<CustomResourceDefinition>(on_demand, "list watch create patch")
        .granting(operand::all_rules())
}

fn agent() -> Rights {
    Rights::default()
        .on::<NodeFeatureDiscovery>("list watch")
        .on::<NodeFeatureRule>("list watch")
        .on::<Node>("list watch")
        // Some clusters let only those who may delete an object change its owners.
        .on::<NodeFeature>("get list watch create patch delete")
        .on::<NodeResourceTopology>("get create patch delete")
}
