//! The two kinds of Unix socket. One with a path is what upstream's clients know. An abstract one,
//! written `@NAME`, lets several agents share a machine and leaves no file.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use tokio::net::{UnixListener, UnixStream};

use crate::Host;

pub fn listen(host: &Host, socket: &str) -> io::Result<UnixListener> {
    if socket.starts_with('@') {
        return UnixListener::bind(address(socket));
    }
    let (path, nameless) = (Path::new(socket), || io::Error::from(ErrorKind::InvalidFilename));
    let (folder, name) = path.parent().zip(path.file_name()).ok_or_else(nameless)?;
    let path = host.find(folder)?.join(name);
    // The socket of an agent that has ended is replaced, but not that of another daemon.
    let is_socket = path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(&path).is_err() {
        fs::remove_file(&path)?;
    }
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

/// Anybody can take an abstract name, and could then claim to have saved a job's results.
pub async fn connect(socket: &str) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(address(socket)).await?;
    match stream.peer_cred()?.uid() {
        user if user == 0 || user == rustix::process::getuid().as_raw() => Ok(stream),
        user => {
            Err(io::Error::other(format!("it is served by user {user}, and not by root or you")))
        }
    }
}

fn address(socket: &str) -> String {
    socket.strip_prefix('@').map_or(socket.into(), |name| format!("\0{name}"))
}
