//! `warren check`, the examples and the help.

mod check;
mod examples;
mod help;
mod table;
mod verdicts;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::on_single;
use crate::support::{Ran, WARREN};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from(trials![on_single;
        verdicts::check_agrees_with_kubectl_on_the_table,
        verdicts::check_agrees_with_kubectl_on_every_served_version,
        check::a_script_is_checked_and_run_however_it_was_saved,
        examples::storage_runs_its_job_and_its_profiles,
        examples::features_label_the_node_and_the_gpu_policy_turns_ready,
        examples::metal_waits_for_cluster_api,
        examples::tpu_makes_one_in_the_simulation,
    ]);
    trials.extend(trials![|test: fn()| test();
        check::a_problem_is_shown_in_its_line_and_as_json,
        check::it_takes_folders_and_standard_input,
        check::input_past_a_limit_is_refused,
        check::a_files_text_cannot_drive_the_terminal,
        examples::they_and_the_manuals_manifests_pass_the_check,
        help::bash_completes_commands_options_and_values,
        help::no_color_beats_forced_colour,
    ]);
    trials
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// warren, in `folder`, with nothing from the environment that could lead it to a cluster.
fn offline(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(WARREN);
    command.args(arguments).current_dir(folder).env_clear();
    command
}

/// A temporary folder that holds `files`.
fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

#[track_caller]
fn report(folder: &Path, files: &[&str], status: i32) -> Value {
    let ran = Ran::from_running(offline(folder, &["check", "-o", "json"]).args(files));
    serde_json::from_str(&ran.ends(status).stdout).unwrap()
}

/// `text` as editors and other systems save it, each with a name.
fn ways_of_saving(text: &str) -> [(&'static str, Vec<u8>); 5] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
    [
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("a byte order mark", format!("\u{feff}{text}").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("a trailing ---", format!("{text}---\n").into()),
    ]
}
