//! What all of a cluster's machines share.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{CLUSTER_COLUMN, Initialization, READY_COLUMN};
use crate::macros::{model, resource};

resource! {
    /// The infrastructure of one of Cluster API's Clusters.
    pub struct TinkerbellCluster in tinkerbell as "tinkerbellclusters" {
        /// Its address, and its machines' image.
        spec: TinkerbellClusterSpec,
    }
    status(Subresource): TinkerbellClusterStatus;
    columns: [CLUSTER_COLUMN, READY_COLUMN];
    finished_by: super::for_cluster_api;
}

model! {
    /// The settings of a cluster.
    pub struct TinkerbellClusterSpec {
        defaulted {
            /// `{{.BaseRegistry}}` in the format.
            image_lookup_base_registry: String = String::from(TinkerbellCluster::REGISTRY),
            /// `{{.OSDistro}}`, in lower case.
            #[serde(rename = "imageLookupOSDistro")]
            image_lookup_os_distro: String = String::from("ubuntu"),
        }
        optional {
            /// Where its API server will be. It is taken from the Cluster if left out.
            control_plane_endpoint: Option<Endpoint>,
            /// The image's address, with placeholders. `{{.KubernetesVersion}}` is the Machine's.
            image_lookup_format: String,
            /// `{{.OSVersion}}`, without its dots. For Ubuntu it is 20.04 if left out.
            #[serde(rename = "imageLookupOSVersion")]
            image_lookup_os_version: String,
            /// The text of Tinkerbell's Template, for each machine that has no `templateOverride`
            /// and whose Hardware names no Template.
            template_override: String,
            /// Or else a Template that has that text.
            template_override_ref: Option<TemplateReference>,
        }
    }

    /// Names one of Tinkerbell's Templates.
    pub struct TemplateReference {
        required {
            /// Its name.
            name: String,
        }
        optional {
            /// The cluster's own if left out.
            namespace: String,
        }
    }

    /// An API server's address.
    pub struct Endpoint {
        required {
            /// A name or an IP address.
            host: String,
            /// Zero stands for the Cluster's, or else 6443.
            port: i32,
        }
    }

    /// How a cluster is doing.
    pub struct TinkerbellClusterStatus {
        optional {
            /// It has an endpoint. This is never taken back.
            ready: bool,
            /// For Cluster API 1.11 and later.
            initialization: Initialization,
            /// `Ready` and `Paused`.
            #[schemars(schema_with = "crate::crd::conditions")]
            conditions: Vec<Condition>,
        }
    }
}

impl TinkerbellCluster {
    /// The default base registry.
    pub const REGISTRY: &str = "ghcr.io/tinkerbell/cluster-api-provider-tinkerbell";
    /// The default format.
    pub const FORMAT: &str =
        "{{.BaseRegistry}}/{{.OSDistro}}-{{.OSVersion}}:{{.KubernetesVersion}}.gz";

    /// Fills in what admission does. A text that is empty counts as left out.
    pub fn fill_defaults(&mut self) {
        let spec = &mut self.spec;
        let fill = |field: &mut String, default: &str| {
            if field.trim().is_empty() {
                *field = default.into();
            }
        };
        fill(&mut spec.image_lookup_base_registry, Self::REGISTRY);
        fill(&mut spec.image_lookup_format, Self::FORMAT);
        fill(&mut spec.image_lookup_os_distro, "ubuntu");
        if spec.image_lookup_os_distro.trim().eq_ignore_ascii_case("ubuntu") {
            fill(&mut spec.image_lookup_os_version, "20.04");
        }
    }
}
