//! The fields of a policy that are switched on and have no effect.

use serde_json::{Value, json};
use warren_api::nvidia::ClusterPolicySpec;

use super::context::Context;
use crate::generation::Generation;

const ALWAYS: &str = "ccManager kataManager kataSandboxDevicePlugin nodeStatusExporter \
    sandboxDevicePlugin sandboxWorkloads vfioManager vgpuDeviceManager vgpuManager cdi.default \
    dcgm.hostPort dcgmExporter.serviceMonitor devicePlugin.mps driver.livenessProbe \
    driver.readinessProbe operator.annotations operator.labels operator.metrics \
    validator.vfioPCI validator.vgpuDevices validator.vgpuManager";
/// Ignored fields that decide what a driver can do, or whether it can be built at all.
const IN_THE_DRIVER: &str = "driver.certConfig driver.kernelModuleConfig driver.rdma \
    driver.useOpenKernelModules gdrcopy gds operator.use_ocp_driver_toolkit";
const IN_THE_FIRST: &str = "cdi.enabled dcgm devicePlugin.config driver.startupProbe \
    hostPaths.driverInstallDir hostPaths.rootFS migManager.gpuClientsConfig";
const IN_THE_CURRENT: &str = "operator.initContainer";
/// NVIDIA's chart and schema put these in every policy.
const DEFAULTS: [&str; 3] = ["/", "/run/nvidia/driver", "/run/nvidia/mps"];

pub fn fields(context: &Context) -> Vec<String> {
    let spec = context.spec;
    let of_generation = if context.is_current() { IN_THE_CURRENT } else { IN_THE_FIRST };
    let listed = switched_on(spec, &[ALWAYS, IN_THE_DRIVER, of_generation]);
    let mut fields = Vec::from_iter(listed.into_iter().map(String::from));

    let (runtime, licence) = (spec.operator.default_runtime.trim(), &spec.driver.licensing_config);
    if !runtime.is_empty() && !context.runtime.has_name(runtime) {
        fields.push(format!("operator.defaultRuntime (the nodes run {})", context.runtime.name()));
    }
    for other in context.cluster.runtimes.iter().filter(|it| !context.runtime.has_name(it)) {
        let runtime = context.runtime.name();
        fields.push(format!("the nodes that run {other} (the toolkit is set up for {runtime})"));
    }
    if !licence.secret_name.is_empty() && !licence.config_map_name.is_empty() {
        fields.push("driver.licensingConfig.configMapName (there is a secretName)".into());
    }
    if !spec.validator.operand.is_enabled() {
        fields.push("validator.enabled (the other programs wait for it)".into());
    }
    if Generation::is_between(spec) {
        let release = if context.is_current() { "v26.7.0" } else { "v1.7.1" };
        fields.push(format!(
            "validator.version (the pods are those of {release}, and may not suit it)"
        ));
    }
    fields.sort();
    fields
}

/// What a driver of NVIDIA's operator would lose if one of warren's replaced it.
pub fn ignored_driver_fields(spec: &ClusterPolicySpec) -> Vec<&'static str> {
    switched_on(spec, &[IN_THE_DRIVER])
}

fn switched_on(spec: &ClusterPolicySpec, lists: &[&'static str]) -> Vec<&'static str> {
    let (given, paths) = (json!(spec), lists.iter().flat_map(|list| list.split(' ')));
    paths.filter(|path| is_on(path.split('.').fold(&given, |value, name| &value[name]))).collect()
}

fn is_on(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Number(number) => number.as_i64() != Some(0),
        Value::String(text) => !text.is_empty() && !DEFAULTS.contains(&text.as_str()),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => {
            fields.get("enabled").map_or_else(|| fields.values().any(is_on), is_on)
        }
    }
}
