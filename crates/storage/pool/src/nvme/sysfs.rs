//! Finding drives and namespaces by serial number. Their names in /dev change at a reboot, and
//! when a drive is plugged in again, so none is ever kept.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::device::{attribute, entries, node_of, wait_for};

const CONTROLLERS: &str = "/sys/class/nvme";

/// One of this machine's ways to a drive.
#[derive(Clone, Debug)]
pub struct Controller {
    pub folder: PathBuf,
    pub serial: String,
    /// The controller's number within the drive.
    pub id: u16,
}

/// The controllers that are up, each drive's in the order of their numbers.
pub fn controllers() -> Vec<Controller> {
    let live = entries(CONTROLLERS).into_iter().filter(|at| attribute(at, "state") == "live");
    let each = live.filter_map(|folder| {
        let id = attribute(&folder, "cntlid").parse().ok()?;
        Some(Controller { serial: attribute(&folder, "serial"), id, folder })
    });
    let mut found: Vec<_> = each.collect();
    found.sort_by_key(|controller| controller.id);
    found
}

pub fn controller_of(serial: &str) -> Option<Controller> {
    controllers().into_iter().find(|controller| controller.serial == serial)
}

/// The drive that `path` leads to now, be that a controller or a namespace.
pub fn serial_at(path: &Path) -> Option<String> {
    let name = fs::canonicalize(path).ok()?.file_name()?.to_owned();
    let folders =
        [Path::new(CONTROLLERS).join(&name), Path::new("/sys/block").join(&name).join("device")];
    let serial = folders.map(|folder| attribute(&folder, "serial")).concat();
    controller_of(&serial).map(|controller| controller.serial)
}

/// The number and the device of each namespace of a drive that this machine has.
pub fn namespaces(serial: &str) -> Vec<(u32, PathBuf)> {
    let each = entries("/sys/block").into_iter().filter_map(|folder| {
        let id = attribute(&folder, "nsid").parse().ok()?;
        // Each path to a shared namespace has a hidden twin of its device.
        let is_it = attribute(&folder, "device/serial") == serial
            && attribute(&folder, "hidden") != "1"
            && attribute(&folder, "size") != "0";
        Some((id, node_of(&folder))).filter(|(_, device)| is_it && device.exists())
    });
    each.collect()
}

pub fn namespace(serial: &str, id: u32) -> Option<PathBuf> {
    namespaces(serial).into_iter().find(|(own, _)| *own == id).map(|(_, device)| device)
}

/// The device of a namespace that has been attached to this machine.
pub fn await_namespace(serial: &str, id: u32) -> Result<PathBuf> {
    namespace(serial, id).map(Ok).unwrap_or_else(|| {
        rescan(serial);
        let event = format!("namespace {id} of the drive {serial} to appear on this node");
        wait_for(&event, || namespace(serial, id))
    })
}

/// [`await_namespace`] for a node that may still show an earlier namespace of that number.
pub fn await_identified(serial: &str, id: u32, guid: &str) -> Result<PathBuf> {
    let is_it = |device: &PathBuf| {
        let folder = Path::new("/sys/block").join(device.file_name().unwrap_or_default());
        is_same_namespace(guid, &[attribute(&folder, "nguid"), attribute(&folder, "eui")])
    };
    // One scan drops a device whose identity has changed, and another finds its successor.
    wait_for(&format!("namespace {id} of the drive {serial} to appear on this node"), || {
        rescan(serial);
        namespace(serial, id).filter(is_it)
    })
}

/// The kernel writes an identifier with dashes or spaces, and leaves out one that it lacks.
fn is_same_namespace(guid: &str, shown: &[String]) -> bool {
    let digits = |text: &str| text.replace(['-', ' '], "").to_lowercase();
    guid.is_empty()
        || shown.iter().all(String::is_empty)
        || shown.iter().any(|id| digits(id) == digits(guid))
}

/// Waits for a detached namespace's device to go, as the next namespace may get its number.
pub fn await_departure(serial: &str, id: u32) -> Result<()> {
    rescan(serial);
    let event = format!("namespace {id} of the drive {serial} to leave this node");
    wait_for(&event, || namespace(serial, id).is_none().then_some(()))
}

/// Has the kernel look for changes to a drive's namespaces, which not every drive announces.
fn rescan(serial: &str) {
    for controller in controllers().iter().filter(|controller| controller.serial == serial) {
        fs::write(controller.folder.join("rescan_controller"), "1").ok();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_namespace_that_has_only_inherited_a_number_is_told_apart() {
        let shown = [String::new(), "52 54 00 00 00 00 00 0a".into()];
        assert!(super::is_same_namespace("525400000000000A", &shown));
        assert!(!super::is_same_namespace("525400000000000b", &shown));
        assert!(super::is_same_namespace("", &shown));
    }
}
