//! Locks among the processes of one machine. The name of a socket serves as one that needs no file
//! and goes with its process.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

/// Nothing announces that a lock is free.
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// Held until it is dropped.
pub struct Lock {
    _socket: UnixDatagram,
}

impl Lock {
    /// Takes the lock, unless another process keeps it for longer than `timeout`.
    pub fn take(name: &str, timeout: Duration) -> Option<Self> {
        let (address, began) = (address(name).ok()?, Instant::now());
        loop {
            match UnixDatagram::bind_addr(&address) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && began.elapsed() < timeout => {
                    std::thread::sleep(LOOK_EVERY);
                }
                bound => return bound.ok().map(|_socket| Self { _socket }),
            }
        }
    }

    /// Whether the lock is certainly held by nobody.
    pub(crate) fn is_free(name: &str) -> bool {
        let knock = || UnixDatagram::unbound()?.connect_addr(&address(name)?);
        knock().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }
}

fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("warren-{name}"))
}
