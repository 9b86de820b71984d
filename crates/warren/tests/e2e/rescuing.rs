//! Saving kept results when their modes, or a process, stand in the way.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::interruptions::Background;
use crate::results::kept;
use crate::support::{Cluster, Ran, SCRATCH, assert_holds};

pub fn results_that_their_owner_could_not_read_are_saved(cluster: &Cluster) {
    fs::create_dir(cluster.data("open")).unwrap();
    fs::set_permissions(cluster.data("open"), Permissions::from_mode(0o777)).unwrap();
    let copy_out = "copy_out source=$DW_JOB_scratch destination=@/open/out";
    let shell = cluster.expand(
        "mkdir d; echo precious | tee r d/r > @/open/other; ln -s @/open/other link
         chmod 200 r d/r @/open/other; chmod 644 d; echo $DW_WORKFLOW_NAME",
    );
    let mut job = cluster.job(&["--user", "54321:54322"], &[SCRATCH, copy_out], &shell);
    let ran = Ran::from_running(&mut job).ends(1).says("Nothing is lost");

    cluster.call(&["release", ran.stdout.trim(), "--to", "open/rescued"]).ends(0);
    let rescued = |name| format!("open/rescued/{}-0/{name}", cluster.node());
    assert_eq!(["r", "d/r"].map(|name| cluster.read(&rescued(name))), ["precious\n"; 2]);
    let mode = |path: String| cluster.data(&path).metadata().unwrap().mode() & 0o7777;
    assert_eq!([rescued("r"), rescued("d"), "open/other".into()].map(mode), [0o600, 0o744, 0o200]);
}

pub fn a_process_in_the_kept_folder_is_named_as_the_cause_of_the_wait(cluster: &Cluster) {
    let misspelt = "copy_out source=$DW_JOB_scratch/reslt destination=@/out/";
    let ran = cluster.run(&[SCRATCH, misspelt], "echo precious > result; echo $DW_WORKFLOW_NAME");
    let name = ran.ends(1).stdout;
    let held = File::open(kept(cluster)[0]["mountPaths"][0].as_str().unwrap()).unwrap();

    // A folder may be named from the parent of the working one.
    fs::create_dir(cluster.data("here")).unwrap();
    let mut release = cluster.warren(&["release", name.trim(), "--to", "../rescued"]);
    let mut release = Background::start(release.current_dir(cluster.data("here")));
    let line = release.hear("the results are saved, but");
    assert_holds(&line, "is in use; stop the processes that have files open there");
    assert_eq!(cluster.read(&format!("rescued/{}-0/result", cluster.node())), "precious\n");
    drop(held);
    release.finish().ends(0);
}
