//! What is read from a source, and what stays on the nodes.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Cluster, Fuse, Job, Lookups, Ran, SCRATCH, SlowSource, assert_holds};

const CORPUS: &str = "dataset name=corpus source=@/corpus";
const VARIABLE: &str = "DW_DATASET_corpus";
const SHOW: &str = "cd $DW_DATASET_corpus; cat $(find . -type f | sort)";

/// The folder `behind`, shown as `corpus` by a file system that notes what is read.
struct Watched {
    read: Arc<Mutex<BTreeSet<String>>>,
    mount: Fuse,
}

impl Watched {
    fn new(cluster: &Cluster) -> Self {
        let read = Arc::<Mutex<BTreeSet<_>>>::default();
        let (seen, [behind, at]) = (read.clone(), ["behind", "corpus"].map(|it| cluster.data(it)));
        let mount = Fuse::mount(&behind, &at, Lookups::Parallel, move |request, path| {
            if request == "read" {
                seen.lock().insert(path.file_name().unwrap().display().to_string());
            }
        });
        Self { read, mount }
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.read.lock()).into_iter().collect()
    }
}

fn run(cluster: &Cluster, options: &[&str], directive: &str, shell: &str) -> Ran {
    let directive = cluster.expand(directive);
    cluster.call(&[&["run", "--dw", &directive], options, &["--", "sh", "-ec", shell]].concat())
}

fn cached(cluster: &Cluster, field: &str) -> Vec<Value> {
    let all = cluster.report(&["dataset", "list"]);
    all.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

pub fn a_job_gets_the_current_version_and_keeps_it(cluster: &Cluster) {
    ["a", "b/c", "d"].iter().for_each(|it| cluster.write(&format!("behind/{it}"), it));
    let source = Watched::new(cluster);
    let shell =
        format!("{SHOW}; ! touch new 2>/dev/null; if echo x 2>/dev/null >a; then exit 9; fi");
    assert_eq!(run(cluster, &[], CORPUS, &shell).ends(0).stdout, "ab/cd");
    assert_eq!(source.take(), ["a", "c", "d"]);
    assert_eq!(run(cluster, &[], CORPUS, SHOW).ends(0).says("was cached").stdout, "ab/cd");
    assert_eq!(source.take(), [""; 0]);
    assert_holds(&cluster.call(&["usage"]).ends(0).stdout, "CACHED");
    assert_eq!(cached(cluster, "files"), [3]);

    let old = Job::submit(cluster, "old", &[CORPUS]);
    old.go(&Job::STATES[..4]);
    cluster.call(&["dataset", "drop", "corpus"]).ends(1).says("in use by old");
    cluster.write("behind/a", "A");
    cluster.write("behind/e", "e");
    fs::remove_file(cluster.data("behind/d")).unwrap();
    assert_eq!(run(cluster, &[], CORPUS, SHOW).ends(0).stdout, "Ab/ce");
    assert_eq!(source.take(), ["a", "e"]);
    let seen = old.mount(&cluster.node(), VARIABLE);
    let seen = ["a", "d", "e"].map(|name| fs::read_to_string(seen.join(name)).ok());
    assert_eq!(seen, [Some("a".into()), Some("d".into()), None]);

    // The version that has been replaced goes with its last job.
    old.finish();
    cluster.await_datasets(1);
    cluster.restart(&format!("agent-{}", cluster.node()), &[]);
    cluster.restart("operator", &[]);
    assert_eq!(run(cluster, &[], CORPUS, SHOW).ends(0).stdout, "Ab/ce");
    assert_eq!(source.take(), [""; 0]);
    run(cluster, &[], &format!("{CORPUS}e"), SHOW).ends(1).says("\"corpus\"");
    cluster.drop_datasets();
}

pub fn jobs_that_start_together_fetch_once_even_if_the_first_ends(cluster: &Cluster) {
    let source = SlowSource::new(cluster);
    let jobs = ["first", "second", "third"].map(|name| {
        let job = Job::submit(cluster, name, &["dataset name=corpus source=@/slow"]);
        job.run_on_once_proposed(&[&cluster.node()]);
        job.go(&["Setup"]);
        job.ask("DataIn");
        job
    });
    let [first, others @ ..] = jobs;
    others.iter().for_each(|job| drop(job.hear("first")));
    cluster.api.await_any("NnfDataMovement", |it| {
        it["status"]["commandStatus"]["bytesCopied"].as_u64() > Some(20)
    });
    first.finish();
    source.hurry();
    for job in others {
        job.reach(&["DataIn", "PreRun"]);
        let large = job.mount(&cluster.node(), VARIABLE).join("large");
        assert!(fs::read(large).unwrap() == fs::read(cluster.data("behind/large")).unwrap());
        job.finish();
    }
    assert_eq!(cached(cluster, "files"), [21]);
    let opened = source.take_opened().into_iter().filter(|it| it == "large").count();
    assert_eq!(opened, 2, "once by the job that ended, and once for the other two");
    cluster.drop_datasets();
}

pub fn the_right_to_read_is_checked_each_time_and_a_group_can_share(cluster: &Cluster) {
    cluster.write("corpus/a", "a");
    let set_mode = |mode| {
        fs::set_permissions(cluster.data("corpus/a"), Permissions::from_mode(mode)).unwrap();
    };
    let run_as = |who| run(cluster, &["--user", who], CORPUS, SHOW);
    chown(cluster.data("corpus/a"), Some(0), Some(500)).unwrap();
    set_mode(0o640);
    assert_eq!(run_as("1001:500").ends(0).stdout, "a");
    run_as("1001:600").ends(1).says("ermission denied");
    assert!(!run_as("1002:500").ends(0).stderr.contains("was cached"));
    assert_eq!(
        BTreeSet::from_iter(cached(cluster, "userId").iter().map(Value::to_string)).len(),
        2
    );
    cluster.drop_datasets();

    cluster.call(&["dataset", "publish", "corpus", "--owner", "1000:500"]).ends(0);
    assert!(!run_as("1001:500").ends(0).stderr.contains("was cached"));
    assert_eq!(run_as("1002:500").ends(0).says("was cached").stdout, "a");
    assert_eq!(
        (cached(cluster, "userId"), cached(cluster, "publishedTo")),
        (vec![json!(1000)], vec![json!(500)])
    );
    run_as("1003:600").ends(1).says("ermission denied");

    // A file that only the owner may read appears after a member's rights have been checked.
    cluster.write("corpus/b", "b");
    let member = Job::submit_in(cluster, "member", (1002, 500), &[CORPUS]);
    member.run_on_once_proposed(&[&cluster.node()]);
    member.go(&["Setup"]);
    cluster.write("corpus/private", "x");
    chown(cluster.data("corpus/private"), Some(1000), None).unwrap();
    fs::set_permissions(cluster.data("corpus/private"), Permissions::from_mode(0o600)).unwrap();
    assert_holds(&member.fail("DataIn"), "chang");
    member.finish();
    fs::remove_file(cluster.data("corpus/private")).unwrap();

    set_mode(0o600);
    run_as("1002:500").ends(1).says("ermission denied");
    cluster.call(&["dataset", "unpublish", "corpus"]).ends(0);
    cluster.drop_datasets();
}

pub fn a_file_that_comes_and_goes_is_not_shown_to_a_later_job(cluster: &Cluster) {
    cluster.write("corpus/a", "a");
    let job = Job::submit(cluster, "early", &[CORPUS]);
    job.run_on_once_proposed(&[&cluster.node()]);
    job.go(&["Setup"]);
    cluster.write("corpus/b", "b");
    job.go(&["DataIn"]);
    fs::remove_file(cluster.data("corpus/b")).unwrap();
    assert_eq!(run(cluster, &[], CORPUS, SHOW).ends(0).stdout, "a");
    job.finish();
    cluster.await_datasets(1);
    cluster.drop_datasets();
}

/// The pool has room for both jobs' scratch, and then for neither's dataset.
pub fn jobs_that_get_their_computes_late_do_not_block_each_other(cluster: &Cluster) {
    let [one, two] = ["one", "two"].map(|name| {
        cluster.write(&format!("{name}/a"), name);
        let dataset = format!("dataset name=corpus source=@/{name}");
        let stage_in = format!("copy_in source=@/{name}/a destination=$DW_JOB_scratch");
        let scratch = "jobdw type=xfs capacity=850MiB name=scratch";
        let job = Job::submit(cluster, name, &[scratch, &dataset, &stage_in]);
        job.go(&Job::STATES[..3]);
        job.run_on(&[&cluster.node()]);
        job
    });
    one.ask("PreRun");
    one.hear("this job is next");
    two.ask("PreRun");
    let is_running =
        |it: &Value| it["status"]["state"] == "PreRun" && it["status"]["ready"] == true;
    let is_one_first = cluster.api.await_any("Workflow", is_running)["metadata"]["name"] == "one";
    for job in if is_one_first { [one, two] } else { [two, one] } {
        job.reach(&["PreRun"]);
        for variable in [VARIABLE, "DW_JOB_scratch"] {
            let found = fs::read_to_string(job.mount(&cluster.node(), variable).join("a")).unwrap();
            assert!(job.path.ends_with(&found), "{found}");
        }
        job.finish();
    }
    cluster.drop_datasets();
}

pub fn the_least_recently_used_gives_way(cluster: &Cluster) {
    for name in ["one", "two", "one"] {
        if !cluster.data(name).exists() {
            cluster.write(&format!("{name}/a"), name);
        }
        cluster.call(&["dataset", "warm", name]).ends(0);
    }
    let usage = cluster.report(&["usage"]);
    let space = &usage["nodes"][0];
    let [size, taken] = ["totalBytes", "cachedBytes"]
        .map(|it| space[it].as_u64().unwrap_or_else(|| panic!("{usage}")));
    let fill = |bytes: u64| {
        let scratch = format!("jobdw type=raw capacity={}MiB name=disk", bytes >> 20);
        run(cluster, &[], &scratch, "true").ends(0);
        cached(cluster, "source")
    };
    assert_eq!(fill(size - taken).len(), 2);
    assert_eq!(fill(size - taken / 2), [cluster.expand("@/one")]);

    // One that is in use makes the job wait instead.
    let user = Job::submit(cluster, "user", &["dataset name=corpus source=@/one"]);
    user.go(&Job::STATES[..4]);
    let whole = format!("jobdw type=raw capacity={}MiB name=disk", size >> 20);
    let large = Job::submit(cluster, "large", &[&whole]);
    large.go(&["Proposal"]);
    large.ask("Setup");
    large.hear("this job is next");
    assert_eq!(fs::read_to_string(user.mount(&cluster.node(), VARIABLE).join("a")).unwrap(), "one");
    user.finish();
    large.reach(&["Setup"]);
    large.finish();
    assert_eq!(cached(cluster, "source"), [] as [Value; 0]);
}

pub fn a_job_goes_where_its_dataset_is(cluster: &Cluster) {
    cluster.write("corpus/a", "a");
    let last = cluster.computes().pop().unwrap();
    cluster.call(&["dataset", "warm", "corpus", "--node", &last]).ends(0);
    let warm = cached(cluster, "node");
    run(cluster, &[], CORPUS, SHOW).ends(0).says("was cached");
    assert_eq!(cached(cluster, "node"), warm);

    let job = Job::submit(cluster, "wide", &[CORPUS]);
    let computes = cluster.computes();
    job.go(&Job::STATES[..3]);
    job.run_on(&Vec::from_iter(computes.iter().map(String::as_str)));
    job.go(&["PreRun"]);
    for compute in &computes {
        assert_eq!(fs::read_to_string(job.mount(compute, VARIABLE).join("a")).unwrap(), "a");
    }
    assert_eq!(cached(cluster, "node").len(), 2);
    job.go(&["PostRun"]);
    job.finish();
    cluster.drop_datasets();
}

pub fn a_storage_node_reads_the_input_once_for_all_its_computes(cluster: &Cluster) {
    const LENGTH: usize = 3 << 20;
    cluster.write("behind/d/large", vec![7; LENGTH]);
    let source = Watched::new(cluster);
    let stage_in = "copy_in source=@/corpus/d destination=$DW_JOB_scratch/in verify=true";
    let (job, computes) = (Job::submit(cluster, "once", &[SCRATCH, stage_in]), cluster.computes());
    job.run_on_once_proposed(&[&computes[0], &computes[1]]);
    job.go(&Job::STATES[1..4]);
    for compute in &computes[..2] {
        let copy = job.mount(compute, "DW_JOB_scratch").join("in/d/large");
        assert!(fs::read(copy).unwrap() == vec![7; LENGTH]);
    }
    assert_eq!(source.mount.bytes_read(), LENGTH as u64);
    job.finish();
}
