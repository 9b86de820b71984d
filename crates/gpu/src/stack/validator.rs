//! The validator, and the checks with which the other programs wait for each other.

use serde_json::json;
use warren_api::nvidia::{self, CheckSpec};

use super::container::{Container, Mount};
use super::operand::{Grants, Names, Operand};
use super::setting::{DRIVER_ROOT, Setting, VALIDATIONS};
use super::{beneath, images};

pub const VALIDATOR: &str = "nvidia-operator-validator";
const NAMES: Names = Names { app: VALIDATOR, account: VALIDATOR, deploy: "operator-validator" };
pub const LOCAL: Grants =
    &[("", "pods", "get list create delete"), ("apps", "daemonsets", "get list")];
/// Its test pods have the policy as their owner.
pub const GLOBAL: Grants =
    &[("", "nodes", "get"), (nvidia::GROUP, "clusterpolicies/finalizers", "update")];

pub fn describe<'a>(setting: &Setting<'a>) -> Option<Operand<'a>> {
    let spec = &setting.spec.validator;
    let main = as_root(setting.main(VALIDATOR, &images::VALIDATOR, &spec.operand))
        .runs(&["sh", "-c"])
        .args(&["echo every check has passed; trap exit TERM; while :; do sleep 3600 & wait; done"])
        .on_stop(&format!("rm -f {VALIDATIONS}/*-ready"))
        .mount(Mount::validations().both_ways());
    let toolkit = check(setting, "toolkit", &spec.toolkit)
        .when(setting.is_current(), |it| it.set("NVIDIA_VISIBLE_DEVICES", "all"));
    let cuda = with_test_pod(setting, check(setting, "cuda", &spec.cuda));
    let plugin = with_test_pod(setting, check(setting, "plugin", &spec.plugin))
        .set("WITH_WORKLOAD", if setting.is_current() { "false" } else { "true" })
        .insist("MIG_STRATEGY", setting.spec.mig.strategy.as_str());
    let access = setting.driver_access(&toolkit);
    let mut inits = vec![driver_check(setting), toolkit, cuda];
    inits.extend(setting.spec.device_plugin.operand.is_enabled().then_some(plugin));
    let operand = Operand {
        selector: json!({ "app.kubernetes.io/part-of": "gpu-operator" }),
        inits,
        local: LOCAL,
        global: GLOBAL,
        ..Operand::new(NAMES, &spec.operand, main)
    };
    Some(operand.with_template(access))
}

/// Ends once the driver answers.
pub fn driver_check(setting: &Setting) -> Container {
    let check = check(setting, "driver", &setting.spec.validator.driver)
        .set("WITH_WAIT", "true")
        .unconfined();
    let folder = &setting.driver_folder;
    if !setting.is_current() {
        return check.mount(Mount::host("driver-install-path", folder).at(DRIVER_ROOT).both_ways());
    }
    setting
        .with_host(check, Mount::read_only)
        .set_from("OPERATOR_NAMESPACE", "metadata.namespace")
        .when(folder != DRIVER_ROOT, |it| {
            it.set("DRIVER_INSTALL_DIR", folder).set("DRIVER_INSTALL_DIR_CTR_PATH", folder)
        })
        .mount(Mount::made("driver-install-dir", folder).following())
        .mount(
            Mount::host("host-dev-char", &beneath(&setting.root, "dev/char")).at("/host-dev-char"),
        )
}

/// Ends once the toolkit has passed its check.
pub fn gate(setting: &Setting) -> Container {
    let script = format!(
        "file={VALIDATIONS}/toolkit-ready; \
         while [ ! -f $file ]; do echo \"waiting for $file\"; sleep 2; done"
    );
    shell(setting, "toolkit", &script).mount(Mount::validations().following())
}

fn check(setting: &Setting, component: &str, spec: &CheckSpec) -> Container {
    shell(setting, component, "nvidia-validator")
        .set("COMPONENT", component)
        .set("WITH_WAIT", "false")
        .given(&spec.env)
        .mount(Mount::validations().both_ways())
}

fn shell(setting: &Setting, component: &str, script: &str) -> Container {
    as_root(Container::new(&format!("{component}-validation"), setting.validator.clone()))
        .runs(&["sh", "-c"])
        .args(&[script])
        .when(setting.is_current(), |it| it.sized(&setting.spec.validator.operand.resources))
}

/// The current image has another user as its default.
fn as_root(container: Container) -> Container {
    container.with(json!({ "securityContext": { "runAsUser": 0 } }))
}

fn with_test_pod(setting: &Setting, check: Container) -> Container {
    let image = &setting.validator;
    let check = check
        .knowing_its_node()
        .when(setting.is_current(), |it| it.set_from("OPERATOR_NAMESPACE", "metadata.namespace"))
        .insist("VALIDATOR_IMAGE", image.reference.as_deref().unwrap_or_default())
        .insist("VALIDATOR_IMAGE_PULL_POLICY", image.policy)
        .when(!image.secrets.is_empty(), |it| {
            it.insist("VALIDATOR_IMAGE_PULL_SECRETS", &image.secrets.join(","))
        });
    match setting.class_of_pods() {
        // Releases differ in the spelling.
        Some(class) => {
            check.insist("VALIDATOR_RUNTIME_CLASS", class).insist("VALIDATOR_RUNTIMECLASS", class)
        }
        None => check,
    }
}
