//! The container toolkit, which edits the settings of the node's container runtime.

use serde_json::json;

use super::container::{Container, Mount};
use super::operand::{Grants, Names, Operand};
use super::setting::{Runtime, Setting};
use super::{Fault, images, path, validator};

pub const TOOLKIT: &str = "nvidia-container-toolkit-daemonset";
const NAMES: Names =
    Names { app: TOOLKIT, account: "nvidia-container-toolkit", deploy: "container-toolkit" };
/// The driver's check looks for the driver's DaemonSet.
pub const LOCAL: Grants = &[("apps", "daemonsets", "list")];
const HOOKS: &str = "/usr/share/containers/oci/hooks.d";
const DROP_IN: &[&str] = &["RUNTIME_DROP_IN_CONFIG"];

/// One of the runtime's files, whose folder is mounted.
struct File {
    /// The first of these that the policy sets has its path on the node. All are given the path
    /// in the container.
    variables: &'static [&'static str],
    on_node: String,
    in_container: String,
    mount: Mount,
}

pub fn describe<'a>(setting: &Setting<'a>) -> Option<Operand<'a>> {
    let spec = Some(&setting.spec.toolkit.operand).filter(|spec| spec.is_enabled())?;
    let (files, mistakes) = match files(setting) {
        Ok(files) => (files, Vec::new()),
        Err(fault) => (Vec::new(), vec![fault]),
    };
    let is_hooked = setting.is_current() && setting.runtime == Runtime::Crio;
    let main = setting
        .main("nvidia-container-toolkit-ctr", &images::TOOLKIT, spec)
        .unconfined()
        .insist("RUNTIME", setting.runtime.name())
        .when(setting.runtime == Runtime::Containerd && !setting.has_nri(), |it| {
            it.set("CONTAINERD_RUNTIME_CLASS", setting.runtime_class())
        })
        .mount(Mount::host("toolkit-install-dir", &setting.toolkit_folder))
        .mount(
            Mount::host(
                "crio-hooks",
                if is_hooked { HOOKS } else { "/run/containers/oci/hooks.d" },
            )
            .at(HOOKS),
        )
        .mount_all(files.iter().map(|file| file.mount.clone()));
    let main = if setting.is_current() {
        current(setting, main, &files)
    } else {
        first(setting, main, &files)
    };
    let operand = Operand {
        inits: vec![validator::driver_check(setting)],
        local: if setting.is_current() { LOCAL } else { &[] },
        mistakes,
        ..Operand::new(NAMES, spec, main)
    };
    Some(operand.with_pod(json!({ "hostPID": true })))
}

fn first(setting: &Setting, main: Container, files: &[File]) -> Container {
    let main = main
        .args(&[&setting.toolkit_folder])
        .insist("NVIDIA_DRIVER_ROOT", &setting.driver_folder)
        .mount(Mount::made("run-nvidia", "/run/nvidia").both_ways());
    match files {
        [config, socket] => {
            let (config, socket) = (&config.in_container, &socket.in_container);
            main.insist("RUNTIME_ARGS", &format!("--socket {socket} --config {config}"))
        }
        _ => main.set("RUNTIME_ARGS", ""),
    }
}

fn current(setting: &Setting, main: Container, files: &[File]) -> Container {
    // It restarts containerd, which kills a container that it has only just started.
    let main = setting.after_driver(main, "sleep 5", "nvidia-toolkit");
    let mut main = setting
        .with_host(main, Mount::read_only)
        .set("ROOT", &setting.toolkit_folder)
        .set_all("NVIDIA_VISIBLE_DEVICES=void TOOLKIT_PID_FILE=/run/nvidia/toolkit/toolkit.pid")
        .set("NVIDIA_CONTAINER_RUNTIME_MODES_CDI_DEFAULT_KIND", "management.nvidia.com/gpu")
        .set_from("NRI_NAMESPACE", "metadata.namespace")
        .when(setting.runtime == Runtime::Crio, |it| it.set("CRIO_CONFIG_MODE", "hook"))
        .when(setting.has_cdi(), |it| {
            it.set_all("CDI_ENABLED=true NVIDIA_CONTAINER_RUNTIME_MODE=cdi")
                .set_all("NVIDIA_RUNTIME_SET_AS_DEFAULT=false CRIO_CONFIG_MODE=config")
        })
        .when(setting.has_nri(), |it| it.insist("ENABLE_NRI_PLUGIN", "true"))
        .mount(Mount::made("toolkit-root", "/run/nvidia/toolkit"));
    for File { variables, on_node, in_container, .. } in files {
        main = variables.iter().fold(main, |it, name| it.insist(name, in_container));
        if variables == &DROP_IN {
            main = main.insist("RUNTIME_DROP_IN_CONFIG_HOST_PATH", on_node);
        }
    }
    // The files that this lists are on the node.
    let sources =
        setting.spec.toolkit.operand.env.iter().rfind(|it| it.name == "RUNTIME_CONFIG_SOURCE");
    match sources.filter(|it| it.value.contains("file=/")) {
        Some(sources) => {
            main.insist(&sources.name, &sources.value.replace("file=/", "file=/host/"))
        }
        None => main,
    }
}

/// The settings file, then the socket, then the file to add: whichever the runtime has. With NRI
/// there is only that one's socket.
fn files(setting: &Setting) -> Result<Vec<File>, Fault> {
    type Usual = (&'static [&'static str], &'static str);
    const NRI_SOCKET: Usual = (&["NRI_SOCKET"], "/var/run/nri/nri.sock");
    let [config, socket, drop_in]: [Option<Usual>; 3] = match setting.runtime {
        _ if setting.has_nri() => [None; 3],
        Runtime::Docker => [
            Some((&["DOCKER_CONFIG", "RUNTIME_CONFIG"], "/etc/docker/daemon.json")),
            Some((&["DOCKER_SOCKET", "RUNTIME_SOCKET"], "/var/run/docker.sock")),
            None,
        ],
        Runtime::Containerd => [
            Some((&["CONTAINERD_CONFIG", "RUNTIME_CONFIG"], "/etc/containerd/config.toml")),
            Some((&["CONTAINERD_SOCKET", "RUNTIME_SOCKET"], "/run/containerd/containerd.sock")),
            setting.is_current().then_some((DROP_IN, "/etc/containerd/conf.d/99-nvidia.toml")),
        ],
        Runtime::Crio if setting.is_current() => [
            Some((&["CRIO_CONFIG", "RUNTIME_CONFIG"], "/etc/crio/config.toml")),
            None,
            Some((DROP_IN, "/etc/crio/crio.conf.d/99-nvidia.conf")),
        ],
        Runtime::Crio => [None; 3],
    };
    let places = [
        (config, "config", "/runtime/config-dir/"),
        (socket, "socket", "/runtime/sock-dir/"),
        (drop_in, "drop-in-config", "/runtime/config-dir.d/"),
        (setting.has_nri().then_some(NRI_SOCKET), "nri-socket", "/runtime/nri-sock-dir/"),
    ];
    let env = &setting.spec.toolkit.operand.env;
    let mut files = Vec::new();
    for (usual, volume, folder_inside) in places {
        let Some((variables, usual)) = usual else { continue };
        let on_node =
            match variables.iter().find_map(|name| env.iter().rfind(|it| it.name == *name)) {
                // One that is read from elsewhere cannot be known here, and so counts as empty.
                Some(given) => path(&format!("toolkit.env's {}", given.name), &given.value, "")?,
                None => usual.into(),
            };
        let (folder, name) = on_node.rsplit_once('/').unwrap_or_default();
        let volume = format!("{}-{volume}", setting.runtime.name());
        let mount =
            Mount::made(&volume, if folder.is_empty() { "/" } else { folder }).at(folder_inside);
        files.push(File {
            variables,
            in_container: format!("{folder_inside}{name}"),
            on_node,
            mount,
        });
    }
    Ok(files)
}
