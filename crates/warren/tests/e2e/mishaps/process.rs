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

    pub fn deaths(&self) -> Vec<String> {
        self.0.lock().deaths.clone()
    }
}

impl Supervised {
    /// The process keeps its arguments and variables, but goes through a proxy, and finds programs
    /// in `bin` first.
    pub fn take_over(place: &Place, name: &str, bin: &Path, shared: &Arc<Shared>) -> Self {
        let role = if name == "operator" { "operator" } else { "agent" };
        let [mut arguments, variables] = ["cmdline", "environ"].map(|file| {
            let words = fs::read_to_string(format!("/proc/{}/{file}", place.pid(name))).unwrap();
            Vec::from_iter(words.split_terminator('\0').map(String::from))
        });
        place.kill(name);

        // A build in the middle of a long sweep must not change what is tested.
        let program = place.root.join(format!("warren-{role}"));
        fs::hard_link(&arguments[0], &program)
            .or_else(|_| fs::copy(&arguments[0], &program).map(drop))
            .unwrap();
        let (handle, at) =
            (Handle::default(), arguments.iter().position(|it| it == "--kubeconfig"));
        let kubeconfig = &mut arguments[at.unwrap() + 1];
        let doomed = handle.clone();
        let proxy = Proxy::start(
            role,
            kubeconfig.as_ref(),
            Box::new(move || doomed.kill()),
            shared.clone(),
        );
        kubeconfig.push_str(".proxied");
        fs::write(kubeconfig, proxy.kubeconfig.to_string()).unwrap();

        let log = place.dir().join(format!("log/{name}.log"));
        let output = || File::options().append(true).open(&log).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(program).args(&arguments[1..]);
        command.envs(variables.iter().filter_map(|it| it.split_once('=')));
        command.env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
        command.current_dir("/").stdin(Stdio::null()).stdout(output()).stderr(output());

        fs::write(&log, "").unwrap();
        let (state, id_file) = (handle.0.clone(), bin.join(format!("../{role}.pid")));
        let supervisor = std::thread::spawn(move || supervise(command, &state, &id_file));
        place.await_log(name, "is running as the");
        Self { handle, log, supervisor: Some(supervisor), _proxy: proxy }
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
