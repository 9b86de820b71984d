//! A source that keeps a copy running for as long as a test needs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use super::{Cluster, Fuse, Lookups, Place};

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
    pub fn new(cluster: &Place) -> Self {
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

    /// Waits until the copy has some of `large`, and all the rest has been finished in the
    /// draft of a folder.
    #[track_caller]
    pub fn await_midway(cluster: &Cluster, copy: &str) -> Value {
        let uid = cluster.api.get(copy)["metadata"]["uid"].take();
        let is_midway = |copy: &Value| {
            copy["status"]["commandStatus"]["bytesCopied"].as_u64() > Some(20)
                && Self::is_midway(cluster, &uid.as_str().unwrap()[..8])
        };
        cluster.api.wait(copy, is_midway)["status"].take()
    }

    /// Whether a draft that has `mark` in its name holds all the small files.
    pub fn is_midway(place: &Place, mark: &str) -> bool {
        let time = |path: &Path| path.metadata().and_then(|status| status.modified()).ok();
        let is_finished = |draft: &Path, n: u32| {
            time(&draft.join(n.to_string())) == time(&place.data(&format!("behind/{n}")))
        };
        place.data("").read_dir().unwrap().flatten().any(|draft| {
            draft.file_name().to_string_lossy().contains(mark)
                && (0..20).all(|n| is_finished(&draft.path(), n))
        })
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
