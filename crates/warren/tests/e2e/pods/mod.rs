//! Kubernetes Jobs with directives, and claims of the StorageClass, on two nodes with real kubelets.

mod claims;
mod endings;
mod jobs;
pub mod site;
mod trust;

use libtest_mimic::Trial;

use self::site::Site;
use crate::kubelet;

pub fn trials() -> Vec<Trial> {
    kubelet::unless_skipped(trials!["pods" in "kubelet", on_site;
        jobs::a_job_is_complete_once_its_results_are_safe,
        jobs::pods_go_where_their_storage_fits,
        jobs::the_pods_of_a_job_share_a_scratch,
        jobs::paths_lie_in_claims_and_in_persistent_storage,
        jobs::a_secret_opens_an_object_store_and_a_dataset_stays_on_the_node,
        endings::results_that_cannot_be_saved_fail_the_job_and_are_kept,
        endings::a_pod_that_is_stopped_has_its_results_saved,
        endings::a_job_outlasts_its_agent_its_kubelet_and_the_operator,
        claims::a_claim_lasts_and_grows,
        claims::volumes_are_ephemeral_block_or_retained,
        trust::a_namespace_gets_only_what_it_is_granted,
    ])
}

fn on_site(test: fn(&Site)) {
    kubelet::with_lab(move |lab| {
        let site = Site::on(lab);
        test(&site);
        site.clear();
    });
}
