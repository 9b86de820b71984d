//! The guest's emulated NVMe drives.

use std::fs;
use std::path::Path;

use crate::support::machines::{Machine, Options, medium};

/// Drives with namespace management, and with three more controllers each, for other hosts.
pub const MANAGED_DRIVES: [&str; 2] = ["flash-a", "flash-b"];
/// The sizes, in MiB, of the namespaces that `scripts/guest-nvme` hands out on each.
pub const SPARES: [u64; 8] = [16, 16, 64, 64, 256, 256, 512, 512];
/// Drives of one fixed namespace, with their sizes in MiB.
pub const PLAIN_DRIVES: [(&str, u64); 3] = [("disk-a", 1024), ("disk-b", 1024), ("disk-c", 256)];

/// Makes the drives' files, and returns QEMU's options for them.
pub fn make(folder: &Path) -> Options {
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
            options.push(medium(folder, &name, size));
            options.push((
                "-device",
                format!("nvme-ns,bus={serial},drive={name},nsid={id},eui64={eui},detached=on"),
            ));
        }
    }
    for (serial, size) in PLAIN_DRIVES {
        options.push(medium(folder, serial, size));
        options.push(("-device", format!("nvme,serial={serial},drive={serial}")));
    }
    options
}

/// The kernel numbers drives in the order in which their driver is given them.
pub fn find(machine: &Machine, order: &str) {
    machine.sh(&format!(
        "cd /sys/bus/pci; echo 0 >drivers_autoprobe; modprobe -a gfs2 nvme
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
