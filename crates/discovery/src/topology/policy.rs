//! The settings of the kubelet's topology manager.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Error, KUBELET_FOLDER};
use crate::machine::Machine;

/// The topology manager's policy and scope. Either is `None` where it is left to a lower layer, or
/// to the default.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Policy {
    #[serde(rename = "topologyManagerPolicy")]
    name: Option<String>,
    #[serde(rename = "topologyManagerScope")]
    scope: Option<String>,
}

/// How a kubelet was started.
pub(super) struct Command {
    pub args: Vec<String>,
    pub folder: PathBuf,
}

impl Command {
    /// The command line of the kubelet with this process id. `None` for a program that has a
    /// kubelet built in, whose flags mean other things.
    pub(super) fn of(pid: i32) -> Option<Self> {
        // The number is of this process's PID namespace, and so of its own /proc.
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let args: Vec<_> = String::from_utf8_lossy(&line).split('\0').map(String::from).collect();
        let folder = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_else(|_| "/".into());
        let is_kubelet = Path::new(args.first()?).file_name()? == "kubelet";
        is_kubelet.then_some(Self { args, folder })
    }

    /// The last `--name=value` or `--name value`.
    fn flag(&self, name: &str) -> Option<String> {
        let value = self.args.iter().enumerate().rev().find_map(|(index, arg)| {
            match arg.strip_prefix("--")?.strip_prefix(name)? {
                "" => self.args.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        });
        value.filter(|value| !value.is_empty()).map(String::from)
    }
}

impl Policy {
    /// Layers the settings as the kubelet does: its file, then its drop-ins, then its flags.
    /// Without the command, the file is taken to be in the usual place.
    pub(super) fn read(machine: &Machine, command: Option<&Command>) -> Result<Self, Error> {
        let Some(command) = command else {
            return match Self::from_file(machine, &Path::new(KUBELET_FOLDER).join("config.yaml")) {
                Err(Error::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                    Ok(Self::default())
                }
                policy => policy,
            };
        };
        let path = |flag| command.flag(flag).map(|path| command.folder.join(path));
        let mut files = Vec::from_iter(path("config"));
        if let Some(folder) = path("config-dir") {
            let names = machine.list(&folder).map_err(|cause| Error::file(&folder, cause))?;
            let drop_ins = names.iter().filter(|name| name.ends_with(".conf"));
            files.extend(drop_ins.map(|name| folder.join(name)));
        }
        let mut policy = Self::default();
        for file in files {
            policy = Self::from_file(machine, &file)?.over(policy);
        }
        let name = command.flag("topology-manager-policy");
        Ok(Self { name, scope: command.flag("topology-manager-scope") }.over(policy))
    }

    fn from_file(machine: &Machine, path: &Path) -> Result<Self, Error> {
        let text = machine.read(path).map_err(|cause| Error::file(path, cause))?;
        // Only the first line, as the rest quotes the file, which can hold credentials.
        let brief = |error: String| io::Error::other(error.lines().next().unwrap_or_default());
        let policy: Option<Self> = serde_saphyr::from_str(&text)
            .map_err(|error| Error::file(path, brief(error.to_string())))?;
        Ok(policy.unwrap_or_default())
    }

    fn over(self, lower: Self) -> Self {
        Self { name: self.name.or(lower.name), scope: self.scope.or(lower.scope) }
    }

    pub(super) fn name(&self) -> &str {
        self.name.as_deref().filter(|name| !name.is_empty()).unwrap_or("none")
    }

    pub(super) fn scope(&self) -> &str {
        self.scope.as_deref().filter(|scope| !scope.is_empty()).unwrap_or("container")
    }

    /// The spelling of `topologyPolicies`.
    pub(super) fn legacy_name(&self) -> String {
        let name = match self.name() {
            "single-numa-node" => "SingleNUMANode",
            "restricted" => "Restricted",
            "best-effort" => "BestEffort",
            _ => return "None".into(),
        };
        match self.scope() {
            "container" => format!("{name}ContainerLevel"),
            "pod" => format!("{name}PodLevel"),
            _ => "None".into(),
        }
    }
}
