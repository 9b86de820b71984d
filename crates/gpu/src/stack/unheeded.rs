//! The fields of a policy that are switched on and have no effect.

use serde_json::{Value, json};

use super::Generation;
use super::setting::Setting;

const ALWAYS: &str = "ccManager gdrcopy gds kataManager kataSandboxDevicePlugin nodeStatusExporter \
    sandboxDevicePlugin sandboxWorkloads vfioManager vgpuDeviceManager vgpuManager cdi.default \
    cdi.nriPluginEnabled dcgm.hostPort dcgmExporter.serviceMonitor devicePlugin.mps \
    driver.certConfig driver.kernelModuleConfig driver.livenessProbe driver.rdma \
    driver.readinessProbe driver.useOpenKernelModules operator.annotations operator.labels \
    operator.metrics operator.use_ocp_driver_toolkit validator.vfioPCI validator.vgpuDevices \
    validator.vgpuManager";
const IN_THE_FIRST: &str = "cdi.enabled dcgm devicePlugin.config driver.startupProbe \
    hostPaths.driverInstallDir hostPaths.rootFS migManager.gpuClientsConfig";
const IN_THE_CURRENT: &str = "operator.initContainer";
/// NVIDIA's chart and schema put these in every policy.
const DEFAULTS: [&str; 3] = ["/", "/run/nvidia/driver", "/run/nvidia/mps"];

pub fn fields(setting: &Setting) -> Vec<String> {
    let (spec, given) = (setting.spec, json!(setting.spec));
    let of_generation = if setting.is_current() { IN_THE_CURRENT } else { IN_THE_FIRST };
    let listed = ALWAYS.split(' ').chain(of_generation.split(' '));
    let listed =
        listed.filter(|path| is_on(path.split('.').fold(&given, |value, name| &value[name])));
    let mut fields = Vec::from_iter(listed.map(String::from));

    let (runtime, licence) = (spec.operator.default_runtime.trim(), &spec.driver.licensing_config);
    if !runtime.is_empty() && !setting.runtime.is_called(runtime) {
        fields.push(format!("operator.defaultRuntime (the nodes run {})", setting.runtime.name()));
    }
    if !licence.secret_name.is_empty() && !licence.config_map_name.is_empty() {
        fields.push("driver.licensingConfig.configMapName (there is a secretName)".into());
    }
    if !spec.validator.operand.is_enabled() {
        fields.push("validator.enabled (the other programs wait for it)".into());
    }
    if Generation::is_between(spec) {
        let release = if setting.is_current() { "v26.7.0" } else { "v1.7.1" };
        fields.push(format!(
            "validator.version (the pods are those of {release}, and may not suit it)"
        ));
    }
    fields.sort();
    fields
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
