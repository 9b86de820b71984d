//! The master, which has the file system's names and makes its secrets.

use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};
use warren_api::nnf::{MasterSpec, SealedSecret, SharedServerStatus};
use warren_host::command::timeout;
use warren_host::files::{During, if_present};
use warren_host::process::Signal;
use warren_plan::moosefs::by_key;
use warren_pool::Error as PoolError;
use warren_pool::fabrics::Secret;
use warren_pool::firewall::PRIVATE_LOOPBACK;

use super::client;
use super::network::Network;
use super::volume::ServerVolume;
use crate::Error;
use crate::volume::make_private_to;

/// The master writes this when it stops, and renames it when it starts.
const METADATA: &str = "metadata.mfs";
/// Space that is held back, so that a master whose log has filled the volume can still save.
const BALLAST: &str = "ballast";
/// The volume has four quarters: the metadata, its new copy during a save, the log and the ballast.
const METADATA_FOR_EACH_FILE: u64 = 1024;
/// MooseFS counts its space once a second, and announces nothing.
const LOOK_AT_SPACE_EVERY: Duration = Duration::from_millis(20);

/// Takes the number of copies, and the quotas of bytes and of files.
/// MooseFS 3 and 4 have only these spellings in common.
const CONFIGURE: &str = r#"mfssettrashtime 0 .
mfsscadmin list | grep -qx warren || mfsscadmin create -K "$1" warren
mfssetsclass warren .
mfssetquota -L "$2" -I "$3" ."#;

#[derive(Serialize, Deserialize)]
struct Secrets {
    servers: Secret,
    clients: Secret,
}

pub fn prepare(volume: &ServerVolume) -> Result<(), Error> {
    volume.write(METADATA, "MFSM NEW")?;
    volume.save_secrets(&Secrets { servers: Secret::new()?, clients: Secret::new()? })
}

/// Returns whether the file system has been given to its user.
pub fn serve(
    volume: &ServerVolume,
    network: &Network,
    spec: &MasterSpec,
    status: &mut SharedServerStatus,
) -> Result<bool, Error> {
    let lost = || PoolError::Lost(format!("the secrets of {}", network.name()));
    let secrets: Secrets = volume.secrets()?.ok_or_else(lost)?;
    trim_log(volume)?;
    if !volume.is_running()? {
        network.make_namespace(&volume.server.namespace())?;
        start(volume, network, &secrets)?;
    }
    status.server_secrets = seal(&secrets.servers, &spec.server_keys, &status.server_secrets);
    status.client_secrets = seal(&secrets.clients, &spec.client_keys, &status.client_secrets);
    if spec.is_complete && !status.serving {
        hand_over(volume, network, spec, &secrets.clients)?;
    }
    Ok(spec.is_complete)
}

fn start(volume: &ServerVolume, network: &Network, secrets: &Secrets) -> Result<(), Error> {
    let export = format!("* / rw,admin,maproot=0:0,password={}\n", secrets.clients.password());
    volume.write("exports.cfg", &export)?;
    let Network { master, client_port, server_port, .. } = network;
    let settings = [
        "EXPORTS_FILENAME = exports.cfg\nTOPOLOGY_FILENAME = /dev/null",
        &format!("MATOCL_LISTEN_HOST = {master}\nMATOCL_LISTEN_PORT = {client_port}"),
        &format!("MATOCS_LISTEN_HOST = {master}\nMATOCS_LISTEN_PORT = {server_port}"),
        // This port gives all metadata to anyone who asks, and cannot be turned off.
        &format!("MATOML_LISTEN_HOST = {PRIVATE_LOOPBACK}\nMATOML_LISTEN_PORT = 0"),
        &format!("AUTH_CODE = {}", secrets.servers.password()),
        // With 2, each change is synced before it is answered.
        if volume.spec.volatile { "CHANGELOG_SAVE_MODE = 1" } else { "CHANGELOG_SAVE_MODE = 2" },
        // These are for standby masters and for looking back, which a job has no use for.
        "CHANGELOG_PRESERVE_SECONDS = 0\nBACK_LOGS = 4\nBACK_META_KEEP_PREVIOUS = 0",
        // A job can make it grow, and it can be started again.
        "DISABLE_OOM_KILLER = 0\nMISSING_LOG_CAPACITY = 1000",
        // The space of deleted files comes back as soon as MooseFS allows.
        "CHUNKS_LOOP_MIN_TIME = 60\nREPLICATIONS_DELAY_INIT = 5",
        "CHUNKS_SOFT_DEL_LIMIT = 1000\nCHUNKS_HARD_DEL_LIMIT = 5000",
        "ACCEPTABLE_PERCENTAGE_DIFFERENCE = 10",
    ];
    // With -a, it replays its log after a crash.
    volume.launch(network, &settings.join("\n"), &["-a"])
}

/// Stops a master whose log has grown large, and removes the log. It would itself do that only by
/// the hour, and goes on without a log once its volume is full. Its clients wait for the restart.
fn trim_log(volume: &ServerVolume) -> Result<(), Error> {
    let top = &volume.server.path;
    let logs = || {
        let is_log =
            |file: &DirEntry| file.file_name().as_encoded_bytes().starts_with(b"changelog.");
        fs::read_dir(top).map(|files| files.flatten().filter(is_log)).during("list", top)
    };
    let bytes: u64 = logs()?.filter_map(|log| Some(log.metadata().ok()?.len())).sum();
    let (quarter, ballast) = (volume.request.spec().capacity / 4, volume.path(BALLAST));
    if bytes < quarter {
        return Ok(hold_back(&ballast, quarter, top).during("create", &ballast)?);
    }
    if_present(fs::remove_file(&ballast)).during("remove", &ballast)?;
    volume.server.end_process(Signal::TERM)?;
    if volume.path(METADATA).exists() {
        let top_folder = fs::File::open(top).during("open", top)?;
        rustix::fs::syncfs(top_folder).during("sync", top)?;
        logs()?.try_for_each(|log| fs::remove_file(log.path()).during("remove", &log.path()))?;
    }
    Ok(())
}

/// An attempt that ran out of space would keep what it had got, and leave the log none.
fn hold_back(ballast: &Path, bytes: u64, top: &Path) -> io::Result<()> {
    let space = rustix::fs::statvfs(top)?;
    if space.f_bavail * space.f_frsize > 2 * bytes {
        let file = fs::File::options().create(true).append(true).open(ballast)?;
        fallocate(file, FallocateFlags::empty(), 0, bytes)?;
    }
    Ok(())
}

/// Sealing gives other bytes each time, so what was sealed `earlier` stands. A key that is nonsense
/// gets nothing.
fn seal(secret: &Secret, keys: &[String], earlier: &[SealedSecret]) -> Vec<SealedSecret> {
    let mut earlier = by_key(earlier);
    let each = keys.iter().filter_map(|key| {
        let sealed = earlier.remove(key).or_else(|| secret.seal_to(key).ok())?;
        Some(SealedSecret::default().with_public_key(key).with_sealed(sealed))
    });
    each.collect()
}

/// Gives the file system its owner and its limits, and returns once it could hold its quota.
fn hand_over(
    volume: &ServerVolume,
    network: &Network,
    spec: &MasterSpec,
    secret: &Secret,
) -> Result<(), Error> {
    let (path, owner) = (&volume.pool.work_path(&volume.request.id()), volume.request.spec());
    network
        .source()
        .mount_with(path, || client::mount(network, path, secret, client::Use::Copying))?;
    let configure = || {
        make_private_to(path, owner.user_id, owner.group_id)?;
        let (copies, quota) = (spec.copies.to_string(), spec.quota.to_string());
        let files = (owner.capacity / METADATA_FOR_EACH_FILE).to_string();
        network.launch(path, None, &["sh", "-ec", CONFIGURE, "sh", &copies, &quota, &files])?;
        let began = Instant::now();
        loop {
            let space = rustix::fs::statvfs(path).during("measure", path)?;
            if space.f_bavail > 0 && (space.f_bavail + 1) * space.f_frsize > spec.quota {
                return Ok(());
            } else if began.elapsed() > timeout() {
                let Network { master, server_port, .. } = network;
                return Err(Error::from(PoolError::Device(format!(
                    "not all chunk servers have reached the master at {master}:{server_port}; is a firewall in the way?"
                ))));
            }
            std::thread::sleep(LOOK_AT_SPACE_EVERY);
        }
    };
    let outcome = configure();
    outcome.and(network.source().unmount(path).map_err(Error::from))
}
