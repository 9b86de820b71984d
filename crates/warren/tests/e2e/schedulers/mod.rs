//! Slurm and Flux.

mod flux;
mod site;
mod slurm;
mod slurm_kinds;
mod slurm_results;
mod slurm_upgrade;
mod stock_plugin;
mod versions;

use libtest_mimic::Trial;
use warren_pool::obstacle_to_file_pool;

use crate::{on_impatient, on_rack, on_single};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from(trials![on_rack;
        flux::release_0_21_takes_a_job_through,
        flux::release_0_36_takes_a_job_through,
        flux::release_0_36_loses_nothing_by_giving_up,
        versions::an_object_reads_back_whole_in_the_other,
    ]);
    trials.extend(trials![|test: fn()| test();
        flux::a_machine_that_is_its_own_storage_node_can_have_two_names,
    ]);
    let privileged = trials![on_impatient; flux::release_0_36_goes_on_without_dead_nodes];
    trials.extend(privileged.map(|it| it.with_ignored_flag(obstacle_to_file_pool().is_some())));

    let obstacle = site::obstacle();
    if let Some(obstacle) = obstacle {
        assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI, but {obstacle}");
        eprintln!("Skipping the tests on Slurm: {obstacle}");
    }
    let on_one = trials![on_single;
        slurm::a_script_is_checked_staged_run_and_torn_down,
        slurm::a_job_can_be_cancelled_in_any_state,
        slurm::a_failure_is_explained_and_loses_nothing,
        slurm_results::paths_name_the_job_and_its_texts_stay_text,
        slurm_results::a_stopped_job_saves_its_checkpoint_and_replaces_nothing,
        slurm_results::a_requeued_job_replaces_only_its_own_copies,
        slurm_kinds::interactive_jobs_get_their_storage,
        slurm_kinds::a_job_holds_no_node_while_others_hold_the_flash,
        slurm_kinds::a_job_has_its_users_keys_to_an_object_store,
        slurm_upgrade::the_last_releases_files_and_jobs_lose_nothing,
    ];
    let on_several = trials![on_rack;
        slurm::storage_follows_the_nodes_and_jobs_follow_persistent_storage,
        slurm_results::dependents_wait_and_kept_results_are_listed_saved_and_freed,
        slurm_results::two_slurms_leave_each_other_alone,
        stock_plugin::the_prologs_supply_nodes_and_variables,
    ];
    let on_slurm = on_one.into_iter().chain(on_several);
    trials.extend(on_slurm.map(|trial| trial.with_ignored_flag(obstacle.is_some())));

    let has_no_engine = crate::shared::obstacle().is_some();
    let [flux, slurm] = trials![on_rack;
        flux::shared_storage_is_placed_as_lustre_is,
        slurm::shared_storage_is_staged_before_the_job_has_nodes,
    ];
    trials.push(flux.with_ignored_flag(has_no_engine));
    trials.push(slurm.with_ignored_flag(has_no_engine || obstacle.is_some()));
    trials
}
