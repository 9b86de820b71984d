//! A source that keeps a copy running for as long as a test needs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use super::{Cluster, Fuse, Lookups};

/// Its file `large` is read at a trickle until it is told to hurry.
pub struct SlowSource {
    shared: Arc<(Mutex<Watch>, Condvar)>,
    _mount: Fuse,
}

#[derive(Default)]
struct Watch {
    is_hurried: bool,
    opened: Vec<String>,
}

impl SlowSource {
    const LARGE: usize = 40 << 20;

    /// It is the folder `slow`, and also holds 20 files of one byte.
    pub fn new(cluster: &Cluster) -> Self {
        cluster.write("behind/large", vec![7; Self::LARGE]);
        (0..20).for_each(|n| cluster.write(&format!("behind/{n}"), "x"));
        let shared = Arc::<(Mutex<Watch>, Condvar)>::default();
        let seen = shared.clone();
        let mount = Fuse::mount(
            &cluster.data("behind"),
            &cluster.data("slow"),
            Lookups::Parallel,
            move |request, path| {
                let mut watch = seen.0.lock();
                if request == "open" {
                    watch.opened.push(path.file_name().unwrap().display().to_string());
                } else if request == "read" && path.ends_with("large") && !watch.is_hurried {
                    // Nothing can end a process while its request goes unanswered.
                    seen.1.wait_for(&mut watch, Duration::from_secs(1));
                }
            },
        );
        Self { shared, _mount: mount }
    }

    /// Waits until the copy has some of `large`, and all the rest has been finished in `folder`.
    #[track_caller]
    pub fn await_midway(cluster: &Cluster, copy: &str, folder: &Path) -> Value {
        let time = |path: &Path| path.metadata().and_then(|status| status.modified()).ok();
        let is_finished = |n: u32| {
            time(&folder.join(n.to_string())) == time(&cluster.data(&format!("behind/{n}")))
        };
        let is_midway = |copy: &Value| {
            copy["status"]["commandStatus"]["bytesCopied"].as_u64() > Some(20)
                && (0..20).all(is_finished)
        };
        cluster.api.wait(copy, is_midway)["status"].take()
    }

    /// Returns the names that have been opened since the last time.
    pub fn take_opened(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.0.lock().opened)
    }

    pub fn hurry(&self) {
        self.shared.0.lock().is_hurried = true;
        self.shared.1.notify_all();
    }
}
