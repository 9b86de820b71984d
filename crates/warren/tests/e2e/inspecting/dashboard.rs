//! The dashboard's server, and its page.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::browser::Browser;
use super::{Talker, UNRULY, UNRULY_AS_SHOWN};
use crate::support::{Cluster, Job, SCRATCH, assert_holds};

const STORAGES: &str = "/apis/dataworkflowservices.github.io/v1alpha2/namespaces/default/storages";
/// Beside the rack's own two.
const MADE_UP_NODES: usize = 698;

/// The server, which has to outlive the page, and the page once it is live.
pub fn open(cluster: &Cluster) -> (Talker, Browser) {
    let (server, url) = serve(cluster);
    let mut page = Browser::open(&cluster.data("browser"), &url);
    page.wait("text('#link') == 'live'");
    (server, page)
}

fn serve(cluster: &Cluster) -> (Talker, String) {
    let server = Talker::start(&mut cluster.warren(&["dashboard"]), b'\n');
    let url = server.next();
    (server, url)
}

pub fn it_answers_only_its_own_user_on_loopback(cluster: &Cluster) {
    let (_server, url) = serve(cluster);
    let (address, key) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let port = address.strip_prefix("127.0.0.1:").unwrap();
    let ask = |method: &str, path: &str, host: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "{method} /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")
            .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    };
    let (view, foreign) = (format!("{key}view"), format!("warren.example:{port}"));
    let guessed = format!("{}/view", "0".repeat(key.len() - 1));
    for (method, path, host, status) in [
        ("GET", &*view, address, "200"),
        ("GET", &view, "localhost:8080", "200"),
        ("GET", &view, &foreign, "403"),
        ("GET", key, &foreign, "403"),
        ("GET", &guessed, address, "403"),
        ("GET", "", address, "403"),
        ("POST", &view, address, "405"),
        ("GET", &format!("{key}why/job/absent"), address, "404"),
    ] {
        let reply = ask(method, path, host);
        assert_eq!(reply.split(' ').nth(1), Some(status), "{method} {path} for {host}");
        assert_eq!(reply.contains("totalBytes"), status == "200", "{reply}");
        assert_holds(&reply, "default-src 'none'");
    }
    cluster.call(&["dashboard", "--port", port]).ends(1).says("cannot listen on 127.0.0.1:");
}

fn make_up_nodes(cluster: &Cluster) {
    for number in 0..MADE_UP_NODES {
        let metadata = json!({ "name": format!("sled-{number}"), "labels": { "made-up": "" } });
        let storage = json!({
            "apiVersion": warren_api::dws::API_VERSION, "kind": "Storage",
            "metadata": metadata, "spec": { "mode": "Testing" },
        });
        cluster.api.send("POST", STORAGES, storage).unwrap();
    }
}

pub fn the_page_works_in_a_browser_with_700_nodes(cluster: &Cluster) {
    let (server, url) = serve(cluster);
    let mut page = Browser::open(&cluster.data("browser"), &url);
    page.wait("all('.sled').length == 2 && text('#problems') == 'Nothing needs you.'");

    // All that follows arrives without a reload.
    cluster.write("input", vec![7; 1 << 20]);
    let copy = "copy_in source=@/input destination=$DW_JOB_scratch/";
    let job = Job::submit(cluster, "watched", &[SCRATCH, copy]);
    job.go(&Job::STATES[..3]);
    job.ask("PreRun");
    cluster.blames(&job.path, ["Computes/default/watched", "to list the job's nodes", "scheduler"]);
    let is_on_first = cluster.api.get("Servers/default/watched-0").to_string().contains("rabbit-0");
    job.run_on(&[if is_on_first { "compute-00" } else { "compute-02" }]);
    job.go(&["PreRun"]);
    make_up_nodes(cluster);
    let failure = json!({ "status": "Failed", "message": UNRULY });
    cluster.set_status("Storage/default/sled-16", failure);
    page.wait("all('.sled').length == 700 && all('.sled.failed').length == 1");
    page.wait("/Proposal.*Setup.*DataIn.*PreRun.*Running/.test(text('.job .span'))");
    page.wait("all('.step .in').some((bar) => bar.getBoundingClientRect().height > 0)");
    assert_eq!(page.evaluate("text('.problem .cause')"), UNRULY_AS_SHOWN);

    // What keeps it quick: a change to one node redraws no other, and Tab stops at only one.
    page.evaluate(
        "window.touched = new Set();
        const note = (changes) => changes.forEach((it) => touched.add(it.target.dataset.object));
        const everything = { subtree: true, childList: true, attributes: true };
        new MutationObserver(note).observe(all('#racks')[0], everything);",
    );
    // A node that has said nothing yet is not taken to be well.
    page.wait("all('.sled.ready').length == 2");
    cluster.set_status("Storage/default/sled-600", json!({ "status": "Ready" }));
    page.wait("all('.sled.ready').length == 3");
    // The two real nodes may have news of their own.
    let touched = page.evaluate("[...touched].filter((it) => it?.includes('sled-'))");
    assert_eq!(touched, json!(["Storage/default/sled-600"]));

    use_keyboard(&mut page);
    check_colours(&mut page);

    page.evaluate("all('.job')[0].click()");
    page.wait(
        "text('#verdict') == 'Nothing blocks it.' && /NnfStorage.*ClientMount/.test(text('#tree'))",
    );
    assert_eq!(page.evaluate("all('main img, dialog img, .cause b, dialog b').length"), 0);
    for event in &page.events {
        let details = &event["params"];
        let request = details["request"]["url"].as_str();
        assert!(request.is_none_or(|it| it.starts_with(&url)), "{event}");
        assert!(
            details["exceptionDetails"].is_null() && details["entry"]["level"] != "error",
            "{event}"
        );
    }
    job.finish();
    page.wait("/cancelled.*ended before PostRun/.test(text('#verdict')) && /^!watched/.test(list('History'))");
    drop(server);
    page.wait("text('#notes').includes('does not answer') && all('.stale').length == 1");
    cluster.api.send("DELETE", &format!("{STORAGES}?labelSelector=made-up"), json!({})).unwrap();
}

fn use_keyboard(page: &mut Browser) {
    let mut focus_after = |keys: &[&str]| {
        page.press(keys);
        page.evaluate("document.activeElement.dataset.object")
    };
    // Past the search, the theme, the one problem and the one user.
    assert_eq!(focus_after(&["Tab"; 5]), "Storage/default/rabbit-0");
    assert_eq!(focus_after(&["End"]), "Storage/default/sled-697");
    assert_eq!(focus_after(&["Tab"]), "Workflow/default/watched");
    assert_eq!(
        focus_after(&["/", "d", "-", "6", "9", "7", "Tab", "Tab"]),
        "Storage/default/sled-697"
    );
    assert_eq!(page.evaluate("all('.sled:not(.unfound)').length"), 1);

    page.press(&["/", "Escape", "Tab", "Tab", "Tab", "Tab"]);
    page.press(&["Home", "ArrowRight", "ArrowDown", "ArrowDown", "Enter"]);
    page.wait("text('dialog[open] .blocker .name') == 'Storagesled-16'");
    assert_holds(page.evaluate("text('#verdict')").as_str().unwrap(), UNRULY_AS_SHOWN);
    page.press(&["Escape"]);
    page.wait(
        "!all('dialog')[0].open && document.activeElement.dataset.object?.endsWith('sled-16')",
    );
}

/// The brightness of a panel, and the least contrast that any of these has with it, as in WCAG.
const CONTRAST: &str = "
    const luminance = (colour) => {
        const linear = (it) => ((it / 255 + 0.055) / 1.055) ** 2.4;
        const [red, green, blue] = colour.match(/\\d+/g).map(linear);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const panel = luminance(getComputedStyle(all('section')[0]).backgroundColor);
    const inks = all('h2, small, .name, .figure, dd b, #link').map((it) => luminance(getComputedStyle(it).color));
    [panel > 0.5, inks.every((ink) => Math.max(ink / panel, panel / ink) >= 4.5)]";

fn check_colours(page: &mut Browser) {
    let expected = |is_light: bool| -> Value { json!([is_light, true]) };
    for scheme in ["light", "dark"] {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        page.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        assert_eq!(page.evaluate(CONTRAST), expected(scheme == "light"), "{scheme}");
    }
    page.press(&["/", "Tab", "Enter"]);
    assert_eq!(page.evaluate(CONTRAST), expected(true));
    page.reload();
    page.wait("text('#link') == 'live'");
    assert_eq!(page.evaluate(CONTRAST), expected(true));
}
