//! Real Lustre and ZFS, in the lab of three machines. No distribution packages Lustre, so these tests
//! run only if `WARREN_TEST_LUSTRE` names a folder that has both.

mod lives;

use libtest_mimic::Trial;
use parking_lot::Mutex;

use crate::support::machines::{FILES, Lab, Outfit, VOLUMES};

static LAB: Mutex<Option<Lab>> = Mutex::new(None);

fn folder() -> Option<String> {
    std::env::var("WARREN_TEST_LUSTRE").ok().filter(|it| !it.is_empty())
}

pub fn trials() -> Vec<Trial> {
    let trials = trials!["real_lustre", on_lab;
        lives::two_jobs_share_their_nodes_and_a_client,
        lives::persistent_storage_outlasts_a_crash_of_its_node,
        lives::storage_made_by_hand_can_be_a_dataset,
    ];
    if folder().is_some() {
        return crate::guest::unless_imageless(trials, "real Lustre");
    }
    eprintln!("Skipping the tests of real Lustre and ZFS: WARREN_TEST_LUSTRE names no folder");
    trials.map(|trial| trial.with_ignored_flag(true)).into()
}

pub fn stop() {
    LAB.lock().take();
}

/// Gives `test` the lab to itself, and holds it to leaving nothing behind.
fn on_lab(test: fn(&Lab)) {
    let mut slot = LAB.lock();
    let lab = slot.take().unwrap_or_else(|| Lab::start_with(Outfit::Lustre(&folder().unwrap())));
    test(&lab);
    assert_eq!(lab.cluster.api.job_objects(), [""; 0], "objects");
    assert_eq!(lab.holdings(), ["", "", ""]);
    for machine in lab.members() {
        let pools = [FILES, VOLUMES].contains(&machine.name).then_some("zpool list -H");
        assert_eq!(machine.sh(&format!("lctl device_list; {}", pools.unwrap_or_default())), "");
    }
    *slot = crate::lanes::has_more("real_lustre").then_some(lab);
}
