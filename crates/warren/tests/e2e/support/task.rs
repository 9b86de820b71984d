//! A process of a job, started as a scheduler would start it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// A shell that holds nothing open until it is told to finish. It ends with the test.
pub struct Task(Child);

impl Task {
    /// `variables` are those of a Workflow's `status.env`. The shell runs `last_words` at its end.
    pub fn start(user: u32, variables: &Value, last_words: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("echo; read -r _ || true; {last_words}")]).current_dir("/");
        let variables = variables.as_object().unwrap().iter();
        shell.envs(variables.map(|(name, value)| (name, value.as_str().unwrap())));
        if user != rustix::process::geteuid().as_raw() {
            shell.uid(user).gid(user);
        }
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        Self(child)
    }

    /// How warren's messages name it.
    pub fn name(&self) -> String {
        format!("sh ({})", self.0.id())
    }

    #[track_caller]
    pub fn finish(mut self) {
        assert!(self.0.wait().unwrap().success(), "its last words failed");
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
