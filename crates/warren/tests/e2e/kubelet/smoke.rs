//! That the lab gives pods what a real cluster would.

use std::process::Command;

use super::{BUSYBOX_IMAGE, Lab, NODE, NODE_ADDRESS, WARREN_IMAGE, helm};
use crate::support::{Ran, assert_holds};

const PODS: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: { name: plain }
spec:
  selector: { matchLabels: { app: plain } }
  template:
    metadata: { labels: { app: plain } }
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: { runAsNonRoot: true, runAsUser: 65532 }
      containers:
      - { name: warren, image: WARREN_IMAGE, args: [operator] }
      - name: web
        image: BUSYBOX_IMAGE
        command: [sh, -c, "id -u >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]
        ports: [{ containerPort: 8080, hostPort: 18080 }]
        volumeMounts: [{ name: mounts, mountPath: /mnt, mountPropagation: HostToContainer }]
      volumes: [{ name: mounts, hostPath: { path: /mnt } }]
---
apiVersion: v1
kind: Pod
metadata: { name: mounter }
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  containers:
  - name: mounter
    image: WARREN_IMAGE
    securityContext: { privileged: true }
    command: [bash, -ec]
    args:
    - cd /mnt/smoke; until [ -e go ]; do sleep 0.1; done;
      truncate -s 300M file; mkfs.xfs -q file; mkdir xfs; mount -o loop file xfs
    volumeMounts:
    - { name: dev, mountPath: /dev }
    - { name: mounts, mountPath: /mnt/smoke, mountPropagation: Bidirectional }
  volumes:
  - { name: dev, hostPath: { path: /dev } }
  - { name: mounts, hostPath: { path: /mnt/smoke, type: DirectoryOrCreate } }
"#;

pub fn the_node_serves_pods_as_a_real_cluster_would(lab: &Lab) {
    let pods = PODS.replace("WARREN_IMAGE", WARREN_IMAGE).replace("BUSYBOX_IMAGE", BUSYBOX_IMAGE);
    lab.kubectl_with(&["apply", "-f", "-"], &pods).ends(0);

    // The pod's account has no rights.
    lab.node.wait_until(r#"grep -q '"code":403' /var/log/audit"#);
    let audit = lab.audit();
    let refusal = audit.iter().find(|event| event["responseStatus"]["code"] == 403).unwrap();
    assert_eq!(refusal["user"]["extra"]["authentication.kubernetes.io/node-name"][0], NODE);

    let url = format!("http://{NODE_ADDRESS}:18080/");
    lab.node.wait_until(&format!("curl -f {url}"));
    assert_eq!(lab.http_get(&url).unwrap(), (200, "65532\n".into()));

    // One pod's mount reaches the node, and a pod that was already running.
    lab.node.wait_until("touch /mnt/smoke/go");
    assert_eq!(lab.node.wait_until("findmnt -no FSTYPE /mnt/smoke/xfs"), "xfs");
    lab.node.wait_until("kubectl exec deployment/plain -c web -- grep /mnt/smoke/xfs /proc/mounts");
    assert_eq!(lab.node.loop_devices().len(), 1);
    lab.kubectl_with(&["delete", "--cascade=foreground", "-f", "-"], &pods).ends(0);
    lab.node.sh("umount /mnt/smoke/xfs; rm -r /mnt/smoke");
    assert_eq!(lab.node.loop_devices(), [""; 0]);

    lab.write("note", "shared");
    let script = lab.expand("trap 'echo ended; exit 3' TERM; cat @/note; sleep 600 & wait");
    let reader = lab.node.spawn("reader", &script);
    reader.wait_for("shared");
    reader.signal("TERM");
    assert_holds(&reader.finish().ends(3).stdout, "ended");

    lab.kill_api_server();
    lab.kubectl(&["get", "pods"]).ends(1).says("refused");
    lab.start_api_server();
    lab.restart_controllers();
    let mut list = Command::new(helm());
    Ran::from_running(list.args(["list", "--kubeconfig"]).arg(lab.dir().join("kubeconfig")))
        .ends(0);
}
