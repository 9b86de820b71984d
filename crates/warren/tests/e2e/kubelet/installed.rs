//! warren as the manifests install it on the lab.

use serde_json::{Value, json};

use super::{Lab, NODE, WARREN_IMAGE};
use crate::support::Job;

pub const NAMESPACE: &str = "warren-system";
pub const POOL: &str = "file:/var/lib/warren/pool,size=2GiB";
pub const LEASE: &str = "Lease/warren-system/warren-operator";
pub const USER: u32 = 4321;
/// With these, every test runs across changes of certificate.
const SETTINGS: &str =
    "--from-literal=WARREN_LOG_FORMAT=json --from-literal=WARREN_CERTIFICATE_LIFETIME=45s";

/// One of warren's pods, with the container that it had when it was looked at.
pub struct Pod<'a> {
    lab: &'a Lab,
    pub name: String,
    pub address: String,
    container: String,
}

impl Lab {
    pub fn manifests(&self) -> String {
        format!("warren manifests --image {WARREN_IMAGE} --pool {POOL}")
    }

    /// Does nothing if an earlier test has left warren in place.
    pub fn install(&self) {
        let has = |what| self.node.try_sh(&format!("kubectl -n {NAMESPACE} get {what}")).status;
        if has("daemonset/warren-agent") != Some(0) {
            self.node.sh(&format!(
                "kubectl create namespace {NAMESPACE} --save-config
                kubectl -n {NAMESPACE} create configmap warren-settings {SETTINGS}
                {} | kubectl apply -f -",
                self.manifests()
            ));
            self.restart_controllers();
        }
        self.await_service();
    }

    /// Applies what the command `manifests` prints over the installation.
    pub fn apply(&self, manifests: &str) {
        self.node.sh(&format!(
            "{manifests} | kubectl apply -f -
            kubectl -n {NAMESPACE} rollout status deployment/warren-operator
            kubectl -n {NAMESPACE} rollout status daemonset/warren-agent"
        ));
        self.await_service();
    }

    /// Until every pod is ready and a job could be submitted.
    pub fn await_service(&self) {
        self.api.wait(&format!("Deployment/{NAMESPACE}/warren-operator"), |it| {
            it["status"]["readyReplicas"] == 2 && it["status"]["replicas"] == 2
        });
        // A Deployment does not count the pods that are going.
        let selector = "app.kubernetes.io/name=warren-operator";
        let pods = format!("kubectl -n {NAMESPACE} get pods -l {selector} -o name");
        self.node.wait_until(&format!("[ $({pods} | wc -l) = 2 ]"));
        self.api.wait(&format!("DaemonSet/{NAMESPACE}/warren-agent"), |it| {
            it["status"]["numberReady"] == 1 + u8::from(self.second.get().is_some())
        });
        self.api.wait(&format!("Storage/default/{NODE}"), |it| it["status"]["status"] == "Ready");
        for replica in self.replicas() {
            self.node.wait_until(&replica.admission_call());
        }
        // The API server learns of ready pods later still.
        let trial = json!({
            "apiVersion": warren_api::dws::API_VERSION,
            "kind": "Workflow",
            "metadata": { "name": "trial" },
            "spec": Job::manifest(&[])["spec"],
        });
        self.node.wait_until(&format!("kubectl create --dry-run=server -f - <<<'{trial}'"));
    }

    pub fn replicas(&self) -> Vec<Pod<'_>> {
        self.pods("warren-operator")
    }

    pub fn agent(&self) -> Pod<'_> {
        self.pods("warren-agent").remove(0)
    }

    /// The leader and the other replica.
    pub fn leader_and_standby(&self) -> (Pod<'_>, Pod<'_>) {
        let lease = self.api.wait(LEASE, |it| it["spec"]["holderIdentity"].is_string());
        let mut replicas = self.replicas();
        replicas.sort_by_key(|replica| !replica.holds(&lease));
        (replicas.remove(0), replicas.remove(0))
    }

    fn pods(&self, workload: &str) -> Vec<Pod<'_>> {
        let mut pods = self.api.list("Pod");
        pods.retain(|pod| pod["metadata"]["labels"]["app.kubernetes.io/name"] == workload);
        let text = |value: &Value| value.as_str().unwrap().replace("containerd://", "");
        let pod = |pod: &Value| Pod {
            lab: self,
            name: text(&pod["metadata"]["name"]),
            address: text(&pod["status"]["podIP"]),
            container: text(&pod["status"]["containerStatuses"][0]["containerID"]),
        };
        pods.iter().map(pod).collect()
    }

    /// Mounts a new file system on the node, as an administrator would long after installing, and
    /// registers it. It goes with [`Self::remove_share`].
    pub fn add_share(&self) {
        self.node.sh("mkdir -p /srv/share; mount -t tmpfs -o mode=755 share /srv/share");
        let namespaces = json!({ "default": { "modes": ["ReadWriteMany", "ReadOnlyMany"] } });
        let spec = json!({
            "name": "share", "mgsNids": "a@tcp", "mountRoot": "/srv/share", "namespaces": namespaces,
        });
        self.api.create("LustreFileSystem/default/share", json!({ "spec": spec })).unwrap();
    }

    pub fn remove_share(&self) {
        self.api.delete("LustreFileSystem/default/share");
        self.node.wait_until(r#"[ -z "$(kubectl get pv,pvc --all-namespaces -o name)" ]"#);
        self.node.sh("umount /srv/share");
    }

    pub fn submit(&self, name: &str, directives: &[&str]) -> Job<'_> {
        Job::submit_as(self, name, USER, directives)
    }

    /// Also, warren was refused nothing: its roles hold all that it asked for.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.api.job_objects(), [""; 0], "objects");
        assert_eq!(self.node.sh("kubectl get jobs,pods -o name"), "", "containers");
        assert_eq!(self.node.sh("grep /mnt/nnf/ /proc/mounts || true"), "", "mounts");
        assert_eq!(self.node.loop_devices(), [""; 0], "loop devices");
        assert_eq!(self.node.sh("find /var/lib/warren/pool -mindepth 2"), "", "volumes");
        let mut refused = self.audit();
        refused.retain(|event| event["annotations"]["authorization.k8s.io/decision"] == "forbid");
        assert_eq!(refused, [] as [Value; 0]);
    }
}

impl Pod<'_> {
    pub fn holds(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"].as_str().is_some_and(|it| it.starts_with(&self.name))
    }

    pub fn ran_in(&self, container: &str) -> bool {
        container.ends_with(&self.container)
    }

    pub fn path(&self) -> String {
        format!("Pod/{NAMESPACE}/{}", self.name)
    }

    /// Its process as the node knows it. This fails once that has ended.
    #[track_caller]
    pub fn process(&self) -> String {
        let id = &self.container;
        let tasks = self.lab.node.sh("ctr --namespace k8s.io tasks list");
        let task = tasks.lines().find(|task| task.starts_with(id) && task.contains("RUNNING"));
        task.unwrap().split_whitespace().nth(1).unwrap().into()
    }

    #[track_caller]
    pub fn signal(&self, signal: &str) {
        self.lab.node.sh(&format!("kill -{signal} {}", self.process()));
    }

    /// From its files on the node, which need no API server.
    pub fn log(&self) -> Vec<Value> {
        let files = format!("/var/log/pods/{NAMESPACE}_{}_*/warren/*.log", self.name);
        let lines = self.lab.node.sh(&format!("cut -d ' ' -f 4- {files}"));
        lines.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) =
            self.lab.http_get(&format!("http://{}:9743{path}", self.address)).unwrap();
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// The sum of the series whose lines start with `warren_` and `name`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let (metrics, name) = (self.get("/metrics"), format!("warren_{name}"));
        let series = metrics.lines().filter(|line| line.starts_with(&name));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} in {metrics}"))
    }

    /// A script that has this very replica admit a Workflow, trusting what the API server does.
    pub fn admission_call(&self) -> String {
        format!(
            "kubectl get mutatingwebhookconfiguration warren \
                -o 'jsonpath={{.webhooks[0].clientConfig.caBundle}}' | base64 -d >/tmp/trusted
            {}",
            self.admission_call_trusting("/tmp/trusted")
        )
    }

    pub fn admission_call_trusting(&self, authorities: &str) -> String {
        let hook = &self.lab.api.get("MutatingWebhookConfiguration//warren")["webhooks"][0];
        let path = hook["clientConfig"]["service"]["path"].as_str().unwrap();
        let (group, version) =
            ("dataworkflowservices.github.io", &hook["rules"][0]["apiVersions"][0]);
        let mut object = Job::manifest(&["#DW jobdw type=xfs capacity=1GiB name=trial".into()]);
        object["apiVersion"] = json!(format!("{group}/{}", version.as_str().unwrap()));
        (object["kind"], object["metadata"]) = (json!("Workflow"), json!({ "name": "trial" }));
        let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "operation": "CREATE", "userInfo": {}, "name": "trial", "object": object,
            "kind": { "group": group, "version": version, "kind": "Workflow" },
            "resource": { "group": group, "version": version, "resource": "workflows" },
        }});
        let service = self.lab.api.get(&format!("Service/{NAMESPACE}/warren-operator"));
        let port = &service["spec"]["ports"][0]["targetPort"];
        let host = format!("warren-operator.{NAMESPACE}.svc:{port}");
        format!(
            "curl -fsS --cacert {authorities} --resolve {host}:{} --json '{review}' \
             https://{host}{path} | tee /dev/stderr | grep '\"allowed\":true'",
            self.address
        )
    }
}
