//! Staging from and to a real object store, through a proxy that can make trouble.

mod copying;
mod faults;
mod identity;
mod jobs;
mod proxy;

use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;

use libtest_mimic::Trial;
use serde_json::json;
use warren_pool::obstacle_to_file_pool;

use self::proxy::Proxy;
use crate::support::{Cluster, Minio, Place, Ran};
use crate::{on_rack, on_single};

/// More than one range of a download, and more than two parts of an upload.
const LARGE: usize = 33 << 20;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from(trials![with_store;
        copying::files_land_as_they_do_elsewhere_and_are_not_sent_twice,
        copying::a_mistake_is_named,
        copying::no_key_escapes_or_vanishes,
        faults::passing_faults_change_no_byte,
        faults::an_object_that_changes_is_never_mixed,
        faults::a_failed_upload_leaves_the_old_object_and_no_parts,
    ]);
    trials.extend(trials![on_single;
        jobs::a_job_stages_in_and_out_and_its_keys_show_nowhere,
        jobs::what_cannot_work_fails_before_the_job_runs,
        jobs::results_are_diverted_or_kept_as_they_are_elsewhere,
        jobs::a_copy_outlasts_its_agent_and_can_be_cancelled,
        jobs::a_dataset_is_fetched_once_and_then_only_what_changes,
    ]);
    trials.extend(trials![on_rack; jobs::each_storage_node_fetches_once_and_each_compute_saves]);
    let privileged = trials![|test: fn()| test(); identity::nobody_borrows_the_nodes_identity];
    trials.extend(privileged.map(|it| it.with_ignored_flag(obstacle_to_file_pool().is_some())));
    trials
}

fn with_store(test: fn(&Place, &Store)) {
    test(&Place::new(None), &Store::start());
}

pub struct Store {
    server: Arc<Minio>,
    proxy: Proxy,
}

/// A store that a cluster's jobs may use until this is dropped.
pub struct Registered<'a>(Store, &'a Cluster);

impl Store {
    fn start() -> Self {
        let server = Arc::new(Minio::start());
        Self { proxy: Proxy::before(server.address), server }
    }

    /// `warren copy`, by the bucket's owner.
    fn copier(&self, place: &Place, words: &str) -> Command {
        let mut copy = place.warren(&["copy"]);
        copy.args(words.split(' ')).env("AWS_ENDPOINT_URL", self.proxy.url());
        copy.envs(Minio::keys_as_variables());
        copy
    }

    fn copy(&self, place: &Place, words: &str) -> Ran {
        Ran::from_running(&mut self.copier(place, words))
    }
}

impl<'a> Registered<'a> {
    const PATH: &'static str = "ObjectStore//test";

    pub fn on(cluster: &'a Cluster) -> Self {
        let store = Store::start();
        cluster.api.create(Self::PATH, json!({ "spec": { "url": store.proxy.url() } })).unwrap();
        Self(store, cluster)
    }

    /// `warren run`, by the bucket's owner.
    fn job(&self, options: &[&str], directives: &[&str], shell: &str) -> Command {
        let mut job = self.1.job(options, directives, shell);
        job.envs(Minio::keys_as_variables()).env("WARREN", crate::support::WARREN);
        job
    }

    fn run(&self, directives: &[&str], shell: &str) -> Ran {
        Ran::from_running(&mut self.job(&[], directives, shell))
    }
}

impl Deref for Store {
    type Target = Minio;

    fn deref(&self) -> &Minio {
        &self.server
    }
}

impl Deref for Registered<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0
    }
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.1.api.delete(Self::PATH);
        }
    }
}

/// Bytes that differ from place to place, and from those of any other `version`.
fn large(version: u8) -> Vec<u8> {
    let mut bytes = vec![version; LARGE];
    for (block, index) in bytes.chunks_mut(4096).zip(0_u32..) {
        block[1..5].copy_from_slice(&index.to_le_bytes());
    }
    bytes
}

/// The paths of the files in `folder`, hidden ones too.
fn files(place: &Place, folder: &str) -> Vec<String> {
    let mut find = Command::new("find");
    find.arg(place.data(folder)).args(["-type", "f", "-printf", "%P\n"]);
    let mut paths = Vec::from_iter(Ran::from_running(&mut find).stdout.lines().map(String::from));
    paths.sort();
    paths
}
