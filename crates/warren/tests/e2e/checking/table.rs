//! Good and bad manifests. Each is a sound one with some text replaced.

pub const WORKFLOW: &str = "\
apiVersion: dataworkflowservices.github.io/v1alpha2
kind: Workflow
metadata:
  name: NAME
spec:
  desiredState: Proposal
  wlmID: site
  jobID: 7
  userID: 1000
  groupID: 1000
  dwDirectives:
    - '#DW jobdw type=xfs capacity=1GiB name=tmp'
";
const STORAGE: &str = "\
apiVersion: nnf.cray.hpe.com/v1alpha4
kind: NnfStorageProfile
metadata: {name: NAME, namespace: nnf-system}
data:
  default: false
  xfsStorage: {capacityScalingFactor: '1.5'}
  lustreStorage: {combinedMgtMdt: true, capacityMdt: 5GiB}
";
const MOVEMENT: &str = "\
apiVersion: nnf.cray.hpe.com/v1alpha4
kind: NnfDataMovementProfile
metadata: {name: NAME, namespace: nnf-system}
data: {command: builtin, slots: 8, maxSlots: 8}
";
const CONTAINER: &str = "\
apiVersion: nnf.cray.hpe.com/v1alpha4
kind: NnfContainerProfile
metadata: {name: NAME, namespace: nnf-system}
data:
  storages: [{name: DW_JOB_work, optional: false}]
  spec: {containers: [{name: main, image: busybox}]}
";
const SYSTEM: &str = "\
apiVersion: dataworkflowservices.github.io/v1alpha2
kind: SystemConfiguration
metadata: {name: NAME}
spec: {ports: [4000, 5000-5099]}
";
const LUSTRE: &str = "\
apiVersion: lus.cray.hpe.com/v1beta1
kind: LustreFileSystem
metadata: {name: NAME}
spec: {name: home, mgsNids: 192.0.2.5@tcp, mountRoot: /lus}
";
const RULE: &str = "\
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata: {name: NAME}
spec:
  rules:
    - name: cards
      labels: {card: 'true'}
      matchFeatures:
        - feature: pci.device
          matchExpressions: {vendor: {op: In, value: [10de]}}
";
const GPU: &str = "\
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata: {name: NAME}
spec:
  driver: {enabled: true, version: 580.65.06, upgradePolicy: {maxUnavailable: 25%}}
";
const MACHINE: &str = "\
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: TinkerbellMachineTemplate
metadata: {name: NAME}
spec:
  template:
    spec:
      imageLookupOSVersion: '22.04'
      bootOptions: {bootMode: netboot}
";
const TPU: &str = "\
apiVersion: tpu.gcp.jet.crossplane.io/v1alpha1
kind: Node
metadata: {name: NAME}
spec:
  deletionPolicy: Orphan
  forProvider: {name: a, acceleratorType: v3-8, tensorflowVersion: 2.13.0}
";
const LIST: &str = r#"{
	"apiVersion": "v1", "kind": "List", "items": [
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}},
		{"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "NAME"}, "spec": {}}
	]
}
"#;

pub const GOOD: &str = "";

/// What is replaced, by what, and some words of the error that `warren check` has to give.
type Case = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
pub const TABLE: &[(&str, &[Case])] = &[
    // The schema, its rules and the webhook.
    (WORKFLOW, &[
        ("jobID: 7", "jobID: seven", GOOD),
        ("jobID: 7", "jobID: 7.5", "a whole number or text"),
        ("userID", "userId", "unknown field `userId`"),
        ("  wlmID: site\n", "", "wlmID is required"),
        ("userID: 1000", "userID: -1", "at least 0"),
        ("userID: 1000", "userID: 4294967296", "at most 4294967295"),
        ("userID: 1000", "userID: '1000'", "must be a whole number"),
        ("Proposal", "Propsal", "cannot be \"Propsal\""),
        ("Proposal", "Setup", "must be Proposal"),
        ("jobID: 7", "jobID: 7\n  hurry: true", "only when desiredState is Teardown"),
        ("spec:", "status: {state: Setup, ready: true}\nspec:", "status.state must be empty"),
        ("NAME", "NAME-is-longer-than-the-labels-that-are-made-from-it-allow", "at most 50 characters"),
        ("capacity", "capacty", "\"capacty\" is not a key"),
        ("1GiB", "1G", GOOD),
        ("1GiB", "10", "a number and a unit"),
        ("tmp'", "tmp'\n    - '#DW copy_in source=$SCRATCH destination=$DW_JOB_tmp'", "holds $SCRATCH"),
        ("jobdw", "job", "\"job\" is not a command"),
        ("tmp'", "tmp'\n    - '#DW jobdw type=raw capacity=1MB name=tmp'", "already used"),
        // This fails only in Proposal.
        ("1GiB", "0GiB", GOOD),
        ("v1alpha2", "v1alpha7", GOOD),
        ("v1alpha2", "v1alpha9", "is not served as"),
        ("kind: Workflow", "kind: Workflw", "has no kind Workflw"),
        ("kind: Workflow\n", "", "kind is required"),
    ]),
    // Metadata.
    (WORKFLOW, &[
        ("name: NAME", "generateName: NAME-", GOOD),
        ("name: NAME", "namespace: default", "name is required"),
        ("NAME", "My_job", "cannot be \"My_job\""),
        ("NAME", "NAME\n  creationTimestamp: null", GOOD),
        ("NAME", "NAME\n  label: {a: b}", "unknown field `label`"),
        ("NAME", "NAME\n  labels: {example.com/a: b, c: ''}", GOOD),
        ("NAME", "NAME\n  labels: {a: two words}", "cannot be \"two words\""),
        ("NAME", "NAME\n  labels: {a/b/c: d}", "a label's key"),
        ("NAME", "NAME\n  annotations: {count: 3}", "must be text"),
        ("NAME", "NAME\n  finalizers: [two words]", "a finalizer"),
        ("NAME", "NAME\n  ownerReferences: [{apiVersion: v1, kind: Pod, name: a, uid: b}]", GOOD),
        ("NAME", "NAME\n  ownerReferences: [{apiVersion: v1, kind: Pod, name: a, uid: ''}]", "uid may not be empty"),
        ("NAME", "NAME\n  ownerReferences: [{apiVersion: v1, kind: Pod, name: a}]", "uid is required"),
        ("NAME", "NAME\n  ownerReferences: [&a {apiVersion: v1, kind: Pod, name: a, uid: b, controller: true}, {<<: *a, uid: c}]", "only one owner"),
        ("NAME", "NAME\n  labels: {a: }", GOOD),
        ("NAME", "NAME\n  labels:", GOOD),
        ("NAME", "NAME\n  resourceVersion: '12'\n  uid: abc\n  generation: 3", GOOD),
        ("NAME", "NAME\n  creationTimestamp: yesterday", "must be a time"),
    ]),
    // YAML's habits.
    (WORKFLOW, &[
        ("site", "yes", "reads as true"),
        ("site", "'yes'", GOOD),
        ("site", "yEs", GOOD),
        ("site", "n", "reads as false"),
        ("site", "0644", "the number 420"),
        ("site", "1e3", "the number 1000"),
        ("site", "12:30", GOOD),
        ("site", "2027-01-31", GOOD),
        ("site", "!!str 12", GOOD),
        ("site", "~", "wlmID is required"),
        ("site", "a: b", "not YAML"),
        ("site", "{{ .Values.site }}", "a key must be text"),
        ("site", "*nowhere", "not YAML"),
        ("jobID: 7", "jobID: .inf", "JSON"),
        ("jobID: 7", "jobID: 7\n  hurry: no", GOOD),
        ("jobID: 7", "jobID: 7\n  hurry: 'no'", "true or false"),
        ("jobID: 7", "jobID: 7\n  hurry:", GOOD),
        ("jobID: 7", "jobID: 7\n  jobID: 8", GOOD),
        ("userID: 1000", "userID: 0644", GOOD),
        ("userID: 1000", "userID: 0x3E8", GOOD),
        ("userID: 1000", "userID: 1_000", GOOD),
        ("userID: 1000", "userID: 1000.0", GOOD),
        ("1000\n  groupID: 1000", "&id 1000\n  groupID: *id", GOOD),
        ("  userID: 1000", "  <<: {userID: 1000}", GOOD),
        ("  userID: 1000", "\tuserID: 1000", "not YAML"),
        // Without its quotes a directive is a comment.
        ("'#DW jobdw type=xfs capacity=1GiB name=tmp'", "#DW jobdw", "it is empty"),
        ("apiVersion", "--- # first\n---\napiVersion", GOOD),
        ("tmp'", "tmp'\n...", GOOD),
        ("tmp'", "tmp'\n---\n- a list", "must be a map"),
    ]),
    // The policies.
    (STORAGE, &[
        ("false", "off", GOOD),
        ("'1.5'", "1.5", "must be text"),
        ("'1.5'", "'0'", "positive decimal"),
        ("5GiB", "5G", "must match"),
        ("5GiB", "0GiB", "more than zero"),
        ("true", "true, externalMgs: 'pool:a'", "only one of"),
        ("true", "true, ostOptions: {count: 1, scale: 1}", "count or scale"),
        ("nnf-system", "default", "must be in the namespace nnf-system"),
        ("nnf-system}\ndata:", "default}\ndata:\n  pinned: true", GOOD),
        ("default: false", "default: true\n  pinned: true", "pinned"),
        ("{capacityScalingFactor: '1.5'}", "&fs {capacityScalingFactor: '2'}\n  rawStorage: {<<: *fs}", GOOD),
    ]),
    (MOVEMENT, &[
        ("maxSlots: 8", "maxSlots: 0", GOOD),
        ("maxSlots: 8", "maxSlots: 4", "more than maxSlots"),
        ("builtin", "' '", "may not be empty"),
    ]),
    (CONTAINER, &[
        // A pod is kept whole, and judged only when a job uses it.
        ("image: busybox", "imag: busybox", GOOD),
        ("[{name: main, image: busybox}]", "[]", "must have a container"),
        ("  spec:", "  mpiSpec: {}\n  spec:", "either spec or mpiSpec"),
        ("optional: false", "optional: false, pvcMode: ReadWriteMany", "pvcMode"),
    ]),
    (SYSTEM, &[
        ("4000", "65535", GOOD),
        ("4000", "65536", "\"65536\" in spec.ports"),
        ("5000-5099", "5099-5000", "\"5099-5000\" in spec.ports"),
    ]),
    (LUSTRE, &[
        ("/lus}", "/lus, namespaces: {default: {modes: [ReadWriteMany]}}}", GOOD),
        ("home", "muchtoolong", "at most 8 characters"),
        ("/lus", "lus", "mountRoot"),
    ]),
    (RULE, &[
        ("10de", "'8086'", GOOD),
        ("10de", "8086", "must be text"),
        ("'true'", "true", "must be text"),
        ("op: In", "op: in", "cannot be \"in\""),
        // Such a rule fails on each node.
        ("op: In", "op: Exists", GOOD),
    ]),
    (GPU, &[
        ("25%", "2", GOOD),
        ("580.65.06", "580.65", "the number 580.65"),
        ("true", "yes", GOOD),
        ("driver", "drivers", "unknown field `drivers`"),
    ]),
    (MACHINE, &[
        ("netboot", "iso, isoURL: 'http://192.0.2.1/hook.iso'", GOOD),
        ("netboot", "iso", "isoURL"),
        ("'22.04'", "22.04", "must be text"),
        ("OSVersion: '22.04'", "Format: '{{.Distro}}'", "imageLookupFormat"),
        ("imageLookupOSVersion", "hardwareName", "cannot be set in a template"),
    ]),
    (TPU, &[
        ("Orphan", "Delete", GOOD),
        ("Orphan", "Keep", "cannot be \"Keep\""),
        ("2.13.0", "2.13", "the number 2.13"),
        ("acceleratorType: v3-8, ", "", "acceleratorType is required"),
    ]),
    (LIST, &[
        ("{}", r#"{"psa": {"enabled": true}}"#, GOOD),
        ("{}", r#"{"psa": {"enabled": "true"}}"#, "true or false"),
        ("\t]", "\t", "not YAML or JSON"),
    ]),
];
