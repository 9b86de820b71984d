//! Cluster API's kinds. These fields are the same in both versions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::tinkerbell::Endpoint;
use warren_kit::foreign_kind;

use super::{Reference, parts};

pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";

parts! {
    ClusterV1 { metadata: ObjectMeta, spec: ClusterSpec, }
    ClusterV2 { metadata: ObjectMeta, spec: ClusterSpec, }
    ClusterSpec { paused: bool, control_plane_endpoint: Endpoint, infrastructure_ref: Reference, }

    MachineV1 { metadata: ObjectMeta, spec: MachineSpec, }
    MachineV2 { metadata: ObjectMeta, spec: MachineSpec, }
    MachineSpec {
        cluster_name: String,
        version: String,
        bootstrap: Bootstrap,
        #[serde(rename = "providerID")]
        provider_id: String,
    }
    Bootstrap { data_secret_name: String, }
}

foreign_kind!(ClusterV1, "cluster.x-k8s.io", "v1beta1", "Cluster", "clusters");
foreign_kind!(ClusterV2, "cluster.x-k8s.io", "v1beta2", "Cluster", "clusters");
foreign_kind!(MachineV1, "cluster.x-k8s.io", "v1beta1", "Machine", "machines");
foreign_kind!(MachineV2, "cluster.x-k8s.io", "v1beta2", "Machine", "machines");

impl From<ClusterV1> for ClusterV2 {
    fn from(ClusterV1 { metadata, spec }: ClusterV1) -> Self {
        Self { metadata, spec }
    }
}

impl From<MachineV1> for MachineV2 {
    fn from(MachineV1 { metadata, spec }: MachineV1) -> Self {
        Self { metadata, spec }
    }
}
