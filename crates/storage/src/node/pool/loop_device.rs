//! Loop devices. One is always found from its file, since numbers change with every boot.
#![allow(unsafe_code, reason = "the kernel offers loop devices only through ioctl")]

use std::ffi::{OsStr, c_void};
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use linux_raw_sys::loop_device::{
    LO_FLAGS_DIRECT_IO, LOOP_CLR_FD, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, LOOP_GET_STATUS64,
    loop_config, loop_info64,
};
use rustix::io::Errno;
use rustix::ioctl::{Getter, Ioctl, IoctlOutput, NoArg, Opcode, Setter, ioctl};

use warren_kit::files::if_present;

pub const CONTROL: &str = "/dev/loop-control";
const MOST_ATTEMPTS: u32 = 100;

/// The device that `file` is attached to.
pub fn find(file: &Path) -> io::Result<Option<PathBuf>> {
    let Some(wanted) = if_present(fs::metadata(file))? else { return Ok(None) };
    for entry in fs::read_dir("/sys/block")? {
        let entry = entry?;
        // Going by name first keeps us from opening anybody else's device. It is not proof, as
        // the path is the one seen from whichever mount namespace did the attaching.
        let backing = fs::read(entry.path().join("loop/backing_file")).unwrap_or_default();
        if Path::new(OsStr::from_bytes(backing.trim_ascii_end())).file_name() != file.file_name() {
            continue;
        }
        let device = Path::new("/dev").join(entry.file_name());
        match File::open(&device).and_then(|device| status(&device)) {
            Ok(info) if (info.lo_device, info.lo_inode) == (wanted.dev(), wanted.ino()) => {
                return Ok(Some(device));
            }
            Err(error) if Errno::from_io_error(&error) != Some(Errno::NXIO) => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

/// The device that `file` is attached to, which is a free one if it had none.
pub fn attach(file: &Path) -> io::Result<PathBuf> {
    // Two agents on one machine must not each attach it. The device keeps the descriptor that it
    // is given, so the lock is taken on another.
    let turn = File::open(file)?;
    turn.lock()?;
    if let Some(device) = find(file)? {
        return Ok(device);
    }
    let (control, backing) = (File::open(CONTROL)?, open_to_write(file)?);
    for _ in 0..MOST_ATTEMPTS {
        // SAFETY: `control` is the loop control device, for which this request takes no argument.
        let device = PathBuf::from(format!("/dev/loop{}", unsafe { ioctl(&control, GetFree) }?));
        match configure(&open_to_write(&device)?, &backing) {
            // Somebody else was given the same one, and was quicker.
            Err(Errno::BUSY) => continue,
            other => other?,
        }
        // A discard, from mkfs or from a weekly fstrim, would punch the reservation out of the file.
        limit_discards(&device, b"0");
        return Ok(device);
    }
    Err(Errno::BUSY.into())
}

pub fn detach(file: &Path) -> io::Result<()> {
    let Some(device) = find(file)? else { return Ok(()) };
    // The limit outlasts the attachment, and the device's next user should not inherit it.
    if let Ok(unlimited) = fs::read(queue(&device).join("discard_max_hw_bytes")) {
        limit_discards(&device, &unlimited);
    }
    // SAFETY: this is a loop device, for which this request takes no argument.
    unsafe { ioctl(File::open(&device)?, NoArg::<{ LOOP_CLR_FD as Opcode }>::new()) }?;

    // It really goes when the last opener closes it, and udev opens devices to probe them. The
    // kernel offers nothing to wait on.
    for _ in 0..MOST_ATTEMPTS {
        if find(file)?.is_none() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(Errno::BUSY.into())
}

fn configure(device: &File, backing: &File) -> rustix::io::Result<()> {
    // SAFETY: the struct holds only integers, and zero is the default of each.
    let mut config: loop_config = unsafe { std::mem::zeroed() };
    config.fd = backing.as_raw_fd().cast_unsigned();
    // Fixed, so that a file system made in one attachment fits every later one.
    config.block_size = 512;
    // Otherwise the job's data is cached twice. The kernel ignores this where it cannot be had.
    config.info.lo_flags = LO_FLAGS_DIRECT_IO as u32;
    // SAFETY: this is a loop device, and this request reads one `loop_config`.
    unsafe { ioctl(device, Setter::<{ LOOP_CONFIGURE as Opcode }, _>::new(config)) }
}

fn status(device: &File) -> io::Result<loop_info64> {
    // SAFETY: this is a loop device, and this request fills in one `loop_info64`.
    Ok(unsafe { ioctl(device, Getter::<{ LOOP_GET_STATUS64 as Opcode }, loop_info64>::new()) }?)
}

/// Best effort, as `/sys` may be read-only. The pool also reserves the space again after mkfs.
fn limit_discards(device: &Path, bytes: &[u8]) {
    if let Err(error) = fs::write(queue(device).join("discard_max_bytes"), bytes) {
        tracing::warn!("cannot set the discard limit of {}: {error}", device.display());
    }
}

fn queue(device: &Path) -> PathBuf {
    Path::new("/sys/block").join(device.file_name().unwrap_or_default()).join("queue")
}

fn open_to_write(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(path)
}

/// Asks for the number of a free device, which comes as the call's result.
struct GetFree;

// SAFETY: the request reads and writes no memory of ours.
unsafe impl Ioctl for GetFree {
    type Output = IoctlOutput;
    const IS_MUTATING: bool = false;

    fn opcode(&self) -> Opcode {
        LOOP_CTL_GET_FREE as Opcode
    }

    fn as_ptr(&mut self) -> *mut c_void {
        std::ptr::null_mut()
    }

    unsafe fn output_from_ptr(
        number: IoctlOutput,
        _: *mut c_void,
    ) -> rustix::io::Result<IoctlOutput> {
        Ok(number)
    }
}
