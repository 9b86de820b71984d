//! An NnfDataMovement's rules for results, its patterns and its checks.

use std::fs;
use std::os::unix::fs::{chown, symlink};

use serde_json::{Value, json};

use crate::support::{Cluster, Copies, SlowSource, assert_holds};

fn with(mut spec: Value, more: &Value) -> Value {
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

fn users_folder(cluster: &Cluster, path: &str) {
    fs::create_dir_all(cluster.data(path)).unwrap();
    chown(cluster.data(path), Some(Copies::USER), None).unwrap();
}

/// Like [`Copies::start`], for what that cannot spell. Returns the movement once it has ended.
fn by_hand(cluster: &Cluster, like: &str, change: impl FnOnce(&mut Value)) -> Value {
    let (path, mut spec) = (format!("{like}-again"), cluster.api.get(like)["spec"].take());
    change(&mut spec);
    cluster.api.create(&path, json!({ "spec": spec })).unwrap();
    let ended = cluster.api.wait(&path, |copy| copy["status"]["state"] == "Finished");
    cluster.api.delete(&path);
    ended
}

pub fn results_are_diverted_alike_by_the_engine_and_a_command(cluster: &Cluster) {
    let (copies, index) = (Copies::new(cluster), format!("{}-0", cluster.node()));
    let rsync = copies.profile("rsync", crate::staging::rsync());
    for (name, profile) in [("engine", json!({})), ("command", rsync)] {
        users_folder(cluster, name);
        let save = |contents: &str, replaceable: Value| {
            fs::write(copies.path("%/result"), contents).unwrap();
            let rules = json!({ "subfolder": "task", "diversionFolder": "job-42", "replaceable": replaceable });
            let spec = with(json!({ "results": rules }), &profile);
            copies.expect("Success", "%/result", &format!("@/{name}/n"), &spec)
        };
        let landing = |diversion| format!("{name}/task/{diversion}{index}/n");
        let first = save("first", json!([]));
        assert_eq!(first["diversion"], Value::Null);

        let second = save("second", json!([{ "until": first["startTime"] }]));
        let obstacle = cluster.data(&landing(""));
        assert_eq!(
            second["diversion"],
            json!({ "number": 1, "cause": "Collision", "obstacle": obstacle })
        );
        assert_eq!(second["copiedTo"], json!(cluster.data(&landing("job-42/"))));
        assert_eq!(
            [landing(""), landing("job-42/")].map(|it| cluster.read(&it)),
            ["first", "second"]
        );

        let own = json!([{ "from": first["startTime"], "until": first["endTime"] }]);
        assert_eq!(save("the third", own)["diversion"], Value::Null);
        assert_eq!(cluster.read(&landing("")), "the third");

        let optional = with(json!({ "isOptional": true }), &profile);
        let status = copies.expect("Success", "%/reslt", "@/never/", &optional);
        assert_holds(status["message"].as_str().unwrap(), r#"nearest names there are "result""#);
        assert_eq!(status["sourceMissing"], true);

        let whole = copies.start("%/", &format!("@/{name}/all"), &profile);
        copies.outcome(&whole);
        let status = by_hand(cluster, &whole, |spec| {
            spec["source"]["pattern"] = json!("res*");
            spec["destination"]["path"] = json!(cluster.data(&format!("{name}/matches")));
        })["status"]
            .take();
        match name {
            "engine" => {
                assert_eq!(cluster.read(&format!("engine/matches/{index}/result")), "the third")
            }
            _ => assert_holds(status["message"].as_str().unwrap(), "needs the built-in engine"),
        }
    }
}

pub fn a_missing_source_says_whether_anything_was_written(cluster: &Cluster) {
    let copies = Copies::new(cluster);
    let staged_at = cluster.api.list("NnfDataMovement")[0]["status"]["endTime"].take();
    let spec = json!({ "results": { "diversionFolder": "job", "stagedAt": staged_at }, "followedLinks": "Files" });
    let verdict = || {
        let status = copies.expect("Invalid", "%/absent", "@/never/", &spec);
        (status["sourceMissing"] == true, status["nothingWritten"] == true)
    };
    assert_eq!(verdict(), (true, true));
    symlink("gone", copies.path("%/link")).unwrap();
    assert_eq!(verdict(), (true, false));

    users_folder(cluster, "out");
    let warnings = copies.expect("Success", "%/", "@/out", &spec)["warnings"].take();
    assert_holds(warnings[0].as_str().unwrap(), r#"/link" -> "gone" is a dangling link"#);
}

pub fn a_check_copies_nothing_and_a_mount_that_has_gone_is_refused(cluster: &Cluster) {
    let (copies, node) = (Copies::new(cluster), cluster.node());
    users_folder(cluster, "out");
    let rules = json!({ "diversionFolder": "job", "firstDiversion": 2, "peers": ["peer"] });
    cluster.write("out/job-2/peer/a", "");
    ["out/job-2", "out/job-2/peer"].iter().for_each(|path| users_folder(cluster, path));
    let check = copies.start("%/a", "@/out/", &json!({ "checkOnly": true, "results": rules }));
    let status = copies.outcome(&check);
    assert_eq!(
        (&status["diversion"], &status["peersMayCollide"]),
        (&json!({ "number": 2 }), &json!(true))
    );
    assert!(!cluster.data(&format!("out/job-2/{node}-0")).exists());

    let verdict = |path: &str| {
        let ended = by_hand(cluster, &check, |spec| {
            (spec["source"], spec["results"]) = (Value::Null, Value::Null);
            spec["destination"]["path"] = json!(cluster.expand(path));
        });
        assert_eq!(ended["metadata"]["finalizers"], Value::Null);
        let status = &ended["status"];
        format!("{} {} {}", status["status"], status["error"]["type"], status["message"])
    };
    assert_holds(&verdict("@/out/new/deeper"), r#""Success" null"#);
    assert!(!cluster.data("out/new").exists());
    assert_holds(&verdict("@/seed/new"), r#""Invalid" "User" "permission denied: cannot write"#);
    assert_holds(&verdict("@/../elsewhere"), r#""Invalid" "User""#);

    let reference = cluster.api.get(&check)["spec"]["destination"]["storageReference"].take();
    let [namespace, name] = ["namespace", "name"].map(|field| reference[field].as_str().unwrap());
    let share = format!("LustreFileSystem/{namespace}/{name}");
    let key = warren_api::lustre::MOUNT_POINT_ANNOTATION;
    let original = cluster.api.get(&share)["metadata"]["annotations"][key].take();
    let annotate = |value| {
        cluster.api.patch(&share, json!({ "metadata": { "annotations": { key: value } } })).unwrap()
    };
    annotate(json!(cluster.data("out")));
    assert_holds(&verdict("@/out"), "which is not mounted on");
    copies.expect("Invalid", "%/a", "@/out/", &json!({}));
    annotate(json!("/"));
    assert_holds(&verdict("@/out"), "Success");
    annotate(original);
}

pub fn results_go_elsewhere_if_a_file_appears_during_their_copy(cluster: &Cluster) {
    let (copies, source) = (Copies::new(cluster), SlowSource::new(cluster));
    let copy =
        copies.start("@/slow/", "@/out", &json!({ "results": { "diversionFolder": "job" } }));
    SlowSource::await_midway(cluster, &copy);
    users_folder(cluster, "out");
    cluster.write("out/7", "a rival's");
    source.hurry();

    let status = copies.outcome(&copy);
    let expected = json!({ "number": 1, "cause": "Collision", "obstacle": cluster.data("out/7") });
    assert_eq!(
        (&status["diversion"], &status["copiedTo"]),
        (&expected, &json!(cluster.data("out/job")))
    );
    let names = |path| fs::read_dir(cluster.data(path)).unwrap().count();
    assert_eq!(
        (names("out"), names("out/job"), cluster.read("out/7")),
        (2, 21, "a rival's".into())
    );
}
