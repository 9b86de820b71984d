//! A subreaper reaps every child of its process, so its test needs a process to itself.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use warren_host::process::stat;
use warren_host::subreaper::Subreaper;

#[test]
#[allow(clippy::zombie_processes, reason = "the subreaper reaps the shell")]
fn an_orphan_that_ignores_sigterm_is_killed_and_an_earlier_child_is_spared() {
    let mut earlier = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let mut subreaper = Subreaper::start().unwrap();
    let script = r#"setsid sh -c 'trap "" TERM; echo $$; exec sleep 60' & wait"#;
    let mut shell = Command::new("sh").args(["-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let orphan = line.parse().unwrap();
    assert!(stat(orphan).is_some());

    subreaper.terminate(Duration::from_millis(100), Duration::from_secs(20));

    assert!(stat(orphan).is_none() && stat(shell.id()).is_none());
    assert!(earlier.wait().unwrap().success());
}
