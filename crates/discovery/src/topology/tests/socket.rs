use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response};
use tempfile::TempDir;
use tokio::net::UnixListener;

use super::{amounts, machine};
use crate::machine::Machine;
use crate::topology::{describe, describe_within};

/// What the mock kubelet does when asked for its pods.
#[derive(Clone)]
enum Answer {
    Body(Vec<u8>),
    Refuse,
    HangUp,
}

// The replies are spelled out by field number, so that they check the client's numbers.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[number << 3 | 2, u8::try_from(body.len()).expect("a short field")], &*body].concat()
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// Zone 0, whose number is left out like any zero.
fn in_zone() -> Vec<u8> {
    field(3, &[&field(1, &[])])
}

fn nic(number: u8, id: &[u8]) -> Vec<u8> {
    field(number, &[&field(1, &[b"x.io/nic"]), &field(2, &[id]), &in_zone()])
}

fn memory(number: u8, bytes: u8) -> Vec<u8> {
    field(number, &[&field(1, &[b"memory"]), &[2 << 3, bytes], &in_zone()])
}

fn one_pod() -> Vec<u8> {
    let container = [field(1, &[b"main"]), nic(2, b"a"), field(3, &[&[1]]), memory(4, 30)].concat();
    let own_cpus = field(4, &[&[1, 2]]);
    field(1, &[&field(1, &[b"n1"]), &field(2, &[b"ns1"]), &field(3, &[&container]), &own_cpus])
}

fn node() -> (TempDir, Machine, UnixListener) {
    let (root, machine) = machine(&[
        ("sys/devices/system/node/node0/cpulist", "0-3"),
        ("sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 1 kB"),
        ("var/lib/kubelet/config.yaml", "topologyManagerPolicy: best-effort"),
        ("var/lib/kubelet/pod-resources/other", ""),
    ]);
    let socket = root.path().join("var/lib/kubelet/pod-resources/kubelet.sock");
    (root, machine, UnixListener::bind(socket).expect("a socket"))
}

async fn serve(listener: UnixListener, pods: Answer) -> Result<(), Box<h2::Error>> {
    let allocatable = [nic(1, b"a"), nic(1, b"b"), field(2, &[&[1, 2, 3]]), memory(3, 100)];
    let stream = listener.accept().await.expect("a client").0;
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let answer = match request.uri().path() {
            "/v1.PodResourcesLister/GetAllocatableResources" => {
                Answer::Body(framed(&allocatable.concat()))
            }
            "/v1.PodResourcesLister/List" => pods.clone(),
            _ => Answer::HangUp,
        };
        let mut response = Response::new(());
        let mut status = HeaderMap::new();
        match answer {
            Answer::Body(body) => {
                status.insert("grpc-status", 0.into());
                let mut download = respond.send_response(response, false)?;
                download.send_data(Bytes::from(body), false)?;
                download.send_trailers(status)?;
            }
            Answer::Refuse => {
                status.insert("grpc-status", 8.into());
                status.insert("grpc-message", HeaderValue::from_static("too often"));
                *response.headers_mut() = status;
                respond.send_response(response, true)?;
            }
            Answer::HangUp => break,
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_node_is_described_from_replies_of_any_length() {
    // The longer is several times HTTP/2's window.
    for count in [1, 5000] {
        let (_root, machine, listener) = node();
        let pods = [one_pod(), field(1, &[&field(1, &[&[b'x'; 60]])]).repeat(count - 1)].concat();
        tokio::spawn(serve(listener, Answer::Body(framed(&pods))));
        let topology = describe(&machine, "gpu01").await.expect("a topology");
        assert_eq!(topology.metadata.name.as_deref(), Some("gpu01"));
        assert_eq!(amounts(&topology.zones), ["cpu 4/3/1, memory 1024/100/70, x.io/nic 2/2/1"]);
        assert_eq!(topology.topology_policies, ["BestEffortContainerLevel"]);
        let [policy, scope, pods] = &topology.attributes[..] else { panic!("{topology:?}") };
        assert_eq!((&*policy.name, &*policy.value), ("topologyManagerPolicy", "best-effort"));
        assert_eq!((&*scope.name, &*scope.value), ("topologyManagerScope", "container"));
        assert_eq!((&*pods.name, pods.value.len()), ("nodeTopologyPodsFingerprint", 24));
    }
}

#[tokio::test]
async fn a_bad_reply_is_an_error_and_never_an_emptier_node() {
    let mut cut_short = framed(&one_pod().repeat(2));
    cut_short.truncate(cut_short.len() - one_pod().len());
    let cases = [
        (Answer::Refuse, "List: gRPC status 8: too often"),
        (Answer::HangUp, "List: "),
        (Answer::Body(cut_short), "Unexpected EOF"),
        (Answer::Body(Vec::new()), "Missing response"),
        (Answer::Body(framed(&[0xff; 3])), "failed to decode"),
        (Answer::Body(framed(&vec![0; (16 << 20) + 1])), "too large"),
    ];
    for (answer, expected) in cases {
        let (_root, machine, listener) = node();
        tokio::spawn(serve(listener, answer));
        let error = describe(&machine, "a").await.expect_err(expected).to_string();
        assert!(error.contains(expected) && error.contains("kubelet.sock"), "{error}");
    }
}

#[tokio::test]
async fn a_silent_stopped_or_absent_kubelet_is_named() {
    let (root, machine, listener) = node();
    let error = async |deadline| {
        describe_within(&machine, "a", deadline).await.expect_err("no kubelet").to_string()
    };
    assert!(error(Duration::ZERO).await.contains("no answer"));
    drop(listener);
    assert!(error(Duration::MAX).await.contains("kubelet.sock"));
    drop(root);
    assert!(error(Duration::MAX).await.contains("No such file"));
}
