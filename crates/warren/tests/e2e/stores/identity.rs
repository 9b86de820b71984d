//! A cluster in a network of its own, where the clouds' metadata addresses have a listener.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use super::Store;
use crate::support::{Cluster, Minio, Place, Ran, SCRATCH, pool};

const METADATA: [&str; 3] = ["169.254.169.254", "169.254.170.2", "169.254.170.23"];

pub fn nobody_borrows_the_nodes_identity() {
    // Nothing can be fetched from there.
    drop((Minio::program(), warren_local::Programs::find(&mut |_| {})));
    let test = std::thread::spawn(|| {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        let ip = |words: &str| Ran::from_running(Command::new("ip").args(words.split(' '))).ends(0);
        ip("link set lo up");
        let listeners = METADATA.map(|address| {
            ip(&format!("address add {address}/32 dev lo"));
            TcpListener::bind((address, 80)).unwrap()
        });
        as_a_user_with_no_keys(&Store::start());
        for listener in listeners {
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        }
    });
    test.join().unwrap();
}

fn as_a_user_with_no_keys(store: &Store) {
    store.publish();
    store.put("public/a", "open");
    store.put("private/a", "closed");
    let mut place = Place::new(None);
    place.environment.extend([
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/keys".into()),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("http://{}/keys", METADATA[2])),
    ]);
    // The node has the owner's keys, in its variables and in a file.
    place.write("node/credentials", Minio::keys_as_file());
    let mut up = place.warren(&["up", "--pool", &pool(), "--object-store", &store.proxy.url()]);
    up.env("AWS_SHARED_CREDENTIALS_FILE", place.data("node/credentials"));
    Ran::from_running(up.envs(Minio::keys_as_variables())).ends(0);
    let cluster = Cluster::at(place);

    let from = |folder| format!("copy_in source=s3://bucket/{folder}/ destination=$DW_JOB_scratch");
    assert_eq!(cluster.run(&[SCRATCH, &from("public")], "cat a").ends(0).stdout, "open");
    cluster.run(&[SCRATCH, &from("private")], "cat a").ends(1).says("no credentials were found");
    let copy = |source| {
        let mut copy = cluster.warren(&["copy", source, "copied"]);
        Ran::from_running(copy.env("AWS_ENDPOINT_URL", store.proxy.url()))
    };
    copy("s3://bucket/public/a").ends(0);
    copy("s3://bucket/private/a").ends(1).says("no credentials were found");
    assert_eq!(cluster.read("copied"), "open");
    assert_eq!(store.proxy.take(&["authorization"]).len(), 0);
    cluster.assert_nothing_left();
}
