//! warren as its users meet it: the real program, on a real API server, with real mounts.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod admission;
mod interruptions;
mod lifecycle;
mod objects;
mod run;
mod scheduling;
mod support;
mod xfs;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use parking_lot::Mutex;
use warren_storage::node::pool::obstacle_to_file_pool;

use crate::support::Cluster;

/// One node in both roles, and two storage nodes of two computes each. Both have the `file` pool
/// where it can be had, and otherwise the `dir` pool.
static SINGLE: Mutex<Option<Cluster>> = Mutex::new(None);
static RACK: Mutex<Option<Cluster>> = Mutex::new(None);

macro_rules! trials {
    ($run:expr; $($module:ident::$test:ident),* $(,)?) => {
        [$(Trial::test(concat!(stringify!($module), "::", stringify!($test)), || {
            $run($module::$test);
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    let mut trials = Vec::from(trials![on_single;
        run::stages_in_runs_and_stages_out,
        run::a_failed_command_keeps_its_status_and_its_results,
        run::bad_input_is_named_and_leaves_nothing,
        run::a_failed_stage_out_keeps_the_results_until_they_are_saved,
        run::results_that_were_named_wrongly_are_kept,
        run::a_script_from_windows_runs_and_its_paths_stay_text,
        run::data_is_copied_between_two_scratches,
        interruptions::an_interrupt_during_the_command_still_stages_out,
        interruptions::an_interrupt_before_the_command_tears_down,
        interruptions::nohup_holds_for_the_job,
        interruptions::what_the_command_leaves_running_may_finish_and_is_then_ended,
        interruptions::a_running_job_is_not_stopped_by_accident,
        admission::the_crds_install_with_plain_kubectl,
        admission::a_new_workflow_is_checked_and_completed,
        admission::a_workflow_keeps_to_its_order_of_states,
        admission::another_drivers_entry_holds_the_state,
        scheduling::a_scheduler_that_places_nothing_still_gets_storage,
        scheduling::a_workflow_can_be_deleted_in_any_state,
        scheduling::a_share_that_is_not_mounted_stops_the_copy,
    ]);
    trials.extend(trials![on_rack;
        objects::a_job_has_the_objects_that_clients_expect,
        scheduling::each_compute_has_its_own_copy_and_its_own_results,
        scheduling::a_wrong_placement_is_refused_by_name,
        scheduling::jobs_that_race_never_overcommit_the_pool,

        scheduling::unplaced_jobs_are_spread_over_the_nodes,
        run::runs_on_a_simulated_compute,
    ]);
    trials.extend(trials![|test: fn()| test();
        lifecycle::a_job_survives_crashes_and_a_restart,
        lifecycle::works_without_root,
        lifecycle::the_null_pool_takes_a_job_through_every_state,
        lifecycle::up_refuses_what_it_cannot_use,
        lifecycle::the_demo_runs_from_any_folder,
        run::copy_copies_as_cp_does,
    ]);

    let mut privileged = Vec::from(trials![on_single;
        xfs::the_job_gets_its_capacity_and_not_much_more,
        xfs::a_profile_drives_the_commands_and_cannot_give_space_back,
        xfs::copies_have_only_the_users_rights,
        xfs::a_busy_mount_is_reported_and_then_released,
        xfs::slow_copies_take_turns_and_outlast_their_agent,
    ]);
    privileged.extend(trials![|test: fn()| test(); xfs::root_can_use_the_dir_pool_too]);
    let obstacle = obstacle_to_file_pool();
    if let Some(obstacle) = obstacle {
        assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI, but {obstacle}");
        eprintln!("Skipping the tests of real file systems: {obstacle}");
    }
    trials.extend(privileged.into_iter().map(|trial| trial.with_ignored_flag(obstacle.is_some())));

    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    drop((SINGLE.lock().take(), RACK.lock().take()));
    conclusion.exit_code()
}

fn on_single(test: fn(&Cluster)) {
    share(&SINGLE, &[], test);
}

fn on_rack(test: fn(&Cluster)) {
    share(&RACK, &["--storage-nodes", "2", "--computes", "2"], test);
}

/// Gives `test` the cluster to itself, and holds it to leaving nothing behind. A test that fails
/// takes the cluster with it, so that the next starts clean.
fn share(slot: &Mutex<Option<Cluster>>, shape: &[&str], test: fn(&Cluster)) {
    let mut slot = slot.lock();
    let cluster = slot
        .take()
        .unwrap_or_else(|| Cluster::start(&[shape, &["--pool", &support::pool()]].concat()));
    cluster.empty_data();
    test(&cluster);
    cluster.assert_nothing_left();
    *slot = Some(cluster);
}
