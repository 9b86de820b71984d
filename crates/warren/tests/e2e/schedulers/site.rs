//! Debian's Slurm, running from a folder beside a local cluster.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use warren_pool::obstacle_to_file_pool;

use crate::support::{Cluster, Ran};

pub const NOBODY: u32 = 65534;
const IMAGE: &str = "WARREN_TEST_SLURM";

pub fn obstacle() -> Option<&'static str> {
    let has_no_image = std::env::var_os(IMAGE).is_none_or(|image| image.is_empty());
    obstacle_to_file_pool()
        .or(has_no_image.then_some("there is no Slurm; scripts/test unpacks one"))
}

pub struct Site<'a> {
    cluster: &'a Cluster,
    pub folder: PathBuf,
    nodes: Vec<String>,
    daemons: Option<Child>,
}

impl<'a> Site<'a> {
    /// With warren's own hooks.
    pub fn start(cluster: &'a Cluster) -> Self {
        Self::start_as(cluster, "test", "")
    }

    pub fn start_as(cluster: &'a Cluster, name: &str, settings: &str) -> Self {
        let mut site = Self::prepare(cluster, name);
        site.configure(&(site.install(&[]).ends(0).stdout + settings));
        site.launch();
        site
    }

    /// Has one node for each of the cluster's computes, and nothing of warren's.
    pub fn prepare(cluster: &'a Cluster, name: &str) -> Self {
        let folder = cluster.root.join(format!("slurm-{name}"));
        // The cache need not be open to ordinary users.
        let image = std::env::var(IMAGE).unwrap();
        Ran::from_running(Command::new("cp").args(["-a", &image]).arg(&folder)).ends(0);
        Ran::from_running(&mut Command::new(folder.join("relocate"))).ends(0);
        let at = folder.display();

        let nodes = cluster.computes();
        // Below the range of outgoing connections, and apart from the clusters' own.
        let mut ports = (fastrand::u16(10_000..19_000)..)
            .filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
        let port = ports.next().unwrap();
        let mut settings = format!(
            "ClusterName={name}
            SlurmctldHost=localhost(127.0.0.1)
            SlurmctldPort={port}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            SlurmUser=root
            AuthInfo=socket={at}/munge.socket
            PluginDir={at}/lib
            StateSaveLocation={at}/state
            SlurmctldPidFile={at}/slurmctld.pid
            SlurmdPidFile={at}/%n.pid
            SlurmdSpoolDir={at}/spool-%n
            ProctrackType=proctrack/pgid
            TaskPlugin=task/none
            MailProg=/bin/true
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides
            SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
            PartitionName=all Nodes=ALL Default=YES\n"
        );
        for (node, port) in nodes.iter().zip(ports) {
            settings += &format!(
                "NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} CPUs=4\n"
            );
        }
        fs::write(folder.join("slurm.conf"), settings).unwrap();
        let site = Self { cluster, folder, nodes, daemons: None };
        if !site.is_22_05() {
            fs::write(site.folder.join("cgroup.conf"), "CgroupPlugin=disabled\n").unwrap();
        }
        site
    }

    /// Its hooks are told less, and its programs show less.
    pub fn is_22_05(&self) -> bool {
        self.administer(&["squeue", "--version"]).ends(0).stdout.contains(" 22.05.")
    }

    pub fn install(&self, options: &[&str]) -> Ran {
        let mut install = self.cluster.warren(&["slurm", "install", "--user", "root"]);
        Ran::from_running(install.arg(&self.folder).args(options).env("PATH", self.path()))
    }

    pub fn configure(&self, lines: &str) {
        let file = self.folder.join("slurm.conf");
        fs::write(&file, fs::read_to_string(&file).unwrap() + lines).unwrap();
    }

    pub fn launch(&mut self) {
        let mut start = Command::new("unshare");
        start.args([
            "--uts",
            "--pid",
            "--fork",
            "--kill-child",
            "sh",
            "-c",
            include_str!("start-slurm"),
            "-",
        ]);
        self.daemons =
            Some(start.arg(&self.folder).args(&self.nodes).stdin(Stdio::piped()).spawn().unwrap());
        self.await_idle();
    }

    /// From now on, a hook whose arguments match `pattern` runs `shell` first. In that, `real` is the hook.
    pub fn intercept(&self, pattern: &str, shell: &str) {
        let shell = self.cluster.expand(&shell.replace("real", r#"REAL=1 "$0" $*"#));
        let edit = format!("1a case $REAL$* in {}) {shell} ;; esac", pattern.replace(' ', "' '"));
        let mut sed = Command::new("sed");
        Ran::from_running(sed.args(["-i", &edit]).arg(self.folder.join("warren-slurm"))).ends(0);
    }

    /// Without the wait for Slurm's clock.
    pub fn sweep(&self) {
        Ran::from_running(Command::new(self.folder.join("warren-slurm")).arg("sweep")).ends(0);
    }

    /// Slurm makes a requeued job wait for two minutes.
    pub fn start_again(&self, id: &str) {
        self.await_shown(id, &["JobState=PENDING", "StartTime=20"]);
        self.administer(&["scontrol", "update", &format!("JobId={id}"), "StartTime=now"]).ends(0);
    }

    pub fn restart_controller(&self) {
        let starts = || self.log("slurmctld").matches("Running as primary controller").count();
        let before = starts();
        self.administer(&["scontrol", "shutdown", "slurmctld"]).ends(0);
        self.until("a new slurmctld", || starts() > before);
    }

    fn await_idle(&self) {
        let states = || self.administer(&["sinfo", "--noheader", "--format=%t"]).stdout;
        self.until("a slurmctld", || {
            self.log("slurmctld").contains("Running as primary controller")
        });
        self.until("idle nodes", || states() == "idle\n");
    }

    fn path(&self) -> String {
        format!("{}/bin:/usr/bin:/bin", self.folder.display())
    }

    fn log(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(format!("{name}.log"))).unwrap_or_default()
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(self.folder.join("bin").join(words[0]));
        command.args(&words[1..]).env_clear().current_dir(self.cluster.data(""));
        command.env("PATH", self.path()).env("SLURM_CONF", self.folder.join("slurm.conf"));
        command.env("HOME", self.cluster.data("home"));
        command
    }

    pub fn administer(&self, words: &[&str]) -> Ran {
        Ran::from_running(&mut self.command(words))
    }

    /// As an ordinary user.
    pub fn call(&self, words: &[&str]) -> Ran {
        Ran::from_running(self.command(words).uid(NOBODY).gid(NOBODY))
    }

    /// In `directives` and `body`, `@` is the global file system.
    pub fn sbatch(&self, options: &[&str], directives: &[&str], body: &str) -> Ran {
        let lines = String::from_iter(directives.iter().map(|line| format!("#DW {line}\n")));
        let script = self.cluster.expand(&format!("#!/bin/sh -e\n{lines}{body}\n"));
        self.cluster.write("job.sh", script);
        self.call(&[&["sbatch", "--parsable", "--output=%j.out"], options, &["job.sh"]].concat())
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &[&str], directives: &[&str], body: &str) -> String {
        self.sbatch(options, directives, body).ends(0).stdout.trim().into()
    }

    /// Returns the output of a job that has to succeed.
    #[track_caller]
    pub fn run(&self, options: &[&str], directives: &[&str], body: &str) -> String {
        let id = self.submit(options, directives, body);
        self.await_end(&id, "COMPLETED");
        self.cluster.read(&format!("{id}.out"))
    }

    /// Waits until `scontrol show job` has all of `texts`, and returns all that it says.
    #[track_caller]
    pub fn await_shown(&self, id: &str, texts: &[&str]) -> String {
        let mut shown = String::new();
        self.until(&format!("job {id} with {texts:?}"), || {
            shown = self.call(&["scontrol", "show", "job", id]).stdout;
            texts.iter().all(|text| shown.contains(text))
        });
        shown
    }

    /// Waits until the job is in `state`, and Slurm has finished tearing it down.
    #[track_caller]
    pub fn await_end(&self, id: &str, state: &str) -> String {
        self.await_shown(id, &[&format!("JobState={state}"), "BurstBufferState=complete"])
    }

    /// Waits until the job has ended with something to say, and returns its comment. Slurm's teardown
    /// then lasts another ten seconds.
    #[track_caller]
    pub fn await_remark(&self, id: &str) -> String {
        let shown = self.await_shown(id, &["SystemComment="]);
        shown.split_once("SystemComment=").unwrap().1.split("StdErr=").next().unwrap().into()
    }

    #[track_caller]
    pub fn await_file(&self, path: &str) {
        self.until(path, || self.cluster.data(path).exists());
    }

    #[track_caller]
    pub fn await_workflow(&self, id: &str, state: &str) -> Value {
        self.cluster
            .api
            .await_any("Workflow", |it| it["spec"]["jobID"] == id && it["status"]["state"] == state)
    }

    /// Slurm has nothing to wait on.
    #[track_caller]
    pub fn until(&self, what: &str, mut is_there: impl FnMut() -> bool) {
        let began = Instant::now();
        while !is_there() {
            assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
            std::thread::sleep(Duration::from_millis(150));
        }
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let fields = "--Format=JobID: ,State: ,BurstBufferState: ,Reason: ,system_comment: ,admin_comment:";
            eprintln!("{}", self.administer(&["squeue", "--states=all", fields]).stdout);
            for name in self.nodes.iter().map(String::as_str).chain(["slurmctld"]) {
                eprintln!("--- {name}\n{}", self.log(name));
            }
        }
        // That closes its input.
        self.daemons.take().map(|mut daemons| daemons.wait());
        fs::remove_dir_all(&self.folder).ok();
    }
}
