//! `warren copy` with a store that works.

use std::fs;
use std::os::unix::fs::symlink;

use super::proxy::Fate;
use super::{Store, files, large};
use crate::support::{Minio, Place, Ran};

pub fn files_land_as_they_do_elsewhere_and_are_not_sent_twice(place: &Place, store: &Store) {
    const ODD: &str = "a b+c%20é?#.h5";
    ["d/a", "d/x.tmp", "d/run1/out.h5", &format!("d/run2/{ODD}")]
        .iter()
        .for_each(|path| place.write(path, path));
    place.write("d/none", "");
    place.write("d/large", large(1));
    fs::create_dir(place.data("d/empty")).unwrap();
    symlink("a", place.data("d/link")).unwrap();
    store.copy(place, "--exclude=*.tmp d s3://bucket/up").ends(0).says("empty\" is left out");
    let all = ["a", "large", "link", "none", "run1/out.h5", &format!("run2/{ODD}")];
    assert_eq!(store.keys(""), all.map(|it| format!("up/d/{it}")));
    assert_eq!(store.proxy.take(&["PUT", "partNumber", "x-amz-checksum-crc64nvme"]).len(), 3);
    assert!(store.get("up/d/large") == large(1) && store.read("up/d/link") == "d/a");

    for (words, key) in [
        ("d/a s3://bucket/renamed", "renamed"),
        ("d/a s3://bucket/new/", "new/a"),
        ("d/a s3://bucket/up", "up/a"),
        ("d/run1/ s3://bucket/flat", "flat/out.h5"),
    ] {
        store.copy(place, words).ends(0);
        assert_eq!(store.keys(key), [key], "{words}");
    }

    store.put("up/d/marked/", "");
    store.proxy.take(&[]);
    store.copy(place, "--verify s3://bucket/up/d/ back").ends(0);
    assert_eq!(store.proxy.take(&["GET", "/large", "range: bytes="]).len(), 2);
    assert_eq!(files(place, "back"), all);
    assert!(fs::read(place.data("back/large")).unwrap() == large(1));
    assert!(place.data("back/marked").is_dir());
    for (words, expected) in [
        ("s3://bucket/up/d/a one/renamed", &["renamed"][..]),
        ("s3://bucket/up/d/run1 two", &["run1/out.h5"]),
        ("s3://bucket/up/d/run*/*.h5 three", &all[4..]),
        ("--exclude=run?/ --exclude=l* s3://bucket/up/d/ four", &["a", "none"]),
    ] {
        store.copy(place, words).ends(0);
        let folder = words.rsplit(' ').next().unwrap().split('/').next().unwrap();
        assert_eq!(files(place, folder), expected, "{words}");
    }

    // The new contents have the old length, and may well have the old second.
    place.write("d/a", "new");
    store.proxy.take(&[]);
    store.copy(place, "--exclude=*.tmp d s3://bucket/up").ends(0).says("4 files up to date");
    assert_eq!(store.proxy.take(&["PUT"]).len(), 2, "the file and the link to it");
    store.copy(place, "s3://bucket/up/d/ back").ends(0).says("4 files up to date");
    assert_eq!(store.proxy.take(&["GET /bucket/up/"]).len(), 2);
    assert_eq!(place.read("back/a"), "new");
}

pub fn a_mistake_is_named(place: &Place, store: &Store) {
    place.write("f", "x");
    store.put("results/a", "x");
    for (words, said) in [
        ("s3://bucket/reslts to", "the nearest names there are \"results\""),
        ("s3://bucket/results/*.h5 to", "matches"),
        ("s3://absent/a to", "NoSuchBucket"),
        ("f s3://absent/a", "NoSuchBucket"),
        ("f s3://bucket/a/../b", "a/../b"),
        ("s3://bucket/a s3://bucket/b", "only one end"),
    ] {
        store.copy(place, words).ends(1).says(said);
    }
    let with = |name, value: &str| {
        Ran::from_running(store.copier(place, "s3://bucket/results to").env(name, value)).ends(1)
    };
    with("AWS_SECRET_ACCESS_KEY", "wrong").says("SignatureDoesNotMatch");
    with("AWS_SECRET_ACCESS_KEY", "").says("but no AWS_SECRET_ACCESS_KEY");
    with("AWS_ENDPOINT_URL", "").says("set AWS_ENDPOINT_URL");
    with("AWS_ENDPOINT_URL", "http://127.0.0.1:9").says("cannot be reached");

    let elsewhere = format!("307 No\r\nlocation: http://{}/bucket", store.address);
    store.proxy.judge(move |_| Fate::Answer(elsewhere.clone(), String::new()));
    store.copy(place, "s3://bucket/results to").ends(1).says("does not follow");
    store.proxy.judge(|_| Fate::Answer("200 OK".into(), "<html>Please log in</html>".into()));
    store.copy(place, "s3://bucket/ to").ends(1).says("cannot read");
    assert_eq!(files(place, ""), ["f"]);

    store.proxy.pass_all();
    place.write("aws/credentials", Minio::keys_as_file());
    place.write("aws/config", format!("[default]\nendpoint_url={}", store.proxy.url()));
    place.call(&["copy", "s3://bucket/results", "to"]).ends(0);
    assert_eq!(place.read("to/results/a"), "x");
}

/// MinIO cannot hold most of these keys, so the listing is the proxy's. It has one key on a page.
pub fn no_key_escapes_or_vanishes(place: &Place, store: &Store) {
    const KEYS: [&str; 6] = ["../../x", "/z", "a", "a/b", "c//d", "good"];
    store.proxy.judge(|request| {
        if !request.has(&["list-type"]) {
            let headers = "200 OK\r\netag: \"t\"\r\nlast-modified: Thu, 01 Jan 2026 00:00:00 GMT";
            return Fate::Answer(headers.into(), "x".into());
        }
        let token = request.line.split("continuation-token=").nth(1);
        let page: usize = token.map_or(0, |it| it[..1].parse().unwrap());
        let entry = KEYS.get(page.wrapping_sub(1)).map(|key| {
            format!("<Contents><Key>odd/{key}</Key><Size>1</Size><ETag>\"t\"</ETag><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>")
        });
        let (entry, has_more, next) = (entry.unwrap_or_default(), page < KEYS.len(), page + 1);
        let rest = format!("<IsTruncated>{has_more}</IsTruncated><NextContinuationToken>{next}</NextContinuationToken>");
        Fate::Answer("200 OK".into(), format!("<ListBucketResult>{entry}{rest}</ListBucketResult>"))
    });
    let mut ran = store.copy(place, "s3://bucket/odd/ in/to").ends(1);
    for named in ["odd/../../x", "odd//z", "odd/c//d", "odd/a"] {
        ran = ran.says(&format!("s3://bucket/{named}"));
    }
    let found = files(place, "..");
    assert!(found.len() == 2 && found[0].starts_with("data/in/to/a"), "{found:?}");
    assert_eq!(place.read("in/to/good"), "x");
}
