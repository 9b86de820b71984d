//! Having this machine's kernel answer a program as RHEL 8's would at worst.
#![allow(unsafe_code, reason = "neither seccomp nor personality has a safe wrapper in use here")]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc::{self, c_ulong, sock_filter, sock_fprog};

/// Every call that came after Linux 4.18 has this number or a higher one, on x86-64 and arm64.
const FIRST_NEW_CALL: u32 = libc::SYS_pidfd_send_signal as u32;
/// The personality with which `uname` reports Linux 2.6.
const UNAME26: c_ulong = 0x0002_0000;

/// Has `command` and its descendants get ENOSYS for every newer call, and read an old version.
/// `syncfs` fails too, since such a kernel's would hide write errors.
pub fn as_old_kernel(command: &mut Command) -> &mut Command {
    let step = |code: u32, k, jt| sock_filter { code: code as u16, k, jt, jf: 0 };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE, FIRST_NEW_CALL, 2),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_syncfs as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
    ];
    let disguise = move || {
        let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the filter and its steps outlive the call, which only reads them.
        let has_failed = unsafe {
            libc::personality(UNAME26) < 0
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) < 0
        };
        if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(disguise) }
}
