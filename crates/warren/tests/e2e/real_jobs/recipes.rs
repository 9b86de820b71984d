//! The manual's page of recipes.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::names;
use crate::support::{Cluster, Ran, WARREN};

pub fn each_runs_as_it_is_written(cluster: &Cluster) {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/users/recipes.md");
    let page = fs::read_to_string(page).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let path = format!(
        "{}:{}",
        Path::new(WARREN).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let printed = Vec::from_iter(blocks.map(|block| {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &cluster.expand(&block.replace("/data", "@"))])
            .current_dir(cluster.data(""));
        cluster.write("typed", "cat $DW_JOB_work/input/words >$DW_JOB_work/notes/copy\n");
        shell.stdin(fs::File::open(cluster.data("typed")).unwrap());
        shell.env("PATH", &path).env("WARREN_DIR", cluster.dir()).env("SHELL", "sh");
        Ran::from_running(&mut shell).ends(0).stdout
    }));
    let [training, sweep, tmpdir, _shell] = &printed[..] else { panic!("{printed:?}") };
    assert_eq!(training, "steps 1 to 3\nsteps 4 to 6\n");
    assert_eq!(
        (&**sweep, names(cluster, "counts")),
        ("2\n1\n0\n", ["a", "b", "c"].map(|it| format!("{it}.txt")).into())
    );
    assert_eq!(tmpdir, "on the scratch\n");
    assert_eq!(cluster.read("notes/copy"), cluster.read("input/words"));
}
