//! `warren run` under signals, and with processes and people that get in its way.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use warren_host::process::{Process, Signal};

use crate::run::{COPY_OUT, result};
use crate::support::{Cluster, DEADLINE, Ran, SCRATCH, WARREN};

/// A `warren run` in the background. Its command can wait for `finish` with `read`.
pub struct Background {
    child: Child,
    messages: Receiver<String>,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (mut lines, (sender, messages)) =
            (BufReader::new(child.stderr.take().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line.unwrap())));
        Self { child, messages }
    }

    #[track_caller]
    pub fn hear(&mut self, text: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.messages.recv_timeout(DEADLINE).ok());
        lines.find(|line| line.contains(text)).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        Process::open(self.child.id()).unwrap().unwrap().signal(signal).unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn finish(self) -> Ran {
        let ran = Ran::from(self.child.wait_with_output().unwrap());
        Ran { stderr: self.messages.iter().map(|line| line + "\n").collect(), ..ran }
    }
}

pub fn an_interrupt_during_the_command_still_stages_out(cluster: &Cluster) {
    let shell =
        "echo so far > result; exec sh -c 'trap \"exit 130\" INT; echo running >&2; read -r _'";
    let mut job = Background::start(&mut cluster.job(&[], &[SCRATCH, COPY_OUT], shell));
    job.hear("running");
    job.signal(Signal::INT);
    job.hear("the command ended with status 130");
    job.finish().ends(130);
    assert_eq!(result(cluster), "so far\n");
}

pub fn an_interrupt_before_the_command_tears_down(cluster: &Cluster) {
    let agent = cluster.process(&format!("agent-{}", cluster.node()));
    agent.signal(Signal::STOP).unwrap();
    let mut job = Background::start(&mut cluster.job(&[], &[SCRATCH], "echo ran"));
    job.hear(&format!("waiting for {} to reserve space", cluster.node()));
    job.signal(Signal::INT);
    job.hear("interrupted");
    agent.signal(Signal::CONT).unwrap();
    assert_eq!(job.finish().ends(130).says("Teardown   done").stdout, "");
}

pub fn nohup_holds_for_the_job(cluster: &Cluster) {
    let mut nohup = Command::new("nohup");
    nohup.args([WARREN, "run", "--dw", SCRATCH, "--dir"]).arg(cluster.dir());
    nohup.args(["--", "sh", "-c", "kill -HUP $PPID $$; echo survived"]);
    assert_eq!(Ran::from_running(&mut nohup).ends(0).stdout, "survived\n");
}

pub fn what_the_command_leaves_running_may_finish_and_is_then_ended(cluster: &Cluster) {
    let shell = "exec 3<&0; (read -r _ <&3 || echo late > result) &
                 (setsid sleep 600 >held 2>&1 & echo $!)";
    let mut job = Background::start(&mut cluster.job(&[], &[SCRATCH, COPY_OUT], shell));
    job.hear("for 2 programs that the command left running");
    let ran = job.finish().ends(1).says("stopping what is left").says("may be cut short");

    assert_eq!(result(cluster), "late\n");
    let leftover = Process::open(ran.stdout.trim().parse().unwrap()).unwrap();
    assert!(leftover.is_none_or(|process| process.ends_within(Duration::ZERO)));
}

pub fn a_running_job_is_not_stopped_by_accident(cluster: &Cluster) {
    let shell = "echo running as $DW_WORKFLOW_NAME >&2; read -r _ || true";
    let mut job = Background::start(&mut cluster.job(&[], &[SCRATCH, COPY_OUT], shell));
    let name = job.hear("running as").rsplit(' ').next().unwrap().to_owned();
    for command in [&["down"][..], &["release", &name]] {
        cluster.call(command).ends(1).says(&format!("still at work on the job {name}"));
    }

    // Deleting it is no accident, but its results are still kept.
    let path = format!("Workflow/default/{name}");
    cluster.api.start_deleting(&path);
    job.finish().ends(1).says("Nothing is lost");
    cluster.call(&["release", &name]).ends(0);
}
