//! Running a command so that nothing of it is left afterwards.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use warren_host::process::Process;
use warren_host::subreaper::Subreaper;

use super::output::LINE_BYTES;
use crate::movement::protocol::on_stop_request;

/// The time that `mpirun` gets to end its ranks on other hosts.
const TIME_TO_STOP: Duration = Duration::from_secs(5);
const LINES_WAITING: usize = 64;

enum Event {
    Line(String),
    OutputClosed,
    Exited,
    StopRequested,
}

pub struct Supervisor {
    environment: Vec<(&'static str, String)>,
    sender: SyncSender<Event>,
    events: Receiver<Event>,
}

impl Supervisor {
    pub fn new(environment: Vec<(&'static str, String)>) -> io::Result<Self> {
        let (sender, events) = sync_channel(LINES_WAITING);
        let alarm = sender.clone();
        on_stop_request(move |_| drop(alarm.send(Event::StopRequested)));
        Ok(Self { environment, sender, events })
    }

    /// Gives `hear` each line of stderr, and of stdout unless that goes to `answer`. Returns how
    /// the command ended, or nothing if it was told to stop.
    pub fn run(
        &self,
        mut command: Command,
        answer: Option<&File>,
        mut hear: impl FnMut(&str),
    ) -> io::Result<Option<ExitStatus>> {
        let (output, input) = io::pipe()?;
        match answer {
            Some(file) => command.stdout(file.try_clone()?),
            None => command.stdout(input.try_clone()?),
        };
        command.stderr(input).stdin(Stdio::null()).envs(self.environment.clone());
        let mut subreaper = Subreaper::start()?;
        let mut child = command.spawn()?;
        // The `Command` holds the pipe open.
        drop(command);
        let process = Process::open(child.id())?;
        let (lines, exits) = (self.sender.clone(), self.sender.clone());
        thread::spawn(move || forward(BufReader::new(output), &lines));
        thread::spawn(move || {
            process.inspect(|process| _ = process.ends_within(Duration::MAX));
            exits.send(Event::Exited).ok();
        });

        let (mut status, mut is_closed) = (None, false);
        while status.is_none() || !is_closed {
            // Once the command has gone, only an unrelated process can be keeping its output open.
            let patience = if status.is_some() { TIME_TO_STOP } else { Duration::MAX };
            match self.events.recv_timeout(patience) {
                Ok(Event::Line(line)) => hear(&line),
                Ok(Event::OutputClosed) | Err(_) => is_closed = true,
                Ok(Event::Exited) => {
                    status = Some(child.wait()?);
                    subreaper.terminate(TIME_TO_STOP, Duration::MAX);
                }
                Ok(Event::StopRequested) => {
                    subreaper.terminate(TIME_TO_STOP, Duration::MAX);
                    return Ok(None);
                }
            }
        }
        Ok(status)
    }
}

fn forward(mut output: impl BufRead, events: &SyncSender<Event>) {
    let mut line = Vec::new();
    while let Ok(1..) = output.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line) {
        events.send(Event::Line(String::from_utf8_lossy(&line).into())).ok();
        line.clear();
    }
    events.send(Event::OutputClosed).ok();
}
