//! Without its limit, each of these would hang, or run out of memory or stack.

use super::*;

const BUDGET: &str = "too much time or memory";

/// The machine, with as many kernel options as a real one.
fn large_machine() -> Features {
    let mut features = machine();
    let options = (0..10_000).map(|n| (format!("SOME_DRIVER_OPTION_{n}"), "m".into()));
    features.attributes.get_mut("kernel.config").unwrap().elements = options.collect();
    features
}

fn printing(template: &str) -> Rule {
    let rules =
        rules("[{ matchFeatures: [{ feature: kernel.config, matchName: { op: Exists } }] }]");
    rules[0].clone().with_labels_template(template)
}

#[test]
fn a_runaway_template_is_stopped() {
    let cases = [
        (r#"{{ range 9000000000 }}{{ end }}"#, BUDGET),
        (r#"{{ range 999 }}{{ range 999 }}{{ range 999 }}{{ end }}{{ end }}{{ end }}"#, BUDGET),
        (r#"{{ range 99999 }}0123456789{{ end }}"#, "bytes of output"),
        (r#"{{ repeat 9000000000000 "ab" }}"#, "bytes in a string"),
        (r#"{{ repeat -1 "ab" }}"#, "0 or more"),
        (r#"{{ until 9000000000000 }}"#, "bytes in a value"),
        (r#"{{ untilStep 9000000000000000000 -9000000000000000000 -1 }}"#, "bytes in a value"),
        (r#"{{ printf "%999999999999999999999d" 1 }}"#, "width"),
        (r#"{{ printf "%.*f" 60000 1.0 }}"#, "width"),
        (r#"{{ printf (repeat 9999 "%[1]s") (repeat 60000 "a") }}"#, "bytes in a value"),
        (r#"{{ printf "%1000v" (until 50000) }}"#, "bytes in a value"),
        (r#"{{ $s := "a" }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}"#, "bytes in a string"),
        (r#"{{ $s := "\\" }}{{ range 99 }}{{ $s = js $s }}{{ end }}"#, "bytes in a string"),
        (r#"{{ $l := list 1 }}{{ range 99 }}{{ $l = concat $l $l }}{{ end }}"#, "limit"),
        (
            r#"{{ $l := 1 }}{{ range 15 }}{{ $l = list $l $l $l $l $l }}{{ end }}"#,
            "bytes in a value",
        ),
        (r#"{{ $l := 1 }}{{ range 99999 }}{{ $l = dict "a" $l }}{{ end }}"#, "levels"),
        (r#"{{ $s := repeat 60000 "a" }}{{ replace "" $s $s }}"#, "bytes in a string"),
        (r#"{{ join (repeat 60000 "a") (until 60000) }}"#, "bytes in a string"),
        (r#"{{ regexReplaceAll ".+" (repeat 9999 "a") (repeat 9999 "$0") }}"#, "bytes in a string"),
        (r#"{{ regexFindAll "a" (repeat 60000 "a") -1 }}"#, BUDGET),
        (r#"{{ range 99999 }}{{ $_ := regexMatch (print .) "" }}{{ end }}"#, BUDGET),
        (r#"{{ until 50000 | uniq }}"#, BUDGET),
        (r#"{{ $s := repeat 60000 "a" }}{{ range 9999 }}{{ $_ := slice $s 1 }}{{ end }}"#, BUDGET),
    ];
    for (text, expected) in cases {
        assert_says(&render(text).expect_err(text), expected);
    }
}

/// Templates that each call the next `calls` times, inside `ifs` conditions.
fn chain(length: usize, calls: usize, ifs: usize) -> String {
    let link = |n: usize| {
        let calls = format!("{{{{template \"{}\"}}}}", n + 1).repeat(calls);
        let body = "{{if 1}}".repeat(ifs) + &calls + &"{{end}}".repeat(ifs);
        format!("{{{{define \"{n}\"}}}}{body}{{{{end}}}}")
    };
    let last = format!("{{{{block \"{length}\" 1}}}}{{{{end}}}}{{{{template \"1\"}}}}");
    (1..length).map(link).chain([last]).collect()
}

#[test]
fn depth_and_size_are_refused_before_a_template_runs() {
    let cases = [
        ("a".repeat((64 << 10) + 1), "limit of 65536 bytes"),
        ("{{if 1}}".repeat(8000), "nesting depth"),
        (format!("{{{{{}1}}}}", "(".repeat(60_000)), "nesting depth"),
        (format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else\nif 0}}".repeat(5000)), "else if"),
        (r#"{{define "a"}}{{template "a"}}{{end}}"#.into(), "may not call themselves"),
        (r#"{{template ""}}"#.into(), "may not call themselves"),
        (chain(17, 1, 0), "more than 16 deep"),
    ];
    for (text, expected) in cases {
        assert_says(&check(&printing(&text)).concat(), expected);
    }
    assert_eq!(check(&printing(&"a".repeat(64 << 10))), [""; 0]);
    assert_says(&render(&chain(16, 9, 0)).unwrap_err(), BUDGET);
}

#[test]
fn the_deepest_templates_fit_in_a_threads_stack() {
    let parentheses = format!("{{{{{}1{}}}}}", "print (".repeat(98), ")".repeat(98));
    assert_eq!(render(&parentheses).as_deref(), Ok("1"));
    let ladder = "{{if 0}}".to_owned() + &"{{else if 0}}".repeat(100) + "{{else}}";
    let nested = ladder + &"{{range 1}}".repeat(97) + "a" + &"{{end}}".repeat(98);
    assert_eq!(render(&nested).as_deref(), Ok("a"));
    assert_says(&render(&chain(16, 1, 90)).unwrap_err(), "recursion limit");
}

#[test]
fn a_large_pattern_is_refused() {
    let huge = ["(a{1000}){1000}", "(?:(?:){4000000000}){4000000000}", &"(a)".repeat(2000)];
    for text in huge {
        assert_says(&pattern(text).unwrap_err().to_string(), "too large");
    }
    assert_says(&pattern(&"a".repeat(8193)).unwrap_err().to_string(), "8192 bytes");
    assert!(pattern(&"(?:device-name)|".repeat(200)).is_ok());
}

#[test]
fn a_rule_may_go_through_every_kernel_option_but_not_over_and_over() {
    let count = r#"{{ $n := 0 }}{{ range .kernel.config }}
        {{- if regexMatch "_9+$" .Name }}{{ $n = add1 $n }}{{ end }}{{ end }}n={{ $n }}"#;
    let sound = printing(count);
    let greedy = sound.clone().with_match_features(vec![sound.match_features[0].clone(); 999]);
    let (outputs, problems) = run_on(large_machine(), &[greedy.with_name("greedy"), sound]);
    assert_eq!(shown(&outputs.labels), "n=4");
    assert_says(&problems, "rule \"greedy\": kernel.config: matchName: the rule takes too much");
}

#[test]
fn a_rule_that_would_overfill_the_node_gives_nothing() {
    let numbered = |prefix: &str, count, length| -> BTreeMap<_, _> {
        (0..count).map(|n| (format!("{prefix}{n}"), "v".repeat(length))).collect()
    };
    let kept = Rule::default().with_labels(numbered("a", 2000, 1));
    let cases = [
        (printing("{{ range 1025 }}b{{ . }}=1\n{{ end }}"), "1024 names"),
        (Rule::default().with_labels(numbered("b", 49, 1)), "2048 outputs"),
        (Rule::default().with_taints(vec![Taint::default(); 49]), "2048 outputs"),
        (Rule::default().with_vars(numbered("b", 1, 1 << 20)), "bytes of labels and vars"),
    ];
    for (rule, expected) in cases {
        let (outputs, problems) = run_on(machine(), &[kept.clone(), rule, kept.clone()]);
        assert_eq!((outputs.labels.len(), problems.lines().count()), (2000, 1));
        assert_says(&problems, expected);
    }
    let (outputs, problems) = run_on(
        machine(),
        &[
            Rule::default().with_annotations(numbered("b", 9, 1024)),
            Rule::default().with_annotations(numbered("b", 128, 1024)),
        ],
    );
    assert_eq!(outputs.annotations.len(), 9);
    assert_says(&problems, "131072 bytes");
}

#[test]
fn a_message_stays_short_whatever_it_quotes() {
    let (_, problems) = run_on(machine(), &[printing(&"é".repeat(30_000))]);
    assert!(problems.len() < 512, "{problems}");
    assert_says(&problems, "must be name=value");
}
