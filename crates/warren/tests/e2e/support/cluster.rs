//! A local cluster in a temporary folder.

use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use warren_host::process::{Process, Signal};
use warren_local::Programs;

use super::{Api, Ran, WARREN};

/// Runs when its input closes, so it also runs if the tests are killed.
const CLEAN_UP: &str = r#"read -r _; "$@" down --purge --dir "$0/cluster" &&
    { ! mountpoint -q "$0/disk" || umount -l "$0/disk"; } && chmod -R u+rwX "$0" && rm -rf "$0""#;

/// A folder with room for a cluster and its global file system, neither of which outlives it.
pub struct Place {
    pub root: PathBuf,
    /// The user who runs warren here, if it is not this one.
    pub user: Option<u32>,
    /// Variables for warren, which the processes that it starts inherit.
    pub environment: Vec<(&'static str, String)>,
    cleaner: Child,
}

pub struct Cluster {
    pub api: Api,
    place: Place,
}

impl Place {
    pub fn new(user: Option<u32>) -> Self {
        let root =
            tempfile::Builder::new().prefix("warren-test-").tempdir_in("/var/tmp").unwrap().keep();
        let mut cleaner = Command::new("sh");
        cleaner.args(["-c", CLEAN_UP]).arg(&root);
        match user.map(|user| user.to_string()) {
            Some(id) => cleaner
                .args(["setpriv", "--clear-groups", "--reuid", &id, "--regid", &id])
                .arg(root.join("warren")),
            None => cleaner.arg(WARREN),
        };
        let cleaner =
            cleaner.stdin(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn().unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        // Open MPI would otherwise listen on every interface, and look for a display.
        let mut environment =
            vec![("OMPI_MCA_oob_tcp_if_include", "lo".into()), ("HWLOC_COMPONENTS", "-gl".into())];
        // So that no operator could call Google, whatever a test forgot.
        environment.push(("WARREN_TPU_ENDPOINT", "http://127.0.0.1:9".into()));
        environment.push(("GCE_METADATA_HOST", "127.0.0.1:9".into()));
        // Whoever runs the tests may have keys for a real object store.
        let inherited = [
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
            "AWS_PROFILE",
            "AWS_DEFAULT_PROFILE",
            "AWS_ENDPOINT_URL",
            "AWS_ENDPOINT_URL_S3",
        ];
        environment.extend(inherited.map(|name| (name, String::new())));
        for (name, file) in
            [("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config")]
        {
            environment.push((name, root.join("data/aws").join(file).display().to_string()));
        }
        let place = Self { root, user, cleaner, environment };
        place.empty_data();
        if user.is_some() {
            // Neither the build folder nor the cache need be open to that user.
            let programs = Programs::find(&mut |_| {}).unwrap();
            let needed =
                [programs.etcd, programs.api_server, programs.controller_manager, WARREN.into()];
            for (program, name) in
                needed.iter().zip(["etcd", "kube-apiserver", "kube-controller-manager", "warren"])
            {
                fs::copy(program, place.root.join(name)).unwrap();
            }
            fs::copy(programs.kubectl, place.root.join("kubectl")).unwrap();
            chown(&place.root, user, user).unwrap();
        }
        place
    }

    pub fn dir(&self) -> PathBuf {
        self.root.join("cluster")
    }

    /// A path in the global file system.
    pub fn data(&self, path: &str) -> PathBuf {
        self.root.join("data").join(path)
    }

    pub fn empty_data(&self) {
        fs::remove_dir_all(self.data("")).ok();
        fs::create_dir(self.data("")).unwrap();
        fs::set_permissions(self.data(""), Permissions::from_mode(0o777)).unwrap();
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.data(path).parent().unwrap()).unwrap();
        fs::write(self.data(path), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.data(path)).unwrap()
    }

    /// `directive`, with the global file system's path for `@`.
    pub fn expand(&self, directive: &str) -> String {
        directive.replace('@', self.root.join("data").to_str().unwrap())
    }

    pub fn warren(&self, arguments: &[&str]) -> Command {
        let mut command =
            Command::new(self.user.map_or(WARREN.into(), |_| self.root.join("warren")));
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("KUBEBUILDER_ASSETS", &self.root);
        }
        command.args(arguments).env("WARREN_DIR", self.dir()).current_dir(self.data(""));
        command.envs(self.environment.clone());
        if arguments.first() == Some(&"copy") {
            command.env("XDG_CACHE_HOME", self.root.join("cache"));
        }
        command
    }

    pub fn call(&self, arguments: &[&str]) -> Ran {
        Ran::from_running(&mut self.warren(arguments))
    }

    /// `warren run`, for a shell command that starts in the storage called `scratch`.
    pub fn job(&self, options: &[&str], directives: &[&str], shell: &str) -> Command {
        let mut command = self.warren(&["run"]);
        command.args(options);
        for directive in directives {
            command.args(["--dw", &self.expand(directive)]);
        }
        command.args(["--", "sh", "-ec", &format!("cd \"${{DW_JOB_scratch:?}}\"; {shell}")]);
        command
    }

    pub fn run(&self, directives: &[&str], shell: &str) -> Ran {
        Ran::from_running(&mut self.job(&[], directives, shell))
    }

    pub fn pid(&self, name: &str) -> u32 {
        fs::read_to_string(self.dir().join(format!("run/{name}.pid")))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    /// The most memory that the process has had resident, in MiB.
    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn peak_memory(&self, name: &str) -> f64 {
        self.memory(name, "VmHWM")
    }

    pub fn memory(&self, name: &str, line: &str) -> f64 {
        super::memory_of(self.pid(name), line)
    }

    pub fn process(&self, name: &str) -> Process {
        Process::open(self.pid(name)).unwrap().unwrap()
    }

    pub fn kill(&self, name: &str) {
        let process = self.process(name);
        process.signal(Signal::KILL).unwrap();
        assert!(process.ends_within(Duration::from_secs(60)));
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Ran {
        let mut kubectl = Command::new(self.dir().join("bin/kubectl"));
        kubectl.arg("--cache-dir").arg(self.root.join("kubectl-cache"));
        Ran::from_running(kubectl.args(arguments).env("KUBECONFIG", self.dir().join("kubeconfig")))
    }

    /// Whatever the pools hold, in whichever subfolder.
    pub fn volumes(&self) -> Vec<PathBuf> {
        let pool = self.dir().join("pool");
        let pools = entries(&pool).into_iter().chain([pool]);
        pools
            .flat_map(|pool| ["volumes", "work"].map(|name| entries(&pool.join(name))))
            .flatten()
            .collect()
    }

    pub fn loop_devices(&self) -> Vec<PathBuf> {
        let mut devices = entries(Path::new("/sys/block"));
        devices.retain(|device| {
            let backing = fs::read_to_string(device.join("loop/backing_file"));
            backing.is_ok_and(|file| Path::new(&file).starts_with(&self.root))
        });
        devices
    }

    /// The volumes of the one shared file system's master, and of its chunk servers.
    pub fn shared_servers(&self) -> (PathBuf, Vec<PathBuf>) {
        let volumes = self.mounts().into_iter().filter(|line| line.contains(" - xfs "));
        let volumes = volumes.map(|line| PathBuf::from(line.split(' ').nth(4).unwrap()));
        let (chunks, mut master): (Vec<_>, Vec<_>) =
            volumes.partition(|it| it.join("chunks").exists());
        (master.remove(0), chunks)
    }

    /// The lines of the mount table for this place's folders and loop devices.
    pub fn mounts(&self) -> Vec<String> {
        let devices = self.loop_devices();
        let mut marks: Vec<_> =
            devices.iter().map(|d| format!("/dev/{} ", d.file_name().unwrap().display())).collect();
        marks.push(self.root.file_name().unwrap().display().to_string());
        let settings = fs::read(self.dir().join("cluster.json")).unwrap_or_default();
        let settings: Value = serde_json::from_slice(&settings).unwrap_or_default();
        marks.extend(settings["id"].as_str().map(|id| format!("/rack-{id}/")));
        let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
        table
            .lines()
            .filter(|line| marks.iter().any(|mark| line.contains(mark)))
            .map(String::from)
            .collect()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let is_ours = |log: &PathBuf| {
                !["etcd", "kube-"].iter().any(|name| log.to_string_lossy().contains(name))
            };
            for log in entries(&self.dir().join("log")).into_iter().filter(is_ours) {
                eprintln!(
                    "--- {}\n{}",
                    log.display(),
                    fs::read_to_string(&log).unwrap_or_default()
                );
            }
        }
        let complaints = self.cleaner.stderr.take().unwrap();
        if !self.cleaner.wait().unwrap().success() {
            eprintln!(
                "{} was not removed: {}",
                self.root.display(),
                std::io::read_to_string(complaints).unwrap()
            );
        }
    }
}

impl Cluster {
    pub fn start(options: &[&str]) -> Self {
        Self::start_at(Place::new(None), options)
    }

    pub fn start_at(place: Place, options: &[&str]) -> Self {
        place.call(&[&["up"], options].concat()).ends(0);
        Self::at(place)
    }

    pub fn at(place: Place) -> Self {
        Self { api: Api::connect(&place.dir().join("kubeconfig")), place }
    }

    /// The name of the first storage node.
    pub fn node(&self) -> String {
        self.api.list("Storage")[0]["metadata"]["name"].as_str().unwrap().into()
    }

    /// The names of the computes, by storage node.
    pub fn computes(&self) -> Vec<String> {
        let storages = self.api.list("Storage");
        let all =
            storages.iter().flat_map(|it| it["status"]["access"]["computes"].as_array().unwrap());
        all.map(|compute| compute["name"].as_str().unwrap().into()).collect()
    }

    /// Waits until so many copies of datasets are left.
    #[track_caller]
    pub fn await_datasets(&self, count: usize) {
        let began = std::time::Instant::now();
        while self.api.list("NnfStorage").len() != count {
            assert!(began.elapsed() < self.api.deadline, "{:?}", self.api.list("NnfStorage"));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn drop_datasets(&self) {
        self.call(&["dataset", "drop", "--all"]).ends(0);
        self.await_datasets(0);
    }

    /// Does not wait: by the time that a workflow has gone, all of this has to be true.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.api.job_objects(), [""; 0], "objects");
        assert_eq!(self.mounts(), [""; 0], "mounts");
        assert_eq!(self.loop_devices(), [] as [PathBuf; 0], "loop devices");
        assert_eq!(self.volumes(), [] as [PathBuf; 0], "volumes");
    }
}

impl Deref for Cluster {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}
