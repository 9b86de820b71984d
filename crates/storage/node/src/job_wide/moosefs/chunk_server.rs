//! A chunk server, which holds files' contents in chunks of up to 64 MiB.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use warren_host::command::{self, run_program};
use warren_host::durable;
use warren_host::files::During;
use warren_plan::space::footprint::CHUNK_RESERVE;
use warren_pool::fabrics::Secret;

use super::network::Network;
use super::volume::ServerVolume;
use crate::Error;

const CHUNKS: &str = "chunks";
/// Several times as long as MooseFS keeps a chunk open after a write.
const LONGEST_WRITE: Duration = Duration::from_secs(60);
const CHUNKS_FOR_EACH_REPAIR: usize = 16;
const REPAIR: &str = "repair.json";
const REPAIR_VERSION: u32 = 1;

/// A repair that has begun. Mending a chunk changes its time, so one that resumes cannot go by those.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Repair {
    last_write: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Secrets {
    servers: Secret,
}

/// The server would make these folders itself, but with a sync for each.
pub fn prepare(volume: &ServerVolume) -> Result<(), Error> {
    let mut folders = (0..=u8::MAX).map(|number| volume.path(&format!("{CHUNKS}/{number:02X}")));
    Ok(folders.try_for_each(|folder| fs::create_dir_all(&folder).during("create", &folder))?)
}

/// Returns whether it is running, which it cannot before it has its secret.
pub fn serve(volume: &ServerVolume, network: &Network, address: Ipv4Addr) -> Result<bool, Error> {
    if volume.is_running()? {
        return Ok(true);
    }
    let opened = volume.request.fabrics.keys.open(&volume.spec.sealed_secret);
    let Secrets { servers: secret } =
        match (volume.secrets()?, opened.map(|servers| Secrets { servers })) {
            (Some(saved), _) => saved,
            (None, Some(opened)) => volume.save_secrets(&opened).map(|()| opened)?,
            (None, None) => return Ok(false),
        };
    let portless = || Error::Unservable("a chunk server needs a port".into());
    let port = volume.spec.ports.get(volume.request.index).ok_or_else(portless)?;
    repair(&volume.server.path)?;
    volume.write("drives.cfg", &format!("{CHUNKS}\n"))?;
    let Network { master, server_port, .. } = network;
    let settings = [
        &format!("HDD_CONF_FILENAME = drives.cfg\nHDD_LEAVE_SPACE_DEFAULT = {CHUNK_RESERVE}"),
        &format!("MASTER_HOST = {master}\nMASTER_PORT = {server_port}\nBIND_HOST = {address}"),
        &format!("CSSERV_LISTEN_HOST = {address}\nCSSERV_LISTEN_PORT = {port}"),
        &format!("AUTH_CODE = {}", secret.password()),
        "MASTER_RECONNECTION_DELAY = 1\nHDD_TEST_SPEED = 0",
    ];
    volume.launch(network, &settings.join("\n"), &[]).map(|()| true)
}

/// Works out the checksums of the chunks that were being written when the server ended. It stores
/// those only at the end of a write, and would give up all of a chunk that has a wrong one.
fn repair(top: &Path) -> Result<(), Error> {
    let (chunks, note) = (top.join(CHUNKS), top.join(REPAIR));
    let all = list(&chunks).during("list", &chunks)?;
    let Some(last) = all.iter().map(|(written, _)| *written).max() else { return Ok(()) };
    let begun = durable::load(&note, REPAIR_VERSION).during("read", &note)?;
    let repair = begun.unwrap_or(Repair { last_write: last });
    durable::save(&note, REPAIR_VERSION, &repair).during("write", &note)?;
    let recent = all.iter().filter(|(written, _)| *written + LONGEST_WRITE >= repair.last_write);
    for some in Vec::from_iter(recent.map(|(_, path)| &**path)).chunks(CHUNKS_FOR_EACH_REPAIR) {
        match run_program("mfschunktool", &[&["-r".as_ref()], some].concat()) {
            // It also fails when it has mended something.
            Err(error @ command::Error::Failed { status, .. }) if status.code().is_some() => {
                tracing::warn!("{error}");
            }
            other => drop(other?),
        }
    }
    Ok(fs::remove_file(&note).during("remove", &note)?)
}

/// Each chunk, with the time of its last write.
fn list(chunks: &Path) -> io::Result<Vec<(SystemTime, PathBuf)>> {
    let mut all = Vec::new();
    for folder in fs::read_dir(chunks)? {
        let folder = folder?;
        if folder.file_type()?.is_dir() {
            for chunk in fs::read_dir(folder.path())? {
                all.push(chunk.and_then(|it| Ok((it.metadata()?.modified()?, it.path())))?);
            }
        }
    }
    Ok(all)
}
