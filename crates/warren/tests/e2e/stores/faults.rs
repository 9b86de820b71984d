//! `warren copy` with a store, or a network, that fails.

use std::collections::HashMap;
use std::fs;
use std::process::Stdio;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use warren_host::process::{Process, Signal};

use super::proxy::{Fate, Request};
use super::{Store, files, large};
use crate::support::{DEADLINE, Place, Ran};

/// Has each kind of request meet `faults` in turn, and then pass.
fn in_turn(store: &Store, faults: fn(&Request, usize) -> Fate) {
    let counts = Mutex::new(HashMap::<_, usize>::new());
    store.proxy.judge(move |request| {
        let (mut counts, kind) = (counts.lock(), request.line.split("uploadId").next().unwrap());
        let count = counts.entry(kind.to_owned()).or_default();
        *count += 1;
        faults(request, *count)
    });
}

pub fn passing_faults_change_no_byte(place: &Place, store: &Store) {
    place.write("d/small", "small");
    place.write("d/large", large(1));
    in_turn(store, |request, count| match count {
        1 => Fate::error(503, "SlowDown"),
        2 => Fate::error(500, "InternalError"),
        3 if request.has(&["PUT"]) => Fate::DamageRequest,
        3 if request.has(&["POST", "uploadId"]) => Fate::error(200, "InternalError"),
        4 if request.has(&["PUT"]) || request.has(&["POST", "uploadId"]) => Fate::Cut(0),
        _ => Fate::Pass,
    });
    store.copy(place, "d s3://bucket").ends(0).says("Copied");
    assert!(store.get("d/large") == large(1) && store.read("d/small") == "small");
    assert_eq!(store.open_uploads(), 0);

    in_turn(store, |request, count| match count {
        1 => Fate::error(429, "TooManyRequests"),
        2 => Fate::Cut(20),
        3 if request.has(&["list-type"]) => Fate::Cut(700),
        3..=6 if request.has(&["GET", "/large"]) => Fate::Cut(500_000),
        _ => Fate::Pass,
    });
    store.copy(place, "s3://bucket/d cut").ends(0).says("33.0 MiB");
    in_turn(store, |request, count| match count {
        1 if request.has(&["GET /bucket/d/"]) => Fate::DamageAnswer,
        _ => Fate::Pass,
    });
    store.copy(place, "s3://bucket/d damaged").ends(0).says("33.0 MiB");
    for folder in ["cut", "damaged"] {
        assert!(
            fs::read(place.data(&format!("{folder}/d/large"))).unwrap() == large(1),
            "{folder}"
        );
        assert_eq!(place.read(&format!("{folder}/d/small")), "small");
    }

    store
        .proxy
        .judge(|it| if it.has(&["GET /bucket/d/"]) { Fate::DamageAnswer } else { Fate::Pass });
    store.copy(place, "s3://bucket/d never").ends(1).says("checksum");
    store.copy(place, "--verify d/small s3://bucket/d/other").ends(1).says("checksum");
    assert_eq!(files(place, "never"), [""; 0]);
}

pub fn an_object_that_changes_is_never_mixed(place: &Place, store: &Store) {
    store.publish();
    // The second range is asked for only once the object has changed, up to this version.
    let change_until = |last: u8, heeds_conditions: bool| {
        store.put("public/moving", large(1));
        let (server, version) = (Arc::clone(&store.server), AtomicU8::new(2));
        store.proxy.judge(move |request| {
            if request.has(&["range: bytes=33554432-"]) && version.load(Ordering::Relaxed) <= last {
                server.put("public/moving", large(version.fetch_add(1, Ordering::Relaxed)));
            }
            if heeds_conditions { Fate::Pass } else { Fate::DropConditions }
        });
        // A signature would cover the conditions.
        let mut copy = place.warren(&["copy", "s3://bucket/public/moving", "file"]);
        Ran::from_running(copy.env("AWS_ENDPOINT_URL", store.proxy.url()))
    };
    for (last, heeds_conditions) in [(2, true), (3, false)] {
        change_until(last, heeds_conditions).ends(0);
        assert!(fs::read(place.data("file")).unwrap() == large(last));
    }
    change_until(u8::MAX, true).ends(1).says("chang");
    assert!(fs::read(place.data("file")).unwrap() == large(3));
    assert_eq!(files(place, ""), ["file"]);
}

pub fn a_failed_upload_leaves_the_old_object_and_no_parts(place: &Place, store: &Store) {
    store.put("result", "old");
    place.write("result", large(1));
    for refused in [["PUT", "partNumber=3"], ["POST", "uploadId"]] {
        let refusal = || Fate::error(403, "QuotaExceeded");
        store.proxy.judge(move |it| if it.has(&refused) { refusal() } else { Fate::Pass });
        store.copy(place, "result s3://bucket/").ends(1).says("QuotaExceeded");
        assert_eq!((store.read("result"), store.open_uploads()), ("old".into(), 0));
    }

    let (arrived, held) = mpsc::sync_channel(0);
    store.proxy.judge(move |request| {
        if !request.has(&["partNumber=3"]) {
            return Fate::Pass;
        }
        while arrived.send(()).is_ok() {}
        Fate::Cut(0)
    });
    let copy = store.copier(place, "result s3://bucket/").stderr(Stdio::piped()).spawn().unwrap();
    held.recv_timeout(DEADLINE).unwrap();
    assert_eq!(store.open_uploads(), 1);
    Process::open(copy.id()).unwrap().unwrap().signal(Signal::INT).unwrap();
    assert_ne!(Ran::from(copy.wait_with_output().unwrap()).status, Some(0));
    assert_eq!((store.read("result"), store.open_uploads()), ("old".into(), 0));
}
