//! The driver: one DaemonSet for each operating system.

use serde_json::{Value, json};
use warren_api::nvidia::{Fields, KernelModuleType, LicensingConfig, RepoConfig};
use warren_kit::operands::shapes::digest;

use super::container::{Container, Mount, VALIDATIONS};
use super::context::{Context, DRIVER_ROOT, Runtime};
use super::operand::{Grants, Names, Operand};
use super::{SpecError, images, path};
use crate::system::{SYSTEM_LABEL, System};

pub const DRIVER: &str = "nvidia-driver-daemonset";
/// On a driver pod, a digest of its whole template.
pub const REVISION_ANNOTATION: &str = "warren.internal/driver-revision";
/// A digest of what goes into the kernel. While it is unchanged, a new pod leaves the driver
/// loaded.
pub const INSTALL_ANNOTATION: &str = "warren.internal/driver-install";
/// The current validator waits for a driver DaemonSet that has this label.
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
const NAMES: Names = Names { app: DRIVER, account: "nvidia-driver", deploy: "driver" };
const CONTAINER: &str = "nvidia-driver-ctr";
const MELLANOX: &str = "/run/mellanox/drivers";
/// The rights of the driver manager, which a running pod may have though its DaemonSet no longer
/// does.
pub const MANAGER_RULES: Grants = &[
    ("", "nodes", "get list watch patch update"),
    ("", "pods", "get list watch"),
    ("", "pods/eviction", "create"),
    ("apps", "daemonsets", "get"),
    ("resource.k8s.io", "resourceclaims", "get list"),
];

pub fn set_name(system: &System) -> String {
    format!("{DRIVER}-{}-{}", system.id, system.version)
}

pub fn describe<'a>(context: &Context<'a>, system: &System) -> Option<Operand<'a>> {
    let spec = Some(&context.spec.driver).filter(|spec| spec.operand.is_enabled())?;
    let (repositories, mut spec_errors) = match repositories(&spec.repo_config, system) {
        Ok(mount) => (mount, Vec::new()),
        Err(error) => (None, vec![error]),
    };
    let unsupported = [
        (spec.use_precompiled, "usePrecompiled"),
        (spec.use_nvidia_driver_crd, "useNvidiaDriverCRD"),
    ];
    spec_errors.extend(unsupported.iter().filter(|it| it.0).map(|it| SpecError::Unsupported(it.1)));
    let main = common(context, system).mount_all(repositories);
    let main =
        if context.is_current() { current(context, system, main) } else { first(system, main) };
    let install = install_digest(&main);
    let main = main.when(context.is_current(), |it| it.force_env("DRIVER_CONFIG_DIGEST", &install));

    // Two drivers must never meet on a node, as they might when its system changes.
    let apart = json!({ "labelSelector": { "matchLabels": { "app": DRIVER } }, "topologyKey": "kubernetes.io/hostname" });
    let field = "requiredDuringSchedulingIgnoredDuringExecution";
    let theirs = json!(spec.operand.affinity)["podAntiAffinity"][field].as_array().cloned();
    let apart = [theirs.unwrap_or_default(), vec![apart]].concat();
    let selector = json!({ SYSTEM_LABEL: system.label() });
    let mut operand = Operand {
        set_name: set_name(system),
        selector: selector.clone(),
        is_on_delete: true,
        cluster_rules: MANAGER_RULES,
        extra_objects: Vec::from_iter((!context.is_current() || context.cluster.has_first_generation_drivers).then(hook)),
        spec_errors,
        ..Operand::new(NAMES, &spec.operand, main)
    }
    .with_template(json!({ "metadata": { "labels": { COMPONENT_LABEL: context.is_current().then_some("nvidia-driver") } } }))
    .with_pod(json!({ "hostPID": true, "nodeSelector": selector, "affinity": { "podAntiAffinity": { field: apart } } }));

    // An early driver is unloaded with its pod, and does not need a new one just to gain a manager.
    let unmanaged = digest(&operand.pod_template(context));
    if context.is_current()
        || spec.upgrade_policy.auto_upgrade
        || spec.manager != Default::default()
    {
        operand.init_containers.push(manager(context, &install));
    }
    let (revision, install) = match context.is_current() {
        true => (digest(&operand.pod_template(context)), install),
        false => (unmanaged.clone(), unmanaged),
    };
    let annotations = json!({
        REVISION_ANNOTATION: revision,
        INSTALL_ANNOTATION: install,
        "kubectl.kubernetes.io/default-container": CONTAINER,
    });
    Some(operand.with_template(json!({ "metadata": { "annotations": annotations } })))
}

fn common(context: &Context, system: &System) -> Container {
    let spec = &context.spec.driver;
    let mut main = context.main(CONTAINER, &images::DRIVER, &spec.operand);
    let is_by_major = context.is_current() && ["rhel", "rocky", "ol"].contains(&&*system.id);
    let version =
        system.version.split('.').next().filter(|_| is_by_major).unwrap_or(&system.version);
    if let Some(image) = main.image.reference.as_mut().ok().filter(|it| !it.contains("sha256:")) {
        *image += &format!("-{}{version}", system.id);
    }
    let (topology, secret) = (spec.virtual_topology.config.trim(), spec.secret_env.trim());
    let topology_file =
        Mount::config_map("topology-config", topology, "/etc/nvidia/nvidia-topologyd.conf");
    main.command(&["nvidia-driver"])
        .args(&["init"])
        .unconfined()
        .when(context.is_current() || spec.kernel_module_type != KernelModuleType::Auto, |it| {
            it.env("KERNEL_MODULE_TYPE", spec.kernel_module_type.as_str())
        })
        .when(spec.kernel_module_type == KernelModuleType::Open, |it| {
            it.env("OPEN_KERNEL_MODULES_ENABLED", "true")
        })
        .when(!secret.is_empty(), |it| {
            it.with(json!({ "envFrom": [{ "secretRef": { "name": secret } }] }))
        })
        .mount(Mount::host_or_create("run-nvidia", "/run/nvidia").bidirectional())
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
        .when(system.id == "rhel", |it| it.env("RHEL_VERSION", &system.version))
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

fn current(context: &Context, system: &System, main: Container) -> Container {
    let firmware = format!("{DRIVER_ROOT}/lib/firmware");
    main.with_node_name()
        .env_from_field("NODE_IP", "status.hostIP")
        .with(json!({ "startupProbe": startup_probe(&context.spec.driver.startup_probe) }))
        .pre_stop(&format!("cd {VALIDATIONS} && rm -f .driver-ctr-ready .driver-daemons-status"))
        .mount(Mount::host_or_create("run-nvidia-fabricmanager", "/run/nvidia-fabricmanager"))
        .mount(Mount::host_or_create("run-nvidia-topologyd", "/run/nvidia-topologyd"))
        .mount(
            Mount::host_or_create("mlnx-ofed-usr-src", &format!("{MELLANOX}/usr/src"))
                .host_to_container(),
        )
        .mount(Mount::host_or_create("run-mellanox-drivers", MELLANOX).host_to_container())
        .mount(Mount::host("host-sys-devices-system", "/sys/devices/system"))
        .mount(Mount::host("firmware-search-path", "/sys/module/firmware_class/parameters/path"))
        .mount(Mount::host_or_create("nv-firmware", &firmware).at("/lib/firmware"))
        .mount_all(subscriptions(context, system))
}

/// The driver's startup probe. Passing it writes the file that the validator waits for, and reads
/// as a map of extras.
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

/// The driver manager, which stops the operands that use an earlier driver, unloads that, and
/// starts them again.
fn manager(context: &Context, install: &str) -> Container {
    let spec = &context.spec.driver;
    let image = context.image(&images::MANAGER, &spec.manager.source);
    context
        .with_host(Container::new("k8s-driver-manager", image), Mount::read_only)
        .command(&["driver-manager"])
        .args(&["uninstall_driver"])
        .with_node_name()
        .env_from_field("OPERATOR_NAMESPACE", "metadata.namespace")
        .envs("NVIDIA_VISIBLE_DEVICES=void ENABLE_GPU_POD_EVICTION=true ENABLE_AUTO_DRAIN=false")
        .envs("DRAIN_USE_FORCE=false DRAIN_POD_SELECTOR_LABEL= DRAIN_TIMEOUT_SECONDS=0s")
        .env("DRAIN_DELETE_EMPTYDIR_DATA", "false")
        .policy_env(&spec.manager.env)
        .when(context.is_current(), |it| it.force_env("DRIVER_CONFIG_DIGEST", install))
        .resources(&spec.operand.resources)
        .mount(Mount::host_or_create("run-nvidia", "/run/nvidia").bidirectional())
        .mount(Mount::host("host-sys", "/sys"))
        .mount(Mount::host_or_create("run-mellanox-drivers", MELLANOX).host_to_container())
}

fn install_digest(main: &Container) -> String {
    let container = main.to_json();
    let fields = ["image", "args", "env", "envFrom", "volumeMounts"].map(|field| &container[field]);
    digest(&json!([fields, Vec::from_iter(main.mounts.iter().map(|it| &it.volume))]))
}

fn repositories(config: &RepoConfig, system: &System) -> Result<Option<Mount>, SpecError> {
    if config.config_map_name.trim().is_empty() {
        return Ok(None);
    }
    let default = match &*system.id {
        "ubuntu" | "debian" => "/etc/apt/sources.list.d",
        "rhel" | "rhcos" | "centos" | "rocky" | "ol" => "/etc/yum.repos.d",
        "sles" | "sl-micro" => "/etc/zypp/repos.d",
        _ if config.destination_dir.trim().is_empty() => {
            return Err(SpecError::Repositories(system.to_string()));
        }
        _ => "",
    };
    let folder = path("driver.repoConfig.destinationDir", &config.destination_dir, default)?;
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
fn subscriptions(context: &Context, system: &System) -> Vec<Mount> {
    let has_mirror = !context.spec.driver.repo_config.config_map_name.trim().is_empty();
    let paths: &[_] = match &*system.id {
        "rhel" if context.runtime != Runtime::Crio && !has_mirror => &[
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
