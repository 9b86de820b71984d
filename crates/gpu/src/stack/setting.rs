//! What every program's description goes by.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use warren_api::nvidia::{ClusterPolicySpec, ImageSpec, OperandSpec, UpdateStrategy};
use warren_kit::text::given;

use super::container::{Container, Mount};
use super::images::{self, Generation, Image, Overrides, Source};
use super::{DEFAULT_NAMESPACE, Fault, beneath, path};
use crate::system::System;
use crate::upgrade::Share;

/// Where a driver's container puts its root.
pub const DRIVER_ROOT: &str = "/run/nvidia/driver";
/// Each check leaves a file here, and the programs that depend on it wait for that.
pub const VALIDATIONS: &str = "/run/nvidia/validations";

/// What a plan depends on besides the policy.
pub struct Surroundings<'a> {
    pub namespace: &'a str,
    pub systems: BTreeSet<System>,
    /// As GPU nodes report them, less the versions.
    pub runtimes: BTreeSet<&'a str>,
    /// The one that the toolkit has set up so far.
    pub configured_runtime: Option<&'a str>,
    /// Some node still runs a driver of the first generation.
    pub has_early_drivers: bool,
    pub overrides: &'a Overrides,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Runtime {
    Containerd,
    Crio,
    Docker,
}

pub struct Setting<'a> {
    pub spec: &'a ClusterPolicySpec,
    pub surroundings: &'a Surroundings<'a>,
    pub generation: Generation,
    pub runtime: Runtime,
    pub validator: Image,
    pub update_strategy: Value,
    /// These are folders on a node.
    pub root: String,
    pub driver_folder: String,
    pub toolkit_folder: String,
    pub kubelet_folder: String,
}

impl Runtime {
    /// In order of preference, for nodes that differ.
    const ALL: [Self; 3] = [Self::Containerd, Self::Crio, Self::Docker];

    pub fn name(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Crio => "crio",
            Self::Docker => "docker",
        }
    }

    pub fn is_called(self, name: &str) -> bool {
        name.replace('-', "") == self.name()
    }
}

impl<'a> Setting<'a> {
    pub fn new(spec: &'a ClusterPolicySpec, surroundings: &'a Surroundings) -> Result<Self, Fault> {
        let generation = Generation::of(spec);
        let source = &spec.validator.operand.source;
        let validator = images::VALIDATOR.image(source, generation, surroundings.overrides);
        validator.reference.clone()?;
        if generation == Generation::First && surroundings.namespace != DEFAULT_NAMESPACE {
            return Err(Fault::Namespace(surroundings.namespace.into()));
        }
        check_nri(spec, generation)?;
        let paths = &spec.host_paths;
        let (root, driver_folder) = match generation {
            Generation::First => ("/".into(), spec.driver.root().into()),
            Generation::Current => (
                path("hostPaths.rootFS", &paths.root_fs, "/")?,
                path("hostPaths.driverInstallDir", &paths.driver_install_dir, DRIVER_ROOT)?,
            ),
        };
        // Current programs would wait for ever on an early driver. Its replacement restarts them.
        let is_changing = generation == Generation::Current && surroundings.has_early_drivers;
        Ok(Self {
            spec,
            surroundings,
            generation,
            runtime: runtime(spec, generation, surroundings)?,
            validator,
            update_strategy: update_strategy(spec, is_changing)?,
            root,
            driver_folder,
            toolkit_folder: path(
                "toolkit.installDir",
                &spec.toolkit.install_dir,
                "/usr/local/nvidia",
            )?,
            kubelet_folder: path(
                "hostPaths.kubeletRootDir",
                &paths.kubelet_root_dir,
                "/var/lib/kubelet",
            )?,
        })
    }

    pub fn is_current(&self) -> bool {
        self.generation == Generation::Current
    }

    pub fn has_cdi(&self) -> bool {
        self.is_current() && self.spec.cdi.enabled != Some(false)
    }

    /// Whether the toolkit is a plugin of the runtime, and leaves that one's settings alone.
    pub fn has_nri(&self) -> bool {
        self.spec.cdi.nri_plugin_enabled
    }

    pub fn runtime_class(&self) -> &str {
        given(&self.spec.operator.runtime_class).unwrap_or("nvidia")
    }

    /// That of the pods that need the driver. Without one, a hook or the default runtime gives it.
    pub fn class_of_pods(&self) -> Option<&str> {
        let is_needed = match self.runtime {
            Runtime::Containerd => true,
            Runtime::Crio => self.has_cdi(),
            Runtime::Docker => self.is_current(),
        };
        (is_needed && !self.has_nri()).then(|| self.runtime_class())
    }

    /// What a pod's template needs for `container` to get the driver and every GPU.
    pub fn driver_access(&self, container: &Container) -> Value {
        let mut template = json!({ "spec": { "runtimeClassName": self.class_of_pods() } });
        if self.has_nri() {
            let key = format!("nvidia.cdi.k8s.io/container.{}", container.name());
            template["metadata"] =
                json!({ "annotations": { key: "management.nvidia.com/gpu=all" } });
        }
        template
    }

    pub fn image(&self, source: &Source, spec: &ImageSpec) -> Image {
        source.image(spec, self.generation, self.surroundings.overrides)
    }

    /// A program's own container.
    pub fn main(&self, name: &'static str, source: &Source, spec: &OperandSpec) -> Container {
        Container::new(name, self.image(source, &spec.source)).configured_by(spec)
    }

    /// Gives a current program the node's root, as `/host`.
    pub fn with_host(&self, container: Container, mount: fn(Mount) -> Mount) -> Container {
        let host = Mount::host("host-root", &self.root).at("/host").following();
        container.mount(mount(host)).when(self.root != "/", |it| it.set("HOST_ROOT", &self.root))
    }

    /// Starts a current program once the driver has been checked, with the variables in which the
    /// check says where that is. `prelude` is more for the shell to do first.
    pub fn after_driver(&self, container: Container, prelude: &str, program: &str) -> Container {
        let script = format!(
            "file={VALIDATIONS}/driver-ready\n\
             while [ ! -f $file ]; do echo \"waiting for $file\"; sleep 2; done\n\
             set -a; . $file\n{prelude}\nexec \"$0\" \"$@\""
        );
        container
            .runs(&["/bin/sh", "-c", &script, program])
            .mount(Mount::validations())
            .mount(
                Mount::made("driver-install-dir", &self.driver_folder)
                    .at("/driver-root")
                    .following(),
            )
            .mount(Mount::made("cdi-root", "/var/run/cdi"))
    }

    /// For the programs that describe devices to the runtime.
    pub fn with_cdi(&self, container: Container) -> Container {
        let hook = beneath(&self.toolkit_folder, "toolkit/nvidia-cdi-hook");
        let has_hook = self.has_cdi() && self.spec.toolkit.operand.is_enabled();
        container
            .when(self.has_cdi(), |it| it.set("CDI_ENABLED", "true"))
            .when(has_hook, |it| it.set("NVIDIA_CDI_HOOK_PATH", &hook))
    }
}

/// Without any of these the toolkit would edit and restart the runtime, which NRI is there to avoid.
fn check_nri(spec: &ClusterPolicySpec, generation: Generation) -> Result<(), Fault> {
    let needs = [
        (generation == Generation::Current, "a later validator than v1.7.1's"),
        (spec.cdi.enabled != Some(false), "cdi.enabled"),
        (spec.toolkit.operand.is_enabled(), "toolkit.enabled"),
    ];
    let unmet = needs.into_iter().find(|(is_met, _)| spec.cdi.nri_plugin_enabled && !is_met);
    unmet.map_or(Ok(()), |(_, need)| Err(Fault::Nri(need)))
}

/// Current policies often have a default in them that no node uses. One new node with another
/// runtime must not take the toolkit from all the rest.
fn runtime(
    spec: &ClusterPolicySpec,
    generation: Generation,
    surroundings: &Surroundings,
) -> Result<Runtime, Fault> {
    let name = spec.operator.default_runtime.trim();
    let asked = Runtime::ALL.into_iter().find(|runtime| runtime.is_called(name));
    if asked.is_none() && !name.is_empty() {
        return Err(Fault::Runtime(name.into()));
    }
    let is_reported = |it: &Runtime| surroundings.runtimes.iter().any(|name| it.is_called(name));
    let reported = Runtime::ALL.into_iter().filter(is_reported);
    let found = reported.min_by_key(|it| surroundings.configured_runtime != Some(it.name()));
    let chosen = if generation == Generation::First { asked.or(found) } else { found.or(asked) };
    Ok(chosen.unwrap_or(Runtime::Containerd))
}

fn update_strategy(spec: &ClusterPolicySpec, must_wait: bool) -> Result<Value, Fault> {
    if must_wait || spec.daemonsets.update_strategy == UpdateStrategy::OnDelete {
        return Ok(json!({ "type": "OnDelete" }));
    }
    let text = given(&spec.daemonsets.rolling_update.max_unavailable).unwrap_or("1");
    let most = match Share::parse(text) {
        Some(Share::Count(count)) => json!(count),
        Some(Share::Percent(percent)) => json!(format!("{percent}%")),
        None => return Err(Fault::Share("daemonsets.rollingUpdate.maxUnavailable", text.into())),
    };
    Ok(json!({ "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": most } }))
}
