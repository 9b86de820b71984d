//! Pinned conda-forge packages: fetched once, verified, and unpacked into a cache.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};
use warren_host::files::{During, if_present};
use warren_kit::pki;

use crate::{Error, Event};

const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(30 * 60);

pub struct Package {
    pub name: &'static str,
    pub file: &'static str,
    pub sha256: &'static str,
    pub size: u64,
    /// What to take from its `bin` folder.
    pub programs: &'static [&'static str],
}

/// The address of the folder that holds the packages.
pub fn channel() -> String {
    match std::env::var("WARREN_CONDA_MIRROR") {
        Ok(mirror) => format!("{}/{}/", mirror.trim_end_matches('/'), Subdir::Linux64),
        Err(_) => {
            let config = ChannelConfig::default_with_root_dir(PathBuf::new());
            Channel::from_name("conda-forge", &config).platform_url(Subdir::Linux64).into()
        }
    }
}

/// The folder in `cache` that holds the package's programs. It appears whole or not at all.
pub fn unpacked(
    package: &Package,
    channel: &str,
    cache: &Path,
    on_event: &mut dyn FnMut(Event),
) -> Result<PathBuf, Error> {
    let folder = cache.join(format!("{}-{}", package.name, &package.sha256[..12]));
    let is_whole = || package.programs.iter().all(|program| folder.join(program).is_file());
    if is_whole() {
        return Ok(folder);
    }
    fs::create_dir_all(cache).during("create", cache)?;
    let turn = File::open(cache).during("open", cache)?;
    turn.lock().during("lock", cache)?;
    if is_whole() {
        return Ok(folder);
    }

    let mut archive = tempfile::tempfile_in(cache).during("write in", cache)?;
    let found = download(package, channel, &mut archive, on_event).map_err(|error| {
        Error::Fetch { package: package.name, reason: warren_kit::describe(&*error) }
    })?;
    if found != package.sha256 {
        return Err(Error::Checksum { package: package.name, found, pinned: package.sha256 });
    }
    let draft = folder.with_added_extension("new");
    for stale in [&draft, &folder] {
        if_present(fs::remove_dir_all(stale)).during("remove", stale)?;
    }
    fs::create_dir(&draft)
        .and_then(|()| unpack(package, archive, &draft))
        .during("unpack into", &draft)?;
    fs::rename(&draft, &folder).during("create", &folder)?;
    Ok(folder)
}

/// Returns the SHA-256 sum of what arrived.
fn download(
    package: &Package,
    channel: &str,
    archive: &mut File,
    on_event: &mut dyn FnMut(Event),
) -> Result<String, Box<dyn std::error::Error>> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(pki::cryptography())
        .build();
    let agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(ANSWER_DEADLINE))
        .timeout_recv_response(Some(ANSWER_DEADLINE))
        .timeout_recv_body(Some(DOWNLOAD_DEADLINE))
        .build()
        .new_agent();
    let mut report = |received| {
        on_event(Event::Downloading { package: package.name, received, size: package.size })
    };
    report(0);
    let response = agent.get(format!("{channel}{}", package.file)).call()?;
    // One byte too many is enough to fail the sum, and a wrong answer cannot fill the disk.
    let mut body = response.into_body().into_reader().take(package.size + 1);
    let (mut hasher, mut buffer, mut received) = (Sha256::new(), vec![0; 1 << 16], 0);
    loop {
        let length = body.read(&mut buffer)?;
        if length == 0 {
            return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect());
        }
        hasher.update(&buffer[..length]);
        archive.write_all(&buffer[..length])?;
        received += length as u64;
        report(received);
    }
}

fn unpack(package: &Package, mut archive: File, into: &Path) -> io::Result<()> {
    archive.rewind()?;
    let Some(stem) = package.file.strip_suffix(".conda") else {
        return extract(package, bzip2::bufread::BzDecoder::new(BufReader::new(archive)), into);
    };
    let mut zip = zip::ZipArchive::new(archive)?;
    extract(package, zstd::Decoder::new(zip.by_name(&format!("pkg-{stem}.tar.zst"))?)?, into)
}

fn extract(package: &Package, tar: impl Read, into: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let is_entry = |name: &&&str| path == Path::new("bin").join(name);
        if let Some(path) = package.programs.iter().find(is_entry).map(|name| into.join(name)) {
            let mut file = File::options().write(true).create_new(true).mode(0o755).open(path)?;
            io::copy(&mut entry, &mut file)?;
            file.sync_all()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::BufRead;
    use std::net::TcpListener;

    use super::*;

    fn archive() -> Vec<u8> {
        let mut tar =
            tar::Builder::new(bzip2::write::BzEncoder::new(Vec::new(), Default::default()));
        for path in ["bin/tool", "bin/other"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(path.len() as u64);
            tar.append_data(&mut header, path, path.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }

    /// A channel on loopback that answers one request, and then is gone.
    fn serve_once(body: Vec<u8>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        });
        address
    }

    #[test]
    fn a_package_is_verified_before_it_is_unpacked_and_is_fetched_once() {
        let good = archive();
        let sum: String = Sha256::digest(&good).iter().map(|byte| format!("{byte:02x}")).collect();
        let size = good.len() as u64;
        let package = Package {
            name: "tool",
            file: "tool.tar.bz2",
            sha256: sum.leak(),
            size,
            programs: &["tool"],
        };
        let cache = tempfile::tempdir().unwrap();
        let fetch = |channel: &str| unpacked(&package, channel, cache.path(), &mut |_| {});

        let padded = [&good[..], b"!"].concat();
        assert!(matches!(fetch(&serve_once(padded)), Err(Error::Checksum { .. })));
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);

        let channel = serve_once(good);
        let folder = fetch(&channel).unwrap();
        assert_eq!(fs::read(folder.join("tool")).unwrap(), b"bin/tool");
        assert!(!folder.join("other").exists());
        assert_eq!(fetch(&channel).unwrap(), folder);
    }
}
