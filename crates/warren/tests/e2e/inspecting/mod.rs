//! `warren status`, `why` and `dashboard`. Most failures are explained where they are injected,
//! by calls to `blames`.

mod browser;
mod commands;
mod dashboard;
mod families;
mod troubles;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::Place;
use crate::{on_rack, on_single};

/// Never reached unless something is wrong.
const DEADLINE: Duration = Duration::from_secs(120);
/// What would be markup in a page, and an order to a terminal.
const UNRULY: &str = "<img src=x><b>bold</b>\x1b[2J";
const UNRULY_AS_SHOWN: &str = r"<img src=x><b>bold</b>\u{1b}[2J";

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from(trials![on_rack;
        commands::a_job_is_followed_from_health_to_a_stopped_operator,
        commands::what_cannot_be_found_or_read_is_named,
    ]);
    trials.extend(trials![on_single; dashboard::it_answers_only_its_own_user_on_loopback]);
    let lacks_browser = !browser::is_installed();
    if lacks_browser {
        assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI: install chromium");
        eprintln!("Skipping the tests of the dashboard's page: chromium is not installed");
    }
    let on_racks = trials![on_rack;
        dashboard::the_page_works_in_a_browser_with_700_nodes,
        troubles::a_job_that_failed_is_found_opened_and_told_how_to_mend,
        troubles::a_full_pool_and_a_stopped_process_are_shown_where_they_are,
    ];
    let alone =
        trials![|test: fn()| test(); troubles::nothing_looks_well_while_the_cluster_cannot_be_read];
    let on_singles = trials![on_single; families::machines_and_tpus_show_how_they_are];
    let needs_fuse = trials![on_single; troubles::a_copy_never_goes_back_and_stops_with_its_agent];
    let is_skipped = lacks_browser || warren_pool::obstacle_to_file_pool().is_some();
    trials.extend(needs_fuse.map(|trial| trial.with_ignored_flag(is_skipped)));
    let in_browser = on_racks.into_iter().chain(alone).chain(on_singles);
    trials.extend(in_browser.map(|trial| trial.with_ignored_flag(lacks_browser)));
    trials
}

#[track_caller]
pub fn status(place: &Place) -> Value {
    place.report(&["status"])
}

/// A program that runs until this is dropped, and the pieces of what it prints.
struct Talker {
    child: Child,
    pieces: Receiver<String>,
}

impl Talker {
    fn start(command: &mut Command, separator: u8) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, pieces)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            let mut pieces = output.split(separator).map_while(Result::ok);
            pieces.try_for_each(|piece| sender.send(String::from_utf8(piece).unwrap()))
        });
        Self { child, pieces }
    }

    #[track_caller]
    fn next(&self) -> String {
        self.pieces.recv_timeout(DEADLINE).unwrap()
    }

    /// Passes over pieces of JSON until one `is_wanted`.
    #[track_caller]
    fn until(&self, mut is_wanted: impl FnMut(&Value) -> bool) -> Value {
        loop {
            let piece = serde_json::from_str(&self.next()).unwrap();
            if is_wanted(&piece) {
                return piece;
            }
        }
    }
}

impl Drop for Talker {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
