//! What this family needs of a cluster. It has no part in the agent.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use warren_api::crossplane::{ProviderConfig, ProviderConfigUsage};
use warren_api::tpu::Node;
use warren_kit::family::{Needs, Rights};
use warren_kit::guard;

use crate::FAMILY;

pub fn needs() -> Needs {
    let operator = guard::with_rights(Rights::default(), FAMILY)
        .on::<Node>("get list watch patch status")
        .on::<ProviderConfig>("list watch patch status")
        .on::<ProviderConfigUsage>("list watch create patch delete")
        // Some clusters let only those who may delete an object change its owners.
        .on::<Secret>("get list watch create patch delete")
        .on::<Event>("create")
        .on::<CustomResourceDefinition>("get");
    Needs { crds: warren_api::tpu_crds(), operator, ..Needs::default() }
}
