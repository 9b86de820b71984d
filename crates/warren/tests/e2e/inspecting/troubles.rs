//! The page, `warren status` and `warren why` while things are wrong.

use serde_json::json;
use warren_host::process::Signal;

use super::dashboard::open;
use super::status;
use crate::support::{Cluster, Job, SCRATCH, SlowSource, assert_holds};

const LONG_NAME: &str = "a-corpus-whose-name-is-long-and-has-few-breaks";

fn start<'a>(cluster: &'a Cluster, name: &str, directives: &[&str], compute: &str) -> Job<'a> {
    let job = Job::submit(cluster, name, directives);
    job.go(&["Proposal"]);
    job.run_on(&[compute]);
    job
}

fn run_on_first(cluster: &Cluster, directive: &str) {
    cluster.call(&["run", "--node", "compute-00", "--dw", directive]).ends(0);
}

pub fn a_job_that_failed_is_found_opened_and_told_how_to_mend(cluster: &Cluster) {
    let (_server, mut page) = open(cluster);
    let job = start(
        cluster,
        "no-input",
        &[SCRATCH, "copy_in source=@/absent destination=$DW_JOB_scratch"],
        "compute-03",
    );
    job.go(&["Setup"]);
    job.fail("DataIn");
    page.wait("/no-input.*no such file/.test(text('.job.failed'))");
    page.assert_nothing_is_cut();
    page.search("compute-03");
    page.wait("all('.job').length == 1 && text('.sled:not(.unfound) .name') == 'rabbit-1' && all('.problem').length == 1");

    // Its panel stays open as it ends, and then leads down the tree and back up.
    page.tab_to(".job");
    page.press(&["Enter"]);
    page.wait("/xfs of 100.0 MiB.*used .*free/.test(text('#facts'))");
    page.tab_to(".branch[data-object^=NnfNodeStorage]");
    page.press(&["Enter"]);
    page.wait("/Workflowno-input.*NnfStorageno-input-0/.test(text('#above'))");
    page.evaluate("history.back()");
    page.wait("text('#why-title') == 'Workflowno-input' && !text('#above')");
    job.finish();
    page.wait("/Outcomefailed.*DataIn failed.*no such file/.test(text('#verdict'))");
    page.evaluate("history.back()");
    page.wait("!all('dialog')[0].open");
    page.search("no-input");
    page.wait("/^✕no-inputfailed.*no such file/.test(list('History'))");

    let copy = "copy_out source=$DW_JOB_scratch/result destination=@/later/deep/";
    let job = start(cluster, "unsaved", &[SCRATCH, copy], "compute-00");
    job.go(&Job::STATES[1..4]);
    std::fs::write(job.mount("compute-00", "DW_JOB_scratch").join("result"), "1").unwrap();
    cluster.write("later", "a file is in the way");
    job.go(&["PostRun"]);
    job.fail("DataOut");
    job.finish();
    let owner = status(cluster)["persistentStorage"][0].take();
    let (kept, user) = (owner["name"].as_str().unwrap(), owner["userId"].to_string());
    for words in ["unsaved", &format!("user {user}")] {
        page.search(words);
        page.wait(&format!("/{kept}.*xfs of 100 MiB.*unsaved/.test(list('Kept results')) && /are safe/.test(text('.problem'))"));
        page.wait(&format!("/^✕unsaved.*safe in {kept}/.test(list('History')) && /kept/.test(list('Usage by user'))"));
    }
    page.tab_to("[aria-label=History] button");
    page.press(&["Enter"]);
    page.wait("all('.command').length == 3");
    page.assert_nothing_is_cut();
    page.call(
        "Browser.grantPermissions",
        json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] }),
    );
    page.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
    page.tab_to(".command button");
    page.press(&["Enter"]);
    page.wait("document.activeElement.textContent == 'Copied'");
    let command = page.evaluate("navigator.clipboard.readText()");
    let words = shlex::split(command.as_str().unwrap()).unwrap();

    std::fs::remove_file(cluster.data("later")).unwrap();
    cluster.call(&Vec::from_iter(words[1..].iter().map(String::as_str))).ends(0);
    assert_eq!(cluster.read("later/deep/rabbit-0-0/result"), "1");
    page.reload();
    page.wait("text('dialog[open] #verdict').includes('have been saved or deleted')");
}

pub fn a_full_pool_and_a_stopped_process_are_shown_where_they_are(cluster: &Cluster) {
    let (_server, mut page) = open(cluster);
    run_on_first(cluster, &format!("create_persistent type=raw capacity=2030MiB name={LONG_NAME}"));
    let user = start(cluster, "reader", &[&format!("persistentdw name={LONG_NAME}")], "compute-01");
    user.go(&Job::STATES[1..4]);
    let waiting = start(cluster, "next", &[SCRATCH], "compute-00");
    waiting.ask("Setup");
    page.wait("/rabbit-0nearly full99% used, 18 MiB free/.test(text('.sled.warning'))");
    page.wait(&format!(
        "/{LONG_NAME}.*raw of 2 GiB.*Used by reader/.test(list('Persistent storage'))"
    ));
    page.wait(&format!("/^!next.*for space.*{LONG_NAME}/.test(list('Waiting'))"));
    page.assert_nothing_is_cut();
    page.evaluate("all('.sled.warning')[0].click()");
    page.wait(&format!(
        "/2.0 GiB of 2.0 GiB used.*18.0 MiB free.*{LONG_NAME}/.test(text('#facts'))"
    ));
    page.assert_nothing_is_cut();
    assert_eq!(status(cluster)["problems"].as_array().unwrap().len(), 2);
    waiting.finish();

    // The first of the second node's computes, the compute of a running job, and a helper of Kubernetes'.
    page.press(&["Escape"]);
    for name in ["agent-compute-02", "agent-compute-01", "kube-controller-manager"] {
        cluster.kill(name);
        page.wait(&format!(
            "all('.problem.failed').some((it) => /^✕{name} Process\\d+s/.test(it.textContent))"
        ));
    }
    assert_eq!(
        page.evaluate("all('.lights i').map((it) => it.className)"),
        json!(["", "down", "down", ""])
    );
    page.wait("/^!reader/.test(text('.job'))");
    page.evaluate("all('.sled')[1].click()");
    page.wait("/Blocked by.*agent-compute-02/.test(text('#verdict')) && /compute-02no agent/.test(text('#tree .failed'))");

    // When it stopped is not known to a command that has only just looked.
    cluster.kill("agent-rabbit-1");
    let why = cluster.report(&["why", "rabbit-1"]);
    let seen = [&why["tree"]["health"], &why["blocker"]["object"], &why["blocker"]["since"]];
    assert_eq!(seen, [&json!("failed"), &json!("Process/agent-rabbit-1"), &json!(null)]);
    cluster.call(&["up"]).ends(0);
    user.finish();
    run_on_first(cluster, &format!("destroy_persistent name={LONG_NAME}"));
    page.wait("text('#problems') == 'Nothing needs you.'");
}

pub fn a_copy_never_goes_back_and_stops_with_its_agent(cluster: &Cluster) {
    let ((_server, mut page), source) = (open(cluster), SlowSource::new(cluster));
    page.evaluate(
        "window.said = [];
        new MutationObserver(() => said.push(text('.news'))).observe(all('#jobs')[0], { subtree: true, childList: true })",
    );
    cluster.write("quick", vec![1; 1 << 20]);
    let inputs = ["quick", "slow"]
        .map(|name| format!("copy_in source=@/{name} destination=$DW_JOB_scratch"));
    let job = start(cluster, "copying", &[SCRATCH, &inputs[0], &inputs[1]], &cluster.node());
    job.go(&["Setup"]);
    job.ask("DataIn");
    page.wait("/% of .* copied in, at/.test(text('.news')) && !text('#rates').startsWith('0 B/s')");

    cluster.kill(&format!("agent-{}", cluster.node()));
    page.wait("/is not running/.test(text('.job.failed .news'))");
    assert_eq!(status(cluster)["jobs"][0]["copy"]["bytesPerSecond"], 0);
    page.wait("text('#rates').startsWith('0 B/s in')");
    page.tab_to("#throughput");
    page.press(&["ArrowLeft"]);
    page.wait("/^5s earlier:/.test(text('#rates'))");
    let percents =
        page.evaluate("said.flatMap((it) => it.match(/(\\d+)%/)?.[1] ?? []).map(Number)");
    let percents: Vec<u8> = serde_json::from_value(percents).unwrap();
    assert!(
        percents.is_sorted() && page.evaluate("said.some((it) => /of 0 B/.test(it))") == false,
        "{percents:?}"
    );

    source.hurry();
    cluster.call(&["up"]).ends(0);
    job.reach(&["DataIn"]);
    job.finish();
}

pub fn nothing_looks_well_while_the_cluster_cannot_be_read() {
    const WELL: &str = "/all is well|Nothing needs you|live/.test(document.body.innerText)";
    let cluster = &Cluster::start(&["--pool", "null"]);
    cluster.call(&["run", "--dw", "create_persistent type=xfs capacity=1GiB name=doomed"]).ends(0);
    let (_server, mut page) = open(cluster);

    for name in ["kube-apiserver", "etcd"] {
        page.wait(&format!("{WELL} && /doomed/.test(list('Persistent storage'))"));
        cluster.process(name).signal(Signal::STOP).unwrap();
        page.wait(&format!(
            "all('.stale').length && /has not answered since/.test(text('#notes')) && !{WELL}"
        ));
        cluster.process(name).signal(Signal::CONT).unwrap();
    }

    cluster.call(&["down"]).ends(0);
    page.wait(
        "/^The cluster in \\S+ is stopped, and `warren up .*` starts it.$/.test(text('#notes'))",
    );
    assert_eq!(page.evaluate("all('main')[0].checkVisibility()"), false);
    let said = cluster.call(&["status"]).ends(1).stderr;
    assert_holds(&said, "is stopped");
    assert_eq!(said.lines().count(), 1);

    cluster.call(&["down", "--purge"]).ends(0);
    page.wait("/no longer a cluster/.test(text('#notes'))");
    cluster.call(&["up", "--pool", "null"]).ends(0);
    page.wait(&format!("{WELL} && all('.sled').length == 1"));
    assert_eq!(page.evaluate("/doomed/.test(document.body.textContent)"), false);
}
