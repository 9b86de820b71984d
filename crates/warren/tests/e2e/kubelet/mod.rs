//! Tests of pods, on a cluster with real kubelets. It has one node, unless a test adds another.

mod access;
mod containers;
mod features;
mod gpu;
mod installed;
mod jobs;
mod lab;
mod managed;
mod mounts;
mod node;
mod programs;
mod replicas;
mod second_node;
mod uninstall;

use std::path::PathBuf;

use libtest_mimic::Trial;
use parking_lot::Mutex;

pub use self::installed::USER;
pub use self::lab::Lab;
pub use self::node::Node;

pub const NODE: &str = "node-0.example.org";
pub const SECOND: &str = "node-1.example.org";
const NODE_ADDRESS: &str = "10.99.0.1";
const WARREN_IMAGE: &str = "localhost/warren:test";
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:test";

static LAB: Mutex<Option<Lab>> = Mutex::new(None);

pub fn trials() -> Vec<Trial> {
    // It comes first, while the lab still has the second node of the tests of pods.
    let first = trials!["kubelet", on_both; second_node::a_job_spans_two_nodes,];
    let others = trials!["kubelet", on_lab;
        jobs::a_job_outlasts_its_leader_and_its_agents_pod,
        jobs::a_pod_saves_for_a_running_job,
        jobs::a_shared_file_system_outlasts_its_agents_pod,
        containers::a_global_folder_is_open_only_as_far_as_the_user_may_go,
        containers::a_pod_is_retried_and_one_that_never_ends_is_stopped,
        containers::results_are_kept_when_a_container_bars_their_stage_out,
        mounts::the_node_has_each_mount_as_it_was_meant_or_the_agent_says_so,
        features::a_pod_labels_its_node_and_follows_the_kubelets_cpus,
        gpu::each_program_waits_for_the_one_before,
        access::an_agent_can_change_only_its_own_nodes_objects,
        access::a_compute_joins_with_the_units_command,
        access::a_listed_compute_renews_its_certificate,
        managed::a_job_runs_on_a_tainted_node_with_other_mounts_and_ports,
        managed::the_hooks_of_an_operator_that_ran_by_hand_give_way,
        managed::slurms_credentials_outlast_the_cap_on_tokens,
        replicas::both_admit_with_certificates_that_they_replace,
        replicas::a_frozen_leader_writes_no_more_and_a_stopped_one_hands_over,
        jobs::a_minute_without_the_api_server_harms_nothing,
        uninstall::neither_kubectl_nor_helm_takes_users_data,
    ];
    unless_skipped(first.into_iter().chain(others))
}

pub fn unless_skipped(trials: impl IntoIterator<Item = Trial>) -> Vec<Trial> {
    let obstacle = obstacle();
    if let Some(obstacle) = obstacle {
        assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI, but {obstacle}");
        eprintln!("Skipping the tests on a kubelet: {obstacle}");
    }
    trials.into_iter().map(|trial| trial.with_ignored_flag(obstacle.is_some())).collect()
}

pub fn stop() {
    LAB.lock().take();
}

/// Needs neither root nor the lab.
pub fn helm() -> PathBuf {
    programs::find(&programs::HELM)
}

fn obstacle() -> Option<&'static str> {
    if !rustix::process::geteuid().is_root() {
        Some("a kubelet needs root")
    } else if std::env::var_os("WARREN_TEST_KUBELET").is_none_or(|image| image.is_empty()) {
        Some("there is no node; scripts/test makes one")
    } else {
        None
    }
}

fn on_both(test: fn(&Lab)) {
    with_lab(move |lab| test(lab));
}

fn on_lab(test: fn(&Lab)) {
    with_lab(move |lab| {
        lab.remove_second_node();
        test(lab);
    });
}

/// Gives `test` the lab to itself, on a thread that is in the node's network and no other. So are
/// the threads and programs that it starts. A test that fails takes the lab with it.
pub fn with_lab(test: impl FnOnce(&mut Lab) + Send + 'static) {
    let thread = std::thread::spawn(move || {
        let mut slot = LAB.lock();
        let mut lab = slot.take().unwrap_or_else(Lab::start);
        lab.node.join_network();
        lab.empty_data();
        lab.empty_audit();
        test(&mut lab);
        *slot = Some(lab);
    });
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}
