mod arithmetic;
mod files;
mod socket;

use std::fs;

use tempfile::TempDir;
use warren_api::topology::Zone;

use crate::machine::Machine;

fn machine(files: &[(&str, &str)]) -> (TempDir, Machine) {
    let root = tempfile::tempdir().expect("a folder");
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().expect("a parent")).expect("its folder");
        fs::write(path, text).expect("a file");
    }
    let machine = Machine::copy_at(root.path()).expect("a machine");
    (root, machine)
}

/// Each zone's resources, as `name capacity/allocatable/available`.
fn amounts(zones: &[Zone]) -> Vec<String> {
    let of_zone = |zone: &Zone| {
        let resources = zone.resources.iter().map(|it| {
            format!("{} {}/{}/{}", it.name, it.capacity.0, it.allocatable.0, it.available.0)
        });
        resources.collect::<Vec<_>>().join(", ")
    };
    zones.iter().map(of_zone).collect()
}
