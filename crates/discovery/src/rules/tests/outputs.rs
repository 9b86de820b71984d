use super::*;

#[test]
fn a_matching_rule_gives_every_kind_of_output() {
    let yaml = r#"
      - name: all
        labels: { vendor.io/fast: "true", epc: "@cpu.security.sgx.epc" }
        annotations: { note: "@kernel.version.major, as written" }
        extendedResources: { vendor.io/dynamic: "@kernel.version.major", vendor.io/fixed: "123" }
        vars: { hidden: "not a label's value" }
        taints: [{ key: vendor.io/busy, value: very, effect: NoSchedule }]
        matchFeatures:
          - { feature: kernel.loadedmodule, matchExpressions: { dummy: { op: Exists } } }
          - { feature: kernel.config, matchExpressions: { X86: { op: In, value: ["y"] } } }
    "#;
    let (outputs, problems) = run(yaml);
    assert_eq!((problems, check(&rules(yaml)[0])), (String::new(), vec![]));
    assert_eq!(shown(&outputs.labels), "epc=4096 vendor.io/fast=true");
    assert_eq!(shown(&outputs.annotations), "note=@kernel.version.major, as written");
    assert_eq!(shown(&outputs.resources), "vendor.io/dynamic=6 vendor.io/fixed=123");
    assert_eq!(outputs.taints, rules(yaml)[0].taints);
    assert_eq!(run(&yaml.replace("dummy", "absent")), Default::default());
}

#[test]
fn later_rules_win_and_taints_gather() {
    let (outputs, _) = run("
      - labels: { feature.node.kubernetes.io/a: first, b: bare, feature.node.kubernetes.io/b: full }
        taints: [{ key: z.io/t, value: old, effect: NoSchedule }, { key: z.io/t, effect: NoExecute }]
      - labels: { a: second }
        taints: [{ key: a.io/t, effect: NoExecute }, { key: z.io/t, value: new, effect: NoSchedule }]
    ");
    assert_eq!(shown(&outputs.labels), "a=second b=full");
    let taints: Vec<_> = outputs.taints.iter().map(|t| (&*t.key, t.value.as_deref())).collect();
    assert_eq!(taints, [("z.io/t", Some("new")), ("z.io/t", None), ("a.io/t", None)]);
}

#[test]
fn backreferences_cross_objects_and_dynamic_values_see_the_last_of_them() {
    let first = rules("[{ labels: { a: '1', late: '@rule.matched.v' }, vars: { v: early } }]");
    let second = rules(
        "
      - labels: { both: 'true' }
        vars: { v: last }
        matchFeatures:
          - feature: rule.matched
            matchExpressions: { a: { op: Exists }, v: { op: In, value: [early] } }
    ",
    );
    let mut features = machine();
    let (outputs, _) = evaluate(&[("a", &first), ("b", &second)], &mut features);
    assert_eq!(shown(&outputs.labels), "a=1 both=true late=last");
    let (outputs, _) = evaluate(&[("b", &second), ("a", &first)], &mut features);
    assert_eq!(shown(&outputs.labels), "a=1 late=early");
    assert_eq!(features, machine());

    features.attributes.entry("rule.matched".into()).or_default();
    let found = features.clone();
    evaluate(&[("a", &first)], &mut features);
    assert_eq!(features, found);
}

#[test]
fn a_rule_that_fails_gives_nothing_and_the_rest_go_on() {
    let broken = rules(
        "
      - name: broken
        labels: { a: b }
        taints: [{ key: a.io/t, effect: NoSchedule }]
        varsTemplate: 'no value'
        matchFeatures: [{ feature: cpu.cpuid }]
      - labels: { sound: 'true' }
      - labels: { echo: 'true' }
        matchFeatures: [{ feature: rule.matched, matchExpressions: { a: { op: Exists } } }]
    ",
    );
    let (outputs, problems) = evaluate(&[("empty", &[]), ("mine", &broken)], &mut machine());
    assert_eq!((shown(&outputs.labels), outputs.taints), ("sound=true".into(), vec![]));
    let message =
        r#"rule "broken": varsTemplate: it printed "no value", but each line must be name=value"#;
    assert_eq!(problems, [Problem { object: "mine".into(), message: message.into() }]);
}

#[test]
fn a_malformed_item_is_dropped_alone() {
    let long = format!("annotations: {{ a: {} }}", "x".repeat(1025));
    let huge = format!("annotations: {{ a: {} }}", "x".repeat(200_000));
    let cases = [
        ("annotations: { 'a b': c }", "the name is not valid", true),
        (&long, "limit of 1024 bytes", true),
        (&huge, "limit of 1024 bytes", true),
        ("labels: { a: 'b c' }", "the value \"b c\" is not valid", true),
        ("labels: { a: '@kernel.version' }", "@domain.feature.element", true),
        ("labels: { a: '@kernel.version.minor' }", "no attribute kernel.version.minor", false),
        ("extendedResources: { a: lots }", "not a whole quantity", true),
        ("extendedResources: { a: '@kernel.config.X86' }", "\"y\" is not a whole", false),
        ("taints: [{ key: bare, effect: NoSchedule }]", "the name is not valid", true),
        ("taints: [{ key: a.io/b, value: '?', effect: NoSchedule }]", "the value", true),
        ("taints: [{ key: a.io/b, effect: Never }]", "\"Never\" is not one of", true),
    ];
    for (item, expected, is_static) in cases {
        let terms = "matchFeatures: [{ feature: cpu.cpuid }]";
        let yaml = format!("[{{ name: r, labelsTemplate: kept=1, {terms}, {item} }}]");
        let (mut outputs, problems) = run(&yaml);
        assert_eq!(shown(&std::mem::take(&mut outputs.labels)), "kept=1");
        assert_eq!(outputs, Outputs::default());
        assert_says(&problems, expected);
        let checked = check(&rules(&yaml)[0]).concat();
        assert_eq!(checked, if is_static { problems.trim() } else { "" });
    }
    assert_eq!(run(&format!("[{{ annotations: {{ a: {} }} }}]", "x".repeat(1024))).1, "");
}

#[test]
fn check_reports_every_fault_at_once() {
    let rules = rules(
        "
      - labelsTemplate: '{{ if false }}{{ now | date }}{{ end }}'
        varsTemplate: '{{ range }}'
        matchFeatures: [{ feature: kernel, matchName: { op: In } }]
    ",
    );
    let expected =
        ["domain.feature", "matchName", "not supported: date, now", "varsTemplate: line 1"];
    let faults = check(&rules[0]);
    assert_eq!(faults.len(), expected.len(), "{faults:?}");
    faults.iter().zip(expected).for_each(|(fault, expected)| assert_says(fault, expected));
}

#[test]
fn what_a_failed_rule_and_its_dependants_might_have_given_is_undecided() {
    let (outputs, _) = run(r#"
- name: earlier
  labels: { earlier: "1" }
  matchFeatures: [{ feature: rule.matched, matchExpressions: { a: { op: Exists } } }]
- name: lacking
  labels: { named: "1" }
  extendedResources: { x.io/units: "1" }
  taints: [{ key: x.io/reserved, effect: NoSchedule }]
  varsTemplate: 'a={{ b64enc "a" }}'
  matchFeatures: [{ feature: pci.device, matchExpressions: {} }]
- name: dependant
  annotations: { x.io/note: "1" }
  matchFeatures: [{ feature: rule.matched, matchExpressions: { a: { op: Exists } } }]
- name: unmatched
  labels: { unmatched: "1" }
  matchFeatures: [{ feature: usb.device }]
"#);
    let expected = json!({
        "names": ["feature.node.kubernetes.io/named", "x.io/note", "x.io/units"],
        "taints": ["x.io/reserved"],
        "hasTemplate": false,
    });
    assert_eq!(json!(outputs.undecided), expected);

    let printing = "[{ labelsTemplate: '{{ b64enc 1 }}', matchFeatures: [{ feature: pci.device, matchExpressions: {} }] }]";
    let undecided = run(printing).0.undecided;
    assert!(undecided.has_label("x.io/any"));
    assert!(!undecided.has_label("feature.node.kubernetes.io/pci-10de.present"));
}
