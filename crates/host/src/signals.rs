//! Requests to stop, from a terminal or a supervisor.

use std::io;

use tokio::signal::unix::{self, SignalKind, signal};

use crate::process::{Signal, stat};

/// Once this exists, SIGINT, SIGTERM and SIGHUP no longer end the process by themselves.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    /// SIGHUP is left ignored under `nohup`, since that has to hold for the process's children too.
    hangup: Option<unix::Signal>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let ignored = stat(std::process::id()).map_or(0, |own| own.sigignore);
        let handles_hangup = ignored & (1 << (Signal::HUP.as_raw() - 1)) == 0;
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: handles_hangup.then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    /// Waits for a signal that has not been returned yet.
    pub async fn next(&mut self) -> Signal {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
            Some(()) = hangup => Signal::HUP,
        }
    }

    /// Like [`Self::next`], but not for a closed terminal, which is no reason to cut clean-up short.
    pub async fn next_deliberate(&mut self) -> Signal {
        loop {
            match self.next().await {
                Signal::HUP => {}
                signal => return signal,
            }
        }
    }
}

/// The exit status by which a shell shows that `signal` has ended a process.
pub fn exit_status(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(1)
}
