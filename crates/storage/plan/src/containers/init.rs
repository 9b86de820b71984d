//! The init containers that warren adds. They run as the job's user, and use only `sh` and `ls`.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, EmptyDirVolumeSource, PodSpec, SecurityContext, Volume, VolumeMount,
};
use warren_api::dws::WorkflowSpec;
use warren_meta::text::unexpanded;

use super::names::Taken;
use super::volumes::Layout;

/// How the path check exits when trying again would not help.
pub const UNREACHABLE: i32 = 66;
const PASSWD: &str = "/etc/passwd";
pub const MOUNT_TABLE: &str = "/proc/self/mountinfo";
const WORK_FOLDER: &str = "/.warren";

/// Takes a name, a user, a group, the file to read and the file to write. With `*` for a password
/// sshd looks for no shadow entry.
const ADD_ACCOUNT: &str = r#"set -e
{
  if [ -r "$4" ]; then
    while IFS=: read -r name password id rest || [ -n "$name" ]; do
      if [ -n "$id" ] && [ "$name" != "$1" ] && [ "$id" != "$2" ]; then
        printf '%s:%s:%s:%s\n' "$name" "$password" "$id" "$rest"
      fi
    done < "$4"
  fi
  printf '%s:*:%s:%s::/home/%s:/bin/sh\n' "$1" "$2" "$3" "$1"
} > "$5""#;

/// Takes the status to fail with, the table of mounts, the roots of [`Layout::wholes`], `--`, and
/// then [`Layout::parts`].
///
/// The table says which folder of its file system a mount shows. For a share that is the top, or a
/// folder on a server. For a bare mount point it is the end of the root's own path, on the node's disk.
const CHECK_PATHS: &str = r#"status=$1 table=$2
shift 2
refuse() {
  printf '%s\n' "$1" >&2
  exit "$status"
}
while [ "$1" != -- ]; do
  if names=$(ls -A "$1") && [ -z "$names" ]; then
    while read -r _ _ _ folder point rest; do
      [ "$point" = "$1" ] && [ "$folder" != / ] || continue
      case $rest in
        *" - btrfs "*) case $folder in *"$1") ;; *) continue ;; esac ;;
        *" - ext"[234]" "* | *" - xfs "* | *" - zfs "* | *" - overlay "* | *" - tmpfs "*)
          case $1 in *"$folder") ;; *) continue ;; esac ;;
        *) continue ;;
      esac
      refuse "the global file system is not mounted at $1 on this node, which has only an empty folder there"
    done < "$table"
  fi
  shift
done
shift
while [ $# -gt 0 ]; do
  [ -e "$3" ] || refuse "$3 does not exist, or is closed to this user"
  [ ! -L "$2" ] || refuse "$2 is a link; name the path that it leads to"
  ls -dn "$1/" | {
    read -r mode _ owner _
    case $mode:$owner in d????-??-?*:0) ;; *) false ;; esac
  } || refuse "others than root can change $1, so no part of it can be mounted alone; name $1 itself"
  shift 3
done"#;

/// Gives each container its image's `/etc/passwd` with `account` in it, unless it brings its own.
pub fn add_account(
    pod: &mut PodSpec,
    account: &str,
    job: &WorkflowSpec,
    (containers, volumes): (&mut Taken, &mut Taken),
) -> Vec<Container> {
    let volume = volumes.claim("passwd");
    let mount = |path: &str| VolumeMount {
        name: volume.clone(),
        mount_path: path.into(),
        ..VolumeMount::default()
    };
    let mut writers = Vec::<Container>::new();
    for container in &mut pod.containers {
        if container.volume_mounts.iter().flatten().any(|mount| mount.mount_path == PASSWD) {
            continue;
        }
        let written = writers.iter().find(|writer| writer.image == container.image);
        let file = written.map(|writer| writer.name.clone()).unwrap_or_else(|| {
            let name = containers.claim("mpi-init-passwd");
            let (user, group) = (job.user_id.to_string(), job.group_id.to_string());
            let arguments = [account, &user, &group, PASSWD, &format!("{WORK_FOLDER}/{name}")];
            let mut writer = script(&name, container, ADD_ACCOUNT, &arguments, job);
            writer.volume_mounts = Some(vec![mount(WORK_FOLDER)]);
            writers.push(writer);
            name
        });
        // The file is the user's, who could otherwise become root to a worker's sshd.
        let passwd = VolumeMount { sub_path: Some(file), read_only: Some(true), ..mount(PASSWD) };
        container.volume_mounts.get_or_insert_default().push(passwd);
    }
    let empty_dir = Some(EmptyDirVolumeSource::default());
    pod.volumes.get_or_insert_default().push(Volume {
        name: volume,
        empty_dir,
        ..Volume::default()
    });
    writers
}

/// The kubelet finds a `subPath` as root, and makes it if it is missing. So before any container
/// has one, it has to exist, and nobody may be able to replace it. Nor may results go into the mount
/// point of a file system that is not there.
pub fn check_paths(
    pod: &PodSpec,
    layout: &Layout,
    job: &WorkflowSpec,
    containers: &mut Taken,
) -> Option<Container> {
    let like = pod.containers.first().filter(|_| !layout.wholes.is_empty())?;
    let status = UNREACHABLE.to_string();
    let parts = layout.parts.iter().flatten().map(String::as_str);
    let roots = layout.wholes.iter().map(|whole| &*whole.mount_path);
    let arguments: Vec<_> =
        [&*status, MOUNT_TABLE].into_iter().chain(roots).chain(["--"]).chain(parts).collect();
    let check = script(&containers.claim("check-paths"), like, CHECK_PATHS, &arguments, job);
    Some(Container { volume_mounts: Some(layout.wholes.clone()), ..check })
}

/// It asks for the resources of `like`, which satisfies a quota and adds nothing to the pod's.
fn script(
    name: &str,
    like: &Container,
    text: &str,
    arguments: &[&str],
    job: &WorkflowSpec,
) -> Container {
    let words = ["sh", "-c", text, name].into_iter().chain(arguments.iter().copied());
    let capabilities = Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None });
    let mut container = Container {
        name: name.into(),
        image: like.image.clone(),
        image_pull_policy: like.image_pull_policy.clone(),
        resources: like.resources.clone(),
        command: Some(words.map(unexpanded).collect()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(SecurityContext { capabilities, ..SecurityContext::default() }),
        ..Container::default()
    };
    run_as_user(&mut container, job);
    container
}

pub fn run_as_user(container: &mut Container, job: &WorkflowSpec) {
    let context = container.security_context.get_or_insert_default();
    (context.run_as_user, context.run_as_group) =
        (Some(job.user_id.into()), Some(job.group_id.into()));
    (context.run_as_non_root, context.allow_privilege_escalation) = (Some(true), Some(false));
}
