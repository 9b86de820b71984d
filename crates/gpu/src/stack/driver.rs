//! The driver: one DaemonSet for each operating system.

use serde_json::{Value, json};
use warren_api::nvidia::{Fields, KernelModuleType, LicensingConfig, RepoConfig};
use warren_kit::operands::shapes::digest;

use super::container::{Container, Mount};
use super::operand::{Grants, Names, Operand};
use super::setting::{DRIVER_ROOT, Runtime, Setting, VALIDATIONS};
use super::{Fault, images, path};
use crate::system::{SYSTEM_LABEL, System};

pub const DRIVER: &str = "nvidia-driver-daemonset";
/// On a pod, a digest of its whole template.
pub const REVISION_ANNOTATION: &str = "warren.internal/driver-revision";
/// A digest of as much as goes into the kernel. While that stays, a new pod leaves the driver loaded.
pub const INSTALL_ANNOTATION: &str = "warren.internal/driver-install";
/// The current driver's check waits for a DaemonSet that has this.
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
const NAMES: Names = Names { app: DRIVER, account: "nvidia-driver", deploy: "driver" };
const CONTAINER: &str = "nvidia-driver-ctr";
const MELLANOX: &str = "/run/mellanox/drivers";
/// For the manager, which a running pod may have though its DaemonSet no longer does.
pub const MANAGING: Grants = &[
    ("", "nodes", "get list watch patch update"),
    ("", "pods", "get list watch"),
    ("", "pods/eviction", "create"),
    ("apps", "daemonsets", "get"),
    ("resource.k8s.io", "resourceclaims", "get list"),
];

pub fn set_name(system: &System) -> String {
    format!("{DRIVER}-{}-{}", system.id, system.version)
}

pub fn describe<'a>(setting: &Setting<'a>, system: &System) -> Option<Operand<'a>> {
    let spec = Some(&setting.spec.driver).filter(|spec| spec.operand.is_enabled())?;
    let (repositories, mut mistakes) = match repositories(&spec.repo_config, system) {
        Ok(mount) => (mount, Vec::new()),
        Err(fault) => (None, vec![fault]),
    };
    let unsupported = [
        (spec.use_precompiled, "usePrecompiled"),
        (spec.use_nvidia_driver_crd, "useNvidiaDriverCRD"),
    ];
    mistakes.extend(unsupported.iter().filter(|it| it.0).map(|it| Fault::Unsupported(it.1)));
    let main = common(setting, system).mount_all(repositories);
    let main =
        if setting.is_current() { current(setting, system, main) } else { first(system, main) };
    let install = install_digest(&main);
    let main = main.when(setting.is_current(), |it| it.insist("DRIVER_CONFIG_DIGEST", &install));

    // Two drivers must never meet on a node, as they might when its system changes.
    let apart = json!({ "labelSelector": { "matchLabels": { "app": DRIVER } }, "topologyKey": "kubernetes.io/hostname" });
    let field = "requiredDuringSchedulingIgnoredDuringExecution";
    let theirs = json!(spec.operand.affinity)["podAntiAffinity"][field].as_array().cloned();
    let apart = [theirs.unwrap_or_default(), vec![apart]].concat();
    let selector = json!({ SYSTEM_LABEL: system.label() });
    let mut operand = Operand {
        set_name: set_name(system),
        selector: selector.clone(),
        is_lasting: true,
        global: MANAGING,
        companions: Vec::from_iter((!setting.is_current() || setting.surroundings.has_early_drivers).then(hook)),
        mistakes,
        ..Operand::new(NAMES, &spec.operand, main)
    }
    .with_template(json!({ "metadata": { "labels": { COMPONENT_LABEL: setting.is_current().then_some("nvidia-driver") } } }))
    .with_pod(json!({ "hostPID": true, "nodeSelector": selector, "affinity": { "podAntiAffinity": { field: apart } } }));

    // An early driver is unloaded with its pod, and does not need a new one just to gain a manager.
    let unmanaged = digest(&operand.pod_template(setting));
    if setting.is_current()
        || spec.upgrade_policy.auto_upgrade
        || spec.manager != Default::default()
    {
        operand.inits.push(manager(setting, &install));
    }
    let (revision, install) = match setting.is_current() {
        true => (digest(&operand.pod_template(setting)), install),
        false => (unmanaged.clone(), unmanaged),
    };
    let annotations = json!({
        REVISION_ANNOTATION: revision,
        INSTALL_ANNOTATION: install,
        "kubectl.kubernetes.io/default-container": CONTAINER,
    });
    Some(operand.with_template(json!({ "metadata": { "annotations": annotations } })))
}

fn common(setting: &Setting, system: &System) -> Container {
    let spec = &setting.spec.driver;
    let mut main = setting.main(CONTAINER, &images::DRIVER, &spec.operand);
    let is_by_major = setting.is_current() && ["rhel", "rocky", "ol"].contains(&&*system.id);
    let version =
        system.version.split('.').next().filter(|_| is_by_major).unwrap_or(&system.version);
    if let Some(image) = main.image.reference.as_mut().ok().filter(|it| !it.contains("sha256:")) {
        *image += &format!("-{}{version}", system.id);
    }
    let (topology, secret) = (spec.virtual_topology.config.trim(), spec.secret_env.trim());
    let topology_file =
        Mount::config_map("topology-config", topology, "/etc/nvidia/nvidia-topologyd.conf");
    main.runs(&["nvidia-driver"])
        .args(&["init"])
        .unconfined()
        .when(setting.is_current() || spec.kernel_module_type != KernelModuleType::Auto, |it| {
            it.set("KERNEL_MODULE_TYPE", spec.kernel_module_type.as_str())
        })
        .when(spec.kernel_module_type == KernelModuleType::Open, |it| {
            it.set("OPEN_KERNEL_MODULES_ENABLED", "true")
        })
        .when(!secret.is_empty(), |it| {
            it.with(json!({ "envFrom": [{ "secretRef": { "name": secret } }] }))
        })
        .mount(Mount::made("run-nvidia", "/run/nvidia").both_ways())
        .mount(Mount::host("var-log", "/var/log"))
        .mount(Mount::host("dev-log", "/dev/log"))
        .mount(
            Mount::host("host-os-release", "/etc/os-release")
                .at("/host-etc/os-release")
                .read_only(),
        )
        .mount_all(licence(&spec.licensing_config))
        .when(!topology.is_empty(), |it| it.mount(topology_file.file("nvidia-topologyd.conf")))
}

fn first(system: &System, main: Container) -> Container {
    let items = json!([{ "key": "oci-nvidia-hook-json", "path": "oci-nvidia-hook.json" }]);
    let hook = json!({ "configMap": { "name": NAMES.account, "items": items } });
    main.mount(Mount::of("config", hook, "/etc/containers/oci/hooks.d"))
        .when(system.id == "rhel", |it| it.set("RHEL_VERSION", &system.version))
}

/// The ConfigMap that has CRI-O hand the driver to containers.
fn hook() -> (&'static str, &'static str, Value) {
    let program = "nvidia-container-runtime-hook";
    let folders = format!(
        "{DRIVER_ROOT}/usr/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    );
    let hook = json!({
        "version": "1.0.0",
        "stages": ["prestart"],
        "when": { "always": true, "commands": [".*"] },
        "hook": {
            "path": format!("{DRIVER_ROOT}/usr/bin/{program}"),
            "args": [program, "prestart"],
            "env": [format!("PATH={folders}")],
        },
    });
    ("ConfigMap", NAMES.account, json!({ "data": { "oci-nvidia-hook-json": format!("{hook:#}") } }))
}

fn current(setting: &Setting, system: &System, main: Container) -> Container {
    let firmware = format!("{DRIVER_ROOT}/lib/firmware");
    main.knowing_its_node()
        .set_from("NODE_IP", "status.hostIP")
        .with(json!({ "startupProbe": startup_probe(&setting.spec.driver.startup_probe) }))
        .on_stop(&format!("cd {VALIDATIONS} && rm -f .driver-ctr-ready .driver-daemons-status"))
        .mount(Mount::made("run-nvidia-fabricmanager", "/run/nvidia-fabricmanager"))
        .mount(Mount::made("run-nvidia-topologyd", "/run/nvidia-topologyd"))
        .mount(Mount::made("mlnx-ofed-usr-src", &format!("{MELLANOX}/usr/src")).following())
        .mount(Mount::made("run-mellanox-drivers", MELLANOX).following())
        .mount(Mount::host("host-sys-devices-system", "/sys/devices/system"))
        .mount(Mount::host("firmware-search-path", "/sys/module/firmware_class/parameters/path"))
        .mount(Mount::made("nv-firmware", &firmware).at("/lib/firmware"))
        .mount_all(subscriptions(setting, system))
}

/// Passing it is what lets the driver's check go on, which reads the file as a map of extras.
fn startup_probe(timings: &Fields) -> Value {
    let script = format!(
        "mkdir -p {VALIDATIONS} && cd {VALIDATIONS} && ls /sys/module/nvidia/refcnt && \
         {{ [ ! -e .driver-daemons-status ] || grep -x Ready .driver-daemons-status; }} && \
         nvidia-smi && echo '{{}}' >.driver-ctr-ready"
    );
    let mut probe = json!({ "initialDelaySeconds": 60, "periodSeconds": 10, "timeoutSeconds": 60, "failureThreshold": 120 });
    json_patch::merge(&mut probe, &json!(timings));
    probe["exec"] = json!({ "command": ["sh", "-c", script] });
    probe
}

/// Stops the programs that use an earlier driver, unloads that, and starts them again.
fn manager(setting: &Setting, install: &str) -> Container {
    let spec = &setting.spec.driver;
    let image = setting.image(&images::MANAGER, &spec.manager.source);
    setting
        .with_host(Container::new("k8s-driver-manager", image), Mount::read_only)
        .runs(&["driver-manager"])
        .args(&["uninstall_driver"])
        .knowing_its_node()
        .set_from("OPERATOR_NAMESPACE", "metadata.namespace")
        .set_all("NVIDIA_VISIBLE_DEVICES=void ENABLE_GPU_POD_EVICTION=true ENABLE_AUTO_DRAIN=false")
        .set_all("DRAIN_USE_FORCE=false DRAIN_POD_SELECTOR_LABEL= DRAIN_TIMEOUT_SECONDS=0s")
        .set("DRAIN_DELETE_EMPTYDIR_DATA", "false")
        .given(&spec.manager.env)
        .when(setting.is_current(), |it| it.insist("DRIVER_CONFIG_DIGEST", install))
        .sized(&spec.operand.resources)
        .mount(Mount::made("run-nvidia", "/run/nvidia").both_ways())
        .mount(Mount::host("host-sys", "/sys"))
        .mount(Mount::made("run-mellanox-drivers", MELLANOX).following())
}

fn install_digest(main: &Container) -> String {
    let container = main.to_json();
    let fields = ["image", "args", "env", "envFrom", "volumeMounts"].map(|field| &container[field]);
    digest(&json!([fields, Vec::from_iter(main.mounts.iter().map(|it| &it.volume))]))
}

fn repositories(config: &RepoConfig, system: &System) -> Result<Option<Mount>, Fault> {
    if config.config_map_name.trim().is_empty() {
        return Ok(None);
    }
    let usual = match &*system.id {
        "ubuntu" | "debian" => "/etc/apt/sources.list.d",
        "rhel" | "rhcos" | "centos" | "rocky" | "ol" => "/etc/yum.repos.d",
        "sles" | "sl-micro" => "/etc/zypp/repos.d",
        _ if config.destination_dir.trim().is_empty() => {
            return Err(Fault::Repositories(system.to_string()));
        }
        _ => "",
    };
    let folder = path("driver.repoConfig.destinationDir", &config.destination_dir, usual)?;
    Ok(Some(Mount::config_map("repo-config", &config.config_map_name, &folder)))
}

fn licence(config: &LicensingConfig) -> Vec<Mount> {
    let source = match (config.secret_name.trim(), config.config_map_name.trim()) {
        ("", "") => return Vec::new(),
        ("", name) => json!({ "configMap": { "name": name } }),
        (name, _) => json!({ "secret": { "secretName": name } }),
    };
    let token =
        config.nls_enabled.then_some(("ClientConfigToken/", "client_configuration_token.tok"));
    let mount = |(folder, key)| {
        Mount::of("licensing-config", source.clone(), &format!("/drivers/{folder}{key}"))
            .file(key)
            .read_only()
    };
    [("", "gridd.conf")].into_iter().chain(token).map(mount).collect()
}

/// What entitles the node to its vendor's kernel headers. CRI-O passes on Red Hat's by itself.
fn subscriptions(setting: &Setting, system: &System) -> Vec<Mount> {
    let has_mirror = !setting.spec.driver.repo_config.config_map_name.trim().is_empty();
    let paths: &[_] = match &*system.id {
        "rhel" if setting.runtime != Runtime::Crio && !has_mirror => &[
            ("/etc/pki/entitlement", "Directory", "/run/secrets/etc-pki-entitlement"),
            ("/etc/yum.repos.d/redhat.repo", "File", "/run/secrets/redhat.repo"),
            ("/etc/rhsm", "Directory", "/run/secrets/rhsm"),
        ],
        "sles" | "sl-micro" => &[
            ("/etc/SUSEConnect", "FileOrCreate", "/etc/SUSEConnect"),
            ("/etc/zypp/credentials.d", "Directory", "/etc/zypp/credentials.d"),
        ],
        _ => &[],
    };
    let mount = |(index, (on_node, kind, inside)): (usize, &(&str, &str, &str))| {
        let source = json!({ "hostPath": { "path": on_node, "type": kind } });
        Mount::of(&format!("subscription-config-{index}"), source, inside).read_only()
    };
    paths.iter().enumerate().map(mount).collect()
}
