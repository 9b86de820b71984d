//! Which image each program runs, and which generation of pods those need.

use std::collections::BTreeMap;

use warren_api::nvidia::{ClusterPolicySpec, ImageSpec};
use warren_kit::text::given;

use super::Fault;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    /// That of v1.7.1.
    First,
    /// That of v26.7.0.
    Current,
}

/// The operator's environment, which can replace a default image.
pub type Overrides = BTreeMap<String, String>;

/// An image's field in the policy, the variable that replaces its default, and its default in the
/// first generation and the current one.
pub struct Source(&'static str, &'static str, [&'static str; 2]);

#[derive(Clone)]
pub struct Image {
    pub reference: Result<String, Fault>,
    pub policy: &'static str,
    pub secrets: Vec<String>,
}

const REGISTRY: &str = "nvcr.io/nvidia";
const fn only(image: &'static str) -> [&'static str; 2] {
    [image, image]
}

pub const DRIVER: Source =
    Source("driver", "DRIVER_IMAGE", ["driver:460.73.01", "driver:595.91.07"]);
pub const MANAGER: Source = Source(
    "driver.manager",
    "DRIVER_MANAGER_IMAGE",
    only("cloud-native/k8s-driver-manager:v0.12.0"),
);
pub const TOOLKIT: Source = Source(
    "toolkit",
    "CONTAINER_TOOLKIT_IMAGE",
    ["k8s/container-toolkit:1.5.0-ubuntu18.04", "k8s/container-toolkit:v1.20.0"],
);
pub const VALIDATOR: Source = Source("validator", "VALIDATOR_IMAGE", only("gpu-operator:v26.7.0"));
pub const PLUGIN: Source = Source(
    "devicePlugin",
    "DEVICE_PLUGIN_IMAGE",
    ["k8s-device-plugin:v0.9.0-ubi8", "k8s-device-plugin:v0.20.0"],
);
pub const ENGINE: Source =
    Source("dcgm", "DCGM_IMAGE", only("cloud-native/dcgm:4.6.0-1-ubuntu24.04"));
pub const EXPORTER: Source = Source(
    "dcgmExporter",
    "DCGM_EXPORTER_IMAGE",
    ["k8s/dcgm-exporter:2.1.8-2.4.0-rc.2-ubuntu20.04", "k8s/dcgm-exporter:4.6.0-4.8.3-distroless"],
);
pub const DISCOVERY: Source =
    Source("gfd", "GFD_IMAGE", ["gpu-feature-discovery:v0.4.1", "k8s-device-plugin:v0.20.0"]);
pub const MIG_MANAGER: Source = Source(
    "migManager",
    "MIG_MANAGER_IMAGE",
    ["cloud-native/k8s-mig-manager:v0.1.1-ubuntu20.04", "cloud-native/k8s-mig-manager:v0.15.0"],
);
pub const SHELL: Source =
    Source("operator.initContainer", "CUDA_BASE_IMAGE", only("cuda:11.2.1-base-ubi8"));

impl Generation {
    /// Goes by the validator's version or, if it has only a digest, by the name that it then had.
    pub fn of(spec: &ClusterPolicySpec) -> Self {
        let (name, major) = validator(spec);
        let is_first = major.map_or(name == "gpu-operator-validator", |(major, _)| major <= 1);
        if is_first { Self::First } else { Self::Current }
    }

    /// Whether the validator is of a release that is known to need other pods than either has.
    pub fn is_between(spec: &ClusterPolicySpec) -> bool {
        validator(spec).1.is_some_and(|release| ((1, 8)..(24, 6)).contains(&release))
    }
}

impl Source {
    pub fn image(&self, spec: &ImageSpec, generation: Generation, overrides: &Overrides) -> Image {
        let Self(field, variable, [first, current]) = *self;
        let replacement = overrides.get(variable).and_then(|it| given(it));
        let default = || match (generation, replacement) {
            (Generation::First, _) if first != current => format!("{REGISTRY}/{first}"),
            (_, Some(replacement)) => replacement.into(),
            (_, None) => format!("{REGISTRY}/{current}"),
        };
        let named = spec.image_path().map_err(|missing| Fault::Image(field, missing));
        Image {
            reference: named.map(|named| if named.is_empty() { default() } else { named }),
            policy: spec.image_policy(),
            secrets: spec.image_pull_secrets.iter().map(|name| name.trim().into()).collect(),
        }
    }
}

/// The last part of its name, and its major and minor version.
fn validator(spec: &ClusterPolicySpec) -> (String, Option<(u32, u32)>) {
    let reference = spec.validator.operand.source.image_path().unwrap_or_default();
    let last = reference.split('@').next().and_then(|it| it.rsplit('/').next()).unwrap_or_default();
    let (name, tag) = last.split_once(':').unwrap_or((last, ""));
    let mut numbers = tag.trim_start_matches('v').split(['.', '-']).map(|part| part.parse().ok());
    (name.into(), numbers.next().flatten().zip(numbers.next().flatten()))
}
