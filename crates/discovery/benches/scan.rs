//! The time and memory that a scan takes, on this machine and on a large made-up server.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use flate2::write::GzEncoder;
use rustix::time::{ClockId, clock_gettime};
use warren_discovery::config::Config;
use warren_discovery::machine::Machine;
use warren_discovery::scan::scan;

const ROUNDS: usize = 101;

fn main() -> io::Result<()> {
    if let [_, flag, name, root] = &Vec::from_iter(env::args())[..]
        && flag == "--measure"
    {
        return measure(name, Path::new(root));
    }
    let server = tempfile::tempdir()?;
    make_server(server.path())?;
    // A process for each, so that neither finds memory that the other has freed.
    for (name, root) in [("this machine", Path::new("/")), ("large server", server.path())] {
        let status =
            Command::new(env::current_exe()?).args(["--measure", name]).arg(root).status()?;
        assert!(status.success());
    }
    Ok(())
}

fn measure(name: &str, root: &Path) -> io::Result<()> {
    let (machine, config) = (Machine::this(Some(root)), Config::default());
    let (mut walls, mut cpus, mut labels) = (Vec::new(), Vec::new(), 0);
    let before = kibibytes("VmRSS:")?;
    for _ in 0..ROUNDS {
        let (wall, cpu) = (Instant::now(), cpu_time());
        let scan = scan(&machine, "node", &config, jiff::Timestamp::now());
        assert_eq!(scan.failures, [""; 0]);
        labels = scan.labels.len();
        drop(scan);
        cpus.push(cpu_time() - cpu);
        walls.push(wall.elapsed());
    }
    let growth = kibibytes("VmHWM:")?.saturating_sub(before) as f64 / 1024.0;
    let first = cpus[0];
    let [wall, cpu] = [walls, cpus].map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    println!(
        "{name}: {labels} labels; median {wall:.1?} wall, {cpu:.1?} CPU; first {first:.1?} CPU; \
         peak memory +{growth:.1} MiB"
    );
    Ok(())
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn kibibytes(field: &str) -> io::Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let value = status.split_whitespace().skip_while(|word| *word != field).nth(1);
    value.and_then(|value| value.parse().ok()).ok_or_else(|| io::Error::other(field))
}

/// Laid out as sysfs is, with each bus a folder of links into the tree of devices.
fn make_server(root: &Path) -> io::Result<()> {
    let write = |path: &str, bytes: &[u8]| {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, bytes)
    };
    let device = |bus: &str, path: String, files: &[(&str, &str)]| {
        for (file, text) in files {
            write(&format!("sys/devices/{path}/{file}"), format!("{text}\n").as_bytes())?;
        }
        let folder = root.join("sys").join(bus);
        fs::create_dir_all(&folder)?;
        let target = format!("{}devices/{path}", "../".repeat(bus.split('/').count()));
        symlink(target, folder.join(path.rsplit('/').next().unwrap_or_default()))
    };

    write("sys/devices/system/cpu/intel_pstate/status", b"active\n")?;
    for cpu in 0..256 {
        let (siblings, socket) = (format!("{},{}", cpu % 128, cpu % 128 + 128), cpu / 64 % 2);
        let files = [
            ("topology/thread_siblings_list", &*siblings),
            ("topology/physical_package_id", &socket.to_string()),
            ("topology/package_cpus_list", ["0-63,128-191", "64-127,192-255"][socket]),
            ("cpufreq/base_frequency", "2000000"),
        ];
        device("bus/cpu/devices", format!("system/cpu/cpu{cpu}"), &files)?;
        let policy = format!("sys/devices/system/cpu/cpufreq/policy{cpu}");
        write(&format!("{policy}/affected_cpus"), cpu.to_string().as_bytes())?;
        write(&format!("{policy}/scaling_governor"), b"performance\n")?;
    }
    write("sys/kernel/iommu_groups/0/type", b"DMA\n")?;
    for slot in 0..200 {
        let path = format!("pci0000:00/0000:00:01.0/0000:{slot:02x}:00.0");
        let (class, subclass) = if slot < 8 { ("03", "02") } else { ("08", "80") };
        let alias = format!("pci:v000010DEd00002330sv000010DEsd000016C1bc{class}sc{subclass}i00");
        let files = [
            ("modalias", &*alias),
            ("class", &format!("0x{class}{subclass}00")),
            ("vendor", "0x10de"),
            ("device", "0x2330"),
            ("subsystem_vendor", "0x10de"),
            ("subsystem_device", "0x16c1"),
        ];
        device("bus/pci/devices", path.clone(), &files)?;
        let link = root.join(format!("sys/devices/{path}/iommu_group"));
        symlink("../../../../kernel/iommu_groups/0", link)?;
    }
    for index in 0..16 {
        let link = [("operstate", "up"), ("speed", "100000"), ("device/sriov_totalvfs", "8")];
        device("class/net", format!("virtual/net/eth{index}"), &link)?;
        device("block", format!("virtual/block/nvme{index}n1"), &[("queue/rotational", "0")])?;
    }

    let mut config = GzEncoder::new(Vec::new(), Default::default());
    for option in 0..10_000_u32 {
        writeln!(config, "CONFIG_{:08X}_DRIVER=m", option.wrapping_mul(2_654_435_761))?;
    }
    write("proc/config.gz", &config.finish()?)?;
    let modules = (0..200).map(|index| format!("module_{index} 16384 0 - Live 0x0\n"));
    write("proc/modules", String::from_iter(modules).as_bytes())?;
    write("proc/sys/kernel/osrelease", b"6.8.0\n")?;
    write("lib/modules/6.8.0/modules.builtin", b"kernel/fs/ext4/ext4.ko\n")?;
    write("etc/os-release", b"ID=debian\nVERSION_ID=13\n")
}
