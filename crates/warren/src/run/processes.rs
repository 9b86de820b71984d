//! A job's command and all that it starts. A job ends only when they all have, since until then
//! its results may be unfinished and its storage cannot be unmounted.

use std::future::poll_fn;
use std::io;
use std::process::Command;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{self, SignalKind};
use warren_host::process::stat;
use warren_host::signals::{self, Signals};
use warren_host::subreaper::Subreaper;

use crate::terminal::{self, counted, print_error};

/// A `tee` that has to flush is gone sooner than this, and is not worth a message.
const UNREMARKABLE: Duration = Duration::from_millis(500);
const TIME_TO_FINISH: Duration = Duration::from_secs(10);
const TIME_TO_STOP: Duration = Duration::from_secs(5);
/// Interrupts that are further apart are meant for the command, which may well be interactive.
const IN_A_ROW: Duration = Duration::from_secs(2);

/// Signals that would end this process, and are meant for the command: a scheduler's warning, or Ctrl-\.
const PASSED_ON: [Signal; 5] =
    [Signal::QUIT, Signal::USR1, Signal::USR2, Signal::ALARM, Signal::XCPU];

#[derive(Clone, Copy, Default)]
pub struct Ended {
    /// The command's exit status, as a shell would give it.
    pub status: u8,
    pub were_leftovers_stopped: bool,
}

pub struct Processes {
    /// The ranks that have yet to end.
    ranks: Vec<Pid>,
    /// The status of the first rank that has failed.
    failure: Option<u8>,
    subreaper: Subreaper,
    exits: unix::Signal,
    passed_on: Vec<(Signal, unix::Signal)>,
}

impl Processes {
    pub fn start(commands: impl Iterator<Item = Command>) -> io::Result<Self> {
        let (exits, mut subreaper) = (unix::signal(SignalKind::child())?, Subreaper::start()?);
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let passed_on = PASSED_ON.into_iter().map(listen).collect::<io::Result<_>>()?;
        let ranks = commands.map(|mut command| Ok(Pid::from_child(&command.spawn()?)));
        match ranks.collect() {
            Ok(ranks) => Ok(Self { ranks, failure: None, subreaper, exits, passed_on }),
            Err(error) => {
                subreaper.terminate(Duration::ZERO, TIME_TO_STOP);
                Err(error)
            }
        }
    }

    pub async fn supervise(mut self, signals: &mut Signals) -> Ended {
        let (mut repeats, mut last_asked) = (0, Instant::now());
        let status = loop {
            let signal = tokio::select! {
                // A Ctrl-C that ended the command must not also count against what follows.
                biased;
                signal = signals.next() => signal,
                signal = next_of(&mut self.passed_on) => {
                    self.pass_on(signal, 1);
                    continue;
                }
                _ = self.exits.recv() => match self.reap(repeats > 0) {
                    Some(status) => break status,
                    None => continue,
                },
            };
            if signal != Signal::HUP {
                repeats = if last_asked.elapsed() < IN_A_ROW { repeats + 1 } else { 1 };
                last_asked = Instant::now();
            }
            self.pass_on(signal, repeats);
        };
        Ended { status, were_leftovers_stopped: self.end_leftovers(signals).await }
    }

    fn pass_on(&self, signal: Signal, repeats: u32) {
        let signal = match repeats {
            _ if signal == Signal::HUP => signal,
            3.. => Signal::KILL,
            2 => {
                print_error("press Ctrl-C once more to kill the command");
                signal
            }
            _ => signal,
        };
        // The terminal sends Ctrl-C to the command itself, and twice may mean more than once.
        if ![Signal::INT, Signal::QUIT].contains(&signal) || !is_in_foreground() {
            self.ranks.iter().for_each(|rank| _ = kill_process(*rank, signal));
        }
    }

    /// Waits for what the command left running, and returns whether any of it had to be stopped.
    async fn end_leftovers(mut self, signals: &mut Signals) -> bool {
        if self.all_end_within(UNREMARKABLE).await {
            return false;
        }
        let programs = counted(self.subreaper.children().len(), "program");
        let seconds = TIME_TO_FINISH.as_secs();
        print_error(format_args!(
            "waiting up to {seconds} s for {programs} that the command left running"
        ));
        let have_finished = tokio::select! {
            have_finished = self.all_end_within(TIME_TO_FINISH) => have_finished,
            _ = signals.next_deliberate() => false,
        };
        if !have_finished {
            print_error("stopping what is left; anything that it was writing may be incomplete");
            let terminate = move || self.subreaper.terminate(TIME_TO_STOP, TIME_TO_STOP);
            tokio::task::spawn_blocking(terminate).await.ok();
        }
        !have_finished
    }

    async fn all_end_within(&mut self, limit: Duration) -> bool {
        let all_end = async {
            loop {
                self.subreaper.reap();
                if self.subreaper.children().is_empty() {
                    return;
                }
                self.exits.recv().await;
            }
        };
        tokio::time::timeout(limit, all_end).await.is_ok()
    }

    /// Reaps every child that has ended. Returns the job's status once all ranks have ended or one has
    /// failed, since the others might wait for that one for ever. Ranks that have all been asked to stop
    /// may take their time.
    fn reap(&mut self, are_stopping: bool) -> Option<u8> {
        let mut ended = self.subreaper.reap();
        ended.retain(|(id, _)| self.ranks.contains(id));
        self.ranks.retain(|rank| ended.iter().all(|(id, _)| id != rank));
        let mut statuses = ended.iter().map(|(_, ending)| {
            let code = ending.exit_status().and_then(|code| u8::try_from(code).ok());
            code.or(ending.terminating_signal().map(signals::exit_status)).unwrap_or(1)
        });
        self.failure = self.failure.or(statuses.find(|status| *status != 0));
        match self.ranks.is_empty() {
            true => self.failure.or(Some(0)),
            false => self.failure.filter(|_| !are_stopping),
        }
    }
}

async fn next_of(signals: &mut [(Signal, unix::Signal)]) -> Signal {
    poll_fn(|context| {
        let mut received = signals
            .iter_mut()
            .filter_map(|(signal, it)| it.poll_recv(context).is_ready().then_some(*signal));
        received.next().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

fn is_in_foreground() -> bool {
    terminal::is_interactive() && stat(std::process::id()).is_none_or(|own| own.pgrp == own.tpgid)
}
