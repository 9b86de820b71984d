//! A process beside `warren run` that renews its job's Lease, and ends the job if it dies.
//!
//! The watchdog is a process in a session of its own, so that it goes on when Ctrl-Z has stopped
//! `warren run`, and survives what kills that. If it dies too, the operator sees the Lease run out.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use warren_client::lease::{JobLease, RENEW_EVERY};
use warren_kit::{Key, connect};

use crate::arguments::{WATCHDOG, Watched};

/// The watchdog's process, which is killed when this is dropped.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn start(workflow: &Key, kubeconfig: Option<&Path>) -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("warren").args([WATCHDOG, &workflow.namespace, &workflow.name]);
        command.args(kubeconfig);
        // The watchdog's input closes when this process ends, however that comes about.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(Self)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // If the watchdog has ended and been reaped with the job's processes, its id may be a stranger's.
        if matches!(self.0.try_wait(), Ok(None)) {
            self.0.kill().and_then(|()| self.0.wait()).ok();
        }
    }
}

pub async fn serve(Watched { namespace, workflow, kubeconfig }: Watched) -> Result<()> {
    rustix::process::setsid()?;
    let mut orphaned = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let mut is_orphaned = async || tokio::time::timeout(RENEW_EVERY, &mut orphaned).await.is_ok();
    // A short job is over before there is anything to do.
    let mut has_died = is_orphaned().await;
    let lease = JobLease::new(connect(kubeconfig.as_deref()).await?, Key::new(namespace, workflow));
    while !has_died {
        lease.renew().await.ok();
        has_died = is_orphaned().await;
    }
    Ok(lease.end_job().await?)
}
