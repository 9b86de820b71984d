//! Finding drives and namespaces by serial number. Their names in /dev change at a reboot, and
//! when a drive is plugged in again, so none is ever kept.

use std::fs;
use std::path::{Path, PathBuf};

use crate::node::Error;
use crate::node::pool::device::{attribute, entries, node_of, wait_for};

const CONTROLLERS: &str = "/sys/class/nvme";

/// One of this machine's ways to a drive.
#[derive(Clone, Debug)]
pub struct Controller {
    pub folder: PathBuf,
    pub serial: String,
    /// Its number within the drive.
    pub id: u16,
}

/// Those that are up, each drive's in the order of their numbers.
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
pub fn await_namespace(serial: &str, id: u32) -> Result<PathBuf, Error> {
    namespace(serial, id).map(Ok).unwrap_or_else(|| {
        rescan(serial);
        let event = format!("namespace {id} of the drive {serial} to appear on this node");
        wait_for(&event, || namespace(serial, id))
    })
}

/// The next namespace may get the same number, and must not be given this one's device.
pub fn await_departure(serial: &str, id: u32) -> Result<(), Error> {
    rescan(serial);
    let event = format!("namespace {id} of the drive {serial} to leave this node");
    wait_for(&event, || namespace(serial, id).is_none().then_some(()))
}

/// Not every drive announces a change to its namespaces.
fn rescan(serial: &str) {
    for controller in controllers().iter().filter(|controller| controller.serial == serial) {
        fs::write(controller.folder.join("rescan_controller"), "1").ok();
    }
}
