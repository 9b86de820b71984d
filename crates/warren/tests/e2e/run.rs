//! `warren run`, `warren release` and `warren copy`.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use warren_directive::words::quoted;

use crate::support::{Cluster, Place, Ran, SCRATCH};

const COPY_IN: &str = "copy_in source=@/input destination=$DW_JOB_scratch";
pub const COPY_OUT: &str = "copy_out source=$DW_JOB_scratch/result destination=@/out/";
const SUM_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

pub fn stages_in_runs_and_stages_out(cluster: &Cluster) {
    let ran = main_job(cluster);
    let states: Vec<_> =
        ran.stderr.lines().filter_map(|line| Some(line.split_once(" done in")?.0.trim())).collect();
    assert_eq!(states, crate::support::Job::STATES);
    let mount = Path::new(ran.stdout.trim());
    assert!(mount.is_absolute() && mount.symlink_metadata().is_err(), "{}", mount.display());
}

/// Prints the path of its storage.
pub fn main_job(cluster: &Cluster) -> Ran {
    cluster.write("input/abc", "abc");
    let ran = cluster
        .run(&[SCRATCH, COPY_IN, COPY_OUT], "sha256sum input/* > result; echo $DW_JOB_scratch")
        .ends(0);
    assert_eq!(result(cluster), format!("{SUM_OF_ABC}  input/abc\n"));
    ran
}

pub fn result(cluster: &Cluster) -> String {
    cluster.read(&format!("out/{}-0/result", cluster.node()))
}

pub fn a_failed_command_keeps_its_status_and_its_results(cluster: &Cluster) {
    cluster.run(&[SCRATCH, COPY_OUT], "echo partial > result; exit 7").ends(7);
    assert_eq!(result(cluster), "partial\n");
    cluster
        .call(&["run", "--dw", SCRATCH, "--", "no-such-program"])
        .ends(127)
        .says("cannot run no-such-program");
}

pub fn bad_input_is_named_and_leaves_nothing(cluster: &Cluster) {
    cluster.write("input/abc", "abc");
    // The directive at fault is the last of each.
    let cases: [(&[&str], &str); 17] = [
        (&["#DW"], "must be followed by a command"),
        (&["jobdw type = xfs"], "has no key before"),
        (&["jobdw type=xfs type=xfs"], "\"type\" is given twice"),
        (&[SCRATCH, SCRATCH], "name=scratch is already used by directive 0"),
        (&["scratch size=1GB"], "\"scratch\" is not a command"),
        (&["jobdw type=xfs capacty=1GB name=scratch"], "\"capacty\" is not a key"),
        (
            &["jobdw type=xfs capacity=1GB name=scratch profile=gone"],
            "is named \"gone\"; use one of: default",
        ),
        (
            &["jobdw type=xfs capacity=0GB name=scratch"],
            "User error: capacity \"0GB\" is no space at all",
        ),
        (&["jobdw type=xfs capacity=99999999999999999999TB name=scratch"], "is too large"),
        (
            &["jobdw type=xfs capacity=3GiB name=scratch"],
            "GiB for each compute, but the largest pool has 2.0 GiB in all",
        ),
        (&[SCRATCH, "container name=ab profile=cd"], "is named \"cd\"; there is none"),
        (
            &[SCRATCH, "copy_in source=@/input destination=$DW_JOB_scratch profile=gone"],
            "is named \"gone\"",
        ),
        (&[SCRATCH, "copy_in source=@/absent destination=$DW_JOB_scratch"], "absent"),
        (
            &[SCRATCH, "copy_in source=@-other/x destination=$DW_JOB_scratch"],
            "is outside every global file system",
        ),
        (
            &[SCRATCH, "copy_out source=$DW_JOB_scratch destination=../escape"],
            "is outside every global file system",
        ),
        (
            &[SCRATCH, "copy_in source=@/latest/../config destination=$DW_JOB_scratch"],
            "has .. after a name",
        ),
        (
            &[SCRATCH, "copy_out source=$DW_JOB_scratch/r[z-a] destination=@/out"],
            "is not a valid pattern",
        ),
    ];
    for (directives, cause) in cases {
        let blamed = directives.len() - 1;
        let ran = cluster.run(directives, "echo ran").ends(1).says(cause);
        let ran =
            ran.says(&format!("DW Directive {blamed}: ")).says(&cluster.expand(directives[blamed]));
        assert_eq!(ran.stdout, "");
        cluster.assert_nothing_left();
    }
    // With no results to save, nothing is kept.
    cluster
        .run(&[SCRATCH, COPY_OUT], "true")
        .ends(1)
        .says("DW Directive 1: User error")
        .says("/result");
}

pub fn a_script_from_windows_runs_and_its_paths_stay_text(cluster: &Cluster) {
    let name = "-a;$(touch${IFS}hit)'*";
    cluster.write(name, "odd");
    let script = [
        "\u{feff}#!/bin/sh",
        "#DW jobdw  type=xfs capacity=10KiB name=my-scratch ",
        &cluster.expand(&format!(
            "#DW copy_in source=@/{} destination=$DW_JOB_my_scratch/",
            quoted(name)
        )),
        "cd $DW_JOB_my_scratch",
        "ls; cat ./*; echo \" $1\"",
    ];
    cluster.write("job.sh", script.join("\r\n"));
    assert_eq!(
        cluster.call(&["run", "job.sh", "--", "word"]).ends(0).stdout,
        format!("{name}\nodd word\n")
    );
    cluster.call(&["run", "absent.sh"]).ends(1).says("cannot use the script absent.sh");
    cluster.call(&["run"]).ends(2);
}

pub fn data_is_copied_between_two_scratches(cluster: &Cluster) {
    let other = "jobdw type=xfs capacity=1MiB name=other";
    let across = "copy_out source=$DW_JOB_scratch/ destination=$DW_JOB_other/kept";
    let ran = cluster.run(&[SCRATCH, other, across], "touch a b; test -d $DW_JOB_other").ends(0);
    ran.says("2 files").says(&format!("-1/{0}-0/kept/{0}-0", cluster.node()));
}

pub fn runs_on_a_simulated_compute(cluster: &Cluster) {
    let mut job =
        cluster.job(&["--node", "compute-03"], &[SCRATCH, COPY_OUT], "echo here > result");
    Ran::from_running(&mut job).ends(0);
    assert_eq!(cluster.read("out/rabbit-1-0/result"), "here\n");
    cluster
        .call(&["run", "--node", "compute-9", "--dw", SCRATCH])
        .ends(1)
        .says("use one of: compute-00");
}

pub fn copy_copies_as_cp_does() {
    let place = Place::new(None);
    place.write("tree/deep/file", "content");
    symlink("deep/file", place.data("tree/link")).unwrap();
    place.call(&["copy", "tree", "twin"]).ends(0).says("Copied 1 file, 2 folders and 1 link");

    assert_eq!(place.read("twin/link"), "content");
    let stamp =
        |path| place.data(path).metadata().map(|file| (file.mtime(), file.mtime_nsec())).unwrap();
    assert_eq!(stamp("twin/deep/file"), stamp("tree/deep/file"));
    place.write("tree/new", "12345");
    place.write("tree/new.tmp", "");
    let update = ["copy", "--update", "--exclude", "*.tmp", "tree/.", "twin"];
    let listed =
        place.call(&[&update[..], &["--dry-run"]].concat()).ends(0).says("Would copy 1 file");
    assert_eq!(listed.stdout, "twin/link\ntwin/new\n");
    let report = place.call(&[&update[..], &["-o", "json"]].concat()).ends(0).stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!([&report["files"], &report["bytes"], &report["upToDate"]], [1, 5, 1]);
    place.call(&["copy", "--exclude", "[z-a]", "tree", "twin"]).ends(1).says("[z-a]");
    place.call(&["copy", "absent", "twin"]).ends(1).says("absent");
}
