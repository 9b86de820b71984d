//! Object stores beside s5cmd and rclone, and what a cached dataset saves. It needs root and
//! `mkfs.xfs`, and takes the parts to run as its arguments:
//! `cargo bench -p warren --bench stores -- small large small-far large-far dataset once`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;
#[path = "common/trees.rs"]
mod trees;

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::syncfs;
use support::{Cluster, Fuse, Job, Lookups, Minio, WARREN};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use trees::{MIB, Shape, Xfs, call, dense, median, peak_of, run_parts};
use warren_local::programs::{self, Origin, Package, Sum};

const ROUNDS: usize = 3;
const SMALL: Shape = dense("small", 20_000, 100, 8 << 10);
const LARGE: Shape = dense("large", 4, 4, 384 * MIB);
const FAR: Duration = Duration::from_millis(20);
const TOOLS: [&str; 3] = ["warren", "s5cmd", "rclone"];
const PACKAGES: [Package; 2] = [
    Package {
        name: "s5cmd",
        origin: Origin::Conda("s5cmd-2.3.0-he91c749_0.conda"),
        sum: Sum::Sha256("f03d56cb21a5f8eb1e250c85624da84e27ec7acde32576d8af51ef6a33b9748c"),
        programs: &["s5cmd"],
    },
    Package {
        name: "rclone",
        origin: Origin::Conda("rclone-1.73.3-h519d9b9_0.conda"),
        sum: Sum::Sha256("62d4238a154f04d6c925a80912dc4c7622e7366c8395f6ed819466c99c778dd1"),
        programs: &["rclone"],
    },
];

fn main() {
    run_parts(&[
        ("small", || compare(&SMALL, Duration::ZERO)),
        ("large", || compare(&LARGE, Duration::ZERO)),
        ("small-far", || compare(&SMALL, FAR)),
        ("large-far", || compare(&LARGE, FAR)),
        ("dataset", dataset),
        ("once", once),
    ]);
}

fn compare(shape: &Shape, round_trip: Duration) {
    println!("| Seconds and MiB, {round_trip:?} away | {} | Ratio |", TOOLS.join(" | "));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.unwrap();
    let home = tempfile::tempdir_in("/dev/shm").unwrap();
    let source = shape.make(home.path());
    let mut figures = <[[Vec<(f64, u64)>; 3]; 2]>::default();
    // The tools take turns, so that a change in the machine's load touches them all.
    for turn in 0..ROUNDS * TOOLS.len() {
        let (server, destination) = (Minio::start_in("/dev/shm"), Xfs::new());
        let address = match round_trip.is_zero() {
            true => server.address,
            false => runtime.block_on(delay(server.address, round_trip / 2)),
        };
        let (tool, copy) = (turn % TOOLS.len(), destination.top().join("copy"));
        for (way, folder) in [&source, &copy].into_iter().enumerate() {
            let (mut command, began) =
                (copier(TOOLS[tool], address, folder, way == 0), Instant::now());
            let peak = peak_of(&mut command);
            syncfs(File::open(folder).unwrap()).unwrap();
            figures[way][tool].push((began.elapsed().as_secs_f64(), peak / 1024));
        }
        call(Command::new("diff").arg("-rq").args([&source, &copy]));
    }
    for (way, figures) in ["up", "down"].into_iter().zip(figures) {
        let times = figures.each_ref().map(|all| median(all.iter().map(|it| it.0).collect()));
        let peaks = figures.each_ref().map(|all| all.iter().map(|it| it.1).max().unwrap());
        let cells = [0, 1, 2].map(|tool| format!("{:.2}, {}", times[tool], peaks[tool]));
        let ratio = times[1].min(times[2]) / times[0];
        println!("| {} {way} | {} | {ratio:.2} |", shape.name, cells.join(" | "));
    }
}

/// The command that copies the contents of `folder` to the server at `address`, or from it.
fn copier(tool: &'static str, address: SocketAddr, folder: &Path, is_upload: bool) -> Command {
    let (url, folder) = (format!("http://{address}"), format!("{}/", folder.display()));
    let other = || Command::new(programs::find(tool, &PACKAGES, &mut |_| {}).unwrap());
    let (mut command, words, remote) = match tool {
        "warren" => (Command::new(WARREN), "copy", "s3://bucket/tree/"),
        "s5cmd" if is_upload => (other(), "--log=error cp", "s3://bucket/tree/"),
        "s5cmd" => (other(), "--log=error cp", "s3://bucket/tree/*"),
        // With its default of four transfers, it would be no match.
        _ => (
            other(),
            "copy --config= --transfers=64 --checkers=64 --fast-list --s3-no-head --s3-no-check-bucket --use-server-modtime --s3-provider=Minio --s3-env-auth",
            ":s3:bucket/tree",
        ),
    };
    command.args(words.split(' ')).args(if is_upload {
        [&folder, remote]
    } else {
        [remote, &folder]
    });
    command.env_clear().envs(Minio::keys_as_variables()).stderr(Stdio::null());
    command
        .envs(["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL", "RCLONE_S3_ENDPOINT"].map(|it| (it, &url)));
    command.envs([("AWS_REGION", "us-east-1"), ("AWS_EC2_METADATA_DISABLED", "true")]);
    command
}

/// An address that leads to `server`, with each byte held up for `one_way`.
async fn delay(server: SocketAddr, one_way: Duration) -> SocketAddr {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener: TcpListener = socket.listen(4096).unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let ends = [client, TcpStream::connect(server).await.unwrap()];
            let [near, far] =
                ends.map(|it| it.set_nodelay(true).map(|()| it.into_split()).unwrap());
            tokio::spawn(relay(near.0, far.1, one_way));
            tokio::spawn(relay(far.0, near.1, one_way));
        }
    });
    address
}

/// A connection has up to 4 MiB under way, which is as far as Linux's send buffer grows.
async fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut due) = tokio::sync::mpsc::channel(16);
    let receive = async move {
        loop {
            from.readable().await.ok()?;
            let mut chunk = Vec::with_capacity(256 << 10);
            from.read_buf(&mut chunk).await.ok().filter(|length| *length > 0)?;
            sender.send((tokio::time::Instant::now() + delay, chunk)).await.ok()?;
        }
    };
    let send = async move {
        loop {
            let (time, chunk) = due.recv().await?;
            tokio::time::sleep_until(time).await;
            to.write_all(&chunk).await.ok()?;
        }
    };
    let _: (Option<()>, Option<()>) = tokio::join!(receive, send);
}

/// From submission until the job can run, with a source whose every request takes 2 ms.
fn dataset() {
    let mut cluster = Cluster::start(&["--pool", "file,size=12GiB"]);
    cluster.api.deadline = Duration::from_secs(900);
    let behind = dense("behind", 100_000, 100, 21_475).make(&cluster.data(""));
    for (name, is_changed) in
        [("first", false), ("second", false), ("third", false), ("after-one-change", true)]
    {
        if is_changed {
            cluster.write("behind/0/0", "changed");
        }
        // Mounted afresh, so that nothing of it is cached.
        let wait = |_: &str, _: &Path| std::thread::sleep(Duration::from_millis(2));
        let source =
            Fuse::mount_for(256, &behind, &cluster.data("corpus"), Lookups::Parallel, wait);
        let began = Instant::now();
        let job = Job::submit(&cluster, name, &["dataset name=corpus source=@/corpus"]);
        job.run_on_once_proposed(&[&cluster.node()]);
        job.go(&Job::STATES[1..4]);
        println!(
            "{name}: {:.1} s, {} bytes read",
            began.elapsed().as_secs_f64(),
            source.bytes_read()
        );
        let copy = job.mount(&cluster.node(), "DW_DATASET_corpus");
        if name != "third" && name != "first" {
            call(Command::new("diff").arg("-rq").args([&behind, &copy]));
        }
        job.finish();
    }
}

fn once() {
    let cluster =
        Cluster::start(&["--storage-nodes", "1", "--computes", "16", "--pool", "file,size=12GiB"]);
    let behind = dense("behind", 64, 8, MIB).make(&cluster.data(""));
    let source = Fuse::mount(&behind, &cluster.data("input"), Lookups::Parallel, |_, _| {});
    let directives = [support::SCRATCH, "copy_in source=@/input/ destination=$DW_JOB_scratch"];
    let check = format!("diff -rq {} .", behind.display());
    call(cluster.job(&["--nodes", "16"], &directives, &check).stderr(Stdio::null()));
    println!("16 computes, {} bytes of input: {} bytes read", 64 * MIB, source.bytes_read());
}
