//! From a policy to the objects that run its programs. All of it is pure.
//!
//! Each program's module describes an [`Operand`], and `operand` alone turns that into objects.

mod container;
mod driver;
mod images;
mod layouts;
mod mig;
mod monitoring;
mod operand;
mod plugin;
mod setting;
mod toolkit;
mod unheeded;
mod validator;

use std::collections::BTreeSet;
use std::path::Path;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::json;
use warren_api::nvidia::ClusterPolicySpec;
use warren_kit::operands::{Planned, shapes};
use warren_kit::text;

pub use self::driver::{
    COMPONENT_LABEL, DRIVER, INSTALL_ANNOTATION, REVISION_ANNOTATION, set_name,
};
pub use self::images::{Generation, Overrides};
use self::setting::Setting;
pub use self::setting::Surroundings;
pub use self::toolkit::TOOLKIT;
pub use self::unheeded::left_out_of_driver;
pub use self::validator::VALIDATOR;

/// Version 1.7.1's validator has it built in.
pub const DEFAULT_NAMESPACE: &str = "gpu-operator-resources";

/// A mistake in a policy. What it concerns stays as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Fault {
    #[error(
        "{0}.{1} is missing; give repository, image and version, or a whole reference in image"
    )]
    Image(&'static str, &'static str),
    #[error("{0} is {1:?}; it has to be a path that begins with /, with no spaces or ..")]
    Path(String, String),
    #[error("{0} is {1:?}; it has to be a whole number or a percentage")]
    Share(&'static str, String),
    #[error("operator.defaultRuntime is {0:?}; use docker, containerd or crio")]
    Runtime(String),
    #[error("it is not known where {0} lists repositories; set driver.repoConfig.destinationDir")]
    Repositories(String),
    #[error("driver.{0} is not supported, so no driver is deployed or changed")]
    Unsupported(&'static str),
    #[error("cdi.nriPluginEnabled needs {0}, so nothing is deployed or changed")]
    Nri(&'static str),
    #[error(
        "this validator works only in the namespace {DEFAULT_NAMESPACE}, and the programs run in \
         {0}; use a later one, or delete the policy and make it again"
    )]
    Namespace(String),
}

pub struct Plan {
    pub objects: Vec<Planned>,
    pub faults: BTreeSet<Fault>,
    /// The fields that are switched on and not acted on.
    pub unheeded: Vec<String>,
}

/// An error is a mistake that concerns every program.
pub fn plan(spec: &ClusterPolicySpec, surroundings: &Surroundings) -> Result<Plan, Fault> {
    let setting = &Setting::new(spec, surroundings)?;
    let drivers = surroundings.systems.iter().map(|system| driver::describe(setting, system));
    let others = [
        toolkit::describe,
        validator::describe,
        plugin::device_plugin,
        monitoring::engine,
        monitoring::exporter,
        plugin::feature_discovery,
        mig::describe,
    ];
    let (mut objects, mut faults) = (runtime_classes(setting), BTreeSet::new());
    objects.extend(mig::editable_layouts(setting));
    for operand in drivers.chain(others.map(|describe| describe(setting))).flatten() {
        faults.extend(operand.faults());
        objects.extend(operand.objects(setting));
    }
    // The drivers share their account, which any that is sound needs. The first word stands.
    objects
        .sort_by_key(|it| matches!(it, Planned::AsItIs(object) if object["kind"] != "ConfigMap"));
    let mut seen = BTreeSet::new();
    objects.retain(|it| {
        seen.insert(json!([it.object()["kind"], it.object()["metadata"]["name"]]).to_string())
    });
    Ok(Plan { objects, faults, unheeded: unheeded::fields(setting) })
}

/// All that any plan's roles can hold. The operator has to have it, to grant it.
pub fn all_rules() -> Vec<PolicyRule> {
    let all = [
        driver::MANAGING,
        toolkit::LOCAL,
        validator::LOCAL,
        validator::GLOBAL,
        plugin::READING_NODES,
        plugin::PUBLISHING,
        monitoring::LOCAL,
        monitoring::READING_PODS,
        mig::LOCAL,
        mig::GLOBAL,
    ];
    shapes::rules(all.concat())
}

/// Some distributions of Kubernetes come with their own, which will do.
fn runtime_classes(setting: &Setting) -> Vec<Planned> {
    let for_cdi = ["nvidia-cdi", "nvidia-legacy"].into_iter().filter(|_| setting.has_cdi());
    let class = |name: &str| {
        let labels = json!({ COMPONENT_LABEL: "gpu-operator" });
        let metadata = json!({ "name": name, "labels": labels });
        shapes::object("node.k8s.io/v1", "RuntimeClass", &metadata, json!({ "handler": name }))
    };
    // NRI needs none, but users' pods may name one that is there.
    let care = if setting.has_nri() { Planned::AsItIs } else { Planned::Initially };
    [setting.runtime_class()].into_iter().chain(for_cdi).map(class).map(care).collect()
}

/// A path from the policy, or `usual` if that has none.
fn path(field: &str, given: &str, usual: &str) -> Result<String, Fault> {
    let path = text::given(given).unwrap_or(usual);
    let is_sound = path.starts_with('/')
        && !path.contains(char::is_whitespace)
        && !Path::new(path).iter().any(|part| part == "..");
    let tidy = text::given(path.trim_end_matches('/')).unwrap_or("/");
    is_sound.then(|| tidy.into()).ok_or_else(|| Fault::Path(field.into(), given.into()))
}

fn beneath(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

#[cfg(test)]
mod tests;
