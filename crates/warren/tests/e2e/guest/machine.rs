//! A Linux machine with NVMe drives, emulated by QEMU. It can reach one port of this machine's
//! loopback and nothing else.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::{Ran, WARREN};

/// The address in the guest's own network that leads to that port.
pub const RELAY: &str = "10.0.2.100:6443";
/// Drives with namespace management, and with three more controllers each, for other hosts.
pub const MANAGED_DRIVES: [&str; 2] = ["flash-a", "flash-b"];
/// The sizes, in MiB, of the namespaces that `scripts/guest-nvme` hands out on each.
pub const SPARES: [u64; 8] = [16, 16, 64, 64, 256, 256, 512, 512];
/// Drives of one fixed namespace, with their sizes in MiB.
pub const PLAIN_DRIVES: [(&str, u64); 3] = [("disk-a", 1024), ("disk-b", 1024), ("disk-c", 256)];

/// Never reached unless something is wrong.
pub const DEADLINE: Duration = Duration::from_secs(300);
/// All but the first two save time. With addresses that stay put, QEMU translates a program once
/// and not at each start.
const KERNEL_OPTIONS: &str =
    "console=ttyS0 quiet norandmaps mitigations=off init_on_alloc=0 apparmor=0 cryptomgr.notests";
/// Ends QEMU when its input closes, so also if the tests are killed.
const KEEPER: &str = r#""$@" </dev/null & read -r _; kill -9 $!; wait"#;

pub struct Machine {
    folder: PathBuf,
    port: Mutex<BufReader<UnixStream>>,
    /// Held from a script until its answer.
    turn: Mutex<()>,
    keeper: Child,
}

impl Machine {
    /// `image` comes from `scripts/guest-image`. The drives and the shares are made in `folder`.
    pub fn boot(image: &Path, folder: &Path, host_port: u16) -> Self {
        let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts");
        let programs = folder.join("programs");
        fs::create_dir_all(&programs).unwrap();
        fs::copy(WARREN, programs.join("warren")).unwrap();
        fs::copy(scripts.join("guest-init"), programs.join("guest-init")).unwrap();
        fs::copy(scripts.join("guest-nvme"), programs.join("nvme")).unwrap();

        let (root, image) = (image.join("root"), image.display());
        let root = root.display();
        let mut options = vec![
            // One processor is quickest. With no room for a second, QEMU 7 drops the guest's
            // memory barriers, and a drive can then miss a command and hang.
            ("-accel", "tcg,thread=multi".into()),
            ("-smp", "1,maxcpus=2".into()),
            ("-machine", "q35".into()),
            ("-m", "1024".into()),
            ("-display", "none".into()),
            ("-serial", "file:console".into()),
            ("-L", format!("{root}/usr/share/qemu")),
            ("-L", format!("{root}/usr/share/seabios")),
            ("-kernel", format!("{image}/kernel")),
            ("-initrd", format!("{image}/initrd")),
            ("-append", KERNEL_OPTIONS.into()),
            ("-virtfs", share(&root.to_string(), "root") + ",readonly=on"),
            ("-virtfs", share("programs", "programs") + ",readonly=on"),
            ("-virtfs", share("state", "state")),
            (
                "-netdev",
                format!(
                    "user,id=net,restrict=on,ipv6=off,\
                     guestfwd=tcp:{RELAY}-cmd:{root}/bin/busybox nc 127.0.0.1 {host_port}"
                ),
            ),
            ("-device", "virtio-net-pci,netdev=net,romfile=".into()),
            ("-device", "virtio-serial".into()),
            ("-chardev", "socket,id=port,path=port".into()),
            ("-device", "virtserialport,chardev=port".into()),
        ];
        options.extend(drives(folder));

        let listener = UnixListener::bind(folder.join("port")).unwrap();
        let keeper = Command::new("sh")
            // The emulator is one thread, and must not be starved by the other tests' many.
            .args(["-c", KEEPER, "keeper", "nice", "-n", "-10", "env"])
            .arg(format!("QEMU_MODULE_DIR={root}/usr/lib/x86_64-linux-gnu/qemu"))
            // Its C library need not fit this machine's loader.
            .arg(format!("{root}/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"))
            .args(["--library-path", &format!("{root}/usr/lib/x86_64-linux-gnu")])
            .args([&format!("{root}/usr/bin/qemu-system-x86_64"), "-nodefaults"])
            .args(options.iter().flat_map(|(name, value)| [*name, value]))
            .current_dir(folder)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        // The timeout holds for `accept` too, but only a stream has a method to set it.
        let socket = UnixStream::from(OwnedFd::from(listener.try_clone().unwrap()));
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let (port, _) = listener.accept().expect("QEMU did not start");
        port.set_read_timeout(Some(DEADLINE)).unwrap();
        let machine = Self {
            folder: folder.into(),
            port: BufReader::new(port).into(),
            turn: Mutex::new(()),
            keeper,
        };
        machine.find_drives("");
        machine
    }

    /// Resets the machine, with nothing synced or unmounted. Its drives come up in reverse order.
    pub fn reset(&self) {
        self.send("echo b >/proc/sysrq-trigger");
        self.find_drives("-r");
    }

    /// The kernel numbers drives in the order in which their driver is given them.
    fn find_drives(&self, order: &str) {
        assert_eq!(self.receive(), "booted");
        self.sh(&format!(
            "cd /sys/bus/pci; echo 0 >drivers_autoprobe; modprobe nvme
             for address in $(grep -l 0x010802 devices/*/class | cut -d/ -f2 | sort {order}); do
                 echo $address >drivers/nvme/bind
             done
             until [ $(cat /sys/class/nvme/*/state | grep -c live) = {all} ] &&
                   [ $(cat /sys/block/nvme*/device/serial | grep -c disk-) = {plain} ]
             do sleep 0.1; done",
            all = MANAGED_DRIVES.len() + PLAIN_DRIVES.len(),
            plain = PLAIN_DRIVES.len(),
        ));
    }

    /// A file that the guest has as `/state/<name>`.
    pub fn state(&self, name: &str) -> PathBuf {
        self.folder.join("state").join(name)
    }

    /// Runs `script` as root, in a bash that stops at the first failure.
    pub fn try_sh(&self, script: &str) -> Ran {
        let _turn = self.turn.lock();
        self.send(script);
        Ran { status: self.receive().parse().ok(), stdout: self.receive(), stderr: self.receive() }
    }

    /// The output of a script that has to succeed, less its last line ends.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let Ran { status, stdout, stderr } = self.try_sh(script);
        assert_eq!(status, Some(0), "{script}\n{stdout}\n{stderr}");
        stdout
    }

    fn send(&self, script: &str) {
        self.port.lock().get_mut().write_all(format!("{script}\0").as_bytes()).unwrap();
    }

    fn receive(&self) -> String {
        let mut bytes = Vec::new();
        self.port.lock().read_until(0, &mut bytes).expect("the guest does not answer");
        assert_eq!(bytes.pop(), Some(0), "QEMU has ended");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.keeper.wait().unwrap();
        if std::thread::panicking() {
            let logs = fs::read_dir(self.state("")).unwrap().map(|entry| entry.unwrap().path());
            let logs = logs.filter(|path| path.extension().is_some_and(|end| end == "log"));
            for log in logs.chain([self.folder.join("console")]) {
                eprintln!(
                    "--- {}\n{}",
                    log.display(),
                    fs::read_to_string(&log).unwrap_or_default()
                );
            }
        }
    }
}

fn share(path: &str, tag: &str) -> String {
    format!("local,path={path},mount_tag={tag},security_model=none")
}

/// Makes the drives' files, and returns QEMU's options for them.
fn drives(folder: &Path) -> Vec<(&'static str, String)> {
    let medium = |name: &str, mebibytes: u64| {
        File::create(folder.join(name)).unwrap().set_len(mebibytes << 20).unwrap();
        ("-drive", format!("file={name},id={name},format=raw,if=none,discard=unmap,cache=unsafe"))
    };
    let mut options = Vec::new();
    for (slot, serial) in (1..).zip(MANAGED_DRIVES) {
        let devices = [
            format!("pcie-root-port,id=slot{slot},chassis=1,slot={slot}"),
            format!("nvme-subsys,id=all-{serial},nqn={serial}"),
            format!(
                "nvme,id={serial},serial={serial},bus=slot{slot},subsys=all-{serial},\
                 max_ioqpairs=10,msix_qsize=8,sriov_max_vfs=3,sriov_vq_flexible=6,sriov_vi_flexible=3"
            ),
        ];
        options.extend(devices.map(|device| ("-device", device)));
        let state = folder.join("state").join(serial);
        ["spare", "made"].iter().for_each(|name| fs::create_dir_all(state.join(name)).unwrap());
        for (id, size) in (1..).zip(SPARES) {
            fs::write(state.join(format!("spare/{id}")), format!("{}\n", size << 20)).unwrap();
            let (name, eui) = (format!("{serial}-{id}"), slot * 256 + id);
            options.push(medium(&name, size));
            options.push((
                "-device",
                format!("nvme-ns,bus={serial},drive={name},nsid={id},eui64={eui},detached=on"),
            ));
        }
    }
    for (serial, size) in PLAIN_DRIVES {
        options.push(medium(serial, size));
        options.push(("-device", format!("nvme,serial={serial},drive={serial}")));
    }
    options
}
