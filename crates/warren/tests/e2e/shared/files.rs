//! What a job can do with its files.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{SCRATCH, USER, placement, running, shell};
use crate::support::{Cluster, Ran, assert_holds};

pub fn ranks_share_one_scratch_that_is_staged_as_a_whole(cluster: &Cluster) {
    (0..40).for_each(|it| cluster.write(&format!("input/{}/{it}", it % 4), format!("{it}\n")));
    // Large enough to be cut into a slice for each storage node.
    let large = Vec::from_iter((0..40 << 18).flat_map(u32::to_le_bytes));
    cluster.write("input/large", &large);
    let directives = [
        SCRATCH,
        "copy_in source=@/input destination=$DW_JOB_scratch",
        "copy_out source=$DW_JOB_scratch/sums destination=@/",
        "copy_out source=$DW_JOB_scratch/input/ destination=@/back",
    ];
    let ranks = "mkdir -p sums; cat input/$WARREN_RANK/* | wc -l >sums/$WARREN_RANK; touch done-$WARREN_RANK
        until [ $(ls | grep -c done-) = $WARREN_NODES ]; do sleep 0.1; done
        [ $WARREN_RANK != 3 ] || cat sums/[0-3] | paste -s >sums/all";
    let options = ["--nodes", "4", "--user", "4321:4321"];
    Ran::from_running(&mut cluster.job(&options, &directives, ranks)).ends(0);
    assert_eq!(cluster.read("sums/all"), "10\t10\t10\t10\n");
    assert!(fs::read(cluster.data("back/large")).unwrap() == large);
    for name in ["large", "1/5", "2"] {
        let [given, back] =
            ["input", "back"].map(|it| cluster.data(it).join(name).metadata().unwrap());
        assert_eq!((given.mtime(), given.mode()), (back.mtime(), back.mode()), "{name}");
    }

    let own = [crate::support::SCRATCH, "copy_out source=$DW_JOB_scratch/rank destination=@/each/"];
    let one_fails = "echo $WARREN_RANK >rank; exit $((WARREN_RANK == 1 ? 7 : 0))";
    Ran::from_running(&mut cluster.job(&["--nodes", "3"], &own, one_fails)).ends(7);
    let saved = fs::read_dir(cluster.data("each")).unwrap();
    let mut saved = Vec::from_iter(
        saved.map(|it| fs::read_to_string(it.unwrap().path().join("rank")).unwrap()),
    );
    saved.sort();
    assert_eq!(saved, ["0\n", "1\n", "2\n"]);
    let too_many = Ran::from_running(&mut cluster.job(&["--nodes", "5"], &own, "true"));
    too_many.ends(1).says("the cluster has 4 computes");
}

const COHERENCE: &str = r#"
import fcntl, mmap, os, shutil
a, b = os.environ["A"], os.environ["B"]
for turn in range(100):
    text = "x" * (100 - turn)
    for name in "same", "folder/new":
        shutil.rmtree(f"{a}/folder", ignore_errors=True)
        os.mkdir(f"{a}/folder")
        with open(f"{a}/{name}", "w") as file:
            file.write(text)
        with open(f"{b}/{name}") as file:
            assert file.read() == text, (name, turn)
for lock in fcntl.flock, fcntl.lockf:
    with open(f"{a}/same", "w") as here, open(f"{b}/same", "w") as there:
        lock(here, fcntl.LOCK_EX)
        try:
            lock(there, fcntl.LOCK_EX | fcntl.LOCK_NB)
            raise AssertionError(lock)
        except BlockingIOError:
            lock(here, fcntl.LOCK_UN)
        lock(there, fcntl.LOCK_EX | fcntl.LOCK_NB)
with open(f"{a}/mapped", "w+b") as file:
    file.truncate(6)
    with mmap.mmap(file.fileno(), 6) as mapped:
        mapped[:] = b"mapped"
with open(f"{b}/mapped", "r+b") as file:
    assert mmap.mmap(file.fileno(), 6)[:] == b"mapped"
"#;

/// Four ranks, on two mounts, write interleaved records that share pages. Each then reads them all.
const MPI_IO: &str = r#"
import os
from mpi4py import MPI
world, size, turns = MPI.COMM_WORLD, 1000, 50
os.chdir(os.environ["AB"[world.rank % 2]])
file = MPI.File.Open(world, "striped", MPI.MODE_CREATE | MPI.MODE_WRONLY)
for turn in range(turns):
    write = file.Write_at_all if turn % 2 else file.Write_at
    write((turn * world.size + world.rank) * size, bytes([world.rank + 1]) * size)
file.Close()
world.Barrier()
file, found = MPI.File.Open(world, "striped"), bytearray(turns * world.size * size)
file.Read_at_all(0, found)
file.Close()
assert found == b"".join(bytes([rank + 1]) * size for rank in range(world.size)) * turns
"#;

pub fn two_computes_see_one_posix_file_system_and_other_users_see_none(cluster: &Cluster) {
    let (job, paths) =
        running(cluster, "posix", &[&format!("{SCRATCH} profile=wide")], "DW_JOB_scratch");
    cluster.write("coherence.py", COHERENCE);
    cluster.write("ranks.py", MPI_IO);
    let fio =
        "fio --name=both --size=12m --bs=12k --rw=randwrite --verify=crc32c --verify_state_save=0";
    let script = format!(
        "/usr/bin/python3 @/coherence.py
         export HWLOC_COMPONENTS=-gl OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl=self,vader
         mpirun --oversubscribe -n 4 /usr/bin/python3 @/ranks.py
         {fio} --filename=$A/verified --do_verify=0; {fio} --filename=$B/verified --verify_only
         mkdir $A/open; echo private >$A/open/file; cat $B/open/file"
    );
    shell(USER, &paths, &cluster.expand(&script)).ends(0);

    for attempt in ["cat $B/open/file", "cat $B/.masterinfo", "ls $B"] {
        shell(USER + 1, &paths, attempt).says("Permission denied");
    }
    let (master, chunks) = cluster.shared_servers();
    shell(USER, &[master.clone(), chunks[0].clone()], "ls $A || ls $B").ends(2);
    assert_holds(&shell(USER, &paths, "findmnt -no OPTIONS $A").ends(0).stdout, "nosuid,nodev");
    let objects =
        json!(["ClientMount", "NnfNodeStorage", "NnfStorage"].map(|it| cluster.api.list(it)));
    let lines = shell(0, &paths, "cat /proc/[0-9]*/cmdline || true").stdout;
    let words = ["settings.cfg", "exports.cfg"]
        .map(|it| fs::read_to_string(master.join(it)).unwrap())
        .concat();
    let secrets = Vec::from_iter(words.split([' ', '=', '\n']).filter(|word| word.len() == 64));
    assert!(secrets.len() == 2 && secrets[0] != secrets[1]);
    assert!(secrets.iter().all(|it| !objects.to_string().contains(it) && !lines.contains(it)));
    job.finish();
}

pub fn it_holds_its_capacity_in_one_file_and_says_so(cluster: &Cluster) {
    let (job, paths) =
        running(cluster, "full", &[&format!("{SCRATCH} profile=quick")], "DW_JOB_scratch");
    let data = placement(cluster, "full-0")[1].take();
    assert_eq!(
        (&data["allocationSize"], data["storage"].as_array().unwrap().len()),
        (&json!(256 << 20), 2)
    );
    let df = "df -m --output=size,used,avail $B | tail -n 1 | xargs";
    let script = format!(
        "{df}; yes | head -c 512M >$A/whole || [ $? = 141 ]; {df}; yes | cmp -n 512M - $B/whole || [ $? = 141 ]"
    );
    assert_eq!(shell(USER, &paths, &script).ends(0).stdout, "512 0 512\n512 512 0\n");
    shell(USER, &paths, "dd if=/dev/zero of=$A/more bs=1M count=200")
        .ends(1)
        .says("quota exceeded");
    job.finish();
}
