//! `warren check` as a command: what it reads, what it prints, and how it ends.

use std::fs::{self, File};

use serde_json::json;

use super::table::WORKFLOW;
use super::{folder_with, offline, report, ways_of_saving};
use crate::support::{Cluster, Ran, SCRATCH, assert_holds};

const MISSPELT: &str = "#!/bin/sh\n#DW jobdw type=xfs capacty=1GiB name=tmp\n";
const FOREIGN: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

fn workflow() -> String {
    WORKFLOW.replace("NAME", "job")
}

pub fn a_problem_is_shown_in_its_line_and_as_json() {
    let manifests = format!("{FOREIGN}---\n{}", workflow().replace("site", "1.10"));
    let folder = folder_with(&[("job.sh", MISSPELT), ("site.yaml", &manifests)]);
    let ran = Ran::from_running(&mut offline(folder.path(), &["check", "job.sh", "site.yaml"]));
    let expected = r#"error: "capacty" is not a key of this command (it takes type, capacity, name, profile, requires, tmpdir)
 --> job.sh:2:20
  |
2 | #DW jobdw type=xfs capacty=1GiB name=tmp
  |                    ^^^^^^^
  |
  = help: did you mean `capacity`?

error: spec.wlmID must be text, but it reads as the number 1.1
  --> site.yaml:11:10
   |
11 |   wlmID: 1.10
   |          ^^^^ in Workflow/job
   |
   = help: put it in quotes: "1.10"

Skipped 1 ConfigMap (v1), which warren does not serve
Checked 1 object and 1 script in 2 files: 2 errors, 0 warnings
"#;
    assert_eq!(ran.ends(1).stdout, expected);

    let problem = json!({
        "severity": "error", "file": "site.yaml", "line": 11, "column": 10,
        "excerpt": "  wlmID: 1.10", "object": "Workflow/job", "field": "spec.wlmID",
        "message": "spec.wlmID must be text, but it reads as the number 1.1",
        "suggestion": "put it in quotes: \"1.10\"",
    });
    let expected = json!({
        "problems": [problem], "skipped": [{ "apiVersion": "v1", "kind": "ConfigMap", "count": 1 }],
        "errors": 1, "warnings": 0, "files": 1, "objects": 1, "scripts": 0,
    });
    assert_eq!(report(folder.path(), &["site.yaml"], 1), expected);
}

pub fn it_takes_folders_and_standard_input() {
    let folder = folder_with(&[
        ("site/a.yml", &workflow()),
        ("site/deep/job", &MISSPELT.replace("capacty", "capacity")),
        ("site/build.sh", "make\n"),
        ("site/notes.txt", MISSPELT.trim_start_matches("#!/bin/sh\n")),
        ("site/.hidden/broken.yaml", "["),
        ("site/kustomization.yaml", "resources: [a.yml]"),
        ("empty/README", "nothing"),
        ("twice.yaml", &workflow().replace("jobID: 7", "jobID: 7\n  jobID: 8")),
    ]);
    let check = |arguments: &[&str]| {
        let mut command = offline(folder.path(), &["check"]);
        let input = File::open(folder.path().join("site/notes.txt")).unwrap();
        Ran::from_running(command.args(arguments).stdin(input))
    };
    let summary = "Checked 1 object and 1 script in 2 files: no problems\n";
    assert_eq!(check(&["site"]).ends(0).stdout, summary);
    assert_holds(&check(&["-"]).ends(1).stdout, "<stdin>:1:20");
    assert_holds(&check(&["absent.yaml", "site"]).ends(1).stdout, "cannot read it: No such file");
    check(&["empty"]).ends(1).says("no manifest or job script");
    assert_holds(&check(&["twice.yaml"]).ends(0).stdout, "0 errors, 1 warning");
    check(&["--strict", "twice.yaml"]).ends(1);
    check(&[]).ends(2);
}

pub fn input_past_a_limit_is_refused() {
    let link = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let bomb = format!("a0: &a0 x\n{}", String::from_iter((1..30).map(link)));
    let folder = folder_with(&[
        ("deep.json", &"{\"a\":".repeat(100_000)),
        ("bomb.yaml", &bomb),
        ("long.sh", &"#".repeat((4 << 20) + 1)),
        ("many.sh", &"#DW jobdw\n".repeat(101)),
    ]);
    for (file, limit) in [
        ("/dev/zero", "larger than 8 MiB"),
        ("deep.json", "more than 100 levels"),
        ("bomb.yaml", "more than 500,000 values"),
        ("long.sh", "larger than 4 MiB"),
        ("many.sh", "at most 100 directives"),
    ] {
        let report = report(folder.path(), &[file], 1);
        assert_eq!(report["errors"], 1, "{report}");
        assert_holds(report["problems"][0]["message"].as_str().unwrap(), limit);
    }
}

pub fn a_files_text_cannot_drive_the_terminal() {
    let named = WORKFLOW.replace("NAME", r#""\e[2J""#).replace("wlmID", r#""\e]0;a\a\x9b""#);
    let folder = folder_with(&[
        ("\x1b[1m.yaml", &format!("{named}---\n{}", FOREIGN.replace("ConfigMap", r#""\e[3J""#))),
        ("job.sh", "#DW jobdw \x1b[2J=\u{9b}2J\n"),
    ]);
    let shown = Ran::from_running(&mut offline(folder.path(), &["check", "."])).ends(1).stdout;
    assert_holds(&shown, r"Skipped 1 \u{1b}[3J");
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    let ran = Ran::from_running(&mut offline(folder.path(), &["run", "\x1b[2J"]));
    ran.ends(1).says(r"cannot use the script \u{1b}[2J");
}

pub fn a_script_is_checked_and_run_however_it_was_saved(cluster: &Cluster) {
    let clean = format!("#!/bin/sh -e\n#DW {SCRATCH}\ncd \"${{DW_JOB_scratch:?}}\"\necho größe\n");
    for (way, bytes) in ways_of_saving(&clean) {
        fs::write(cluster.data("job"), bytes).unwrap();
        let checked = cluster.call(&["check", "--strict", "job"]).ends(0);
        assert_holds(&checked.stdout, "1 script");
        assert_eq!(cluster.call(&["run", "job"]).ends(0).stdout, "größe\n", "{way}");
    }
}
