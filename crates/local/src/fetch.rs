//! Pinned packages: fetched once, verified, and unpacked into a cache.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bzip2::read::BzDecoder;
use flate2::read::GzDecoder;
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};
use ureq::tls::{RootCerts, TlsConfig};
use warren_host::files::{During, if_present};
use warren_kit::pki;

use crate::{Error, Event};

const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(30 * 60);
/// So that a wrong answer cannot fill the disk.
const LARGEST: u64 = 1 << 30;

pub struct Package {
    pub name: &'static str,
    pub origin: Origin,
    pub sum: Sum,
    /// What to take from it.
    pub programs: &'static [&'static str],
}

pub enum Origin {
    /// A file of conda-forge's for x86-64.
    Conda(&'static str),
    /// A `.tar.gz` from the programs' own makers, which has them in `folder`.
    Release { address: &'static str, folder: &'static str },
}

/// In hexadecimal, and of whichever kind is published.
pub enum Sum {
    Sha256(&'static str),
    Sha512(&'static str),
}

impl Origin {
    fn address(&self) -> String {
        match self {
            Self::Conda(file) => channel() + file,
            Self::Release { address, .. } => (*address).into(),
        }
    }
}

/// The address of the folder that holds conda-forge's packages.
fn channel() -> String {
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
    cache: &Path,
    on_event: &mut dyn FnMut(Event),
) -> Result<PathBuf, Error> {
    let (Sum::Sha256(pinned) | Sum::Sha512(pinned)) = package.sum;
    let folder = cache.join(format!("{}-{}", package.name, &pinned[..12]));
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
    let found = download(package, &mut archive, on_event).map_err(|error| Error::Fetch {
        address: package.origin.address(),
        reason: warren_kit::describe(&*error),
    })?;
    if found != pinned {
        return Err(Error::Checksum { package: package.name, found, pinned });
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

/// Returns the sum of what arrived.
fn download(
    package: &Package,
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
    on_event(Event::Fetching(package.name));
    let body = agent.get(package.origin.address()).call()?.into_body();
    let size = body.content_length();
    let mut body = body.into_reader().take(LARGEST);
    let mut hasher: Box<dyn DynDigest> = match package.sum {
        Sum::Sha256(_) => Box::new(Sha256::default()),
        Sum::Sha512(_) => Box::new(Sha512::default()),
    };
    let (mut buffer, mut received) = (vec![0; 1 << 16], 0);
    loop {
        let length = body.read(&mut buffer)?;
        if length == 0 {
            return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect());
        }
        hasher.update(&buffer[..length]);
        archive.write_all(&buffer[..length])?;
        received += length as u64;
        size.into_iter().for_each(|size| on_event(Event::Received { received, size }));
    }
}

fn unpack(package: &Package, mut archive: File, into: &Path) -> io::Result<()> {
    archive.rewind()?;
    let extract = |tar: &mut dyn Read, folder| extract(tar, folder, package.programs, into);
    match package.origin {
        Origin::Release { folder, .. } => extract(&mut GzDecoder::new(archive), folder),
        Origin::Conda(file) => match file.strip_suffix(".conda") {
            Some(stem) => {
                let mut zip = zip::ZipArchive::new(archive)?;
                let inner = zip.by_name(&format!("pkg-{stem}.tar.zst"))?;
                extract(&mut zstd::Decoder::new(inner)?, "bin")
            }
            None => extract(&mut BzDecoder::new(archive), "bin"),
        },
    }
}

fn extract(tar: &mut dyn Read, folder: &str, programs: &[&str], into: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let is_entry = |name: &&&str| path == Path::new(folder).join(name);
        if let Some(path) = programs.iter().find(is_entry).map(|name| into.join(name)) {
            let mut file = File::options().write(true).create_new(true).mode(0o755).open(path)?;
            io::copy(&mut entry, &mut file)?;
            file.sync_all()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use sha2::Digest;

    use super::*;

    fn archive() -> Vec<u8> {
        let mut tar =
            tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for path in ["tool", "v1/bin/tool", "v1/bin/other"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(path.len() as u64);
            tar.append_data(&mut header, path, path.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }

    /// A server on loopback that answers one request, and then is gone.
    fn serve_once(body: Vec<u8>) -> &'static str {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        });
        address.leak()
    }

    #[test]
    fn a_package_is_verified_before_it_is_unpacked_and_is_fetched_once() {
        let good = archive();
        let sum: String = Sha512::digest(&good).iter().map(|byte| format!("{byte:02x}")).collect();
        let (sum, cache) = (&*sum.leak(), tempfile::tempdir().unwrap());
        let fetch = |address| {
            let (origin, sum) = (Origin::Release { address, folder: "v1/bin" }, Sum::Sha512(sum));
            let package = Package { name: "tool", origin, sum, programs: &["tool"] };
            unpacked(&package, cache.path(), &mut |_| {})
        };

        let padded = [&good[..], b"!"].concat();
        assert!(matches!(fetch(serve_once(padded)), Err(Error::Checksum { .. })));
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);

        let address = serve_once(good);
        let folder = fetch(address).unwrap();
        assert_eq!(fs::read(folder.join("tool")).unwrap(), b"v1/bin/tool");
        assert!(!folder.join("other").exists());
        assert_eq!(fetch(address).unwrap(), folder);
    }
}
