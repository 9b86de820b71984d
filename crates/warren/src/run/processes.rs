//! A job's command and all that it starts. A job ends only when they all have, since until then
//! its results may be unfinished and its storage cannot be unmounted.
//!
//! Only children are ever signalled. A child's id stays ours until we reap it, so it cannot have
//! passed to a stranger.

use std::future::poll_fn;
use std::io;
use std::process::Command;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use tokio::signal::unix::{self, SignalKind};
use warren_host::process::{children, stat_field};
use warren_host::signals::Signals;

use crate::terminal::{self, complain, counted};

/// A `tee` that has to flush is gone sooner than this, and is not worth a message.
const UNREMARKABLE: Duration = Duration::from_millis(500);
const TIME_TO_FINISH: Duration = Duration::from_secs(10);
const TIME_TO_STOP: Duration = Duration::from_secs(5);
/// Interrupts that are further apart are meant for the command, which may well be interactive.
const IN_A_ROW: Duration = Duration::from_secs(2);

const GROUP_FIELD: usize = 5;
const FOREGROUND_GROUP_FIELD: usize = 8;

/// What would end this process, and is meant for the command: a scheduler's warning, or Ctrl-\.
const PASSED_ON: [Signal; 5] =
    [Signal::QUIT, Signal::USR1, Signal::USR2, Signal::ALARM, Signal::XCPU];

#[derive(Clone, Copy, Default)]
pub struct Ended {
    /// The command's exit status, as a shell would give it.
    pub status: u8,
    pub were_leftovers_stopped: bool,
}

pub struct Processes {
    command: Pid,
    status: Option<u8>,
    /// Children from before the job, such as the demo's cluster.
    bystanders: Vec<Pid>,
    exits: unix::Signal,
    passed_on: Vec<(Signal, unix::Signal)>,
}

impl Processes {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        // Orphans then become our children, and can be found.
        set_child_subreaper(Some(getpid()))?;
        let (exits, bystanders) = (unix::signal(SignalKind::child())?, children());
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let passed_on = PASSED_ON.into_iter().map(listen).collect::<io::Result<_>>()?;
        Ok(Self {
            command: Pid::from_child(&command.spawn()?),
            status: None,
            bystanders,
            exits,
            passed_on,
        })
    }

    pub async fn supervise(mut self, signals: &mut Signals) -> Ended {
        let (mut insistence, mut last_asked) = (0, Instant::now());
        let status = loop {
            let signal = tokio::select! {
                // A Ctrl-C that ended the command must not also count against what follows.
                biased;
                signal = signals.next() => signal,
                signal = next_of(&mut self.passed_on) => {
                    self.pass_on(signal, 1);
                    continue;
                }
                _ = self.exits.recv() => match self.reap() {
                    Some(status) => break status,
                    None => continue,
                },
            };
            if signal != Signal::HUP {
                insistence = if last_asked.elapsed() < IN_A_ROW { insistence + 1 } else { 1 };
                last_asked = Instant::now();
            }
            self.pass_on(signal, insistence);
        };
        Ended { status, were_leftovers_stopped: self.end_leftovers(signals).await }
    }

    fn pass_on(&self, signal: Signal, insistence: u32) {
        let signal = match insistence {
            _ if signal == Signal::HUP => signal,
            3.. => Signal::KILL,
            2 => {
                complain("press Ctrl-C once more to kill the command");
                signal
            }
            _ => signal,
        };
        // The terminal sends Ctrl-C to the command itself, and twice may mean more than once.
        if ![Signal::INT, Signal::QUIT].contains(&signal) || !is_in_foreground() {
            kill_process(self.command, signal).ok();
        }
    }

    /// Returns whether any had to be stopped.
    async fn end_leftovers(&mut self, signals: &mut Signals) -> bool {
        if self.all_end_within(UNREMARKABLE, None).await {
            return false;
        }
        let programs = counted(self.leftovers().len(), "program");
        let seconds = TIME_TO_FINISH.as_secs();
        complain(format_args!(
            "waiting up to {seconds} s for {programs} that the command left running"
        ));
        let have_finished = tokio::select! {
            have_finished = self.all_end_within(TIME_TO_FINISH, None) => have_finished,
            _ = signals.next_deliberate() => false,
        };
        if !have_finished {
            complain("stopping what is left; anything that it was writing may be incomplete");
            if !self.all_end_within(TIME_TO_STOP, Some(Signal::TERM)).await {
                self.all_end_within(TIME_TO_STOP, Some(Signal::KILL)).await;
            }
        }
        !have_finished
    }

    /// Each leftover gets `signal` once, also those that come to us as their parents die.
    async fn all_end_within(&mut self, limit: Duration, signal: Option<Signal>) -> bool {
        let mut told = Vec::new();
        let all_end = async {
            loop {
                self.reap();
                let leftovers = self.leftovers();
                if leftovers.is_empty() {
                    return;
                }
                for (pid, signal) in
                    leftovers.iter().filter(|pid| !told.contains(*pid)).zip(signal.iter().cycle())
                {
                    kill_process(*pid, *signal).ok();
                }
                told = leftovers;
                self.exits.recv().await;
            }
        };
        tokio::time::timeout(limit, all_end).await.is_ok()
    }

    /// Collects every child that has ended, and returns the command's status once it has.
    fn reap(&mut self) -> Option<u8> {
        while let Ok(Some((pid, ending))) = wait(WaitOptions::NOHANG) {
            self.bystanders.retain(|bystander| *bystander != pid);
            if pid == self.command && self.status.is_none() {
                let code = ending.exit_status().and_then(|code| u8::try_from(code).ok());
                self.status =
                    Some(code.or(ending.terminating_signal().map(status_for_signal)).unwrap_or(1));
            }
        }
        self.status
    }

    fn leftovers(&self) -> Vec<Pid> {
        children().into_iter().filter(|pid| !self.bystanders.contains(pid)).collect()
    }
}

async fn next_of(signals: &mut [(Signal, unix::Signal)]) -> Signal {
    poll_fn(|context| {
        let mut heard = signals
            .iter_mut()
            .filter_map(|(signal, it)| it.poll_recv(context).is_ready().then_some(*signal));
        heard.next().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

pub fn status_for_signal(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(1)
}

fn is_in_foreground() -> bool {
    let field = |number| stat_field(std::process::id(), number);
    terminal::is_interactive() && field(GROUP_FIELD) == field(FOREGROUND_GROUP_FIELD)
}
