//! Two storage nodes and a diskless compute on a network of their own. Each runs the command of the
//! shipped unit. Only the storage nodes have the global file system.

use std::fs;
use std::ops::Deref;
use std::thread;

use serde_json::{Value, json};
use warren_api::lustre::MOUNT_POINT_ANNOTATION;

use super::machine::share;
use super::switch::Switch;
use super::{DEADLINE, Machine, NEW_KERNEL, OLD_KERNEL, credentials, medium};
use crate::support::{Api, Cluster, Place};

/// The storage nodes, with a `file` pool and an `lvm` pool. Their drives have volatile caches.
pub const FILES: &str = "flash-a";
pub const VOLUMES: &str = "flash-b";
pub const COMPUTE: &str = "compute";

const UNIT: &str = include_str!("../../../../../../deploy/warren-agent.service");
/// The operator's deadline for a node, in seconds. A test that waits for a step sits it out.
const NODE_DEADLINE: &str = "15";
/// How long an agent waits for an unmount that hangs on a dead link.
const COMMAND_DEADLINE: &str = "30";

/// Lays the folder over `/usr`, and brings up Lustre's network between the machines.
const LUSTRE: &str =
    "mkdir /lustre; mount -t 9p -o ro,trans=virtio,cache=loose,msize=262144 lustre /lustre
    mount -t overlay -o lowerdir=/lustre/usr:/usr usr /usr; ln -sf /proc/mounts /etc/mtab
    mount -t debugfs debugfs /sys/kernel/debug; modprobe lnet 'networks=tcp(eth1)'; modprobe lustre
";

pub struct Lab {
    // They lie in the cluster's folder, and so have to go first.
    machines: Machines,
    pub cluster: Cluster,
}

pub struct Machines {
    pub files: Member,
    pub volumes: Member,
    pub compute: Member,
}

/// What the machines boot with.
#[derive(Clone, Copy)]
pub enum Outfit<'a> {
    Plain,
    /// The older kernel, larger drives, and the Lustre and ZFS in this folder.
    Lustre(&'a str),
}

/// One of the lab's machines.
pub struct Member {
    pub name: &'static str,
    machine: Machine,
    switch: Switch,
    port: usize,
    /// Readies the machine after each boot, and gives the agent its options.
    preparation: String,
}

impl Lab {
    /// Returns once the compute can use both storage nodes.
    pub fn start() -> Self {
        Self::start_with(Outfit::Plain)
    }

    pub fn start_with(outfit: Outfit) -> Self {
        let mut place = Place::new(None);
        place.environment.push(("WARREN_NODE_DEADLINE", NODE_DEADLINE.into()));
        let mut cluster = Cluster::start_at(place, &["--pool", "null"]);
        cluster.api.deadline = DEADLINE;
        let machines = Machines::join(&cluster, outfit, |node| credentials(&cluster, Some(node)));
        machines.compute.give_credentials("admin", credentials(&cluster, None));
        Self { machines, cluster }
    }
}

impl Machines {
    /// Boots them into `cluster`. `kubeconfig` gives that of each node's agent.
    pub fn join(
        cluster: &Cluster,
        outfit: Outfit,
        mut kubeconfig: impl FnMut(&'static str) -> Value,
    ) -> Self {
        // Whichever disk holds the folder here, the machines have it as a share of its own.
        let global = cluster.api.list("LustreFileSystem").remove(0)["metadata"].take();
        let path =
            format!("LustreFileSystem/{}/{}", text(&global["namespace"]), text(&global["name"]));
        cluster
            .api
            .patch(
                &path,
                json!({ "metadata": { "annotations": { MOUNT_POINT_ANNOTATION: null } } }),
            )
            .unwrap();

        let switch = Switch::default();
        let (kernel, files) = match outfit {
            Outfit::Plain => (NEW_KERNEL, "file:/flash/pool,size=3GiB"),
            Outfit::Lustre(_) => (OLD_KERNEL, "file:/flash/pool,size=30GiB"),
        };
        let pools = [
            (
                FILES,
                Some((
                    files,
                    "blkid $DRIVE || mkfs.xfs -q $DRIVE; mkdir /flash; mount -t xfs $DRIVE /flash; modprobe loop",
                )),
            ),
            (VOLUMES, Some(("lvm:flash", "blkid $DRIVE || vgcreate flash $DRIVE"))),
            (COMPUTE, None),
        ];
        let mut ports = 0..;
        let [files, volumes, compute] = pools.map(|(name, pool)| {
            Member::new(
                cluster,
                &switch,
                (name, ports.next().unwrap()),
                kubeconfig(name),
                pool,
                outfit,
            )
        });
        let all = Self { files, volumes, compute };
        thread::scope(|scope| all.members().map(|it| drop(scope.spawn(|| it.boot(kernel)))));
        match outfit {
            Outfit::Plain => all.await_order(&cluster.api),
            Outfit::Lustre(_) => await_storage_nodes(&cluster.api),
        }
        all
    }

    pub fn members(&self) -> [&Member; 3] {
        [&self.files, &self.volumes, &self.compute]
    }

    /// The mounts, exports, connections and volumes that each of them has for jobs.
    pub fn holdings(&self) -> [String; 3] {
        let list = "grep ' /mnt/' /proc/mounts || true; shopt -s nullglob
            echo /sys/kernel/config/nvmet/{hosts,subsystems,ports}/* /sys/class/nvme-fabrics/ctl/nvme* \
                /flash/pool/volumes/* /dev/mapper/flash-warren--[0-9a-f]*
            grep -o ' psk .*' /proc/keys || true
            [ ! -e /sys/module/nf_tables ] || nft list tables";
        self.members().map(|it| it.sh(list))
    }

    /// Waits until the compute can use both storage nodes.
    pub fn await_order(&self, api: &Api) {
        await_storage_nodes(api);
        for node in [FILES, VOLUMES] {
            api.wait(&format!("NvmeTarget/{node}/nvme"), |it| it["spec"]["address"].is_string());
        }
        api.wait(&format!("NvmeHost/{COMPUTE}/nvme"), |it| {
            it["spec"]["canAuthenticate"] == true && it["spec"]["unreachable"].is_null()
        });
    }
}

impl Member {
    /// A `pool` is given with the script that readies its `$DRIVE`.
    fn new(
        place: &Place,
        switch: &Switch,
        (name, port): (&'static str, usize),
        kubeconfig: Value,
        pool: Option<(&str, &str)>,
        outfit: Outfit,
    ) -> Self {
        let folder = place.root.join(name);
        fs::create_dir(&folder).unwrap();
        let mut options = switch.add_port(&folder);
        let mut preparation = format!(
            "busybox hostname {name}
             ip link set eth1 mtu 9000 up; ip address add 10.77.0.{}/24 dev eth1
             mkdir -p /etc/warren /usr/local/bin; ln -s /programs/warren /usr/local/bin
             ln -s /state/{name}.kubeconfig /etc/warren/kubeconfig; : >/etc/warren/agent.env
            ",
            port + 1
        );
        let mut mebibytes = if name == FILES { 4096 } else { 2048 };
        if let Outfit::Lustre(folder) = outfit {
            mebibytes = 32 << 10;
            options.push(("-virtfs", share(folder, "lustre") + ",readonly=on"));
            preparation += LUSTRE;
        }
        if let Some((pool, script)) = pool {
            let global = place.expand("@");
            options.extend([
                medium(&folder, "drive", mebibytes),
                ("-device", "nvme,serial=drive,drive=drive".into()),
                ("-virtfs", share(&global, "global")),
            ]);
            preparation += &format!(
                "mkdir -p {global}; mount -t 9p -o trans=virtio,msize=262144 global {global}
                 modprobe nvme; DRIVE=/dev/nvme0n1; until [ -b $DRIVE ]; do sleep 0.1; done; {script}
                 echo 'WARREN_OPTIONS=\"--pool {pool} --nvme-network 10.77.0.0/24\"' >/etc/warren/agent.env"
            );
        }
        let machine = Machine::new(&folder, &kubeconfig, options);
        machine.give_credentials(name, kubeconfig);
        Self { name, machine, switch: switch.clone(), port, preparation }
    }

    /// Powers the machine on, and returns once its agent runs.
    pub fn boot(&self, kernel: &str) {
        self.power_on(kernel);
        self.sh(&self.preparation);
        self.start_unit("");
    }

    pub fn reboot(&self, kernel: &str) {
        self.power_off();
        self.boot(kernel);
    }

    pub fn start_unit(&self, variables: &str) {
        self.launch_unit(variables);
        self.await_agent(self.name);
    }

    /// Does what systemd does with the unit, with `variables` besides.
    pub fn launch_unit(&self, variables: &str) {
        let setting = |key| UNIT.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        let (defaults, file) = (setting("Environment="), setting("EnvironmentFile=-"));
        let command = format!(
            "export {defaults} WARREN_COMMAND_DEADLINE={COMMAND_DEADLINE}; . {file}; {variables} {}",
            setting("ExecStart=")
        );
        self.start_agent(self.name, &command);
    }

    pub fn restart_unit(&self, variables: &str) {
        self.kill_agent(self.name);
        self.start_unit(variables);
    }

    /// Whether it sends `text` to the other machines in the clear while it runs `script`.
    pub fn gives_away(&self, text: &str, script: &str) -> bool {
        let sent = self.switch.tap(self.port, || drop(self.sh(script)));
        String::from_utf8_lossy(&sent).contains(text)
    }

    /// Cuts it off from the other machines while `work` runs. It still reaches the API server.
    pub fn unplugged<T>(&self, work: impl FnOnce() -> T) -> T {
        self.switch.set_cut(self.port, true);
        let outcome = work();
        self.switch.set_cut(self.port, false);
        outcome
    }
}

impl Deref for Lab {
    type Target = Machines;

    fn deref(&self) -> &Machines {
        &self.machines
    }
}

impl Deref for Member {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

fn await_storage_nodes(api: &Api) {
    for node in [FILES, VOLUMES] {
        api.wait(&format!("Storage/default/{node}"), |it| it["status"]["status"] == "Ready");
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
