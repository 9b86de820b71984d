//! The settings of each program around the driver.

use std::collections::BTreeMap;

use super::{ConfigName, EnvVar, Fields, OperandSpec};
use crate::macros::{model, words};

model! {
    /// The container toolkit.
    pub struct ToolkitSpec {
        required {
            /// What every program has.
            #[serde(flatten)]
            operand: OperandSpec,
        }
        optional {
            /// Where on the node it goes: `/usr/local/nvidia` if left out.
            install_dir: String,
        }
    }

    /// The validator.
    pub struct ValidatorSpec {
        required {
            /// What every program has.
            #[serde(flatten)]
            operand: OperandSpec,
        }
        optional {
            /// The check that the driver answers.
            driver: CheckSpec,
            /// The check that a container gets the driver.
            toolkit: CheckSpec,
            /// The check that a CUDA program runs.
            cuda: CheckSpec,
            /// The check that the node offers GPUs.
            plugin: CheckSpec,
            /// Kept, and not acted on.
            #[serde(rename = "vfioPCI")]
            vfio_pci: Fields,
            /// Kept, and not acted on.
            vgpu_devices: Fields,
            /// Kept, and not acted on.
            vgpu_manager: Fields,
        }
    }

    /// One of the validator's checks.
    pub struct CheckSpec {
        optional {
            /// Added to its environment.
            env: Vec<EnvVar>,
        }
    }

    /// The device plugin.
    pub struct DevicePluginSpec {
        required {
            /// What every program has.
            #[serde(flatten)]
            operand: OperandSpec,
        }
        optional {
            /// Settings files, for it and for GPU Feature Discovery.
            config: DevicePluginConfig,
            /// The plugin looks for MPS's control daemon in the folder `root`. warren runs none.
            mps: Fields,
        }
    }

    /// Settings files, of which a node picks one by its label `nvidia.com/device-plugin.config`.
    pub struct DevicePluginConfig {
        optional {
            /// The ConfigMap that holds them.
            name: String,
            /// The key for a node that picks none.
            #[serde(rename = "default")]
            default_key: String,
        }
    }

    /// The monitoring engine.
    pub struct DcgmSpec {
        required {
            /// What every program has.
            #[serde(flatten)]
            operand: OperandSpec,
        }
        optional {
            /// Kept, and not acted on.
            host_port: i32,
        }
    }

    /// The exporter of metrics.
    pub struct DcgmExporterSpec {
        required {
            /// What every program has.
            #[serde(flatten)]
            operand: OperandSpec,
        }
        optional {
            /// Has the metrics to publish, as `dcgm-metrics.csv`.
            config: ConfigName,
            /// Added to its pods.
            annotations: BTreeMap<String, String>,
            /// Let it see the node's processes.
            #[serde(rename = "hostPID")]
            host_pid: bool,
            /// Label metrics with the batch job that has the GPU.
            hpc_job_mapping: JobMapping,
            /// Label metrics with their pods' labels.
            enable_pod_labels: bool,
            /// Only with those that match one of these.
            pod_label_allowlist_regex: Vec<String>,
            /// Label metrics with their pods' UIDs.
            #[serde(rename = "enablePodUID")]
            enable_pod_uid: bool,
            /// Its Service.
            service: ExporterService,
            /// Kept, and not acted on.
            service_monitor: Fields,
        }
    }

    /// Where a scheduler writes which job has which GPU.
    pub struct JobMapping {
        optional {
            /// Turns it on.
            enabled: bool,
            /// On the node: `/var/lib/dcgm-exporter/job-mapping` if left out.
            directory: String,
        }
    }

    /// The exporter's Service.
    pub struct ExporterService {
        optional {
            /// Its type: `ClusterIP` if left out.
            #[serde(rename = "type")]
            kind: String,
            /// `Local`, or `Cluster` if left out.
            internal_traffic_policy: String,
        }
    }

    /// Multi-Instance GPUs.
    pub struct MigSpec {
        optional {
            /// How their parts are offered.
            strategy: MigStrategy,
        }
    }

    /// The MIG manager.
    pub struct MigManagerSpec {
        required {
            /// What every program has.
            #[serde(flatten)]
            operand: OperandSpec,
        }
        optional {
            /// The layouts that a node can pick by its label `nvidia.com/mig.config`.
            config: Option<MigLayouts>,
            /// Has the node's services to stop during a change, as `clients.yaml`.
            gpu_clients_config: ConfigName,
        }
    }

    /// The ways to divide a GPU.
    pub struct MigLayouts {
        defaulted {
            /// The layout that a node is given if it has none: `all-disabled`, or empty for none.
            #[serde(rename = "default")]
            #[schemars(extend("enum" = ["all-disabled", ""]))]
            default_layout: String = String::from("all-disabled"),
        }
        optional {
            /// A ConfigMap that has them as `config.yaml`, instead of the usual ones.
            name: String,
        }
    }
}

words! {
    /// How the parts of a divided GPU are offered to pods.
    pub enum MigStrategy {
        /// They are not.
        None = "none",
        /// As `nvidia.com/gpu`. All on a node have to be alike.
        Single = "single",
        /// As a resource for each size.
        Mixed = "mixed",
    }
}
