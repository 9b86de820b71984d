//! The device plugin and GPU Feature Discovery, which share their settings files.

use serde_json::json;
use warren_api::nfd;
use warren_api::nvidia::MigStrategy;
use warren_kit::text::given;

use super::container::{Container, Mount};
use super::operand::{Grants, Names, Operand};
use super::setting::Setting;
use super::{beneath, images, path};

const PLUGIN: Names = Names {
    app: "nvidia-device-plugin-daemonset",
    account: "nvidia-device-plugin",
    deploy: "device-plugin",
};
const DISCOVERY: Names = Names {
    app: "gpu-feature-discovery",
    account: "nvidia-gpu-feature-discovery",
    deploy: "gpu-feature-discovery",
};
pub const READING_NODES: Grants = &[("", "nodes", "get list watch")];
pub const PUBLISHING: Grants =
    &[(nfd::GROUP, "nodefeatures", "get list watch create update"), ("", "pods", "get")];
/// A control daemon that NVIDIA's operator left runs on, and the plugin has to find it.
const MPS_ROOT: &str = "/run/nvidia/mps";
const CONFIG_FILE: &str = "/config/config.yaml";

pub fn device_plugin<'a>(setting: &Setting<'a>) -> Option<Operand<'a>> {
    let spec = Some(&setting.spec.device_plugin.operand).filter(|spec| spec.is_enabled())?;
    let program = "nvidia-device-plugin";
    let name = if setting.is_current() { program } else { "nvidia-device-plugin-ctr" };
    let main = with_strategy(setting, setting.main(name, &images::PLUGIN, spec), "MIG_STRATEGY")
        .set_all("PASS_DEVICE_SPECS=true FAIL_ON_INIT_ERROR=true DEVICE_LIST_STRATEGY=envvar")
        .set_all(
            "DEVICE_ID_STRATEGY=uuid NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=all",
        )
        .mount(Mount::host("device-plugin", "/var/lib/kubelet/device-plugins"));
    if !setting.is_current() {
        let main = main.insist("NVIDIA_DRIVER_ROOT", &setting.driver_folder);
        let tolerations = json!([{ "key": "CriticalAddonsOnly", "operator": "Exists" }]);
        return Some(
            Operand::gated(setting, PLUGIN, spec, main)
                .with_pod(json!({ "tolerations": tolerations })),
        );
    }
    let root = setting.spec.device_plugin.mps.0.get("root").and_then(|it| it.as_str());
    let root = path("devicePlugin.mps.root", root.unwrap_or_default(), MPS_ROOT);
    let mps = root.as_deref().unwrap_or(MPS_ROOT);
    let main = setting.with_cdi(setting.after_driver(main, "", program));
    let main = setting
        .with_host(main, Mount::read_only)
        .when(setting.has_cdi(), |it| {
            it.set_all(
                "DEVICE_LIST_STRATEGY=cdi-annotations,cdi-cri CDI_ANNOTATION_PREFIX=cdi.k8s.io/",
            )
        })
        .set("MPS_ROOT", mps)
        .mount(Mount::made("mps-root", mps).at("/mps"))
        .mount(Mount::made("mps-shm", &beneath(mps, "shm")).at("/dev/shm"));
    let mistakes = Vec::from_iter(root.err());
    let operand =
        Operand { global: READING_NODES, mistakes, ..Operand::gated(setting, PLUGIN, spec, main) };
    Some(with_settings_files(setting, operand, program))
}

pub fn feature_discovery<'a>(setting: &Setting<'a>) -> Option<Operand<'a>> {
    let spec = Some(&setting.spec.gfd).filter(|spec| spec.is_enabled())?;
    let program = DISCOVERY.app;
    let main = setting
        .main(program, &images::DISCOVERY, spec)
        .set_all("GFD_SLEEP_INTERVAL=60s GFD_FAIL_ON_INIT_ERROR=true")
        .mount(Mount::made("output-dir", "/etc/kubernetes/node-feature-discovery/features.d"));
    let described = |main| Operand {
        selector: json!({ "app.kubernetes.io/part-of": "nvidia-gpu" }),
        ..Operand::gated(setting, DISCOVERY, spec, main)
    };
    if !setting.is_current() {
        let product = Mount::host("dmi-product-name", "/sys/class/dmi/id/product_name");
        return Some(described(with_strategy(setting, main, "GFD_MIG_STRATEGY").mount(product)));
    }
    let main = with_strategy(setting, main, "MIG_STRATEGY")
        .runs(&[program])
        .knowing_its_node()
        .set_from("NAMESPACE", "metadata.namespace")
        .set_from("POD_NAME", "metadata.name")
        .mount(Mount::host("host-sys", "/sys").read_only());
    let operand = Operand { local: PUBLISHING, global: READING_NODES, ..described(main) };
    Some(with_settings_files(setting, operand, program))
}

/// A settings file can name a strategy too, but the variable would overrule it.
fn with_strategy(setting: &Setting, main: Container, variable: &str) -> Container {
    let strategy = setting.spec.mig.strategy;
    let (has_mig, has_files) = (strategy != MigStrategy::None, settings_files(setting).is_some());
    main.when(has_mig || !has_files, |it| it.insist(variable, strategy.as_str()))
        .when(has_mig || has_files, |it| it.insist("NVIDIA_MIG_MONITOR_DEVICES", "all"))
}

fn settings_files<'a>(setting: &Setting<'a>) -> Option<&'a str> {
    given(&setting.spec.device_plugin.config.name).filter(|_| setting.is_current())
}

/// One container picks the node's file at the start, and another signals `program` when that changes.
fn with_settings_files<'a>(
    setting: &Setting,
    mut operand: Operand<'a>,
    program: &str,
) -> Operand<'a> {
    let Some(config_map) = settings_files(setting) else { return operand };
    let plugin = &setting.spec.device_plugin;
    let mounts = [
        Mount::config_map("available-configs", config_map, "/available-configs"),
        Mount::of("config", json!({ "emptyDir": {} }), "/config"),
    ];
    let picker = |name| {
        Container::new(name, setting.image(&images::PLUGIN, &plugin.operand.source))
            .runs(&["config-manager"])
            .knowing_its_node()
            .set_all(
                "NODE_LABEL=nvidia.com/device-plugin.config CONFIG_FILE_SRCDIR=/available-configs",
            )
            .set_all("KUBECONFIG= FALLBACK_STRATEGIES=empty")
            .set("CONFIG_FILE_DST", CONFIG_FILE)
            .set("DEFAULT_CONFIG", plugin.config.default_key.trim())
            .sized(&operand.spec.resources)
            .mount_all(mounts.clone())
    };
    let first = picker("config-manager-init").set_all("ONESHOT=true SEND_SIGNAL=false");
    let later = picker("config-manager").set_all("ONESHOT=false SEND_SIGNAL=true SIGNAL=1");
    let configured =
        |main: Container| main.set("CONFIG_FILE", CONFIG_FILE).mount_all(mounts.clone());
    operand.inits.push(first);
    operand.containers = operand.containers.into_iter().map(configured).collect();
    operand.containers.push(later.set("PROCESS_TO_SIGNAL", program));
    operand.with_pod(json!({ "shareProcessNamespace": true }))
}
