//! `#DW dataset`, and other ways in which a source is read only once.

mod caching;

use libtest_mimic::Trial;
use warren_pool::obstacle_to_file_pool;

use crate::{on_rack, on_single};

pub fn trials() -> Vec<Trial> {
    let mut all = Vec::from(trials![on_single;
        caching::a_job_gets_the_current_version_and_keeps_it,
        caching::jobs_that_start_together_fetch_once_even_if_the_first_ends,
        caching::the_right_to_read_is_checked_each_time_and_a_group_can_share,
        caching::a_file_that_comes_and_goes_is_not_shown_to_a_later_job,
        caching::jobs_that_get_their_computes_late_do_not_block_each_other,
        caching::the_least_recently_used_gives_way,
    ]);
    all.extend(trials![on_rack;
        caching::a_job_goes_where_its_dataset_is,
        caching::a_storage_node_reads_the_input_once_for_all_its_computes,
    ]);
    let is_skipped = obstacle_to_file_pool().is_some();
    all.into_iter().map(|trial| trial.with_ignored_flag(is_skipped)).collect()
}
