//! `warren discover`, on made-up machines.
#![cfg(test)]

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const FEATURE_FILES: &str = "etc/kubernetes/node-feature-discovery/features.d";
const LABELS: &str = "\
feature.node.kubernetes.io/storage-nonrotationaldisk=true
feature.node.kubernetes.io/system-os_release.ID=debian
";

struct Root(TempDir);

impl Root {
    /// Its config leaves out the CPU, which would be the real one.
    fn new() -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        root.write("config", "\u{feff}core:\r\n  featureSources: [all, -cpu]\r\n");
        root.write("proc/sys/kernel/hostname", "GPU01\n");
        root.write("sys/block/sda/queue/rotational", "0\n");
        root.write("etc/os-release", "ID=debian\n");
        root
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warren"));
        command.current_dir(&self.0).arg("discover").args(arguments.split_whitespace());
        command
    }

    /// The exit status, stdout and stderr.
    fn run(&self, arguments: &str) -> (i32, String, String) {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    fn discover(&self, more: &str) -> (i32, String, String) {
        self.run(&format!("--root . --config config {more}"))
    }
}

#[test]
fn labels_are_printed_as_lines_or_json() {
    let root = Root::new();
    assert_eq!(root.discover(""), (0, LABELS.into(), String::new()));
    let labels: Value = LABELS.lines().filter_map(|line| line.split_once('=')).collect();
    let printed: Value = serde_json::from_str(&root.discover("-o json").1).unwrap();
    assert_eq!(printed, json!({ "labels": labels }));
}

#[test]
fn features_are_printed_on_request() {
    let root = Root::new();
    let text = root.discover("--features").1;
    assert!(text.starts_with(LABELS), "{text}");
    assert!(text.contains("\nstorage.block name=\"sda\" rotational=\"0\"\n"), "{text}");
    let printed: Value = serde_json::from_str(&root.discover("--features -o json").1).unwrap();
    assert_eq!(printed["features"]["attributes"]["system.name"]["elements"]["nodename"], "gpu01");
}

#[test]
fn this_machine_needs_no_arguments() {
    let (_, labels, _) = Root::new().run("");
    for name in ["/cpu-model.vendor_id=", "/kernel-version.full="] {
        assert!(labels.contains(name), "{labels}");
    }
}

#[test]
fn a_failed_source_spares_the_others_and_sets_the_status() {
    let root = Root::new();
    root.write(FEATURE_FILES, "not a folder");
    let (status, labels, complaints) = root.discover("");
    assert_eq!((status, &*labels), (1, LABELS));
    assert!(complaints.contains(&format!("local: cannot list /{FEATURE_FILES}")), "{complaints}");
}

#[test]
fn a_partial_copy_and_a_bad_label_are_only_warnings() {
    let root = Root::new();
    fs::remove_dir_all(root.0.path().join("proc")).unwrap();
    root.write(&format!("{FEATURE_FILES}/site"), "rack=row 7\n");
    let (status, labels, warnings) = root.discover("");
    assert_eq!((status, &*labels), (0, LABELS));
    assert!(warnings.contains("/proc") && warnings.contains("row 7"), "{warnings}");
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    let root = Root::new();
    root.write("bad", "core: {sleepInterval: soon}");
    root.write("huge", &"#".repeat(2 << 20));
    let cases = [
        ("--root absent", "absent: No such file"),
        ("--root config", "config: Not a directory"),
        ("--config absent", "absent: No such file"),
        ("--config bad", "bad: core.sleepInterval must be a duration"),
        ("--config huge", "huge: it is over the limit of 1024 KiB"),
    ];
    for (arguments, cause) in cases {
        let (status, labels, complaint) = root.run(arguments);
        assert_eq!((status, &*labels), (1, ""), "{arguments}");
        assert!(complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let root = Root::new();
    let output = root.command("--root .").stdout(Stdio::from(writer)).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
