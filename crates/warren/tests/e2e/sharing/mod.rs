//! Running a machine that many users share: quotas, accounts, draining, growth and alerts.

mod accounts;
mod growth;
mod monitoring;
mod quotas;

use libtest_mimic::Trial;
use warren_pool::obstacle_to_file_pool;

use crate::{on_rack, on_single};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from(trials![on_rack;
        quotas::a_job_waits_for_its_users_quota_or_hears_what_holds_it,
        accounts::a_drain_names_what_keeps_the_node_and_waits_for_it,
    ]);
    trials.extend(trials![on_single;
        accounts::each_job_leaves_a_record_and_the_oldest_go,
        quotas::results_are_kept_and_saved_whatever_the_quota,
        growth::storage_grows_between_jobs_and_keeps_its_data,
    ]);
    trials.extend(trials![|test: fn()| test(); accounts::each_command_has_a_manual_page]);
    let privileged = trials![|test: fn()| test();
        growth::a_disk_that_is_too_full_leaves_the_storage_as_it_was,
        growth::it_cuts_nothing_off_and_counts_against_the_storages_own_group,
    ];
    trials
        .extend(privileged.map(|trial| trial.with_ignored_flag(obstacle_to_file_pool().is_some())));

    let lacks_prometheus = monitoring::programs().is_none();
    if lacks_prometheus {
        assert!(
            std::env::var_os("CI").is_none(),
            "no test may be skipped in CI, but there is no Prometheus"
        );
        eprintln!("Skipping the test of the alerts: scripts/test fetches Prometheus");
    }
    let monitored =
        trials![on_single; monitoring::prometheus_finds_all_that_the_alerts_and_grafana_ask_for];
    trials.extend(monitored.map(|trial| trial.with_ignored_flag(lacks_prometheus)));
    trials
}
