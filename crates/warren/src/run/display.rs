//! Shows each state as it is awaited, and one line for it once it is reached.

use std::sync::Arc;
use std::time::Instant;

use indicatif::ProgressBar;
use warren_api::dws::WorkflowState;
use warren_api::nnf::{MovementState, NnfDataMovement};
use warren_client::Progress;

use crate::terminal::{self, counted, say};

pub struct StateDisplay {
    state: WorkflowState,
    began: Instant,
    bar: ProgressBar,
    shown: String,
}

impl StateDisplay {
    pub fn new(state: WorkflowState) -> Self {
        let bar = terminal::bar(terminal::SPINNER, state.as_str(), 100);
        Self { state, began: Instant::now(), bar, shown: String::new() }
    }

    pub fn update(&mut self, progress: &Progress) {
        let statuses = progress.movements.iter().filter_map(|movement| movement.status.as_ref());
        let running = statuses.filter(|status| status.state == Some(MovementState::Running));
        let copies = running.filter_map(|status| status.command_status.as_ref());
        let slowest = copies.filter_map(|copy| Some((copy.progress?, &copy.last_message))).min();
        let text = slowest.map_or(progress.message, |(_, line)| line);
        if let Some((percent, _)) = slowest {
            self.bar.set_style(terminal::style(terminal::PERCENT));
            self.bar.set_position(percent.unsigned_abs().into());
        }
        self.bar.set_message(terminal::escape_controls(text));
        if !terminal::is_interactive()
            && progress.is_lasting
            && !text.is_empty()
            && text != self.shown
        {
            say(format_args!("{:10} {text}", self.state));
            self.shown = text.to_owned();
        }
    }

    pub fn finish(self, movements: &[Arc<NnfDataMovement>]) {
        drop(self.bar);
        say(format_args!("{:10} done in {:.2} s", self.state, self.began.elapsed().as_secs_f64()));
        for status in movements.iter().filter_map(|movement| movement.status.as_ref()) {
            match status.command_status.as_ref().filter(|_| !status.copied_to.is_empty()) {
                Some(copy) => {
                    // A profile's own command may print no totals.
                    let files = copy.files.map(|files| counted(files.unsigned_abs(), "file"));
                    let size = copy.data.split(" (").next().filter(|size| !size.is_empty());
                    let unchanged =
                        (copy.unchanged > 0).then(|| format!("{} unchanged", copy.unchanged));
                    let totals =
                        files.as_deref().into_iter().chain(size).chain(unchanged.as_deref());
                    let totals = String::from_iter(totals.map(|it| format!("{it}, ")));
                    say(format_args!("{:10} {totals}to {}", "", status.copied_to));
                }
                None => say(format_args!("{:10} {}", "", status.message)),
            }
        }
    }
}
