//! Global file systems, which jobs stage from and to. The API's kind for one is LustreFileSystem,
//! whatever file system it really is.

use std::sync::Arc;

use warren_api::dws::{Blocker, Cause, ErrorType, Reason, Severity};
use warren_api::lustre::LustreFileSystem;
use warren_directive::paths;
use warren_meta::{Key, Meta};

use crate::outcome::{Fault, Step};
use crate::wait::Wait;

/// The state of a volume and a claim that exist.
pub const READY: &str = "Ready";

#[derive(Debug, thiserror::Error)]
#[error(
    "{path} is outside every global file system ({known}); add one with `warren up --global DIR`, or as a LustreFileSystem"
)]
pub struct NotGlobal {
    path: String,
    known: String,
}

impl Fault for NotGlobal {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Cause::InvalidDirective.into()
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the pod's namespace has not been granted the global file system at {0}; an administrator can add it to the namespace's StorageGrant"
)]
pub struct NotGranted(pub String);

impl Fault for NotGranted {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Cause::InvalidDirective.into()
    }
}

/// The innermost of `all` that holds `path`.
pub fn holding<'a>(
    all: &'a [Arc<LustreFileSystem>],
    path: &str,
) -> Result<&'a LustreFileSystem, NotGlobal> {
    let holding =
        all.iter().filter_map(|fs| Some((paths::beneath(&fs.spec.mount_root, path)?.len(), fs)));
    holding.min_by_key(|(rest, _)| *rest).map(|(_, fs)| &**fs).ok_or_else(|| {
        let roots: Vec<_> = all.iter().map(|fs| fs.spec.mount_root.as_str()).collect();
        let known = if roots.is_empty() { "there is none".into() } else { roots.join(", ") };
        NotGlobal { path: path.into(), known }
    })
}

fn stem(file_system: &LustreFileSystem, namespace: &str, mode: &str) -> String {
    format!("{}-{namespace}-{}", file_system.name(), mode.to_lowercase())
}

pub fn volume_key(file_system: &LustreFileSystem, namespace: &str, mode: &str) -> Key {
    Key::global(stem(file_system, namespace, mode) + "-pv")
}

pub fn claim_key(file_system: &LustreFileSystem, namespace: &str, mode: &str) -> Key {
    Key::new(namespace, stem(file_system, namespace, mode) + "-pvc")
}

/// Succeeds once the claim exists, whichever operator made it.
pub fn await_claim(file_system: &LustreFileSystem, namespace: &str, mode: &str) -> Step {
    let status = file_system.status.as_ref();
    let status = status.and_then(|status| status.namespaces.get(namespace)?.modes.get(mode));
    if status.is_some_and(|status| status.state == READY) {
        return Ok(());
    }
    let why = status.filter(|it| !it.message.is_empty()).map(|it| format!(" ({})", it.message));
    let (claim, why) = (claim_key(file_system, namespace, mode), why.unwrap_or_default());
    let file_system = Blocker::of(file_system);
    Err(Wait::Claim { claim, file_system }.followed_by(&why).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_belongs_to_the_innermost_file_system_that_holds_it() {
        let all = ["/lus", "/lus/a/", "/lus/ab"].map(|root| {
            let mut file_system = LustreFileSystem::default();
            file_system.spec.mount_root = root.into();
            Arc::new(file_system)
        });
        let root_of = |path| holding(&all, path).map(|fs| fs.spec.mount_root.as_str()).ok();
        assert_eq!(root_of("/lus/a/x"), Some("/lus/a/"));
        assert_eq!(root_of("/lus/abc"), Some("/lus"));
        assert_eq!(root_of("/lustre"), None);
    }
}
