//! The MIG manager, which divides a node's GPUs as a label says.

use serde_json::json;
use warren_kit::operands::Planned;
use warren_kit::operands::shapes::object;
use warren_kit::text::given;

use super::container::Mount;
use super::operand::{Grants, Names, Operand};
use super::setting::Setting;
use super::{images, layouts};

const NAME: &str = "nvidia-mig-manager";
const NAMES: Names = Names { app: NAME, account: NAME, deploy: "mig-manager" };
/// The early manager has no use for the last of each.
pub const LOCAL: Grants =
    &[("", "pods", "get list watch delete"), ("", "configmaps", "get list create update patch")];
pub const GLOBAL: Grants = &[("", "nodes", "get list watch update patch"), ("", "pods", "list")];
const FOLDER: &str = "/mig-parted-config";
const EDITABLE: &str = "mig-parted-config";
const FALLBACK: &str = "default-mig-parted-config";
const CLIENTS: &str = "default-gpu-clients";
/// A node's services that hold its GPUs open.
const SERVICES: &str = "dcgm dcgm-exporter nv_peer_mem nvidia-dcgm nvsm nvsm-api-gateway nvsm-core nvsm-mqtt nvsm-notifier";

pub fn describe<'a>(setting: &Setting<'a>) -> Option<Operand<'a>> {
    let spec = Some(&setting.spec.mig_manager).filter(|spec| spec.operand.is_enabled())?;
    let own_layouts = spec.config.as_ref().and_then(|it| given(&it.name));
    let (file, mount) =
        (format!("{FOLDER}/config.yaml"), |name| Mount::config_map(EDITABLE, name, FOLDER));
    let main = setting
        .main(NAME, &images::MIG_MANAGER, &spec.operand)
        .knowing_its_node()
        .set_all("WITH_REBOOT=false HOST_ROOT_MOUNT=/host")
        .mount(Mount::host("host-sys", "/sys"));
    if !setting.is_current() {
        let main = main
            .set("CONFIG_FILE", &file)
            .mount(mount(own_layouts.unwrap_or(EDITABLE)))
            .mount(Mount::host("host-root", "/").at("/host"));
        return Some(Operand {
            local: &LOCAL[..1],
            global: &GLOBAL[..1],
            ..Operand::gated(setting, NAMES, &spec.operand, main)
        });
    }

    let own_clients = given(&spec.gpu_clients_config.name);
    let main = setting.after_driver(main, "WITH_SHUTDOWN_HOST_GPU_CLIENTS=$IS_HOST_DRIVER", NAME);
    let main = setting
        .with_host(setting.with_cdi(main), |writable| writable)
        .set_from("POD_NAME", "metadata.name")
        .set_from("POD_NAMESPACE", "metadata.namespace")
        .set_from("DEFAULT_GPU_CLIENTS_NAMESPACE", "metadata.namespace")
        .set("GPU_CLIENTS_FILE", "/gpu-clients/clients.yaml")
        // Without layouts of the site's own, it works them out from the GPUs if it can.
        .set(if own_layouts.is_some() { "CONFIG_FILE" } else { "DEFAULT_CONFIG_FILE" }, &file)
        .mount(mount(own_layouts.unwrap_or(FALLBACK)))
        .mount(Mount::config_map("gpu-clients", own_clients.unwrap_or(CLIENTS), "/gpu-clients"));
    let services = String::from_iter(SERVICES.split(' ').map(|name| format!("- {name}.service\n")));
    let clients = format!("version: v1\nsystemd-services:\n{services}");
    let companions = vec![
        (
            "ConfigMap",
            FALLBACK,
            json!({ "data": { "config.yaml": layouts::file(setting.generation) } }),
        ),
        ("ConfigMap", CLIENTS, json!({ "data": { "clients.yaml": clients } })),
    ];
    let operand = Operand {
        local: LOCAL,
        global: GLOBAL,
        companions,
        ..Operand::gated(setting, NAMES, &spec.operand, main)
    };
    Some(operand.with_pod(json!({ "hostPID": true, "hostIPC": true })))
}

/// Administrators edit the early manager's layouts in place, so they outlast it. A default's
/// ConfigMap is theirs too once the policy names it.
pub fn editable_layouts(setting: &Setting) -> Vec<Planned> {
    let config_map = |name: &str, fields| {
        let metadata = json!({ "name": name.trim(), "namespace": setting.surroundings.namespace });
        object("v1", "ConfigMap", &metadata, fields)
    };
    let editable = match setting.is_current() {
        true => Planned::AsItIs(config_map(EDITABLE, json!({}))),
        false => {
            let data = json!({ "config.yaml": layouts::file(setting.generation) });
            Planned::Initially(config_map(EDITABLE, json!({ "data": data })))
        }
    };
    let spec = &setting.spec.mig_manager;
    let named = spec.config.iter().map(|it| &it.name).chain([&spec.gpu_clients_config.name]);
    let named = named.filter(|name| [FALLBACK, CLIENTS].contains(&name.trim()));
    [editable]
        .into_iter()
        .chain(named.map(|name| Planned::AsItIs(config_map(name, json!({})))))
        .collect()
}
