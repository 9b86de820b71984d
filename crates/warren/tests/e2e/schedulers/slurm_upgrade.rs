//! The new program, called by the files that the last release's `warren slurm install` wrote.

use std::fs;

use serde_json::json;

use super::site::Site;
use super::slurm_results::{CHECKPOINTING, SAVE, result_in};
use crate::support::{Cluster, SCRATCH, assert_holds};

/// The others have not changed.
const RELEASED_FILES: [(&str, &str); 2] = [
    ("warren.lua", include_str!("4d24e0d/warren.lua")),
    ("burst_buffer.lua", include_str!("4d24e0d/burst_buffer.lua")),
];

pub fn the_last_releases_files_and_jobs_lose_nothing(cluster: &Cluster) {
    let mut site = Site::prepare(cluster, "test");
    site.install(&[]).ends(0);
    RELEASED_FILES.iter().for_each(|(name, text)| fs::write(site.folder.join(name), text).unwrap());
    site.configure("BurstBufferType=burst_buffer/lua\nJobSubmitPlugins=lua\n");
    site.launch();

    // That release accepted any character in a path.
    site.intercept("submit *", "[ -e @/upgraded ] || { echo storage=yes; exit; }");
    let write = "echo queued >$DW_JOB_scratch/result";
    let odd = "copy_out source=$DW_JOB_scratch/result destination=@/bob's-$PROJECT/";
    let queued = site.submit(&["--hold"], &[SCRATCH, odd], write);
    // It recorded nothing of a job but the Workflow's spec.
    let running = site.submit(&[], &[SCRATCH, SAVE], CHECKPOINTING);
    site.await_file(&format!("running-{running}-0"));
    let name = site.await_workflow(&running, "PreRun")["metadata"]["name"].take();
    let records =
        json!({ "warren.internal/submission": null, "warren.internal/slurm-cluster": null });
    let path = format!("Workflow/default/{}", name.as_str().unwrap());
    cluster.api.patch(&path, json!({ "metadata": { "annotations": records } })).unwrap();
    fs::remove_file(site.folder.join(format!("state/hash.{running}/job.{running}/warren-history")))
        .unwrap();
    cluster.write("upgraded", "");
    cluster.write(&format!("end-{running}-0"), "");
    site.await_end(&running, "COMPLETED");
    assert_eq!(result_in(cluster, "out"), "ended\n");
    site.sbatch(&[], &[SCRATCH, odd], write).ends(1).says("a quote is never closed");

    // With no epilog a requeued job waits again while it is staged out. Slurm answers a plain cancel
    // of it by killing the hooks, at times the teardown's too, and by hurrying.
    for is_teardown_killed in [false, true] {
        let id = site.submit(&[], &[SCRATCH, SAVE], CHECKPOINTING);
        site.intercept(&format!("data-out {id}"), "sleep 600");
        if is_teardown_killed {
            site.intercept(&format!("teardown {id} --hurry"), "kill -9 0");
        }
        cluster.write(&format!("go-{id}"), "");
        site.await_file(&format!("running-{id}-0"));
        site.call(&["scontrol", "requeue", &id]).ends(0);
        site.await_shown(&id, &["JobState=PENDING", "BurstBufferState=staging-out"]);
        site.call(&["scancel", &id]).ends(0);
        site.until("the workflow to go", || {
            site.sweep();
            cluster.api.list("Workflow").is_empty()
        });
        assert_eq!(result_in(cluster, &format!("out/job-{id}")), format!("{id}-0\n"));
        assert_holds(
            &site.call(&["scontrol", "show", "bbstat", &id]).stdout,
            &format!("out/job-{id}"),
        );
    }
    assert_eq!(result_in(cluster, "out"), "ended\n");

    assert_holds(&site.install(&[]).ends(0).stdout, "EpilogSlurmctld=");
    site.call(&["scontrol", "release", &queued]).ends(0);
    site.await_end(&queued, "COMPLETED");
    assert_eq!(result_in(cluster, "bob's-$PROJECT"), "queued\n");
}
