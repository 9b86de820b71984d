//! What a profile's command prints: the figures in it, and a bounded part of the text.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::time::Duration;

use warren_api::nnf::CommandStatus;
use warren_storage_common::figures;

/// The longest line. A longer one is taken as several.
pub const LINE_BYTES: u64 = 1024;
const KEPT_BYTES: usize = 4096;

pub struct Output {
    pub figures: CommandStatus,
    /// The cause of a failure is usually in the first complaint, and the rest follow from it.
    first_complaint: Option<(usize, String)>,
    last_lines: VecDeque<String>,
    dropped: usize,
}

impl Output {
    pub fn of(command: &str) -> Self {
        let figures = CommandStatus::default().with_command(format!("/bin/bash -c {command}"));
        Self { figures, first_complaint: None, last_lines: VecDeque::new(), dropped: 0 }
    }

    pub fn take(&mut self, line: &str, elapsed: Duration) {
        self.figures = figures::stamp(std::mem::take(&mut self.figures), line.into(), elapsed);
        self.read_figures(line);
        let lower = line.to_lowercase();
        if ["error", "cannot", "failed"].iter().any(|word| lower.contains(word)) {
            let number = self.dropped + self.last_lines.len();
            self.first_complaint.get_or_insert_with(|| (number, line.trim_end().into()));
        }
        self.last_lines.push_back(line.into());
        while self.last_lines.iter().map(String::len).sum::<usize>() > KEPT_BYTES {
            self.last_lines.pop_front();
            self.dropped += 1;
        }
    }

    /// The figures at the end. A quick copy has printed none.
    pub fn conclude(&self, succeeded: bool, elapsed: Duration) -> CommandStatus {
        let mut figures =
            self.figures.clone().with_elapsed_time(warren_kit::time::go_duration(elapsed));
        figures.progress = if succeeded { Some(100) } else { figures.progress };
        if figures.seconds.is_empty() {
            figures.seconds = format!("{:.3}", elapsed.as_secs_f64());
        }
        figures
    }

    pub fn text(&self) -> String {
        let gap = (self.dropped > 0).then(|| format!("[{} lines left out]\n", self.dropped));
        gap.iter().chain(&self.last_lines).map(String::as_str).collect()
    }

    pub fn complaint(&self, status: ExitStatus) -> String {
        let ending = status.code().map_or(status.to_string(), |code| format!("exit status {code}"));
        let lead = self.first_complaint.as_ref().filter(|(number, _)| *number < self.dropped);
        let lead = lead.map(|(_, line)| format!("{line}\n")).unwrap_or_default();
        format!("{ending}: {lead}{}", self.text().trim_end())
    }

    /// Reads dcp's progress and summary lines, each of which may start with a time in brackets.
    fn read_figures(&mut self, line: &str) {
        let figures = &mut self.figures;
        if let Some((_, rest)) = line.split_once("Copied") {
            let percent = rest.split_once("%)").and_then(|(before, _)| before.rsplit('(').next());
            let percent = percent.and_then(|number| number.parse::<f64>().ok());
            figures.progress = percent.map(|n| (n as i32).clamp(0, 100)).or(figures.progress);
        }
        let text = line.split_once("] ").map_or(line, |(_, text)| text);
        let Some((label, value)) = text.trim().split_once(": ") else { return };
        let count = value.parse::<u64>().ok().map(|n| i32::try_from(n).unwrap_or(i32::MAX));
        match label {
            "Items" => figures.items = count.or(figures.items),
            "Directories" => figures.directories = count.or(figures.directories),
            "Files" => figures.files = count.or(figures.files),
            "Links" => figures.links = count.or(figures.links),
            "Seconds" => figures.seconds = value.into(),
            "Data" => {
                // As in `2.500 GiB (2684354560 bytes)`.
                let bytes = value.split(['(', ' ']).rev().nth(1).and_then(|it| it.parse().ok());
                (figures.data, figures.bytes_copied) = (value.into(), bytes.unwrap_or(0));
            }
            "Rate" => figures.rate = value.into(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn after(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Output {
        let mut output = Output::of("");
        for line in lines {
            output.take(&format!("[2026-01-01T00:00:00] {}\n", line.as_ref()), Duration::ZERO);
        }
        output
    }

    #[test]
    fn every_total_is_read_even_without_a_line_of_progress() {
        let running =
            after(["Copied 1.000 GiB (40%) in 5.000 secs (204.800 MiB/s) 7 secs left ..."]);
        assert_eq!(running.figures.progress, Some(40));

        let summary =
            ["Seconds: 12.500", "Items: 6", "  Directories: 1", "  Files: 2", "  Links: 3"];
        let rest = ["Data: 1.000 B (1 bytes)", "Rate: 0.080 B/s (1 bytes in 12.500 seconds)"];
        let done = after(summary.iter().chain(&rest)).conclude(true, Duration::ZERO);
        let counts = [done.progress, done.items, done.directories, done.files, done.links];
        assert_eq!(counts, [100, 6, 1, 2, 3].map(Some));
        assert_eq!(done.bytes_copied, 1);
        assert_eq!([done.seconds, done.data, done.rate], ["12.500", &rest[0][6..], &rest[1][6..]]);
    }

    #[test]
    fn a_flood_of_output_is_cut_and_its_first_complaint_leads() {
        let line = |n| if n % 1000 == 7 { format!("ERROR: file {n}") } else { format!("line {n}") };
        let message = after((0..5000).map(line)).complaint(ExitStatus::from_raw(1 << 8));
        assert!(message.starts_with("exit status 1: [2026-01-01T00:00:00] ERROR: file 7\n[4"));
        assert!(message.ends_with("line 4999") && message.len() < KEPT_BYTES + 100, "{message}");
    }
}
