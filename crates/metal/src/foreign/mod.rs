//! Cluster API's and Tinkerbell's kinds, with only the fields that are used here.

mod cluster_api;
mod tinkerbell;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;
use warren_kit::{Object, OptionalCache};

pub use self::cluster_api::*;
pub use self::tinkerbell::*;

/// Declares structs whose every field may be absent.
macro_rules! parts {
    ($($(#[$attr:meta])* $name:ident { $($(#[$field_attr:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$attr])*
        pub struct $name {
            $(
                $(#[$field_attr])*
                #[serde(skip_serializing_if = "super::is_default")]
                pub $field: $type,
            )*
        }
    )*};
}
use parts;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Definitions that take any fields, for simulating both projects. `contract` is the version in
/// which Cluster API's kinds are served.
pub fn stand_ins(contract: &str) -> Vec<CustomResourceDefinition> {
    vec![
        stand_in::<ClusterV2>(Some(contract)),
        stand_in::<MachineV2>(Some(contract)),
        stand_in::<Hardware>(None),
        stand_in::<Template>(None),
        stand_in::<Workflow>(None),
        stand_in::<BmcJob>(None),
    ]
}

fn stand_in<K: Object>(version: Option<&str>) -> CustomResourceDefinition {
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let version = json!({ "name": version.unwrap_or(K::VERSION), "served": true, "storage": true, "schema": schema });
    let names = json!({ "kind": K::KIND, "plural": K::URL_PATH_SEGMENT });
    let spec =
        json!({ "group": K::GROUP, "scope": "Namespaced", "names": names, "versions": [version] });
    let definition =
        json!({ "metadata": OptionalCache::<K>::definition().metadata(), "spec": spec });
    serde_json::from_value(definition).expect("the definition is built from constants")
}
