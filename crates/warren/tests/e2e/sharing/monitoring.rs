//! The shipped alerts and Grafana dashboard, against a real Prometheus. Grafana itself is not run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Cluster, DEADLINE, Ran, SCRATCH};

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/monitoring");
const RULE_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/sharing/alerts.yaml");

pub fn programs() -> Option<PathBuf> {
    std::env::var_os("WARREN_TEST_PROMETHEUS").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn promtool(arguments: &[&str]) -> Ran {
    Ran::from_running(Command::new(programs().unwrap().join("promtool")).args(arguments))
}

/// Waits for the address on loopback that last follows `mark` in a log.
fn address_in(log: &Path, mark: &str) -> String {
    let (began, mark) = (Instant::now(), format!("{mark}127.0.0.1:"));
    loop {
        if let Some((_, rest)) = fs::read_to_string(log).unwrap().rsplit_once(&mark) {
            return format!("127.0.0.1:{}", rest.split_whitespace().next().unwrap());
        }
        assert!(began.elapsed() < DEADLINE, "{}", fs::read_to_string(log).unwrap());
        std::thread::sleep(Duration::from_millis(50));
    }
}

struct Prometheus {
    process: Child,
    log: PathBuf,
}

impl Prometheus {
    fn start(cluster: &Cluster, targets: &[String]) -> Self {
        let settings = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [format!("{SHIPPED}/alerts.yaml")],
            "scrape_configs": [{ "job_name": "any", "static_configs": [{ "targets": targets }] }],
        });
        cluster.write("prometheus.yml", settings.to_string());
        let (mut command, log) =
            (Command::new(programs().unwrap().join("prometheus")), cluster.data("log"));
        command
            .args([
                "--web.listen-address=127.0.0.1:0",
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=series",
            ])
            .current_dir(cluster.data(""));
        Self { process: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }

    #[track_caller]
    fn await_series(&self, query: &str) {
        let (began, url) = (
            Instant::now(),
            format!("http://{}", address_in(&self.log, "\"Listening on\" address=")),
        );
        loop {
            let answer = promtool(&["query", "instant", &url, query]);
            if answer.stdout.contains("=>") {
                return;
            }
            assert!(began.elapsed() < DEADLINE, "{query}: {answer:?}");
            std::thread::sleep(Duration::from_millis(300));
        }
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

pub fn prometheus_finds_all_that_the_alerts_and_grafana_ask_for(cluster: &Cluster) {
    promtool(&["check", "rules", &format!("{SHIPPED}/alerts.yaml")]).ends(0);
    promtool(&["test", "rules", RULE_TESTS]).ends(0);

    let processes = ["operator".to_owned(), format!("agent-{}", cluster.node())];
    cluster.kill(&processes[1]);
    cluster.restart(&processes[0], &[("WARREN_METRICS_ADDRESS", "127.0.0.1:0")]);
    let log = |name| cluster.dir().join(format!("log/{name}.log"));
    let prometheus = Prometheus::start(
        cluster,
        &processes.each_ref().map(|name| address_in(&log(name), "serving metrics on ")),
    );

    cluster.write("input", "data");
    let staging = [
        SCRATCH,
        "copy_in source=@/input destination=$DW_JOB_scratch",
        "copy_out source=$DW_JOB_scratch/absent destination=@/out/",
    ];
    cluster.run(&staging, "echo 1 >result").ends(1).says("the results are kept");
    let free = cluster.report(&["usage"])["nodes"][0]["freeBytes"].as_u64().unwrap() >> 20;
    cluster
        .call(&[
            "run",
            "--dw",
            &format!("create_persistent type=raw capacity={}MiB name=most", free - 9),
        ])
        .ends(0);

    let dashboard: Value =
        serde_json::from_str(&fs::read_to_string(format!("{SHIPPED}/grafana.json")).unwrap())
            .unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let queries = Vec::from_iter(
        targets.map(|it| it["expr"].as_str().unwrap().replace("$__rate_interval", "1m")),
    );
    assert!(queries.len() >= 4);
    queries.iter().for_each(|query| prometheus.await_series(query));
    prometheus.await_series("warren_held_bytes{holder='kept'} > 0");

    let await_alert =
        |name: &str| prometheus.await_series(&format!("ALERTS{{alertname='Warren{name}'}}"));
    ["PoolNearlyFull", "ResultsKept"].into_iter().for_each(await_alert);
    cluster.kill(&processes[1]);
    await_alert("ProcessSilent");

    cluster.restart(&processes[0], &[]);
    cluster.call(&["run", "--dw", "destroy_persistent name=most"]).ends(0);
    let kept = cluster.report(&["kept"])[0]["name"].take();
    cluster.call(&["release", kept.as_str().unwrap()]).ends(0);
}
