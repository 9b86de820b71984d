//! One of warren's processes, taken over from `warren up` and started again whenever it ends.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use warren_host::process::{Process, Signal};

use super::proxy::{Proxy, Shared};
use crate::support::Place;

#[derive(Clone, Default)]
pub struct Handle(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    running: Option<(u32, Process)>,
    is_ending: bool,
    /// How it has ended other than by being killed.
    deaths: Vec<String>,
}

/// How to start a process.
#[derive(Clone)]
pub struct Launch {
    role: &'static str,
    pub name: String,
    program: PathBuf,
    pub arguments: Vec<String>,
    variables: Vec<String>,
    bin: PathBuf,
}

pub struct Supervised {
    pub handle: Handle,
    pub log: PathBuf,
    supervisor: Option<JoinHandle<()>>,
    _proxy: Proxy,
}

impl Handle {
    pub fn id(&self) -> u32 {
        self.0.lock().running.as_ref().unwrap().0
    }

    pub fn signal(&self, signal: Signal) {
        self.0.lock().running.iter().for_each(|(_, process)| process.signal(signal).unwrap());
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }
}

impl Launch {
    /// Ends the process `name`, and notes its arguments and variables. It will find programs in `bin` first.
    pub fn take_over(place: &Place, name: &str, bin: &Path) -> Self {
        let role = if name == "operator" { "operator" } else { "agent" };
        let [mut arguments, variables] = ["cmdline", "environ"].map(|file| {
            let words = fs::read_to_string(format!("/proc/{}/{file}", place.pid(name))).unwrap();
            Vec::from_iter(words.split_terminator('\0').map(String::from))
        });
        place.kill(name);

        // A build in the middle of a long sweep must not change what is tested.
        let (original, program) = (arguments.remove(0), place.root.join(format!("warren-{role}")));
        fs::hard_link(&original, &program)
            .or_else(|_| fs::copy(&original, &program).map(drop))
            .unwrap();
        Self { role, name: name.into(), program, arguments, variables, bin: bin.into() }
    }

    /// Starts the process behind a proxy, which gives it to `halt` when a fault calls for that.
    pub fn start(
        &self,
        place: &Place,
        shared: &Arc<Shared>,
        halt: impl Fn(&Handle) + Send + Sync + 'static,
    ) -> Supervised {
        let Self { role, name, bin, .. } = self;
        let (handle, mut arguments) = (Handle::default(), self.arguments.clone());
        let at = arguments.iter().position(|it| it == "--kubeconfig");
        let (kubeconfig, doomed) = (&mut arguments[at.unwrap() + 1], handle.clone());
        let halt = Box::new(move || halt(&doomed));
        let proxy = Proxy::start(role, kubeconfig.as_ref(), halt, shared.clone());
        kubeconfig.push_str(&format!(".{name}"));
        fs::write(kubeconfig, proxy.kubeconfig.to_string()).unwrap();

        let log = place.dir().join(format!("log/{name}.log"));
        fs::write(&log, "").unwrap();
        let output = || File::options().append(true).open(&log).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(&self.program).args(arguments);
        command.envs(self.variables.iter().filter_map(|it| it.split_once('=')));
        command.env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
        command.current_dir("/").stdin(Stdio::null()).stdout(output()).stderr(output());

        let (state, id_file) = (handle.0.clone(), bin.join(format!("../{role}.pid")));
        let supervisor = std::thread::spawn(move || supervise(command, &state, &id_file));
        let started = Supervised { handle, log, supervisor: Some(supervisor), _proxy: proxy };
        place.await_log(name, "is running as the");
        started
    }
}

impl Supervised {
    #[track_caller]
    pub fn assert_sound(&self) {
        assert_eq!(self.handle.0.lock().deaths, [""; 0], "a process ended by itself");
        assert!(!fs::read_to_string(&self.log).unwrap().contains("panicked"));
    }
}

fn supervise(mut command: Command, state: &Mutex<State>, id_file: &Path) {
    loop {
        let mut held = state.lock();
        if held.is_ending {
            return;
        }
        let mut child = command.spawn().unwrap();
        fs::write(id_file, child.id().to_string()).unwrap();
        held.running = Some((child.id(), Process::open(child.id()).unwrap().unwrap()));
        drop(held);
        let ending = child.wait().unwrap();
        if ending.signal() != Some(Signal::KILL.as_raw()) {
            state.lock().deaths.push(ending.to_string());
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.handle.0.lock().is_ending = true;
        self.handle.kill();
        self.supervisor.take().unwrap().join().ok();
    }
}
